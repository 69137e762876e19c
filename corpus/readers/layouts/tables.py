"""Blocks of a table into columns, and those into rows of data with their stamps, roles and ids."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import BadCell, Columns, as_text, distinct, filled, is_text, spread
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import Roles, infer_roles, resolve, unassigned
from corpus.readers.layouts.grouping import Grouping, id_text
from corpus.readers.layouts.names import TOTAL
from corpus.readers.layouts.time_columns import find_time
from corpus.readers.numbers import AmbiguousNumbers, is_number, parse_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import File
from corpus.readers.time.parsing import Stamps, is_american, is_clock, is_stamp
from corpus.readers.time.parts import join_stamps

CLOSING_ROWS = 100  # of remarks and totals, at most


@dataclass(frozen=True, eq=False)
class Rows:
    """A table's rows of data."""

    columns: Columns
    numbers: np.ndarray | None  # in the table as it was read; None if all rows are data
    stamps: Stamps | None
    roles: Roles
    grouping: Grouping

    def as_read(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.numbers is None else self.numbers[rows]


def partitions(file: File) -> dict[str, str]:
    """The columns that a partitioned writer put into folder names, as in store=7/part-0.parquet."""
    pairs = (folder.split("=", 1) for folder in file.name.split("/")[:-1] if "=" in folder)
    return {unquote(key): unquote(value) for key, value in pairs}


def read_blocks(
    container: Container, blocks: Sequence[Block], columns: Sequence[str] | None = None
) -> Iterator[tuple[Block, pa.Table]]:
    """The blocks' rows, with the columns of partition folders, and each column in its plainest type."""
    stored = container.schema.names
    extra = {name: value for name, value in partitions(container.file).items() if name not in stored}
    wanted = [name for name in columns or stored if name not in extra]
    schema, odd = pa.schema([]), set[pa.DataType]()
    with container.file.parsing():
        for block, table in container.read(blocks, wanted or stored[:1]):
            if not table.schema.equals(schema):
                schema = table.schema
                odd = {kind for kind in set(schema.types) if _plainest(kind) != kind}
            if odd:
                arrays = [_converted(column) if column.type in odd else column for column in table.columns]
                table = pa.table(arrays, names=table.column_names)
            for name, value in reversed(extra.items()):
                table = table.add_column(0, name, pa.repeat(value, len(table)))
            yield block, table.select(columns) if columns and extra else table


def _plainest(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        values = _plainest(kind.value_type)
        return pa.dictionary(pa.int32(), values) if values == pa.string() else values
    if getattr(kind, "extension_name", "") == "pandas.period":
        return pa.timestamp("us")
    if pa.types.is_duration(kind):
        return pa.float64()
    return pa.string() if re.fullmatch("(large_)?(string|binary)(_view)?", str(kind)) else kind


def _converted(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = _plainest(column.type)
    if pa.types.is_dictionary(column.type):
        values = [
            _converted(pa.chunked_array([chunk.dictionary])).combine_chunks() for chunk in column.chunks
        ]
        pairs = zip((chunk.indices.cast(pa.int32()) for chunk in column.chunks), values, strict=True)
        return pa.chunked_array([pa.DictionaryArray.from_arrays(*pair).cast(kind) for pair in pairs], kind)
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([pa.array(column.to_pandas().dt.to_timestamp()).cast(kind)])
    if pa.types.is_duration(column.type):
        return pa.chunked_array([column.to_numpy() / np.timedelta64(1, "s")])
    return column.cast(kind)


def as_columns(tables: Sequence[pa.Table]) -> Columns:
    """The tables end to end. A column that is text in one of them is text in all."""
    if any(not table.schema.equals(tables[0].schema) for table in tables[1:]):
        kinds: dict[str, set[pa.DataType]] = {}
        for field in (field for table in tables for field in table.schema):
            kinds.setdefault(field.name, set()).add(field.type)
        mixed = {name for name, found in kinds.items() if len(found) > 1 and not all(map(_promotes, found))}
        tables = [
            table.cast(
                pa.schema(
                    (field.name, pa.string() if field.name in mixed else field.type) for field in table.schema
                )
            )
            for table in tables
        ]
        table = pa.concat_tables(tables, promote_options="permissive")
    else:
        table = pa.concat_tables(tables)
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _promotes(kind: pa.DataType) -> bool:
    return (
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_null(kind)
        or pa.types.is_nested(kind)
    )


def ids_of(table: pa.Table, id_columns: Sequence[str]) -> tuple[pa.Array, Grouping]:
    """The distinct ids of a table that has rows, and its rows by id."""
    columns = list(as_columns([table.select(id_columns)]).values())
    grouping = reduce(Grouping.split, columns, Grouping.of_one(len(table), None))
    return id_text([column.take(grouping.firsts) for column in columns]), grouping


def time_columns(columns: Columns, options: ReadOptions) -> tuple[str, ...]:
    if not (asked := options.time_column):
        return find_time(unassigned(columns, options), options, options.has_values)
    return resolve([asked] if asked in columns else asked.split("+"), list(columns))


def data_rows(
    columns: Columns,
    options: ReadOptions,
    folder_columns: Collection[str],
    notes: list[str],
    roles: Roles | None = None,
    whole_table: bool = True,
) -> Rows | None:
    """Without empty rows, remarks and totals; None if none is left. A value without a stamp is an error."""
    table = columns
    if not len(next(iter(columns.values()))):
        return None
    time = roles.time if roles else time_columns(columns, options)
    if len(time) > 1 and not roles:  # a piece of a table may lack the row above
        columns = columns | {time[0]: _filled_down(columns[time[0]], options)}
    keep, stampless = stamped_rows(columns, time, options, notes)
    if not keep.any():
        return None
    keep, stamps = _stamps({name: columns[name] for name in time}, keep, options, notes)
    numbers = None if keep.all() else np.flatnonzero(keep)
    if numbers is not None:
        columns = {name: column.take(numbers) for name, column in columns.items()}
    if roles:
        whole = Grouping.of_one(int(keep.sum()), stamps.instants if stamps else None)
        grouping = reduce(Grouping.split, [columns[name] for name in roles.ids], whole)
    else:
        roles, grouping = infer_roles(columns, time, stamps, options, folder_columns, whole_table)
    if roles.count:
        columns = columns | {roles.count: pa.array(np.ones(len(grouping.codes)))}
    values = [name for name in roles.values if name in table] if len(stampless) else []
    for row in stampless[(stampless == 0) | (stampless == len(keep) - 1)]:
        if _is_total({name: table[name] for name in values}, keep, row, options):
            notes.append("a row of totals without a stamp was left out")
            stampless = stampless[stampless != row]
    for name in values:
        for row in stampless[filled(table[name].take(stampless), options)][:1]:
            shown = ", ".join(str(table[each][row].as_py()) for each in [*roles.ids, name][:3])
            empty = next(each for each in time if not filled(table[each][row : row + 1], options)[0])
            raise BadCell(f"the row with {shown} has nothing in {empty!r}; fill in or remove it", row)
    return Rows(columns, numbers, stamps, roles, grouping)


def target_numbers(
    rows: Rows, names: Sequence[str], options: ReadOptions, semicolons: bool, notes: list[str]
) -> tuple[dict[str, np.ndarray], ReadOptions]:
    """Some value columns as numbers, and the options with the decimal mark if only the dates settled it."""
    columns = {name: rows.columns[name] for name in names}
    if options.aggregate == "count":
        return {name: np.where(filled(each, options), 1, np.nan) for name, each in columns.items()}, options
    try:
        return parse_numbers(columns, options, semicolons, notes), options
    except AmbiguousNumbers:
        if semicolons or not any(is_american(rows.columns[name]) for name in rows.roles.time):
            raise
    return target_numbers(rows, names, options.model_copy(update={"decimal": "."}), semicolons, notes)


def _filled_down(column: pa.Array, options: ReadOptions) -> pa.Array:
    """A year or a date may be written only where it changes."""
    if not is_text(column.type) and not column.null_count:
        return column
    present = filled(spread(column, 1000), options)
    if not present[0] or present.mean() > 0.5:
        return column
    return column.take(np.maximum.accumulate(np.where(filled(column, options), np.arange(len(column)), 0)))


def _stamps(
    time: Columns, keep: np.ndarray, options: ReadOptions, notes: list[str]
) -> tuple[np.ndarray, Stamps | None]:
    """The rows that are left without those that sum up others, and their stamps."""
    if not time:
        return keep, None
    kept = time if keep.all() else {name: column.filter(keep) for name, column in time.items()}
    try:
        return keep, join_stamps(kept, options, notes)
    except BadCell as error:
        rows = np.flatnonzero(keep)
        for name, column in kept.items():
            sums = _sums_up(name, cells := as_text(column), alone=len(time) == 1)
            if sums.any() and np.count_nonzero(~sums) > min(12, sums.sum()):
                examples = listed(cells.filter(sums).unique().to_pylist())
                notes.append(f"rows that describe or sum up others were left out: {examples}")
                return _stamps(time, np.isin(np.arange(len(keep)), rows[~sums]), options, notes)
        raise BadCell(str(error), rows[error.row]) from None


def _sums_up(name: str, cells: pa.Array, alone: bool) -> np.ndarray:
    """Subtotals, the thirteenth month that US offices give the year, and years and quarters above months."""

    def matches(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(cells, pattern, ignore_case=True).to_numpy(zero_copy_only=False)

    sums = matches(r"\b((sub)?total|summe|gesamt|annual|average)\b|^M13$")
    sums |= matches(r"^\d{4}13$") & bool(re.search("(?i)month|mm", name))
    years, quarters = matches(r"^\d{4}$"), matches(r"^\d{4}.?Q\d$")
    if alone:  # a frame keeps the rows of units and codes that stood under its file's header
        sums |= np.logical_and.accumulate(~matches(r"\d"))
    if years[0] and distinct(cells) == len(cells):  # else they could be the stamps of another id
        sums |= years if (years | quarters).all() else years | quarters
    return sums


def _is_total(values: Columns, keep: np.ndarray, row: int, options: ReadOptions) -> bool:
    """Whether a row has most of the values, and one of them is over twice any that was kept."""
    columns = {name: column.take(np.r_[row, np.flatnonzero(keep)]) for name, column in values.items()}
    for decimal in (options.decimal, "."):
        with suppress(UserError):  # reading the columns will say what is wrong with them
            parsed = parse_numbers(columns, options.model_copy(update={"decimal": decimal}), False, [])
            given = [each for each in parsed.values() if not np.isnan(each[0])]
            large = any(each[0] > 2 * np.fmax.reduce(each[1:]) > 0 for each in given)
            return large and 2 * len(given) >= len(parsed)
    return False


def stamped_rows(
    columns: Columns, time: Sequence[str], options: ReadOptions, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are data, and the numbers of those that are neither data nor closing remarks."""
    count = len(next(iter(columns.values())))
    keep = np.ones(count, bool)
    if not time:  # a row's position is its time, so only empty text at the end can go
        if any(is_text(column.type) for column in columns.values()):
            present = {name: filled(column, options) for name, column in columns.items()}
            ignored = resolve(options.ignore_columns, list(columns), required=False)
            read = np.logical_or.reduce([present[name] for name in present if name not in ignored] or [keep])
            keep = np.logical_or.accumulate(read[::-1])[::-1]
            if any(pa.types.is_dictionary(column.type) for column in columns.values()):
                keep &= np.logical_or.reduce(
                    list(present.values())
                )  # among labelled rows, an empty one is no gap
        return keep, np.arange(0)
    for name in time:
        if columns[name].null_count or not pa.types.is_temporal(columns[name].type):
            keep &= filled(columns[name], options)
    end, stamp = count, columns[time[0]]
    while end > max(1, count - CLOSING_ROWS) and (is_text(stamp.type) or not keep[end - 1]):
        cell = as_text(stamp[end - 1 : end])[0].as_py()
        if is_number(cell) or is_stamp(cell) or is_clock(cell):
            break
        cells = [
            str(value).strip()
            for column in columns.values()
            if (value := column[end - 1].as_py()) not in (None, "")
        ]
        if any(map(is_number, cells)) and not TOTAL.fullmatch(cells[0]):
            break
        notes += [f"a closing row was left out: {cells[0][:40]!r}"] if cells else []
        end -= 1
    stampless = np.flatnonzero(~keep[:end]) if not keep.all() else np.arange(0)
    keep[end:] = False
    return keep, stampless
