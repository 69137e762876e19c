"""Rows onto regular grids: a frequency for each series, with gaps in place and repeats resolved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.numbers import BadCell
from corpus.readers.options import ReadOptions
from corpus.readers.time import frequency
from corpus.readers.time.frequency import DAY
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.steps import RESAMPLE, Grid, binned_grid, exact_grid, infer_grid
from corpus.series import Series


def fit_grids(names: Sequence[str], stamps: Sequence[Stamps], options: ReadOptions) -> list[Grid]:
    """A grid for each series of a table. Short and sparse ones take the frequency of the others."""
    # The series of a panel mostly share their stamps, so each distinct run of them is fitted once.
    keys = [
        (len(each), hash(each.wall.tobytes()), each.offset is None or hash(each.offset.tobytes()))
        for each in stamps
    ]
    distinct = dict(zip(keys, zip(names, stamps, strict=True), strict=True))
    own = {key: infer_grid(each) for key, (_, each) in distinct.items()}
    votes: Counter[tuple[str | None, int]] = Counter()
    for voter in filter(None, map(own.get, keys)):
        votes[voter.freq, voter.step] += voter.filled - 1
    usual = votes.most_common(1)[0][0] if votes.total() else _pooled([each for _, each in distinct.values()])
    grids = {}
    for key, (name, each) in distinct.items():
        grid = own[key]
        if options.freq and not each.counted:
            grid = grid if grid and _same_step(grid.freq, options.freq) else binned_grid(each, options.freq)
        elif usual and not (grid and ((grid.freq, grid.step) == usual or _is_sure(grid))):
            grid = exact_grid(each, *usual) or grid
        if grid is None:
            steps = np.diff(np.unique(each.instants))
            low, high = (
                step * each.counted or pd.Timedelta(int(step), "us") for step in (steps.min(), steps.max())
            )
            advice = "pass the column to --ignore-column to read rows in order" if each.counted else RESAMPLE
            problem = f"the stamps of {name} are irregular, with steps from {low} to {high}"
            raise BadCell(f"{problem}; {advice}", keys.index(key))
        grids[key] = grid
    return [grids[key] for key in keys]


def place(
    item_id: str, stamps: Stamps, grid: Grid, values: np.ndarray, options: ReadOptions, notes: list[str]
) -> Iterator[Series]:
    """The series of one column of rows in time order; several where --max-gap cuts it."""
    if grid.moved and not options.freq:
        notes.append("stamps that jitter were moved to the nearest step")
    if options.max_gap and grid.length > grid.filled:
        cuts = np.flatnonzero(np.diff(grid.cells) > options.max_gap + 1) + 1
        for part, (low, high) in enumerate(
            zip([0, *cuts], [*cuts, len(values)], strict=True) if len(cuts) else ()
        ):
            shift = int(grid.cells[low])
            first = grid.first + shift * grid.step
            if not stamps.counted:
                whole = Series("", stamps.moment(0, grid.first), grid.freq, values, end=stamps.moment(low))
                first = pd.DatetimeIndex(frequency.stamps(whole, shift, 1)).tz_localize(None).asi8[0]
            piece = replace(grid, cells=grid.cells[low:high] - shift, first=first)
            yield from place(
                f"{item_id}@{part + 1}", stamps[low:high], piece, values[low:high], options, notes
            )
        if len(cuts):
            return
    cells, repeats = grid.cells, len(values) - grid.filled
    if repeats:
        cells, values = _resolve(item_id, cells, values, options, notes)
    if grid.length > grid.filled:
        _refuse_empty_span(item_id, stamps, grid, options)
        values, present = np.full(grid.length, np.nan, values.dtype), values
        values[cells] = present
    if stamps.counted:
        steps = (
            range(grid.first, grid.first + grid.length * grid.step, grid.step)
            if stamps.counted == 1
            else None
        )
        yield Series(item_id, None, options.freq, values, repeats, steps=steps)
    else:
        shifted = stamps.offset is not None and stamps.offset[0] != stamps.offset[-1]
        end = stamps.moment(-1) if shifted else None
        yield Series(item_id, stamps.moment(0, grid.first), grid.freq, values, repeats, end)


def _resolve(
    item_id: str, cells: np.ndarray, values: np.ndarray, options: ReadOptions, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    how = options.aggregate or "mean"
    if not (options.aggregate or options.freq) and np.count_nonzero(low < high) > max(2, len(starts) // 2):
        raise UserError(
            f"most stamps of {item_id} repeat with different values; name the column that tells the "
            "series apart with --id-column, or combine the rows with --aggregate"
        )
    notes.append(f"rows that share a step were combined ({how})")
    present = ~np.isnan(values)
    if how in ("first", "last"):
        rows = np.where(present, np.arange(len(values)), np.nan)
        chosen = (np.fmin if how == "first" else np.fmax).reduceat(rows, starts)
        result = values[np.where(np.isnan(chosen), starts, chosen).astype(np.int64)]
    elif how in ("min", "max"):
        result = low if how == "min" else high
    else:
        total = np.add.reduceat(np.where(present, values, 0), starts, dtype=np.float64)
        count = np.maximum(1, np.add.reduceat(present, starts, dtype=np.int64))
        result = (
            np.where(np.isnan(low), np.nan, total)
            if how == "sum"
            else np.where(low < high, total / count, low)
        )
    return cells[starts], result.astype(values.dtype)


def _refuse_empty_span(item_id: str, stamps: Stamps, grid: Grid, options: ReadOptions) -> None:
    """Stop before a stray stamp turns into a series of almost nothing but gaps."""
    if grid.length < 100:
        return
    gaps = np.diff(grid.cells)
    row = int(np.argmax(gaps))
    long = gaps[row] > 10_000 or (
        not stamps.counted and stamps.wall[row + 1] - stamps.wall[row] > 50 * 365 * DAY
    )
    lonely = min(row + 1, len(gaps) - row) <= 2
    stray = long and not options.max_gap and gaps[row] > (1 if lonely else 100) * (grid.length - gaps[row])
    if stray or grid.length > max(1_000_000, 100 * grid.filled):
        before, after = (
            stamps.wall[at] * stamps.counted if stamps.counted else stamps.moment(at) for at in (row, row + 1)
        )
        raise UserError(
            f"{item_id} has a gap of {gaps[row] - 1:,} steps between {before} and {after}; correct a stray "
            "stamp, cut series at long gaps with --max-gap, or choose a coarser --freq"
        )


def _is_sure(grid: Grid) -> bool:
    monthly = grid.freq is not None and frequency.months(grid.freq) > 0
    return grid.filled >= (3 if monthly else 8) and grid.filled >= 0.9 * grid.length


def _same_step(found: str | None, asked: str) -> bool:
    size = [(frequency.months(freq), frequency.microseconds(freq)) for freq in (found or "C", asked)]
    return found == asked or (size[0] == size[1] and any(size[0]))


def _pooled(stamps: list[Stamps]) -> tuple[str | None, int] | None:
    """The frequency of all series' stamps together, for a table whose series are all sparse."""
    grid = infer_grid(
        Stamps(np.unique(np.concatenate([each.wall for each in stamps])), counted=stamps[0].counted)
    )
    return (grid.freq, grid.step) if grid and not grid.moved and grid.filled > 1 else None
