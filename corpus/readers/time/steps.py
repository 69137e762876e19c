"""Which regular step a series' stamps follow, and the cell that each of them falls in."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from corpus.errors import UserError
from corpus.readers.time import frequency
from corpus.readers.time.frequency import DAY, MICROSECONDS, SECOND
from corpus.readers.time.parsing import Stamps

WEEKDAYS = ("THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED")  # 1970-01-01 was a Thursday
MONTH_CODES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
ROUND_STEPS = np.array(
    [count * unit for unit in (1, 1000) for count in (1, 2, 5, 10, 20, 25, 50, 100, 200, 250, 500)]
    + [count * unit for unit in (SECOND, 60 * SECOND) for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [hours * 3600 * SECOND for hours in (1, 2, 3, 4, 6, 8, 12, 24, 48, 168, 336)]
)
JITTER = 0.3  # of a step
RESAMPLE = "resample with --freq (such as --freq h, with --aggregate mean or sum)"


@dataclass(frozen=True, eq=False)
class Grid:
    cells: np.ndarray  # for each row, rising from 0
    freq: str | None
    first: int  # the clock time, or the step number, of cell 0
    step: int = 0  # in the stamps' units, where steps have one length
    moved: bool = False  # some stamps were off the grid

    @cached_property
    def filled(self) -> int:
        return 1 + int(np.count_nonzero(np.diff(self.cells)))

    @property
    def length(self) -> int:
        return int(self.cells[-1]) + 1


def infer_grid(stamps: Stamps) -> Grid | None:
    steps = np.diff(stamps.instants)
    steps = steps[steps > 0]
    if not len(steps):
        return Grid(np.zeros(len(stamps), np.int64), None, int(stamps.wall[0]), int(bool(stamps.counted)))
    shortest = int(steps.min())
    typical = (
        shortest
        if shortest == steps.max()
        else int(np.partition(steps, (len(steps) - 1) // 2)[(len(steps) - 1) // 2])
    )
    monthly = typical >= 27 * DAY and not stamps.counted
    if monthly and (grid := _months(stamps, loosely=False)):
        return grid
    # Days follow the clock through its changes; shorter steps follow the instant.
    clocks = [stamps.wall] if typical >= 23 * DAY // 24 or stamps.offset is None else []
    for times in clocks + ([] if stamps.offset is None else [stamps.instants]):
        spans = np.diff(times)
        spans = spans[spans > 0]
        step = int(np.gcd.reduce(spans[spans != typical], initial=typical if typical in spans else 0))
        single = np.count_nonzero(spans == step) / max(1, len(spans))
        if single >= 0.3 or (single >= 0.1 and spans.mean() <= 4 * step):
            return _fixed(stamps, times, step, int(times[0]))
    if monthly and (grid := _months(stamps, loosely=True)):
        return grid
    times = clocks[0] if clocks else stamps.instants
    near = steps[(steps > 0.5 * typical) & (steps < 1.5 * typical)].mean()
    step = int(ROUND_STEPS[np.argmin(np.abs(np.log(ROUND_STEPS / near)))])
    if abs(near / step - 1) > 0.02 + 0.3 / len(steps):
        unit = (
            1 if stamps.counted else max(size for size in MICROSECONDS.values() if size <= max(1, near / 5))
        )
        step = max(1, round(near / unit)) * unit
    # The phase is the mean direction of the stamps on a dial of one step.
    turn = np.exp(2j * np.pi * (times % step) / step).mean()
    phase = np.angle(turn) / (2 * np.pi)
    off = np.abs(((times % step) / step - phase + 0.5) % 1 - 0.5)
    ratio = steps / step
    steady = np.mean(np.abs(ratio - np.maximum(1, np.rint(ratio))) <= 0.1) >= 0.9  # drift, or a restart
    if np.mean(np.rint(ratio) == 1) < 0.5 or not (steady or np.mean(off <= JITTER) >= 0.98):
        return None
    phases, counts = np.unique(times % step, return_counts=True)
    if counts.max() > len(times) / 2:
        origin = int(phases[np.argmax(counts)])
    else:
        zero = 0 if times is stamps.wall or stamps.offset is None else -int(stamps.offset[0])
        tick = int(ROUND_STEPS[np.searchsorted(ROUND_STEPS, min(DAY, max(1, 4 * off.mean() * step)))])
        tick = min(step, DAY) if abs((phase - zero / step + 0.5) % 1 - 0.5) <= 2.5 * off.mean() else tick
        origin = zero + round((phase * step - zero) / tick) * tick
    first = origin + (int(times[0]) - origin + step // 2) // step * step
    return replace(_fixed(stamps, times, step, first), moved=True)


def _fixed(stamps: Stamps, times: np.ndarray, step: int, first: int, trading: bool | None = None) -> Grid:
    """The grid of equal steps from `first`, on the clock or on instants as `times` is."""
    cells = np.maximum.accumulate((times - first + step // 2) // step)
    if stamps.counted:
        return Grid(cells, None, first, step)
    on_clock = times is stamps.wall
    if step == DAY and on_clock and trading is not False:
        days = (first // DAY + cells).astype("M8[D]")
        if np.is_busday(days).all():
            weekdays = np.busday_count(days[0], days)
            if trading or (weekdays[-1] < cells[-1] and len(days) >= 5):
                return Grid(weekdays, "B", first)
    unit = next(unit for unit, size in MICROSECONDS.items() if step % size == 0 and (on_clock or size < DAY))
    count = step // MICROSECONDS[unit]
    freq = f"{count if count > 1 else ''}{unit}" + (f"-{WEEKDAYS[first // DAY % 7]}" if unit == "W" else "")
    return Grid(cells, freq, first + int(stamps.wall[0] - times[0]), step)


def _months(stamps: Stamps, loosely: bool, step: int = 0) -> Grid | None:
    days = (stamps.wall // DAY).astype("M8[D]")
    months = days.astype("M8[M]")
    day, left = (days - months).astype(np.int64), ((months + 1) - days).astype(np.int64) - 1
    apart = (months - months[0]).astype(np.int64)
    step = step or int(np.gcd.reduce(apart))
    if not step or (apart % step).any() or (np.diff(days)[np.diff(apart) == 0] != np.timedelta64(0)).any():
        return None
    trading = bool(np.is_busday(days).all())
    if not left.any():
        kind, first = "E", days[0]
    elif ((day == day.max()) | (left == 0)).all():
        kind, first = "S", days[0]
    elif not loosely:
        return None
    elif left.max() <= 4:
        kind, first = "BE" if trading else "E", days[0] if trading else days[0] + left[0]
    elif np.ptp(day) <= 7:
        kind, first = "BS" if trading and day.max() <= 4 else "S", days[0]
    else:
        return None
    unit, size = next((unit, size) for unit, size in reversed(frequency.MONTHS.items()) if step % size == 0)
    month = int(months[0].astype(np.int64) % 12)
    month = month if unit == "Y" else month % 3 + 9 * (kind[-1] == "E")
    anchor = "" if unit == "M" else f"-{MONTH_CODES[month]}"
    freq = f"{step // size if step > size else ''}{kind[:-1]}{unit}{kind[-1]}{anchor}"
    return Grid(apart // step, freq, int(first.astype(np.int64)) * DAY + int(stamps.wall[0] % DAY))


def exact_grid(stamps: Stamps, freq: str | None, step: int) -> Grid | None:
    """The grid of a known frequency, if the stamps lie on it (or, for short steps, jitter around it)."""
    if freq and frequency.months(freq):
        grid = _months(stamps, loosely=True, step=frequency.months(freq))
        return grid and (replace(grid, freq=freq) if grid.filled == 1 else grid)
    size = step or DAY
    times = stamps.wall if freq is None or frequency.split(freq)[1] in ("B", "D", "W") else stamps.instants
    off = np.abs((times - times[0] + size // 2) % size - size // 2)
    if off.max() > (JITTER * size if size <= DAY else 0):
        return None
    grid = replace(_fixed(stamps, times, size, int(times[0]), trading=freq == "B"), moved=bool(off.any()))
    return grid if grid.filled == len(np.unique(times)) else None


def binned_grid(stamps: Stamps, freq: str) -> Grid:
    """Each row in the period of `freq` that holds it."""
    count, unit = frequency.split(freq)
    days = (stamps.wall // DAY).astype("M8[D]")
    anchor = freq.partition("-")[2]
    if size := frequency.months(freq):
        lead = MONTH_CODES.index(anchor) + (unit[-1] == "E") if anchor else 0
        cells = (days.astype("M8[M]").astype(np.int64) - lead) // size
        month = np.datetime64(int(cells[0] * size + lead + (size if unit[-1] == "E" else 0)), "M")
        first = int(month.astype("M8[D]").astype(np.int64) - (unit[-1] == "E")) * DAY
    elif unit == "B":
        days = np.busday_offset(days, 0, "backward")
        cells, first = np.busday_count(days[0], days) // count, int(days[0].astype(np.int64)) * DAY
    elif size := frequency.microseconds(freq):
        # As in pandas, a week is named by its last day.
        lead = (WEEKDAYS.index(anchor) + 1) * DAY if anchor else 0
        times = stamps.wall if unit in ("D", "W") else stamps.instants + (stamps.wall[0] - stamps.instants[0])
        cells = (times - lead) // size
        first = int(cells[0]) * size + lead + (size - DAY if anchor else 0)
    else:
        raise UserError(f"cannot resample to {freq}; {RESAMPLE}")
    return Grid(np.maximum.accumulate(cells - cells[0]), freq, first)
