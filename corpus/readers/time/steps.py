"""Which regular step a series' stamps follow, and the cell that each of them falls in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.time import calendars, frequency
from corpus.readers.time.calendars import DAY, SECOND
from corpus.readers.time.frequency import MICROSECONDS
from corpus.readers.time.parsing import Stamps

WEEKDAYS = ("THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED")  # 1970-01-01 was a Thursday
MONTH_CODES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
MONTH = 30.436875  # days, on average
ROUND_STEPS = np.array(
    [count * unit for unit in (1, 1000) for count in (1, 2, 5, 10, 20, 25, 50, 100, 200, 250, 500)]
    + [count * unit for unit in (SECOND, 60 * SECOND) for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [hours * 3600 * SECOND for hours in (1, 2, 3, 4, 6, 8, 12, 24, 48, 168, 336)]
)
JITTER = 0.3  # of a step: short of the half at which a stamp could belong to either of two
RESAMPLE = (
    "pass --freq and --aggregate: for a log of sales or events such as --freq D --aggregate sum (or count), "
    "for readings such as --freq h --aggregate mean"
)
STRAY_WEEKS = 20  # a day of the week with a row in at most one of so many weeks is closed


class Spacing(NamedTuple):
    freq: str | None
    step: int = 0  # in the stamps' units, where steps have one length
    calendar: bytes | None = None


@dataclass(frozen=True, eq=False)
class Grid:
    cells: np.ndarray  # for each row, rising from 0
    spacing: Spacing
    first: int  # the clock time, or the step number, of cell 0
    moved: bool = False  # some stamps were off the grid
    stray: np.ndarray | None = (
        None  # rows on closed days. They share a neighbour's cell, and add nothing to it
    )

    @cached_property
    def filled(self) -> int:
        return 1 + int(np.count_nonzero(np.diff(self.cells)))

    @cached_property
    def length(self) -> int:
        return int(self.cells[-1]) + 1


def infer_grid(stamps: Stamps) -> Grid | None:
    """The first that fits: calendar months, half months, equal steps, loose months, steps with jitter."""
    steps = np.diff(stamps.instants)
    steps = steps[steps > 0]
    if not len(steps):
        return Grid(
            np.zeros(len(stamps), np.int64), Spacing(None, int(bool(stamps.counted))), int(stamps.wall[0])
        )
    typical = int(np.partition(steps, (len(steps) - 1) // 2)[(len(steps) - 1) // 2])
    days = 0 if stamps.counted else typical / DAY
    if days >= 27 and (grid := _months(stamps)):
        return grid
    if 13 <= days <= 17 and (grid := _half_months(stamps)):
        return grid
    # Days follow the clock through its changes; shorter steps follow the instant.
    clocks = [stamps.wall] if days >= 23 / 24 or stamps.offset is None else []
    clocks += [] if stamps.offset is None else [stamps.instants]
    for times in clocks:
        spans = np.diff(times)
        spans = spans[spans > 0]
        step = int(np.gcd.reduce(spans[spans != typical], initial=typical if typical in spans else 0))
        single = np.count_nonzero(spans == step) / max(1, len(spans))
        even = single >= 0.3 or (single >= 0.1 and spans.mean() <= 4 * step)  # else the divisor is chance
        # Mondays, Wednesdays and Fridays are never one day apart.
        if (
            single < 1
            and (even or (step == DAY and days < 5))
            and (grid := _weekly(stamps, step, int(stamps.wall[0])))
        ):
            return grid
        if even:
            return _fixed(stamps, times, step, int(times[0]))
    months = round(days / MONTH)
    if months in (1, 2, 3, 4, 6, 12) and abs(days / MONTH / months - 1) < 0.15:
        return _loose_months(stamps, months)
    return _jittered(stamps, clocks[0], steps[(steps > 0.5 * typical) & (steps < 1.5 * typical)])


def without_strays(stamps: Stamps, grid: Grid) -> Grid:
    """A grid of days with its closed days skipped, if it took only a few stray rows to hide them."""
    if grid.spacing != ("D", DAY, None) or not 0.1 * grid.length < grid.filled < 0.92 * grid.length:
        return grid
    weekdays = stamps.wall // DAY % 7
    kept = np.bincount(weekdays)[weekdays] > grid.length // (7 * STRAY_WEEKS)
    if not 0.95 < kept.mean() < 1:
        return grid
    weekly = _weekly(stamps[kept], DAY, grid.first + int(grid.cells[kept.argmax()]) * DAY)
    if not weekly:
        return grid
    return replace(
        weekly, cells=weekly.cells[np.maximum(0, kept.cumsum() - 1)], moved=grid.moved, stray=~kept
    )


def _jittered(stamps: Stamps, times: np.ndarray, usual_steps: np.ndarray) -> Grid | None:
    near = usual_steps.mean()
    step = int(ROUND_STEPS[np.argmin(np.abs(np.log(ROUND_STEPS / near)))])
    if abs(near / step - 1) > 0.02 + JITTER / len(usual_steps):
        if near > 8 * DAY and not stamps.counted:
            return None  # such a step follows the months in some way, and would drift from them
        sizes = [1] if stamps.counted else MICROSECONDS.values()
        unit = max(size for size in sizes if size <= max(1, near / 5))
        step = max(1, round(near / unit)) * unit
    phase, off = _dial(times % step / step)
    ratio = np.diff(times)[np.diff(times) > 0] / step
    steady = np.mean(np.abs(ratio - np.maximum(1, np.rint(ratio))) <= 0.1) >= 0.9  # drift, or a restart
    if np.mean(np.rint(ratio) == 1) < 0.5 or not (steady or np.mean(off <= JITTER) >= 0.98):
        return None
    phases, counts = np.unique(times % step, return_counts=True)
    if counts.max() > len(times) / 2:
        origin = int(phases[np.argmax(counts)])
    else:
        # The grid lies at the roundest time that the jitter, or a logger's short delay, can account for.
        zero = 0 if times is stamps.wall or stamps.offset is None else -int(stamps.offset[0])
        tick = int(ROUND_STEPS[np.searchsorted(ROUND_STEPS, min(DAY, max(1, 4 * off.mean() * step)))])
        if abs((phase - zero / step + 0.5) % 1 - 0.5) <= max(0.02, 2.5 * off.mean()):
            tick = min(step, DAY)
        origin = zero + round((phase * step - zero) / tick) * tick
    first = origin + (int(times[0]) - origin + step // 2) // step * step
    grid = _fixed(stamps, times, step, first)
    return replace(_weekly(stamps, step, grid.first) or grid, moved=True)


def _dial(turns: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean direction of points on a dial, and each one's distance from it, in turns."""
    phase = float(np.angle(np.exp(2j * np.pi * turns).mean()) / (2 * np.pi))
    return phase, np.abs((turns - phase + 0.5) % 1 - 0.5)


def _alias(step: int, first: int, on_clock: bool = True) -> str:
    unit = next(unit for unit, size in MICROSECONDS.items() if step % size == 0 and (on_clock or size < DAY))
    count = step // MICROSECONDS[unit]
    return f"{count if count > 1 else ''}{unit}" + (f"-{WEEKDAYS[first // DAY % 7]}" if unit == "W" else "")


def _fixed(stamps: Stamps, times: np.ndarray, step: int, first: int, trading: bool | None = None) -> Grid:
    """The grid of equal steps from `first`, on the clock or on instants as `times` is."""
    cells = np.maximum.accumulate((times - first + step // 2) // step)
    if stamps.counted:
        return Grid(cells, Spacing(None, step), first)
    on_clock = times is stamps.wall
    if step == DAY and on_clock and trading is not False:
        days = (first // DAY + cells).astype("M8[D]")
        if np.is_busday(days).all():
            weekdays = np.busday_count(days[0], days)
            if trading or (weekdays[-1] < cells[-1] and len(days) >= 5):
                return Grid(weekdays, Spacing("B"), first)
    return Grid(cells, Spacing(_alias(step, first, on_clock), step), first + int(stamps.wall[0] - times[0]))


def _weekly(stamps: Stamps, step: int, first: int, calendar: bytes | None = None) -> Grid | None:
    """The grid of a weekly calendar, given or found. Monday to Friday has an alias of its own, B."""
    if stamps.counted or step < SECOND or DAY % step:
        return None
    slots = np.maximum.accumulate(first // step + (stamps.wall - first + step // 2) // step)
    calendar = calendar or calendars.find_calendar(slots, step)
    if calendar is None or (cells := calendars.open_steps(calendar, slots)) is None:
        return None
    trading = calendar == (~calendars.WEEKEND).tobytes()
    return Grid(cells, Spacing("B") if trading else Spacing(_alias(step, first), step, calendar), first)


def _month_parts(stamps: Stamps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stamp's month since 1970, the days of it that have passed, and those that are left."""
    days = (stamps.wall // DAY).astype("M8[D]")
    months = days.astype("M8[M]")
    return months.astype(np.int64), (days - months).astype(np.int64), (months + 1 - days).astype(np.int64) - 1


def _months(stamps: Stamps, step: int = 0) -> Grid | None:
    """Stamps on one day of the month, or on its last."""
    month, passed, left = _month_parts(stamps)
    step = step or int(np.gcd.reduce(month - month[0]))
    if not step or ((month - month[0]) % step).any() or ((passed != passed.max()) & (left > 0)).any():
        return None
    return _month_grid(stamps, (month - month[0]) // step, step, "S" if left.any() else "E")


def _loose_months(stamps: Stamps, step: int) -> Grid | None:
    """Stamps near one day of the month: last trading days, bills, fiscal months of four or five weeks."""
    month, passed, left = _month_parts(stamps)
    turns = (month + passed / (passed + left + 1)) / step
    phase, off = _dial(turns)
    cells = np.rint(turns - phase).astype(np.int64)
    if off.max() > JITTER or (np.diff(stamps.wall // DAY)[np.diff(cells) == 0] > 0).any():
        return None
    trading = "B" * bool(np.is_busday((stamps.wall // DAY).astype("M8[D]")).all())
    kind = trading + "E" if left.max() <= 4 else trading + "S" if passed.max() <= 4 else "S"
    grid = _month_grid(stamps, cells - cells[0], step, kind)
    return replace(grid, first=grid.first + int(left[0]) * DAY * (kind == "E"), moved="B" not in kind)


def _month_grid(stamps: Stamps, cells: np.ndarray, step: int, kind: str) -> Grid:
    unit, size = next(
        (unit, size) for unit, size in reversed(frequency.MONTHS_IN.items()) if step % size == 0
    )
    month = int(_month_parts(stamps[:1])[0][0] % 12)
    month = month if unit == "Y" else month % 3 + 9 * (kind[-1] == "E")
    anchor = "" if unit == "M" else f"-{MONTH_CODES[month]}"
    freq = f"{step // size if step > size else ''}{kind[:-1]}{unit}{kind[-1]}{anchor}"
    return Grid(cells, Spacing(freq), int(stamps.wall[0]))


def _half_months(stamps: Stamps) -> Grid | None:
    """One day in the middle of each month, with either its first or its last."""
    month, passed, left = _month_parts(stamps)
    for edge, unit, second_half in ((passed == 0, "SMS", passed > 0), (left == 0, "SME", left == 0)):
        middle = np.unique(passed[~edge])
        if len(middle) == 1 and 12 <= middle[0] <= 17 and edge.sum() > 1:
            cells = 2 * month + second_half
            return Grid(cells - cells[0], Spacing(f"{unit}-{middle[0] + 1}"), int(stamps.wall[0]))
    return None


def exact_grid(stamps: Stamps, spacing: Spacing) -> Grid | None:
    """The grid of a known spacing, if the stamps lie on it (or, for short steps, jitter around it)."""
    freq = spacing.freq
    if freq and (months := frequency.months(freq)):
        grid = _months(stamps, months) or _loose_months(stamps, months)
        return grid and (replace(grid, spacing=spacing) if grid.filled == 1 else grid)
    if freq and freq.startswith("SM"):
        grid = binned_grid(stamps, freq)
        return grid if grid.filled == len(np.unique(stamps.wall)) else None
    size = spacing.step or DAY
    on_clock = freq is None or spacing.calendar or frequency.split(freq)[1] in ("B", "D", "W")
    times = stamps.wall if on_clock else stamps.instants
    off = np.abs((times - times[0] + size // 2) % size - size // 2)
    if off.max() > (JITTER * size if size <= DAY else 0):
        return None
    grid = _weekly(stamps, size, int(times[0]), spacing.calendar) if spacing.calendar else None
    grid = grid or _fixed(stamps, times, size, int(times[0]), trading=freq == "B")
    return replace(grid, moved=bool(off.any())) if grid.filled == len(np.unique(times)) else None


def without_calendar(stamps: Stamps, grid: Grid) -> Grid:
    """The same step, with the closed slots as gaps."""
    if not grid.spacing.calendar:
        return grid
    times = stamps.wall if grid.spacing.step == DAY else stamps.instants
    first = grid.first + int(times[0] - stamps.wall[0])
    return _fixed(stamps, times, grid.spacing.step, first, trading=False)


def binned_grid(stamps: Stamps, freq: str) -> Grid:
    """Each row in the period that holds it, or at the nearest step if only that keeps the rows apart."""
    cells, first = periods(stamps, freq)
    step = frequency.microseconds(freq)
    if 0 < step < 7 * DAY and not np.diff(cells).all():
        nearest, start = periods(replace(stamps, wall=stamps.wall + step // 2), freq)
        if np.diff(nearest).all() and len(cells) > 4:
            cells, first = nearest, start
    grid = Grid(np.maximum.accumulate(cells - cells[0]), Spacing(freq, step), first)
    binned = replace(stamps, wall=first + (stamps.wall - first) // step * step) if step else None
    if binned and grid.filled < len(cells) and (weekly := _weekly(binned, step, first)):
        return weekly if weekly.spacing.calendar else grid
    return grid


def periods(stamps: Stamps, freq: str) -> tuple[np.ndarray, int]:
    """The number of the period that holds each rising stamp, and the clock time that names the first."""
    count, unit = frequency.split(freq)
    days = (stamps.wall // DAY).astype("M8[D]")
    anchor = freq.partition("-")[2]
    if size := frequency.months(freq):
        lead = MONTH_CODES.index(anchor) + (unit[-1] == "E") if anchor else 0
        cells = (days.astype("M8[M]").astype(np.int64) - lead) // size
        month = np.datetime64(int(cells[0] * size + lead + (size if unit[-1] == "E" else 0)), "M")
        return cells, int(month.astype("M8[D]").astype(np.int64) - (unit[-1] == "E")) * DAY
    if unit == "B":
        days = np.busday_offset(days, 0, "backward")
        return np.busday_count(days[0], days) // count, int(days[0].astype(np.int64)) * DAY
    if unit in ("SMS", "SME"):
        margin = np.timedelta64(31 * count, "D")
        edges = pd.date_range(days[0] - margin, days[-1] + margin, freq=freq).to_numpy("M8[D]")
        cells = np.searchsorted(edges, days, "right") - 1 if unit == "SMS" else np.searchsorted(edges, days)
        return cells, int(edges[cells[0]].astype(np.int64)) * DAY
    if not (size := frequency.microseconds(freq)):
        raise UserError(
            f"cannot resample to {freq}; use a --freq such as 15min, h, D, B, W, SMS, MS, QS or YS"
        )
    lead = (
        (WEEKDAYS.index(anchor) + 1) * DAY if anchor else 0
    )  # as in pandas, a week is named by its last day
    times = stamps.wall if unit in ("D", "W") else stamps.instants + (stamps.wall[0] - stamps.instants[0])
    cells = (times - lead) // size
    return cells, int(cells[0]) * size + lead + (size - DAY if anchor else 0)
