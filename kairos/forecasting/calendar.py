"""What a series' stamps add to its forecast: public holidays, days of the month, and the local clock."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.time import frequency
from corpus.series import Origin, Series
from kairos.covariates import Covariates
from kairos.forecasting.clock import follows_clock
from kairos.forecasting.month_days import MonthDays, month_days

LONGEST = 13_104  # points whose stamps are read, as many as the regression fits
# With a zone, a fine series is read further, so as to have a clock change in it: 400 days of five minutes.
ZONED_DAYS, ZONED_LONGEST = 400, 115_200
IN_LIEU = "a day off in place of a holiday"  # one name for all, as each is too rare to learn
HOUR = frequency.DAY // 24


class Stamps(NamedTuple):
    days: np.ndarray  # each step's local date, counted from the first
    first_weekday: int  # Monday is 0
    clock: np.ndarray | None  # by how many steps the local clock is ahead, if that changes
    month_days: MonthDays


def with_calendar(
    covariates: Covariates | None, target: Series, first: int, origin: int, horizon: int
) -> Covariates | None:
    """With whatever of the calendar the target's history, from `first` to `origin`, shows to matter."""
    if not (target.start and target.freq and (step := _step(target.freq))):
        return covariates
    zone = (target.end or target.start).tzinfo  # two stamps in different zones can be equal
    points = min(max(ZONED_DAYS * frequency.DAY // step, LONGEST), ZONED_LONGEST) if zone else LONGEST
    history = target.values[max(first, origin - points) : origin]
    unread = origin - first - len(history)
    key = target.start, target.end, zone, target.freq, target.calendar
    stamps = _stamps(*key, first + unread, len(history) + horizon)
    rows, clock = stamps.month_days.that_matter(history, stamps.days), stamps.clock
    if clock is not None:
        past = slice(len(history))
        weekends = (stamps.days[past] + stamps.first_weekday) % 7 >= 5
        follows = follows_clock(history, clock[past], weekends, frequency.DAY // step)
        clock = np.pad(clock, (unread, 0), "edge") if follows else None
    if not rows and clock is None:
        return covariates
    given = covariates or Covariates(np.empty((0, origin - first + horizon)), np.empty(0, bool), [], [])
    assert given.categorical is not None
    return Covariates(
        np.vstack([given.values, *(np.pad(row.values, (unread, 0)) for row in rows)]),
        np.r_[given.categorical, [row.categorical for row in rows]].astype(bool),
        [*(given.names or ()), *(row.name for row in rows)],
        [*(given.labels or ()), *[()] * len(rows)],
        clock,
    )


@lru_cache(maxsize=64)
def _step(freq: str) -> int:
    """In microseconds, if it is a day at most; otherwise 0."""
    step = frequency.DAY if frequency.split(freq) == (1, "B") else frequency.microseconds(freq)
    return step * (step <= frequency.DAY)


@lru_cache(maxsize=64)
def _stamps(
    start: datetime,
    end: datetime | None,
    zone: object,
    freq: str,
    calendar: bytes | None,
    first: int,
    count: int,
) -> Stamps:
    series = Series("", start, freq, np.empty(0), end=end, calendar=calendar)
    index = frequency.stamps(series, first, count)
    wall, clock = (index.tz_localize(None) if zone else index).to_numpy(), None
    if (
        zone and not calendar and HOUR % _step(freq) == 0
    ):  # other grids are already on the clock, or too coarse
        ahead = (wall - index.tz_convert(None).to_numpy()) // np.timedelta64(_step(freq), "us")
        clock = ahead - ahead[0] if np.ptp(ahead) else None
    days = wall.astype("M8[us]", copy=False).view(np.int64) // frequency.DAY
    ends = (np.datetime64(int(day), "D") for day in (days[0], days[-1]))
    return Stamps(days - days[0], int(days[0] + 3) % 7, clock, month_days(*ends))  # 1970 began on a Thursday


def with_holidays(members: Sequence[Series], country: str | None, horizon: int) -> list[Series]:
    """With a known covariate that runs `horizon` steps past the targets: the public holidays in each step.

    It is their name, or their number in steps of over a week, where each step would have other names.
    """
    if not country:
        return list(members)
    target = members[0]
    if target.start is None or target.freq is None:
        raise UserError(f"--holidays needs dates, and {target.item_id!r} has none")
    key = target.start, target.end, (target.end or target.start).tzinfo, target.freq, target.calendar
    holidays = _holidays(*key, len(target.values) + horizon, country)
    return [*members, replace(holidays, group=target.group)]


@lru_cache(maxsize=64)
def _holidays(
    start: datetime,
    end: datetime | None,
    zone: object,
    freq: str,
    calendar: bytes | None,
    count: int,
    country: str,
) -> Series:
    series = Series("", start, freq, np.empty(0), end=end, calendar=calendar)
    days = pd.DatetimeIndex(frequency.stamps(series, -1, count + 2)).tz_localize(None).to_numpy("M8[D]")
    dates, names = holiday_dates(
        country, *(int(day.astype("M8[Y]").astype(int)) + 1970 for day in days[[0, -1]])
    )
    low, high = days[1:-1], days[1:-1] + 1
    if frequency.months(freq) or frequency.microseconds(freq) > frequency.DAY:
        # Month ends name the period that they close, as do weeks unless they are dated on a Monday.
        unit = frequency.split(freq)[1]
        closing = unit.endswith("E") or (unit == "W" and not freq.endswith("MON"))
        low, high = (days[:-2] + 1, high) if closing else (low, days[2:])
    low, high = np.searchsorted(dates, low), np.searchsorted(dates, high)
    values, codes = (high - low).astype(np.float32), dict[str, int]()
    if named := not frequency.months(freq) and frequency.microseconds(freq) <= 7 * frequency.DAY:
        codes[""] = 0
        for step in np.flatnonzero(values):
            name = "; ".join(name for name in names[low[step] : high[step]] if name != IN_LIEU) or IN_LIEU
            values[step] = codes.setdefault(name, len(codes))
    origin = Origin((), (), "", 0, "holidays", tuple(codes))
    return Series("holidays", start, freq, values, role="known", categorical=named, origin=origin)


@lru_cache(maxsize=64)
def holiday_dates(country: str, first_year: int, last_year: int) -> tuple[np.ndarray, list[str]]:
    """The dates and names, for a country such as DE or one of its states, such as DE-BY."""
    import holidays

    code, _, state = country.upper().replace("_", "-").partition("-")
    try:
        states = {name.upper(): name for name in holidays.country_holidays(code).subdivisions}
        years = range(first_year, last_year + 1)
        calendar, proper = (
            holidays.country_holidays(code, states.get(state, state) or None, years, observed=observed)
            for observed in (True, False)
        )
    except NotImplementedError as error:
        raise UserError(
            f"no holidays are known for {country!r}: use a code such as US, DE or DE-BY"
        ) from error
    dates = sorted(calendar)
    return np.array(dates, "M8[D]"), [proper.get(date, IN_LIEU) for date in dates]
