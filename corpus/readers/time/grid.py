"""Rows onto regular grids: a frequency for each series, with gaps in place and repeats resolved."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.cells import BadCell
from corpus.readers.options import ReadOptions
from corpus.readers.time import frequency
from corpus.readers.time.calendars import DAY
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.steps import (
    RESAMPLE,
    Grid,
    Spacing,
    binned_grid,
    exact_grid,
    infer_grid,
    without_calendar,
)
from corpus.series import Origin, Role, Series

# Steps past which a series, or all of a table's together, may not be over 99% gaps.
SPARSE_SERIES, SPARSE_TABLE = 1_000_000, 32_000_000
THIN_OUT = "correct a stray stamp, cut series at long gaps with --max-gap, or choose a coarser --freq"


class Gapped(NamedTuple):
    """A series whose gaps are put in when it is asked for: a table's together may not fit in memory."""

    present: Series
    cells: np.ndarray
    length: int


def with_gaps(placed: Series | Gapped) -> Series:
    if isinstance(placed, Series):
        return placed
    values = np.full(placed.length, np.nan, placed.present.values.dtype)
    values[placed.cells] = placed.present.values
    return replace(placed.present, values=values)


class Timeline(NamedTuple):
    """Where some of a series' rows, in time order, lie. Series with equal stamps share one."""

    start: datetime | None
    freq: str | None
    end: datetime | None = None
    steps: range | None = None
    calendar: bytes | None = None
    grid: Grid | None = None  # None where each row is the next step
    rows: slice = slice(0, None)
    suffix: str = ""  # of the id, where --max-gap cut the series

    def place(
        self,
        item_id: str,
        values: np.ndarray,
        options: ReadOptions,
        notes: list[str],
        origin: Origin,
        group: str | None = None,
        role: Role = "target",
        categorical: bool = False,
    ) -> Series | Gapped:
        """The series of one column. It ends early if there are fewer values than rows."""
        start, freq, end, steps, calendar, grid, rows, suffix = self
        values, repeats = values[rows] if suffix else values, 0
        if grid:
            cells = grid.cells[: len(values)]
            if grid.filled < len(grid.cells):
                asked = options.aggregate or (options.freq and "mean")
                how = asked if role == "target" else "last" if categorical else "mean"
                cells, values, repeats = _resolve(item_id, cells, values, how, notes)
        series = Series(
            item_id + suffix,
            start,
            freq,
            values,
            repeats,
            end,
            steps,
            group,
            role,
            categorical,
            calendar,
            origin,
        )
        return Gapped(series, cells, int(cells[-1]) + 1) if grid and cells[-1] >= len(cells) else series


def fit_timelines(
    stamps: Stamps | None,
    edges: np.ndarray,
    label: Callable[[int], str],
    options: ReadOptions,
    notes: list[str],
) -> list[list[Timeline]]:
    """The timelines of a table's series, the i-th of which has the rows from edges[i] to edges[i + 1]."""
    if stamps is None:
        return [[Timeline(None, options.freq)]] * (len(edges) - 1)
    # The series of a panel mostly share their stamps, so each distinct run of them is fitted once.
    keys = _stamp_keys(stamps, edges)
    firsts = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
    distinct = {key: stamps[edges[at] : edges[at + 1]] for key, at in reversed(firsts.items())}
    own = {key: infer_grid(each) for key, each in distinct.items()}
    users = Counter(keys)
    votes: Counter[Spacing] = Counter()
    for key, voter in own.items():
        if voter:
            votes[voter.spacing] += (voter.filled - 1) * users[key]
    usual = votes.most_common(1)[0][0] if votes.total() else _pooled(list(distinct.values()))
    timelines = {}
    for key, each in distinct.items():
        at = firsts[key]
        try:
            grid = _choose_grid(label(at), each, own[key], usual, options)
            timelines[key] = list(_cut(label(at), each, grid, options))
        except BadCell as error:
            raise BadCell(str(error), edges[at] + error.row) from None
        if grid.moved and not options.freq:
            notes.append("stamps that jitter were moved to the nearest step")
        if grid.spacing.calendar:
            notes.append("days or hours of the week that never occur are skipped, in the future too")
    grids = [(one.grid, users[key]) for key, some in timelines.items() for one in some if one.grid]
    steps, present = (
        sum(count * getattr(grid, size) for grid, count in grids) for size in ("length", "filled")
    )
    if steps > max(SPARSE_TABLE, 100 * present):
        raise UserError(f"the series would have {steps:,} steps, over 99% of them gaps; {THIN_OUT}")
    return [timelines[key] for key in keys]


def _stamp_keys(stamps: Stamps, edges: np.ndarray) -> list[Hashable]:
    """For each series, something that is equal where their stamps are."""
    lengths = np.diff(edges)
    arrays = [stamps.wall] if stamps.offset is None else [stamps.wall, stamps.offset]
    if lengths.min() == lengths.max() and all(
        (each.reshape(-1, lengths[0]) == each[: lengths[0]]).all() for each in arrays
    ):
        return [0] * len(lengths)
    return [
        (high - low, *(hash(each[low:high].tobytes()) for each in arrays))
        for low, high in pairwise(edges.tolist())
    ]


def _choose_grid(
    name: str, stamps: Stamps, own: Grid | None, usual: Spacing | None, options: ReadOptions
) -> Grid:
    """The grid that was asked for, or else the series' own. A short or sparse one takes the table's."""
    if options.freq and not stamps.counted:
        if own and _same_step(own.spacing.freq, options.freq):
            return without_calendar(stamps, own)
        return binned_grid(stamps, options.freq)
    if usual and not (
        own and (own.spacing == usual or (_is_sure(own) and own.spacing != (*usual[:2], None)))
    ):
        own = exact_grid(stamps, usual) or own
    if own is None:
        steps = np.diff(np.unique(stamps.instants))
        low, high = (
            step * stamps.counted or pd.Timedelta(int(step), "us") for step in (steps.min(), steps.max())
        )
        advice = "pass the column to --ignore-column to read rows in order" if stamps.counted else RESAMPLE
        raise BadCell(f"the stamps of {name} are irregular, with steps from {low} to {high}; {advice}", 0)
    return own


def _cut(name: str, stamps: Stamps, grid: Grid, options: ReadOptions) -> Iterator[Timeline]:
    """One timeline, or several where --max-gap cuts the series."""
    cuts = (np.flatnonzero(np.diff(grid.cells) > options.max_gap + 1) + 1).tolist() if options.max_gap else []
    for number, (low, high) in enumerate(pairwise([0, *cuts, len(stamps)]), 1):
        own, first, (freq, step, calendar) = stamps[low:high], grid.first, grid.spacing
        if shift := int(grid.cells[low]):
            first += shift * step
            if not stamps.counted:
                whole = Series(
                    "", stamps.moment(0, grid.first), freq, own.wall, end=own.moment(0), calendar=calendar
                )
                first = pd.DatetimeIndex(frequency.stamps(whole, shift, 1)).tz_localize(None).asi8[0]
        part = replace(grid, cells=grid.cells[low:high] - shift, first=first) if cuts else grid
        _refuse_empty_span(name, own, part, options)
        if stamps.counted:
            steps = range(first, first + part.length * step, step) if stamps.counted == 1 else None
            timeline = Timeline(None, options.freq, steps=steps)
        else:
            shifted = own.offset is not None and own.offset[0] != own.offset[-1]
            timeline = Timeline(
                own.moment(0, first), freq, own.moment(-1) if shifted else None, calendar=calendar
            )
        one_to_one = part.filled == part.length == len(own)
        yield timeline._replace(
            grid=None if one_to_one else part, rows=slice(low, high), suffix=f"@{number}" * bool(cuts)
        )


def _resolve(
    item_id: str, cells: np.ndarray, values: np.ndarray, how: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, int]:
    """One value for each cell, and how many rows went. Unless `how` is given, only a few may differ."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    present = ~np.isnan(values)
    count = np.maximum(1, np.add.reduceat(present, starts, dtype=np.int64))
    if not how and (count[low < high] - 1).sum() > max(2, len(values) // 5):
        raise UserError(
            f"many stamps of {item_id} repeat with different values; name the column that tells the series "
            "apart with --id-column, join the columns that hold the time with --time-column A+B, or combine "
            "the rows with --aggregate"
        )
    notes.append(f"rows that share a step were combined ({how or 'mean'})")
    if how in ("first", "last"):
        rows = np.where(present, np.arange(len(values)), np.nan)
        chosen = (np.fmin if how == "first" else np.fmax).reduceat(rows, starts)
        result = values[np.where(np.isnan(chosen), starts, chosen).astype(np.int64)]
    elif how in ("min", "max"):
        result = low if how == "min" else high
    else:
        total = np.add.reduceat(np.where(present, values, 0), starts, dtype=np.float64)
        result = (
            np.where(np.isnan(low), np.nan, total)
            if how == "sum"
            else np.where(low < high, total / count, low)
        )
    return cells[starts], result.astype(values.dtype), len(values) - len(starts)


def _refuse_empty_span(name: str, stamps: Stamps, grid: Grid, options: ReadOptions) -> None:
    """Stop before a stray stamp turns into a series of almost nothing but gaps."""
    if grid.length < 100 or grid.length == grid.filled:
        return
    gaps = np.diff(grid.cells)
    row = int(np.argmax(gaps))
    long = gaps[row] > 10_000 or (
        not stamps.counted and stamps.wall[row + 1] - stamps.wall[row] > 50 * 365 * DAY
    )
    lonely = min(row + 1, len(gaps) - row) <= 2
    stray = long and not options.max_gap and gaps[row] > (1 if lonely else 100) * (grid.length - gaps[row])
    if stray or grid.length > max(SPARSE_SERIES, 100 * grid.filled):
        before, after = (
            stamps.wall[at] * stamps.counted if stamps.counted else stamps.moment(at) for at in (row, row + 1)
        )
        problem = f"{name} has a gap of {gaps[row] - 1:,} steps between {before} and {after}"
        raise BadCell(f"{problem}; {THIN_OUT}", row if 2 * row < len(gaps) else row + 1)  # the lonelier side


def _is_sure(grid: Grid) -> bool:
    monthly = grid.spacing.freq is not None and frequency.months(grid.spacing.freq) > 0
    return grid.filled >= (3 if monthly else 8) and grid.filled >= 0.9 * grid.length


def _same_step(found: str | None, asked: str) -> bool:
    size = [(frequency.months(freq), frequency.microseconds(freq)) for freq in (found or "C", asked)]
    return found == asked or (size[0] == size[1] and any(size[0]))


def _pooled(stamps: list[Stamps]) -> Spacing | None:
    """The spacing of all series' stamps together, for a table whose series are all sparse."""
    grid = infer_grid(
        Stamps(np.unique(np.concatenate([each.wall for each in stamps])), counted=stamps[0].counted)
    )
    return grid.spacing if grid and not grid.moved and grid.filled > 1 else None
