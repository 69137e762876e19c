"""Files with a row per series: lists of values (LOTSA, Chronos, GluonTS, .tsf), or a column per stamp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.row_per_stamp import as_columns, id_text
from corpus.readers.layouts.series_columns import Fields, nesting
from corpus.readers.numbers import floats, parse_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.sources import File, listed
from corpus.readers.time.frequency import canonical
from corpus.readers.time.grid import fit_grids, place
from corpus.readers.time.parsing import is_stamp, parse_stamps
from corpus.series import Series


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
        if freqs := sorted(filter(None, {series.freq for series in found})):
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
                raise UserError(f"column {fields.stamps!r} has an empty stamp")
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
                        raise UserError(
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
            aliases = columns[fields.freq].cast(pa.string()).fill_null("").dictionary_encode()
            current = [canonical(alias) if alias else None for alias in aliases.dictionary.to_pylist()]
            freqs = [current[index] for index in aliases.indices.to_numpy().tolist()]
        if self.container.file.suffix == ".tsf":
            freqs = [_month_ends(freq, start) for freq, start in zip(freqs, starts, strict=True)]
        plain = variates[fields.values[0]]
        if not several and not fields.shapes and isinstance(plain[0], np.ndarray):
            yield from map(Series, names, starts, freqs, plain)  # most of a large corpus
            return
        for row, (start, freq) in enumerate(zip(starts, freqs, strict=True)):
            for name, values in series(row):
                yield Series(name, start, freq, values)

    def across(
        self, names: list[str], columns: dict[str, pa.Array], options: ReadOptions, notes: list[str]
    ) -> Iterator[Series]:
        headers = self.fields.values
        parsed = parse_numbers(
            {name: columns[name] for name in headers},
            options,
            getattr(self.container, "semicolons", False),
            notes,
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


def _unnest(column: pa.Array) -> tuple[pa.Array, list[int]]:
    column = getattr(column, "storage", column)
    return column.flatten(), [
        0,
        *np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), dtype=np.int64).tolist(),
    ]


def _variates(column: pa.Array, shapes: pa.Array | None, options: ReadOptions) -> list[Any]:
    """Each row's values, or its list of variates: views of the column's own buffer where nothing is null."""
    depth, _ = nesting(column.type)
    if depth > 2:
        raise UserError(f"the values are lists {depth} deep; a series is [time] or [variate][time]")
    flat, edges = _unnest(column)
    inner = floats(flat, options) if depth == 1 else _variates(flat, None, options)
    rows: list = [inner[low:high] for low, high in pairwise(edges)]
    for row, shape in enumerate(shapes.to_pylist() if shapes is not None and depth == 1 else ()):
        if shape and len(shape) > 1:
            rows[row] = list(rows[row].reshape(shape).reshape(-1, shape[-1]))
    return rows


def _starts(name: str, column: pa.Array, options: ReadOptions, notes: list[str]) -> list[datetime | None]:
    if nesting(column.type)[0]:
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
