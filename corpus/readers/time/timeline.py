"""A column's values onto its timeline: rows of one step combined, and absent steps filled in."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError
from corpus.readers.options import LeftOut, ReadOptions
from corpus.readers.time.steps import Grid
from corpus.readers.time.unfinished import whole_span
from corpus.series import Origin, Role, Series


class Gapped(NamedTuple):
    """A series whose gaps are put in when it is asked for: a table's together may not fit in memory."""

    present: Series
    cells: np.ndarray | slice
    length: int
    absent: float


def with_gaps(placed: Series | Gapped) -> Series:
    if isinstance(placed, Series):
        return placed
    values = np.full(placed.length, placed.absent, placed.present.values.dtype)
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
    length: int = 0  # in steps, where the series goes on past its rows
    clock: np.ndarray | None = None  # of each row, where readings are summed over periods
    even: bool = False  # those readings keep one step, so each period should have about as many

    def reach(self, rows: int) -> int:
        """The steps that so many of the series' first rows span."""
        rows = min(rows, self.rows.stop) - self.rows.start
        return int(self.grid.cells[rows - 1]) + 1 if self.grid else rows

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
        zero: bool = False,
    ) -> Series | Gapped:
        """The series of one column. It ends early if there are fewer values than rows.

        With `zero`, that is the value of a step without a row.
        """
        start, freq, end, steps, calendar, grid, rows, suffix, length, clock, even = self
        values, repeats = values[rows] if suffix else values, 0
        if options.aggregate == "count" and role == "target":
            values = np.where(np.isnan(values), np.nan, 1.0)
        if zero and options.summed:
            values = np.nan_to_num(values)
        elif clock is not None and freq and role == "target":
            values = _in_whole_periods(values, clock, freq, notes)
            values = _without_outages(values, grid.cells, notes) if grid and even else values
        if grid:
            cells = grid.cells[: len(values)]
            if grid.stray is not None:
                kept = ~grid.stray[: len(values)]
                cells, values = cells[kept], values[kept]
            if grid.filled < len(grid.cells) and (cells[1:] == cells[:-1]).any():
                asked = "sum" if options.summed else options.aggregate or (options.freq and "mean")
                how = asked if role == "target" else "last" if categorical else "mean"
                cells, values, repeats = _resolve(item_id, cells, values, how, notes)
            length = max(length, int(cells[-1]) + 1 if len(cells) else 0)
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
        if length <= len(values):
            return series
        return Gapped(series, cells if grid else slice(len(values)), length, 0 if zero else np.nan)


def _in_whole_periods(values: np.ndarray, clock: np.ndarray, freq: str, notes: list[str]) -> np.ndarray:
    """Without the readings of a first or last period that they cover only in part."""
    clock = clock[: len(values)]
    times = np.sort(clock[~np.isnan(values)], kind="stable")
    if not len(times):
        return values
    first, last = whole_span(times[np.diff(times, prepend=times[0] - 1) > 0], freq)
    if (first, last) == (times[0], times[-1]):
        return values
    notes.append(LeftOut("where a series begins or ends within a period, that period is a gap"))
    return np.where((clock < first) | (clock > last), np.nan, values)


def _without_outages(values: np.ndarray, cells: np.ndarray, notes: list[str]) -> np.ndarray:
    """A period that has under half the usual readings is a gap, since their sum is far too low."""
    cells = cells[: len(values)]
    counts = np.bincount(cells, ~np.isnan(values))
    if not counts.any() or not (short := (counts > 0) & (2 * counts < np.median(counts[counts > 0]))).any():
        return values
    notes.append(LeftOut("periods that lack over half of their rows are gaps; --absent zero sums them"))
    return np.where(short[cells], np.nan, values)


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
            "the rows with --aggregate (for a log, as in --freq D --aggregate sum)"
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
