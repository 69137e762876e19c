"""Files with a row per series: lists of values (LOTSA, Chronos, GluonTS, .tsf), or a column per stamp."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import CorpusError
from corpus.frequency import canonical
from corpus.readers.blocks import Block, Container
from corpus.readers.columns import DATE_NAME, ID_NAME, resolve
from corpus.readers.files import File, listed
from corpus.readers.grid import fit_grids, place
from corpus.readers.numbers import floats, is_numeric, is_text, number_share, parse_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.stamps import is_stamp, parse_stamps
from corpus.readers.tables import as_columns, id_text
from corpus.series import Series


@dataclass(frozen=True)
class Fields:
    """The part that each column plays."""

    ids: tuple[str, ...]
    values: tuple[str, ...]
    start: str | None = None
    freq: str | None = None
    stamps: str | None = None  # a list of them on each row
    across: bool = False  # the value columns are the successive steps of one series
    shapes: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.ids, *self.values, *self.shapes, *filter(None, (self.start, self.freq, self.stamps))]


def row_fields(container: Container, blocks: Sequence[Block], options: ReadOptions) -> Fields | None:
    """None for a table with a row per stamp."""
    names = container.schema.names
    ignored = resolve(options.ignore_columns, names, required=False)
    kinds = {field.name: _leaf(field.type) for field in container.schema if field.name not in ignored}
    lists = [
        name for name, (depth, kind) in kinds.items() if depth and is_numeric(kind) and "._np_" not in name
    ]
    scalars = [name for name, (depth, _) in kinds.items() if not depth]
    ids = resolve(options.id_columns, names)
    if not lists or any(
        DATE_NAME.fullmatch(name) for name in scalars if "target" not in lists and name != options.time_column
    ):
        return _across(container, blocks, scalars, ids, options)
    dated = [
        name
        for name, (depth, kind) in kinds.items()
        if depth and (pa.types.is_temporal(kind) or DATE_NAME.fullmatch(name))
    ]
    time = next(
        iter(
            resolve([options.time_column], names)
            if options.time_column
            else [*({"start"} & {*kinds}), *dated]
        ),
        None,
    )
    time = time or next((name for name in scalars if pa.types.is_temporal(kinds[name][1])), None)
    values = resolve(options.value_columns, names) or (
        ("target",) if "target" in lists else tuple(name for name in lists if name != time)
    )
    if wrong := [name for name in values if name not in lists]:
        raise CorpusError(f"column {wrong[0]!r} does not hold lists of numbers, as {listed(lists)} do")
    if options.id_columns is None:
        named = [name for name in scalars if ID_NAME.fullmatch(name)]
        ids = tuple(
            sorted(named, key=lambda name: name not in ("item_id", "id", "unique_id", "series_name"))[:1]
        )
    listed_stamps = time in dated and time != "start"
    return Fields(
        ids,
        values,
        start=None if listed_stamps else time,
        freq=next((name for name in scalars if name in ("freq", "frequency")), None),
        stamps=time if listed_stamps else None,
        shapes=tuple(f"{name}._np_shape" for name in values if f"{name}._np_shape" in names),
    )


def _across(
    container: Container,
    blocks: Sequence[Block],
    names: list[str],
    ids: tuple[str, ...],
    options: ReadOptions,
) -> Fields | None:
    """Headers that are dates, years or numbered steps such as d_1, after those that name the series."""
    if options.time_column or options.value_columns or len(names) < 4 or any(map(DATE_NAME.fullmatch, names)):
        return None
    dated = [name for name in names if re.fullmatch(r"(1[7-9]|20)\d\d", name) or is_stamp(name)]
    counted = [name for name in names if re.fullmatch(r"(d_|V|t_?)\d+", name)]
    if 2 * len(dated) < len(names) and (2 * len(counted) < len(names) or len(counted) < 12):
        return None
    head = as_columns(next(container.read(blocks[:1], names[:30]))[1].slice(0, 1000))
    text = [name for name in head if is_text(head[name].type) and number_share(head[name], options) < 0.5]
    if any(is_stamp(head[name][0].as_py() or "") for name in text):
        return None
    values = tuple(name for name in max(dated, counted, key=len) if name not in text)
    if options.id_columns is None:
        labels = [name for name in head if name not in values and (name in text or ID_NAME.fullmatch(name))]
        alone = [name for name in labels if len(head[name].unique()) == len(head[name])]
        if len(dated) < len(counted) and not alone:
            return None
        ids = tuple(alone[:1] or labels)
    return Fields(ids, values, across=True)


def repeated_ids(parts: Sequence[tuple[Container, Sequence[Block], Fields]]) -> tuple[list[bool], bool]:
    """Whether an id occurs twice in each file, and whether the files fail to keep their rows apart."""
    columns = []
    for container, blocks, fields in parts:
        with container.file.blamed():
            tables = container.read(blocks, fields.ids) if fields.ids else ()
            columns.append([id_text(as_columns(table), fields.ids) for _, table in tables])

    def repeats(chunks: list[pa.Array]) -> bool:
        ids = pa.chunked_array(chunks, pa.string())
        return pc.count_distinct(ids).as_py() < len(ids)

    return list(map(repeats, columns)), not all(columns) or repeats(
        [chunk for each in columns for chunk in each]
    )


@dataclass(frozen=True, eq=False)
class RowsJob:
    container: Container
    blocks: Sequence[Block]
    fields: Fields
    first_row: int
    prefix: str
    numbered: bool  # ids repeat in this file, so each gains its row number

    @property
    def files(self) -> list[File]:
        return [self.container.file]

    def describe(self) -> object:
        return self.blocks, self.first_row, self.prefix, self.numbered

    def read(self, options: ReadOptions, notes: list[str]) -> list[Series]:
        fields, row = self.fields, self.first_row
        found: list[Series] = []
        time = f"; time {fields.start or fields.stamps}" if fields.start or fields.stamps else ""
        ids = " + ".join(fields.ids) or "row number"
        notes.append(f"a row per series{time}; id {ids}; values {listed(list(fields.values))}")
        used = set(fields.columns)
        if unused := [name for name in self.container.schema.names if name not in used]:
            notes.append(f"columns not used: {', '.join(unused)}")
        with self.container.file.blamed():
            for _, table in self.container.read(self.blocks, fields.columns):
                columns = {
                    name: column.chunk(0)
                    for name, column in zip(table.column_names, table.columns, strict=True)
                    if len(table)
                }
                numbers = range(row, row := row + len(table))
                if not columns:
                    continue
                names = id_text(columns, fields.ids).to_pylist() if fields.ids else list(map(str, numbers))
                if self.numbered:
                    names = [f"{name}#{number}" for name, number in zip(names, numbers, strict=True)]
                names = [self.prefix + name for name in names]
                found += (self.across if fields.across else self.lists)(names, columns, options, notes)
        if freqs := sorted(filter(None, Counter(series.freq for series in found))):
            notes.append(f"frequency {listed(freqs)}")
        return found

    def lists(
        self, names: list[str], columns: dict[str, pa.Array], options: ReadOptions, notes: list[str]
    ) -> Iterator[Series]:
        fields = self.fields
        variates = {
            name: _variates(columns[name], columns.get(f"{name}._np_shape"), options)
            for name in fields.values
        }
        several = len(variates) > 1

        def series(row: int) -> Iterator[tuple[str, np.ndarray]]:
            for column, rows in variates.items():
                name, arrays = f"{names[row]}/{column}" if several else names[row], rows[row]
                if isinstance(arrays, list):
                    yield from ((f"{name}/{index}", array) for index, array in enumerate(arrays))
                else:
                    yield name, arrays

        if fields.stamps:
            flat, edges = _unnest(columns[fields.stamps])
            if flat.null_count:
                raise CorpusError(f"column {fields.stamps!r} has an empty stamp")
            rows = [row for row in range(len(names)) if edges[row] < edges[row + 1]]
            stamps = parse_stamps(fields.stamps, flat, options, notes) if rows else None
            times = [stamps[edges[row] : edges[row + 1]] for row in rows if stamps]
            orders = [
                np.argsort(each.instants, kind="stable")
                if (np.diff(each.instants) < 0).any()
                else slice(None)
                for each in times
            ]
            times = [each[order] for each, order in zip(times, orders, strict=True)]
            grids = fit_grids([repr(names[row]) for row in rows], times, options) if rows else []
            placed = dict(zip(rows, zip(times, grids, orders, strict=True), strict=True))
            for row in range(len(names)):
                for name, values in series(row):
                    if len(values) != edges[row + 1] - edges[row]:
                        raise CorpusError(
                            f"{name!r} has {len(values)} values for {edges[row + 1] - edges[row]} stamps"
                        )
                    if row in placed:
                        each, grid, order = placed[row]
                        yield from place(name, each, grid, values[order], options, notes)
                    else:
                        yield Series(name, None, options.freq, values)
            return
        starts = (
            _starts(fields.start, columns[fields.start], options, notes)
            if fields.start
            else [None] * len(names)
        )
        freqs = [options.freq] * len(names)
        if fields.freq and not options.freq:
            freqs = [canonical(alias) if alias else None for alias in columns[fields.freq].to_pylist()]
        if self.container.file.suffix == ".tsf":
            freqs = [_month_ends(freq, start) for freq, start in zip(freqs, starts, strict=True)]
        for row, (start, freq) in enumerate(zip(starts, freqs, strict=True)):
            for name, values in series(row):
                yield Series(name, start, freq, values)

    def across(
        self, names: list[str], columns: dict[str, pa.Array], options: ReadOptions, notes: list[str]
    ) -> Iterator[Series]:
        headers = self.fields.values
        parsed = parse_numbers(
            {name: columns[name] for name in headers}, options, getattr(self.container, "sep", None), notes
        )
        matrix = np.stack(list(parsed.values()), axis=1)
        rows = [
            (name, values)
            for name, values in zip(names, matrix, strict=True)
            if name.removeprefix(self.prefix).partition("#")[0].strip("/") or not np.isnan(values).all()
        ]
        if not (headers[0].isdecimal() or is_stamp(headers[0])):  # shorter series are padded at the end
            for name, values in rows:
                yield Series(
                    name, None, options.freq, values[: np.flatnonzero(~np.isnan(values)).max(initial=-1) + 1]
                )
            return
        stamps = parse_stamps("header", pa.array(headers), options, notes)
        order = np.argsort(stamps.instants, kind="stable")
        stamps = stamps[order]
        [grid] = fit_grids(["the header"], [stamps], options)
        for name, values in rows:
            yield from place(name, stamps, grid, values[order], options, notes)


def _leaf(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """How many lists deep a column is, and what they hold."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        depth, leaf = _leaf(kind.value_type)
        return depth + 1, leaf
    return 0, kind


def _unnest(column: pa.Array) -> tuple[pa.Array, list[int]]:
    column = getattr(column, "storage", column)
    return column.flatten(), [
        0,
        *np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), dtype=np.int64).tolist(),
    ]


def _variates(
    column: pa.Array, shapes: pa.Array | None, options: ReadOptions
) -> list[np.ndarray | list[np.ndarray]]:
    """Each row's values, or its list of variates: views of the column's own buffer where nothing is null."""
    depth, _ = _leaf(column.type)
    if depth > 2:
        raise CorpusError(f"the values are lists {depth} deep; a series is [time] or [variate][time]")
    flat, edges = _unnest(column)
    inner = floats(flat, options) if depth == 1 else _variates(flat, None, options)
    rows: list = [inner[low:high] for low, high in pairwise(edges)]
    for row, shape in enumerate(shapes.to_pylist() if shapes is not None and depth == 1 else ()):
        if shape and len(shape) > 1:
            rows[row] = list(rows[row].reshape(shape).reshape(-1, shape[-1]))
    return rows


def _starts(name: str, column: pa.Array, options: ReadOptions, notes: list[str]) -> list[datetime | None]:
    if _leaf(column.type)[0]:
        column = pc.list_element(column, 0)
    if pa.types.is_timestamp(column.type) and not column.type.tz and not options.timezone:
        return column.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False).tolist()
    encoded = column.dictionary_encode()
    if not len(encoded.dictionary):
        return [None] * len(column)
    stamps = parse_stamps(name, encoded.dictionary, options, notes)
    moments = [None if stamps.counted else stamps.moment(row) for row in range(len(stamps))]
    return [None if index is None else moments[index] for index in encoded.indices.to_pylist()]


def _month_ends(freq: str | None, start: datetime | None) -> str | None:
    """The word "monthly" does not say which end of the month is meant; the start does."""
    if start and freq in ("MS", "QS-JAN", "YS-JAN") and (np.datetime64(start.date()) + 1).item().day == 1:
        return canonical(freq[0] + "E")
    return freq
