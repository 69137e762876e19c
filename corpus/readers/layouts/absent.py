"""What a step without a row means: nothing was sold, or nothing was measured."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from corpus.readers.layouts.names import METER_WORDS, VAGUE_WORDS, is_level, is_tally, words
from corpus.readers.options import ReadOptions
from corpus.readers.time.calendars import DAY
from corpus.readers.time.grid import Runs
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.steps import Grid

# "doubt" is read as gaps, with a note. "unsettled" and "log" are refused: they need --absent or --aggregate.
Verdict = Literal["zero", "gap", "doubt", "unsettled", "log"]

JUDGED_SERIES = 250  # at least; fitting a grid to each of more would only cost time
FEWEST_HOLES = 5  # runs of absent steps. Fewer are outages, or show nothing
PATCHY = 0.1  # holes for each row, from which a forecast is off by a tenth. Holidays make 0.04
REPEATED = 0.05  # of the rows: clock changes and exports that overlap repeat fewer
MOSTLY_ABSENT = 0.5  # holes for each row: every second step at random, which is too many for outages
JUMPY = 0.4  # mean change between rows over the mean value. Counts that are often 0 have 0.5 and more


def judge_absent(
    runs: Runs, values: np.ndarray, name: str, ids: Sequence[str], options: ReadOptions
) -> Verdict:
    """From one column, in the order of the runs.

    A summed log has zeros. Otherwise the column's name and its values are asked, and must agree.
    """
    if options.absent or options.aggregate not in (None, "sum"):
        return options.absent or ("zero" if options.summed else "gap")
    runs, values = _sample(runs, values)
    rows, tally = np.diff(runs.edges), is_tally(name)
    repeats = sum(
        runs.users[key] * np.count_nonzero(each.instants[1:] == each.instants[:-1])
        for key, each in runs.distinct.items()
    )
    repeated, dated = repeats > REPEATED * len(values), not (runs.stamps.wall % DAY).any()
    metered = any(METER_WORDS.intersection(words(each)) for each in (name, *ids))
    # Any three stamps fit some grid. A meter's readings repeat where exports overlap.
    if options.summed and (not _mostly_regular(runs, 4) or (repeated and (dated or not metered))):
        return "zero"
    if tally and not options.summed and repeated and (options.freq or np.mean(values == 1) > 0.5):
        return "log"
    if tally and not dated and not _mostly_regular(runs, 1):
        return "log" if options.freq or repeated else "gap"
    holes_of = {key: _holes(runs.distinct[key], grid) for key, grid in runs.grids.items()}
    holes = np.array([holes_of[key] for key in runs.keys])
    if not holes.any() or is_level(name) or (metered and not tally):
        return "gap"
    adds_up = tally or options.summed
    if holes.sum() < FEWEST_HOLES or 10 * np.count_nonzero(values == 0) > holes.sum():  # it lists its zeros
        return "doubt" if adds_up else "gap"
    patchy = (holes >= FEWEST_HOLES) & (holes >= PATCHY * rows)
    if not (adds_up or patchy.any()):
        return "gap"
    positive = np.mean(values < 0) <= 0.1  # but for returns
    singles = positive and _has_single_sales(values, runs.edges, holes)
    sparse = dated and (holes >= MOSTLY_ABSENT * rows)[patchy].any() and _mostly_regular(runs, 1)
    like_sales = positive and (sparse or _are_jumpy(values, runs.edges, patchy))
    like_sales |= options.summed and tally and holes.sum() >= PATCHY * len(values)
    vague = not tally or not VAGUE_WORDS.isdisjoint(words(name))
    if adds_up and (
        singles or (like_sales and not metered and (dated or not vague))
    ):  # hourly readings jump too
        return "zero"
    if patchy.any() and (adds_up or singles or like_sales):
        return "log" if repeated and not options.summed else "unsettled"
    return "doubt"


def _sample(runs: Runs, values: np.ndarray) -> tuple[Runs, np.ndarray]:
    if (stride := len(runs.distinct) // JUDGED_SERIES) < 4:
        return runs, values
    lows, highs = runs.edges[:-1:stride], runs.edges[1::stride]
    rows = np.concatenate(list(map(np.arange, lows, highs)))
    return Runs(runs.stamps[rows], np.r_[0, np.cumsum(highs - lows)]), values[rows]


def _mostly_regular(runs: Runs, fewest: int) -> bool:
    regular = (key for key, grid in runs.grids.items() if grid and grid.filled >= fewest)
    return 2 * sum(runs.users[key] * len(runs.distinct[key]) for key in regular) >= len(runs.stamps)


def _holes(stamps: Stamps, grid: Grid | None) -> int:
    """Between irregular dates, every step may be one. Irregular times of day have no steps."""
    if grid:
        return int(np.count_nonzero(np.diff(grid.cells) > 1)) if grid.filled < grid.length else 0
    return 0 if (stamps.wall % DAY).any() else len(stamps) - 1


def _has_single_sales(values: np.ndarray, edges: np.ndarray, holes: np.ndarray) -> bool:
    """Whether each series' smallest value is about as common as a hole, as it is among small counts."""
    smallest = np.fmin.reduceat(np.where(values > 0, values, np.nan), edges[:-1])
    singles = np.add.reduceat(values == np.repeat(smallest, np.diff(edges)), edges[:-1], dtype=np.int64) - 1
    return bool(2 * np.minimum(singles, holes).sum() >= holes.sum())


def _are_jumpy(values: np.ndarray, edges: np.ndarray, patchy: np.ndarray) -> bool:
    """Whether most of the patchy series change by about their own size from row to row."""
    starts, sizes = edges[:-1], np.nan_to_num(values)
    jumps = np.abs(np.diff(sizes, prepend=0))
    jumps[starts] = 0
    jumpy = np.add.reduceat(jumps, starts) >= JUMPY * np.add.reduceat(sizes, starts)
    return bool(2 * np.count_nonzero(jumpy & patchy) > np.count_nonzero(patchy))
