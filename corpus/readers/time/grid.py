"""Rows onto regular grids: a frequency and a timeline for each series."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NoReturn

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.cells import BadCell
from corpus.readers.options import LeftOut, ReadOptions
from corpus.readers.time import frequency
from corpus.readers.time.calendars import DAY, open_times
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.steps import (
    RESAMPLE,
    Grid,
    Spacing,
    binned_grid,
    exact_grid,
    infer_grid,
    periods,
    without_calendar,
    without_strays,
)
from corpus.readers.time.timeline import Timeline
from corpus.series import Series

# Steps past which a series, or all of a table's together, may not be over 99% gaps.
SPARSE_SERIES, SPARSE_TABLE = 1_000_000, 32_000_000
THIN_OUT = "correct a stray stamp, cut series at long gaps with --max-gap, or choose a coarser --freq"
SUM_THE_LOG = (
    "the rows are a log, with several sales or events in a step; pass --aggregate sum (or count, or mean), "
    "with a step such as --freq D; --id-column names columns that tell series apart"
)


class Runs:
    """The stamps of a table's series, the i-th of which has the rows from edges[i] to edges[i + 1].

    The series of a panel mostly share their stamps, so each distinct run of them is fitted once.
    """

    def __init__(self, stamps: Stamps, edges: np.ndarray) -> None:
        self.stamps, self.edges, self.keys = stamps, edges, _stamp_keys(stamps, edges)
        self.firsts = dict(zip(reversed(self.keys), reversed(range(len(self.keys))), strict=True))
        self.distinct = {key: stamps[edges[at] : edges[at + 1]] for key, at in reversed(self.firsts.items())}
        self.users = Counter(self.keys)

    @cached_property
    def grids(self) -> dict[Hashable, Grid | None]:
        """Each run's own grid, or None if it is irregular. A short or sparse one takes the table's."""
        own = {key: infer_grid(each) for key, each in self.distinct.items()}
        own = {key: grid and without_strays(self.distinct[key], grid) for key, grid in own.items()}
        votes: Counter[Spacing] = Counter()
        for key, voter in own.items():
            if voter:
                votes[voter.spacing] += (voter.filled - 1) * self.users[key]
        usual = votes.most_common(1)[0][0] if votes.total() else _pooled(list(self.distinct.values()))
        for key, grid in own.items():
            if usual and not (
                grid and (grid.spacing == usual or (_is_sure(grid) and grid.spacing != (*usual[:2], None)))
            ):
                own[key] = exact_grid(self.distinct[key], usual) or grid
        return own


def fit_timelines(
    runs: Runs, label: Callable[[int], str], options: ReadOptions, notes: list[str]
) -> list[list[Timeline]]:
    """Each series on its own grid, from its first row to its last."""
    timelines = {}
    for key, stamps in runs.distinct.items():
        at, own = runs.firsts[key], runs.grids[key]
        try:
            if options.freq and not stamps.counted:
                same = own and own.stray is None and _same_step(own.spacing.freq, options.freq)
                grid = without_calendar(stamps, own) if own and same else binned_grid(stamps, options.freq)
            else:
                own = own or (_on_dates(stamps) if options.absent else None)
                same, grid = True, own or _refuse_irregular(label(at), stamps)
            timelines[key] = list(_cut(label(at), stamps, grid, options))
        except BadCell as error:
            raise BadCell(str(error), runs.edges[at] + error.row) from None
        if options.summed and not same:
            even = bool(own and not own.spacing.calendar and own.filled > 0.95 * len(stamps))
            even = even and options.absent != "zero"
            timelines[key] = [one._replace(clock=stamps.wall[one.rows], even=even) for one in timelines[key]]
        _note_grid(stamps, grid, options, notes)
    return _for_each_series(timelines, runs)


def shared_timelines(
    runs: Runs, more: Stamps, options: ReadOptions, notes: list[str]
) -> list[list[Timeline]]:
    """All series on the table's one grid, each from its first row to the last of `more`, the table's stamps.

    Where absent steps are 0, a series' own stamps say nothing about its step or its calendar.
    """
    stamps, places = runs.stamps.followed_by(more).distinct()
    if options.freq and not stamps.counted:
        cells, first = periods(stamps, options.freq)
        spacing = Spacing(options.freq, frequency.microseconds(options.freq))
        grid = Grid(np.maximum.accumulate(cells - cells[0]), spacing, first)
        own = infer_grid(stamps) if grid.filled == len(stamps) else None
        if own and not own.moved and _same_step(own.spacing.freq, options.freq):
            grid = without_calendar(stamps, own)
    else:
        grid = infer_grid(stamps) or _on_dates(stamps) or _refuse_irregular("the table", stamps)
    _note_grid(stamps, grid, options, notes)
    if not options.max_gap and not stamps.counted:
        _refuse_stray(stamps, places[: len(runs.stamps)])
    breaks = grid.cells[:-1][np.diff(grid.cells) > (options.max_gap or np.inf) + 1]
    last = grid.cells[places[-1]]
    timelines: dict[Hashable, list[Timeline]] = {}
    repeats = 0
    for key, each in runs.distinct.items():
        low = runs.edges[runs.firsts[key]]
        cells = grid.cells[places[low : low + len(each)]]
        repeats += runs.users[key] * int(np.count_nonzero(cells[1:] == cells[:-1]))
        stretches = np.searchsorted(breaks, cells)
        timelines[key], cuts = [], stretches[1:] > stretches[:-1]
        for one in _parts(each, Grid(cells, grid.spacing, grid.first), stamps, cuts, options):
            end = min([last, *breaks[stretches[one.rows.start] :][:1]])
            timelines[key].append(one._replace(length=int(end - cells[one.rows.start]) + 1))
    if not options.aggregate and 100 * repeats > len(runs.stamps):  # their mean would be no step's sales
        raise UserError(SUM_THE_LOG)
    return _for_each_series(timelines, runs)


def _for_each_series(timelines: dict[Hashable, list[Timeline]], runs: Runs) -> list[list[Timeline]]:
    steps = present = 0
    for key, some in timelines.items():
        for one in (one for one in some if one.grid or one.length):
            steps += runs.users[key] * max(one.length, one.reach(one.rows.stop))
            present += runs.users[key] * (one.grid.filled if one.grid else one.reach(one.rows.stop))
    if steps > max(SPARSE_TABLE, 100 * present):
        raise UserError(f"the series would have {steps:,} steps, over 99% of them gaps; {THIN_OUT}")
    return [timelines[key] for key in runs.keys]


def _note_grid(stamps: Stamps, grid: Grid, options: ReadOptions, notes: list[str]) -> None:
    if grid.moved and not options.freq:
        notes.append("stamps that jitter were moved to the nearest step")
    if grid.spacing.calendar:
        notes.append("days or hours of the week that never occur are skipped, in the future too")
    if grid.stray is not None:
        day = stamps.moment(int(grid.stray.argmax()))
        notes.append(
            LeftOut(f"stray rows on closed days were left out, as on {day:%A %F}; --freq D keeps them")
        )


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


def _on_dates(stamps: Stamps) -> Grid | None:
    """However few of them have a row, dates lie on a grid of days or weeks."""
    if stamps.counted or (stamps.wall % DAY).any():
        return None
    return exact_grid(stamps, Spacing(None, DAY if (np.diff(stamps.wall) % (7 * DAY)).any() else 7 * DAY))


def _refuse_stray(stamps: Stamps, places: np.ndarray) -> None:
    """A few mistyped dates among a table's distinct stamps would give every series a long run of zeros.

    At the end a month of them spoils the forecast. At the start they do little harm, and may be trial orders.
    """
    if len(stamps) < 20:
        return
    gaps, few = np.diff(stamps.wall), max(3, len(stamps) // 200)
    late = gaps[-few:] > max(30 * DAY, 10 * gaps[few:-few].max())
    early = gaps[:few] > max(300 * DAY, gaps[few:-few].sum())
    if late.any() or early.any():
        at = len(gaps) - few + int(late.argmax()) if late.any() else int(np.flatnonzero(early)[-1])
        problem = (
            f"there is no row between {stamps.moment(at)} and {stamps.moment(at + 1)}; correct or remove the "
            f"rows {'after' if late.any() else 'before'} that gap"
        )
        rows = np.flatnonzero(places == at + late.any())  # none if another piece of the table holds it
        raise BadCell(problem, int(rows[0])) if len(rows) else UserError(problem)


def _refuse_irregular(name: str, stamps: Stamps) -> NoReturn:
    steps = np.diff(np.unique(stamps.instants))
    low, high = (
        step * stamps.counted or pd.Timedelta(int(step), "us") for step in (steps.min(), steps.max())
    )
    advice = "pass the column to --ignore-column to read rows in order" if stamps.counted else RESAMPLE
    raise BadCell(f"the stamps of {name} are irregular, with steps from {low} to {high}; {advice}", 0)


def _cut(name: str, stamps: Stamps, grid: Grid, options: ReadOptions) -> Iterator[Timeline]:
    """One timeline, or several where --max-gap cuts the series."""
    cuts = np.diff(grid.cells) > options.max_gap + 1 if options.max_gap else np.arange(0)
    for one in _parts(stamps, grid, stamps, cuts, options):
        if one.grid:
            _refuse_empty_span(name, stamps[one.rows], one.grid, options)
        yield one


def _parts(
    stamps: Stamps, grid: Grid, origin: Stamps, cuts: np.ndarray, options: ReadOptions
) -> Iterator[Timeline]:
    """The timelines between the rows after which `cuts` is true. Cell 0 holds the first of `origin`."""
    edges, (freq, step, calendar) = [0, *(np.flatnonzero(cuts) + 1).tolist(), len(stamps)], grid.spacing
    for number, (low, high) in enumerate(pairwise(edges), 1):
        own, shift = stamps[low:high], int(grid.cells[low])
        first = grid.first + shift * step
        if shift and calendar:
            first = int(open_times(calendar, step, grid.first, np.array([shift])).astype(np.int64)[0])
        elif shift and (not step or stamps.offset is not None) and not stamps.counted:
            whole = Series("", origin.moment(0, grid.first), freq, own.wall, end=own.moment(0))
            first = pd.DatetimeIndex(frequency.stamps(whole, shift, 1)).tz_localize(None).asi8[0]
        stray = None if grid.stray is None else grid.stray[low:high]
        part = grid
        if shift or len(edges) > 2:
            part = Grid(grid.cells[low:high] - shift, grid.spacing, first, stray=stray)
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
            grid=None if one_to_one else part, rows=slice(low, high), suffix=f"@{number}" * (len(edges) > 2)
        )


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
