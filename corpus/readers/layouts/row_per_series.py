"""Files with a row per series: lists of values (LOTSA, Chronos, GluonTS, .tsf), or a column per stamp."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import Columns, as_text, is_text, plain
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import Covariate
from corpus.readers.layouts.covariates import category_codes
from corpus.readers.layouts.extent import find_extent
from corpus.readers.layouts.folding import unfolded_rows
from corpus.readers.layouts.grouping import Grouping, id_text
from corpus.readers.layouts.series_columns import SeriesColumns, nesting
from corpus.readers.layouts.tables import as_columns, read_blocks
from corpus.readers.numbers import floats, parse_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import PLANNING_THREADS, File
from corpus.readers.time.frequency import canonical
from corpus.readers.time.grid import Runs, fit_timelines
from corpus.readers.time.parsing import Stamps, is_stamp, parse_stamps
from corpus.readers.time.timeline import Gapped, Timeline
from corpus.series import Origin, Series

SeriesFile = tuple[Container, Sequence[Block], SeriesColumns]
Items = list[tuple[str, str, int]]  # of each row: its item id, the text of its id columns, and its number


def repeated_ids(files: Sequence[SeriesFile]) -> tuple[list[bool], bool]:
    """Whether an id occurs twice in each file, and whether the files fail to keep their rows apart."""

    def ids_of(file: SeriesFile) -> list[pa.Array]:
        container, blocks, layout = file
        tables = read_blocks(container, blocks, layout.ids) if layout.ids else ()
        return [id_text(list(as_columns([table]).values())) for _, table in tables]

    with ThreadPoolExecutor(PLANNING_THREADS) as pool:
        columns = list(pool.map(ids_of, files))

    def repeats(chunks: list[pa.Array]) -> bool:
        ids = pa.chunked_array(chunks, pa.string())
        if files[0][2].across:  # its empty rows are passed over
            ids = ids.filter(pc.match_substring_regex(ids, "[^/]"))
        return pc.count_distinct(ids).as_py() < len(ids)

    return list(map(repeats, columns)), not all(columns) or repeats(
        [chunk for each in columns for chunk in each]
    )


@dataclass(frozen=True, eq=False)
class RowsJob:
    container: Container
    blocks: Sequence[Block]
    layout: SeriesColumns
    first_row: int
    prefix: str
    numbered: bool  # ids repeat in this file, so each gains its row number

    @property
    def files(self) -> list[File]:
        return [self.container.file]

    def describe(self) -> object:
        return self.blocks, self.first_row, self.prefix, self.numbered

    def read(self, options: ReadOptions, notes: list[str], covariates: bool) -> list[Series | Gapped]:
        layout, row, wanted = self.layout, self.first_row, self.layout.columns(covariates)
        found: list[Series | Gapped] = []
        time = f"; time {layout.start or layout.stamps}" if layout.start or layout.stamps else ""
        beside = f"; covariates {listed([each.name for each in layout.covariates])}" * bool(
            covariates and layout.covariates
        )
        ids = " + ".join(layout.ids) or "row number"
        notes.append(f"a row per series{time}; id {ids}; values {listed(layout.values)}{beside}")
        used = set(wanted)
        if unused := [name for name in self.container.schema.names if name not in used]:
            notes.append(f"columns not used: {listed(unused, 100)}")
        with self.container.file.blamed():
            for _, table in read_blocks(self.container, self.blocks, wanted):
                numbers = range(row, row := row + len(table))
                if not numbers:
                    continue
                columns = as_columns([table])
                keys = (
                    id_text([columns[name] for name in layout.ids]).to_pylist()
                    if layout.ids
                    else list(map(str, numbers))
                )
                names = (
                    [f"{key}#{number}" for key, number in zip(keys, numbers, strict=True)]
                    if self.numbered
                    else keys
                )
                items = list(zip([self.prefix + name for name in names], keys, numbers, strict=True))
                found += (self.across if layout.across else self.lists)(items, columns, options, notes)
        if freqs := sorted(
            filter(None, {(each.present if isinstance(each, Gapped) else each).freq for each in found})
        ):
            notes.append(f"frequency {listed(freqs)}")
        return found

    def lists(
        self, items: Items, columns: Columns, options: ReadOptions, notes: list[str]
    ) -> Iterator[Series | Gapped]:
        layout, covariates = self.layout, [each for each in self.layout.covariates if each.name in columns]
        cells, categories = {}, {}
        for name in (*layout.values, *(each.name for each in covariates)):
            cells[name], categories[name] = _variates(
                columns[name], columns.get(f"{name}._np_shape"), options
            )
        time, first = (layout.stamps,) if layout.stamps else (), layout.values[0]
        zero = _zero_was_asked(options)
        if layout.stamps:
            timelines, orders = _listed_timelines(
                layout.stamps, columns[layout.stamps], items, options, notes
            )
        else:
            starts, freqs = self.starts(columns, options, notes)
            if (
                len(cells) == 1 and not layout.shapes and isinstance(cells[first][0], np.ndarray)
            ):  # most of a large corpus
                for (item, key, row), start, freq, values in zip(
                    items, starts, freqs, cells[first], strict=True
                ):
                    yield Series(item, start, freq, values, origin=Origin(time, layout.ids, key, row, first))
                return
            timelines = [[Timeline(start, freq)] for start, freq in zip(starts, freqs, strict=True)]

        for at, (item, key, row) in enumerate(items):
            members = [
                (name, values, Covariate(column, "target", False))
                for column in layout.values
                for name, values in _named(
                    f"{item}/{column}" if len(layout.values) > 1 else item, cells[column][at]
                )
            ]
            lengths = {len(values) for _, values, _ in members}
            if layout.stamps and (wrong := lengths - {len(orders[at])}):
                raise UserError(f"{item!r} has {min(wrong)} values for {len(orders[at])} stamps")
            for each in covariates if len(lengths) == 1 else ():
                for name, values in _named(f"{item}/{each.name}", cells[each.name][at]):
                    runs_on = each.role == "known" and not layout.stamps and len(values) > max(lengths)
                    if runs_on or len(values) in lengths:
                        members.append((name, values, each))
                    elif len(values):
                        notes.append(f"{each.name} was left out where it does not have its target's length")
            for timeline in timelines[at]:
                group = item + timeline.suffix if len(members) > 1 and len(lengths) == 1 else None
                for name, values, (column, role, categorical) in members:
                    origin = Origin(time, layout.ids, key, row, column, categories[column])
                    values = values[orders[at]] if layout.stamps else values
                    yield timeline.place(
                        name,
                        values,
                        options,
                        notes,
                        origin,
                        group,
                        role or "past",
                        categorical,
                        zero and role == "target",
                    )

    def starts(
        self, columns: Columns, options: ReadOptions, notes: list[str]
    ) -> tuple[Sequence[datetime | None], Sequence[str | None]]:
        """Each row's first stamp and frequency."""
        layout, count = self.layout, len(columns[self.layout.values[0]])
        starts = (
            _starts(layout.start, columns[layout.start], options, notes) if layout.start else [None] * count
        )
        freqs = [options.freq] * count
        if layout.freq and not options.freq:
            aliases = as_text(columns[layout.freq]).dictionary_encode()
            current = [canonical(alias) if alias else None for alias in aliases.dictionary.to_pylist()]
            freqs = [current[index] for index in aliases.indices.to_numpy().tolist()]
        if self.container.file.suffix == ".tsf":
            freqs = [_month_ends(freq, start) for freq, start in zip(freqs, starts, strict=True)]
        return starts, freqs

    def across(
        self, items: Items, columns: Columns, options: ReadOptions, notes: list[str]
    ) -> Iterator[Series | Gapped]:
        headers, semicolons = self.layout.values, getattr(self.container, "semicolons", False)
        # The columns of text are parsed as one, since they are steps of the same series.
        text = [name for name in headers if is_text(columns[name].type)]
        parsed = parse_numbers(
            {name: columns[name] for name in headers if not is_text(columns[name].type)},
            options,
            semicolons,
            notes,
        )
        if text:
            joined = {listed(text, 1): pa.concat_arrays([plain(columns[name]) for name in text])}
            [cells] = parse_numbers(joined, options, semicolons, notes).values()
            parsed |= zip(text, cells.reshape(len(text), -1), strict=True)
        matrix = np.stack([parsed[name] for name in headers], axis=1)
        dated = headers[0].isdecimal() or is_stamp(headers[0])
        stamps = parse_stamps("header", pa.array(headers), options, notes) if dated else None
        if stamps:
            order = np.argsort(stamps.instants, kind="stable")
            stamps, matrix = stamps[order], matrix[:, order]
        ids, labels = self.layout.ids, [key for _, key, _ in items]
        if stamps and len(ids) == 1 and (folded := unfolded_rows(ids[0], labels, stamps, matrix)):
            notes.append(f"the rows of {ids[0]} are parts of each column's time, so all are one series")
            stamps, matrix, ids, items = folded[0], folded[1][None], (), [(self.prefix + "value", "", 0)]
        timelines = [Timeline(None, options.freq)]
        if stamps:
            stamps, matrix = _history(stamps, matrix, options, notes)
            runs = Runs(stamps, np.array([0, len(stamps)]))
            [timelines] = fit_timelines(runs, lambda _: "the header", options, notes)
        for (item, key, number), values in zip(items, matrix, strict=True):
            observed = np.flatnonzero(~np.isnan(values))
            if key.strip("/") or len(observed):
                values = (
                    values if dated else values[: observed.max(initial=-1) + 1]
                )  # shorter series are padded
                origin = Origin((), ids, key, number, "value")
                yield from (
                    timeline.place(item, values, options, notes, origin, zero=_zero_was_asked(options))
                    for timeline in timelines
                )


def _zero_was_asked(options: ReadOptions) -> bool:
    """A row that holds a whole series is no log, so its absent steps are gaps unless the options differ."""
    return options.absent == "zero" or (options.aggregate == "count" and not options.absent)


def _history(
    stamps: Stamps, matrix: np.ndarray, options: ReadOptions, notes: list[str]
) -> tuple[Stamps, np.ndarray]:
    """Without the empty columns at the end, and without those of an unfinished period."""
    runs, largest = Runs(stamps, np.array([0, len(stamps)])), np.fmax.reduce(matrix)
    extent = find_extent(runs, {"": largest}, "", (), options.model_copy(update={"absent": "gap"}))
    extent.report(notes)
    low, high = np.searchsorted(stamps.instants, extent.stamps.instants[[0, -1]] + np.arange(2))
    return stamps[low:high], matrix[:, low:high]


def _listed_timelines(
    name: str, column: pa.Array, items: Items, options: ReadOptions, notes: list[str]
) -> tuple[list[list[Timeline]], list[np.ndarray]]:
    """For rows that list their stamps: each one's timelines, and the order of its stamps."""
    flat, edges = _unnest(column)
    if flat.null_count:
        raise UserError(f"column {name!r} has an empty stamp")
    timelines, order, lengths = (
        [[Timeline(None, options.freq)]] * len(items),
        np.arange(len(flat)),
        np.diff(edges),
    )
    if len(filled := np.flatnonzero(lengths)):
        stamps = parse_stamps(name, flat, options, notes)
        grouping = Grouping(np.repeat(np.arange(len(filled)), lengths[filled]), len(filled), stamps.instants)
        order = grouping.rows(order)
        fitted = fit_timelines(
            Runs(stamps[order], grouping.edges), lambda at: repr(items[filled[at]][0]), options, notes
        )
        for at, some in zip(filled.tolist(), fitted, strict=True):
            timelines[at] = some
    return timelines, [order[low:high] - low for low, high in pairwise(edges)]


def _named(name: str, variates: np.ndarray | list[np.ndarray]) -> list[tuple[str, np.ndarray]]:
    return (
        [(f"{name}/{at}", each) for at, each in enumerate(variates)]
        if isinstance(variates, list)
        else [(name, variates)]
    )


def _unnest(column: pa.Array) -> tuple[pa.Array, list[int]]:
    column = getattr(column, "storage", column)
    return column.flatten(), [
        0,
        *np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), dtype=np.int64).tolist(),
    ]


def _variates(
    column: pa.Array, shapes: pa.Array | None, options: ReadOptions
) -> tuple[list[Any], tuple[str, ...]]:
    """Each row's values or list of variates, and the categories if they are text.

    Values are views of the column's own buffer where nothing is null.
    """
    depth, _ = nesting(column.type)
    if depth > 2:
        raise UserError(f"the values are lists {depth} deep; a series is [time] or [variate][time]")
    flat, edges = _unnest(column)
    inner: Any
    if depth == 2:
        inner, categories = _variates(flat, None, options)
    else:
        inner, categories = category_codes(flat) if is_text(flat.type) else (floats(flat, options), ())
    rows: list = [inner[low:high] for low, high in pairwise(edges)]
    for row, shape in enumerate(shapes.to_pylist() if shapes is not None and depth == 1 else ()):
        if shape and len(shape) > 1:
            rows[row] = list(rows[row].reshape(shape).reshape(-1, shape[-1]))
    return rows, categories


def _starts(name: str, column: pa.Array, options: ReadOptions, notes: list[str]) -> list[datetime | None]:
    if nesting(column.type)[0]:
        column = pc.list_element(column, 0)
    if pa.types.is_timestamp(column.type) and not column.type.tz and not options.timezone:
        return column.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False).tolist()
    encoded = plain(column).dictionary_encode()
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
