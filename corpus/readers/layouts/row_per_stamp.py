"""Tables with a row per stamp, wide or long, in one file or spread over many."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import Roles, codes, infer_roles
from corpus.readers.numbers import BadCell, blanked, is_text, parse_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.sources import File, listed
from corpus.readers.time.dates import MONTHS
from corpus.readers.time.grid import fit_grids, place
from corpus.readers.time.parsing import Stamps, is_clock, parse_stamps
from corpus.series import Series

SUMMARY = re.compile(r"(?i)\W*(grand |sub)?(totals?|sum|summe|gesamt|average|mean|source|notes?)\b.*")
Part = tuple[Container, Sequence[Block]]


@dataclass(frozen=True, eq=False)
class TableJob:
    """Some files' rows as one table; of a large one, only some ids or some value columns."""

    parts: Sequence[Part]
    prefix: str
    roles: Roles | None = None  # settled in advance where several jobs share the table
    ids: pa.Array | None = None
    values: Sequence[str] | None = None

    @property
    def files(self) -> list[File]:
        return [container.file for container, _ in self.parts]

    def describe(self) -> object:
        ids = None if self.ids is None else self.ids.to_pylist()
        return [blocks for _, blocks in self.parts], self.prefix, self.roles, ids, self.values

    def read(self, options: ReadOptions, notes: list[str]) -> list[Series]:
        roles = self.roles
        wanted = [*roles.time, *roles.ids, *(self.values or roles.values)] if roles else None
        tables = []
        for container, blocks in self.parts:
            with container.file.blamed():
                chunks = (table for _, table in read_table(container, blocks, wanted))
                if roles and self.ids is not None:
                    chunks = (_rows_of(self.ids, chunk, roles.ids) for chunk in chunks)
                tables.append(pa.concat_tables(chunks))
        origin = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
        with self.files[0].blamed():
            columns = as_columns(stack(tables))
            del tables
            roles = roles or infer_roles(columns, options, list(partitions(self.files[0])))
            notes += roles.notes()
            if len(self.parts) > 1:
                notes.append("files with the same columns were read as one table")
            names = self.values or roles.values
            try:
                if (rows := _data_rows(columns, roles, names, options, notes)) is not None:
                    columns = {name: column.filter(rows) for name, column in columns.items()}
                    origin = origin[rows]
                if not len(origin) and self.ids is not None:
                    return []
                if not len(origin):
                    raise UserError("no series here: the table has no rows of data")
                stamps = _stamps(columns, roles.time, options, notes)
                semicolons = getattr(self.parts[0][0], "semicolons", False)
                values = parse_numbers({name: columns[name] for name in names}, options, semicolons, notes)
                if self.ids is not None:
                    ids = columns[roles.ids[0]]
                else:
                    ids = id_text(columns, roles.ids) if roles.ids else pa.repeat("", len(origin))
                del columns
                pa.default_memory_pool().release_unused()
                return list(self.series(ids, origin, stamps, values, roles, options, notes))
            except BadCell as error:
                raise self.files[origin[error.row]].fault(str(error)) from error

    def series(
        self,
        ids: pa.Array,
        origin: np.ndarray,
        stamps: Stamps | None,
        values: dict[str, np.ndarray],
        roles: Roles,
        options: ReadOptions,
        notes: list[str],
    ) -> Iterator[Series]:
        encoded = ids.dictionary_encode()
        group = encoded.indices.to_numpy()
        order = np.argsort(group, kind="stable") if stamps is None else np.lexsort((stamps.instants, group))
        edges = np.cumsum(np.bincount(group, minlength=len(encoded.dictionary)))[:-1]
        groups, may_part = [], len(self.parts) > 1 and not options.join_files
        for name, rows in zip(encoded.dictionary.to_pylist(), np.split(order, edges), strict=True):
            if len(rows) and roles.ids and not name:
                raise BadCell(f"a row has values but nothing in {roles.ids[0]!r}; fill it in", rows[0])
            if stamps and may_part and _rivals(rows, origin, stamps, values):
                notes.append("files that give one id different values at the same stamps were kept apart")
                groups += [
                    (f"{self.files[at].name}:", name, rows[origin[rows] == at])
                    for at in np.unique(origin[rows])
                ]
            elif len(rows):
                groups.append((self.prefix, name, rows))

        def item_id(prefix: str, name: str, column: str) -> str:
            return prefix + (
                column if not roles.ids else name if len(roles.values) == 1 else f"{name}/{column}"
            )

        if stamps is None:
            for prefix, name, rows in groups:
                yield from (
                    Series(item_id(prefix, name, column), None, options.freq, values[column][rows])
                    for column in values
                )
            return
        times = [stamps[rows] for _, _, rows in groups]
        try:
            names = [repr(name) if roles.ids else "the table" for _, name, _ in groups]
            grids = fit_grids(names, times, options)
        except BadCell as error:
            raise BadCell(str(error), groups[error.row][2][0]) from None
        if freqs := sorted({grid.freq for grid in grids if grid.freq}):
            notes.append(f"frequency {listed(freqs)}")
        for (prefix, name, rows), each, grid in zip(groups, times, grids, strict=True):
            try:
                for column in values:
                    found = values[column][rows]
                    yield from place(item_id(prefix, name, column), each, grid, found, options, notes)
            except UserError as error:  # a stray stamp lies at the end that is further from the middle
                early = grid.cells[len(rows) // 2] > grid.length / 2
                raise BadCell(str(error), rows[0 if early else -1]) from None


def partitions(file: File) -> dict[str, str]:
    """The columns that a partitioned writer put into folder names, as in store=7/part-0.parquet."""
    pairs = (folder.split("=", 1) for folder in file.name.split("/")[:-1] if "=" in folder)
    return {unquote(key): unquote(value) for key, value in pairs}


def read_table(
    container: Container, blocks: Sequence[Block], columns: Sequence[str] | None
) -> Iterator[tuple[Block, pa.Table]]:
    stored = container.schema.names
    extra = {name: value for name, value in partitions(container.file).items() if name not in stored}
    columns = columns or [*extra, *stored]
    for block, table in container.read(blocks, [name for name in columns if name not in extra] or stored[:1]):
        arrays = [
            pa.repeat(extra[name], len(table)) if name in extra else _decoded(table[name]) for name in columns
        ]
        yield block, pa.table(arrays, names=columns)


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if getattr(column.type, "extension_name", "") == "pandas.period":
        return pa.chunked_array([pa.array(column.to_pandas().dt.to_timestamp())])
    if pa.types.is_duration(column.type):
        return pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    textual = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if textual or pa.types.is_binary(column.type) else column


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def as_columns(table: pa.Table) -> dict[str, pa.Array]:
    return {
        name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)
    }


def id_text(columns: dict[str, pa.Array], ids: Sequence[str]) -> pa.Array:
    """Each row's id as it looks in print. Slashes join several columns, and their own are escaped."""
    parts = [pc.utf8_trim_whitespace(columns[name].cast(pa.string())).fill_null("") for name in ids]
    parts = [
        part
        if pc.all(pc.string_is_ascii(part)).as_py()
        else pc.utf8_normalize(pc.replace_substring(part, "\xa0", " "), "NFC")
        for part in parts
    ]
    if len(parts) == 1:
        return parts[0]
    parts = [pc.replace_substring(pc.replace_substring(part, "\\", "\\\\"), "/", "\\/") for part in parts]
    return pc.binary_join_element_wise(*parts, "/")


def _rows_of(ids: pa.Array, table: pa.Table, id_columns: Sequence[str]) -> pa.Table:
    """The rows of some ids. To save memory, the id columns become codes for the whole id."""
    found = pc.index_in(id_text(as_columns(table.select(id_columns)), id_columns), ids)
    table = table.drop_columns(list(id_columns)).filter(found.is_valid())
    for name in id_columns:
        table = table.append_column(name, pa.DictionaryArray.from_arrays(found.drop_null(), ids))
    return table


def _data_rows(
    columns: dict[str, pa.Array], roles: Roles, values: Sequence[str], options: ReadOptions, notes: list[str]
) -> np.ndarray | None:
    """Leave out empty rows, remarks and totals. A value without a stamp is an error, never dropped."""

    def filled(name: str) -> np.ndarray:
        column = blanked(columns[name], options) if is_text(columns[name].type) else columns[name]
        return ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)

    def any_filled(names: Sequence[str]) -> np.ndarray:
        return np.logical_or.reduce([filled(name) for name in names])

    if not roles.time:  # a row's position is its time, so only the end can be trimmed
        if not any(is_text(columns[name].type) for name in values):
            return None
        rows = any_filled([*roles.ids, *values])
        return rows if roles.ids else np.logical_or.accumulate(rows[::-1])[::-1]
    stamp = columns[roles.time[0]]
    rows = filled(roles.time[0])
    if is_text(
        stamp.type
    ):  # remarks at the end have words in the stamp's place, or next to nothing in the row
        for row in range(len(stamp) - 1, max(0, len(stamp) - 20), -1):
            cells = [str(column[row].as_py() or "").strip() for column in columns.values()]
            text = [cell for cell in cells if cell]
            lone = (
                len(text) == 1
                and cells[0]
                and re.search(r"[^\W\d]{4}.* ", cells[0])
                and not cells[0][0].isdigit()
            )
            if text and not (lone or (SUMMARY.fullmatch(text[0]) and not stamp[row].as_py()[:1].isdigit())):
                break
            if text:
                notes.append(f"a closing row was left out: {text[0][:40]!r}")
                for name in values:
                    columns[name] = pc.if_else(np.arange(len(stamp)) == row, None, columns[name])
                rows[row] = False
    if rows.all():
        return None
    for row in np.flatnonzero(any_filled(values) & ~rows)[:1]:
        shown = ", ".join(str(columns[name][row].as_py()) for name in [*roles.ids, *values][:3])
        raise BadCell(f"the row with {shown} has nothing in {roles.time[0]!r}; fill in or remove it", row)
    return rows


def _stamps(
    columns: dict[str, pa.Array], time: Sequence[str], options: ReadOptions, notes: list[str]
) -> Stamps | None:
    if len(time) < 2:
        return parse_stamps(time[0], columns[time[0]], options, notes) if time else None
    parts = [pc.utf8_trim_whitespace(columns[name].cast(pa.string())).fill_null("") for name in time]
    if time[1].lower() == "quarter":
        text = pc.binary_join_element_wise(parts[0], pc.utf8_ltrim(parts[1], "Qq"), "Q")
    elif time[0].lower() == "year" or len(time) > 2:
        if parts[1][0].as_py().lower() in MONTHS:
            parts[1] = pc.utf8_slice_codeunits(parts[1], 0, 4)
        parts = [pc.utf8_lpad(part, 2, "0") for part in parts] + ["01", "00", "00", "00"][len(parts) - 2 :]
        day, clock = (
            pc.binary_join_element_wise(*parts[:3], "-"),
            pc.binary_join_element_wise(*parts[3:], ":"),
        )
        text = pc.binary_join_element_wise(day, clock, " ")
    else:
        day = pc.replace_substring_regex(parts[0], r" 00:00:00(\.0*)?$", "")
        text = pc.binary_join_element_wise(
            day, " ", parts[1], "" if is_clock(parts[1][0].as_py()) else ":00", ""
        )
    return parse_stamps(" + ".join(time), text, options, notes)


def _rivals(rows: np.ndarray, origin: np.ndarray, stamps: Stamps, values: dict[str, np.ndarray]) -> bool:
    """Whether most of some file's rows for an id are contradicted by another file."""
    files = origin[rows]
    clash = np.flatnonzero((np.diff(stamps.instants[rows]) == 0) & (np.diff(files) != 0))
    if not len(clash):
        return False
    differs = np.logical_or.reduce(
        [np.abs(each[rows[clash]] - each[rows[clash + 1]]) > 0 for each in values.values()]
    )
    files = codes(files)
    clashes = np.bincount(files[np.union1d(clash[differs], clash[differs] + 1)], minlength=files.max() + 1)
    return bool((2 * clashes > np.bincount(files)).any())
