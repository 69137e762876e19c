"""Stamps onto a regular grid: which frequency they follow, and the cell that each row falls in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from corpus import frequency
from corpus.errors import CorpusError
from corpus.frequency import DAY, MICROSECONDS, SECOND
from corpus.readers.options import ReadOptions
from corpus.readers.stamps import Stamps
from corpus.series import Series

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


def fit_grids(names: Sequence[str], stamps: Sequence[Stamps], options: ReadOptions) -> list[Grid]:
    """A grid for each series of a table. Short and sparse ones take the frequency of the others."""
    keys = [(each.wall.tobytes(), None if each.offset is None else each.offset.tobytes()) for each in stamps]
    distinct = dict(zip(keys, zip(names, stamps, strict=True), strict=True))
    own = {key: _infer(each) for key, (_, each) in distinct.items()}
    votes: Counter[tuple[str | None, int]] = Counter()
    for grid in filter(None, map(own.get, keys)):
        votes[grid.freq, grid.step] += grid.filled - 1
    usual = votes.most_common(1)[0][0] if votes.total() else _pooled([each for _, each in distinct.values()])
    grids = {}
    for key, (name, each) in distinct.items():
        grid = own[key]
        if options.freq and not each.counted:
            grid = grid if grid and _same_step(grid.freq, options.freq) else _binned(each, options.freq)
        elif usual and not (grid and ((grid.freq, grid.step) == usual or _is_sure(grid))):
            grid = _exactly(each, *usual) or grid
        if grid is None:
            steps = np.diff(np.unique(each.instants))
            low, high = (
                step * each.counted or pd.Timedelta(int(step), "us") for step in (steps.min(), steps.max())
            )
            advice = "pass the column to --ignore-column to read rows in order" if each.counted else RESAMPLE
            raise CorpusError(
                f"the stamps of {name} are irregular, with steps from {low} to {high}; {advice}"
            )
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
                first = frequency.stamps(whole, shift, 1).tz_localize(None).asi8[0]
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
        raise CorpusError(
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
    if grid.length < 1000:
        return
    gaps = np.diff(grid.cells)
    row = int(np.argmax(gaps))
    stray = not options.max_gap and gaps[row] > max(1000, 10 * (grid.length - gaps[row])) and grid.filled > 4
    if stray or grid.length > max(1_000_000, 100 * grid.filled):
        before, after = (
            stamps.wall[at] * stamps.counted if stamps.counted else stamps.moment(at) for at in (row, row + 1)
        )
        raise CorpusError(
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
    grid = _infer(
        Stamps(np.unique(np.concatenate([each.wall for each in stamps])), counted=stamps[0].counted)
    )
    return (grid.freq, grid.step) if grid and not grid.moved and grid.filled > 1 else None


def _infer(stamps: Stamps) -> Grid | None:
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
        step = int(np.gcd.reduce(spans))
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


def _exactly(stamps: Stamps, freq: str | None, step: int) -> Grid | None:
    """The grid of a known frequency, if the stamps lie on it (or, for short steps, jitter around it)."""
    if freq and frequency.months(freq):
        grid = _months(stamps, loosely=True, step=frequency.months(freq))
        return grid and (replace(grid, freq=freq) if grid.filled == 1 else grid)
    size = step or DAY
    times = stamps.wall if freq is None or frequency.split(freq)[1] in ("B", "D", "W") else stamps.instants
    off = np.abs((times - times[0] + size // 2) % size - size // 2)
    if off.max() > (JITTER * size if size <= DAY else 0):
        return None
    return replace(_fixed(stamps, times, size, int(times[0]), trading=freq == "B"), moved=bool(off.any()))


def _binned(stamps: Stamps, freq: str) -> Grid:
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
        raise CorpusError(f"cannot resample to {freq}; {RESAMPLE}")
    return Grid(np.maximum.accumulate(cells - cells[0]), freq, first)
