"""The regular grid that a frame's stamps lie on, and its continuation."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from corpus.errors import UserError

DAY = 86_400_000_000  # stamps are counted in microseconds

Ticks = tuple[np.ndarray, Callable[[np.ndarray], pd.Index]]  # the stamps as whole numbers, and the way back
Count = Callable[[Any], Ticks | None]  # None where the stamps cannot be counted that way
Rule = tuple[Count, int]  # how to count, and the ticks in a step


@dataclass(frozen=True, eq=False)
class Grid:
    cells: np.ndarray  # each row's step, rising from 0
    future: Callable[[int], pd.Index]


def fit_grids(labels: Sequence[str], stamps: Sequence[pd.Index], freq: str | None) -> list[Grid]:
    """A grid for each series' sorted stamps. Short and sparse series take the frequency of the others."""
    keys = [
        (each.asi8 if isinstance(each, pd.DatetimeIndex) else each.to_numpy()).tobytes() for each in stamps
    ]
    distinct = dict(zip(keys, zip(labels, stamps, strict=True), strict=True))
    if freq is not None:
        grids = {key: resampled(label, each, freq) for key, (label, each) in distinct.items()}
        return [grids[key] for key in keys]
    rules = {key: infer_rule(each) for key, (_, each) in distinct.items()}
    votes: Counter[Rule | None] = Counter()
    for key, each in zip(keys, stamps, strict=True):
        votes[rules[key]] += len(each) - 1 if rules[key] else 0
    usual, grids = votes.most_common(1)[0][0], {}
    for key, (label, each) in distinct.items():
        rule = rules[key]
        grid = follow(each, rule)
        enough = 3 if rule and rule[0] is months else 8
        if grid is None or len(each) < max(enough, 0.9 * (grid.cells[-1] + 1)):
            grid = follow(each, usual) or grid
        if grid is None:
            raise UserError(f"the stamps of {label} are irregular or too few: pass a freq, such as 'h'")
        refuse_empty_span(label, grid.cells[-1], len(each))
        grids[key] = grid
    return [grids[key] for key in keys]


def infer_rule(stamps: pd.Index) -> Rule | None:
    dated = isinstance(stamps, pd.DatetimeIndex)
    counts: list[Count] = [months, trading_days, clock, instants] if dated else [numbers]
    for count in counts:
        if (counted := count(stamps)) is None:
            continue
        spans = np.diff(np.unique(counted[0]))
        step = int(np.gcd.reduce(spans))
        if not step:
            return (numbers, 1) if count is numbers else None
        single = np.mean(spans == step)
        if count is trading_days:
            weekend = counted[0][-1] - counted[0][0] < (stamps[-1].date() - stamps[0].date()).days
            fits = step == 1 and weekend and len(stamps) >= 5
        else:
            # Days follow the clock through its changes; shorter steps follow the instant.
            fits = count is not clock or step % DAY == 0
        if fits and (count is months or single >= 0.3 or (single >= 0.1 and spans.mean() <= 4 * step)):
            return count, step
    return None


def follow(stamps: pd.Index, rule: Rule | None) -> Grid | None:
    """The stamps' grid under a rule, if they lie on it."""
    if rule is None or (counted := rule[0](stamps)) is None:
        return None
    (ticks, to_stamps), step = counted, rule[1]
    cells, off = np.divmod(ticks - ticks[0], step)
    return None if off.any() else Grid(cells, lambda n: to_stamps(ticks[-1] + step * np.arange(1, n + 1)))


def resampled(label: str, stamps: pd.Index, freq: str) -> Grid:
    if not isinstance(stamps, pd.DatetimeIndex):
        raise UserError("freq needs a time column of dates")
    step = pd.date_range(stamps[0], periods=2, freq=freq).diff()[1]
    refuse_empty_span(label, (stamps[-1] - stamps[0]) // step, len(stamps))
    sizes = stamps.to_series().resample(freq).size()
    cells = np.repeat(np.arange(len(sizes)), sizes)
    return Grid(cells, lambda n: pd.date_range(sizes.index[-1], periods=n + 1, freq=freq)[1:])


def refuse_empty_span(label: str, steps: int, rows: int) -> None:
    if steps > max(1_000_000, 100 * rows):
        raise UserError(f"{label} has {rows:,} rows over {steps:,} steps: is a stamp astray?")


def numbers(stamps: pd.Index) -> Ticks:
    return stamps.to_numpy(), pd.Index


def instants(stamps: pd.DatetimeIndex) -> Ticks:
    return stamps.asi8, lambda ticks: pd.DatetimeIndex(ticks.astype("M8[us]"), tz="UTC").tz_convert(stamps.tz)


def clock(stamps: pd.DatetimeIndex) -> Ticks:
    def to_stamps(ticks: np.ndarray) -> pd.Index:
        wall = pd.DatetimeIndex(ticks.astype("M8[us]"))
        return wall.tz_localize(stamps.tz, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")

    return stamps.tz_localize(None).asi8, to_stamps


def calendar_days(stamps: pd.DatetimeIndex) -> Ticks | None:
    """The stamps' dates, if all share a time of day."""
    wall, to_stamps = clock(stamps)
    days, time = np.divmod(wall, DAY)
    if np.ptp(time):
        return None
    return days.astype("M8[D]"), lambda dates: to_stamps(dates.astype(np.int64) * DAY + time[0])


def trading_days(stamps: pd.DatetimeIndex) -> Ticks | None:
    if (dated := calendar_days(stamps)) is None or not np.is_busday(dated[0]).all():
        return None
    days, to_stamps = dated
    return np.busday_count(days[0], days), lambda ticks: to_stamps(np.busday_offset(days[0], ticks))


def months(stamps: pd.DatetimeIndex) -> Ticks | None:
    """Month ends, one day of each month, or each month's last or first trading day."""
    if (dated := calendar_days(stamps)) is None:
        return None
    days, to_stamps = dated
    month = days.astype("M8[M]")
    if len(np.unique(month)) < len(np.unique(days)):
        return None

    def first(month: np.ndarray) -> np.ndarray:
        return month.astype("M8[D]")

    def last(month: np.ndarray) -> np.ndarray:
        return first(month + 1) - 1

    holiday = 3 if np.is_busday(days).all() and len(days) > 2 else 0  # days by which one may move a stamp
    places: tuple[tuple[Callable[[np.ndarray], np.ndarray], int], ...] = (
        (last, 0),
        (lambda later: np.minimum(first(later) + (days - first(month)).max(), last(later)), 0),
        (lambda later: np.busday_offset(last(later), 0, "backward"), holiday),
        (lambda later: np.busday_offset(first(later), 0, "forward"), holiday),
    )
    for day_in, slack in places:
        if np.abs((day_in(month) - days).astype(np.int64)).max() <= slack:
            break
    else:
        return None
    return month.astype(np.int64), lambda ticks: to_stamps(day_in(ticks.astype("M8[M]")))
