"""What a frequency means: its current alias, its season, and the stamps that it gives a series."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from corpus.errors import UserError
from corpus.readers.time import calendars
from corpus.readers.time.calendars import DAY, SECOND
from corpus.series import Series

T = TypeVar("T")
MICROSECONDS = {
    "W": 7 * DAY,
    "D": DAY,
    "h": 3600 * SECOND,
    "min": 60 * SECOND,
    "s": SECOND,
    "ms": 1000,
    "us": 1,
}
MONTHS_IN = {"M": 1, "Q": 3, "Y": 12}

RETIRED = {
    "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns", "d": "D", "w": "W", "b": "B", "BH": "bh",
    "M": "ME", "Q": "QE", "A": "YE", "Y": "YE", "AS": "YS", "SM": "SME",
    "BM": "BME", "BQ": "BQE", "BA": "BYE", "BY": "BYE", "BAS": "BYS",
}  # fmt: skip
WORDS = {
    "second": "s", "secondly": "s", "sec": "s", "minute": "min", "minutely": "min", "min": "min",
    "hour": "h", "hourly": "h", "day": "D", "daily": "D", "week": "W", "weekly": "W",
    "month": "MS", "monthly": "MS", "quarter": "QS", "quarterly": "QS",
    "year": "YS", "yearly": "YS", "annual": "YS",
}  # fmt: skip


@lru_cache(maxsize=1024)
def canonical(alias: str) -> str:
    """The current pandas alias for a current or retired one, or for a word such as `10_minutes`."""
    text = re.sub(r"(?i)^half[_ -]?hourly$", "30min", alias.strip())
    if match := re.fullmatch(r"(\d*)[_ ]?([A-Za-z]+)(-[A-Za-z]{3})?", text):
        count, unit, anchor = match.groups("")
        text = count + (WORDS.get(unit.lower().removesuffix("s")) or RETIRED.get(unit, unit)) + anchor.upper()
    try:
        offset = to_offset(text)
    except ValueError:
        offset = None
    if offset is None or offset.n < 1:
        raise UserError(f"{alias!r} is not a frequency; use one such as 15min, h, D, B, W, MS, ME, QS or YS")
    return offset.freqstr


@lru_cache(maxsize=1024)
def split(freq: str) -> tuple[int, str]:
    """The multiple and the unit: (15, "min") for 15T, (1, "QE") for Q-DEC."""
    offset = to_offset(canonical(freq))
    return offset.n, offset.rule_code.partition("-")[0]


def months(freq: str) -> int:
    """Calendar months in one step; 0 for a frequency that is not counted in months."""
    count, unit = split(freq)
    return count * MONTHS_IN[unit[-2]] if re.fullmatch("B?[MQY][SE]", unit) else 0


def microseconds(freq: str) -> int:
    """The length of one step; 0 for months, trading days and others that have no fixed length."""
    count, unit = split(freq)
    return count * MICROSECONDS.get(unit, 0)


def season(freq: str | None) -> int:
    """Steps in a season, by the GluonTS convention that GIFT-Eval scores with; 1 where there is none."""
    if freq is None:
        return 1
    count, unit = split(freq)
    if months(freq):
        cycle, count = 12, months(freq)
    else:
        cycle = {"s": 3600, "min": 1440, "h": 24, "B": 5}.get(unit, 1)
    return cycle // count if cycle % count == 0 else 1


def future_stamps(series: Series, horizon: int) -> pd.Index:
    """The next `horizon` stamps; step numbers for a series without a start or a frequency."""
    return stamps(series, len(series.values), horizon)


def for_each_end(batch: Sequence[Series], compute: Callable[[Series], T]) -> list[T]:
    """Something about each series' future stamps, worked out once for all series that end alike."""
    known: dict[Hashable, T] = {}
    keys = [
        (repr(one.start), repr(one.end), one.freq, one.steps, one.calendar, len(one.values)) for one in batch
    ]
    for key, series in zip(keys, batch, strict=True):
        if key not in known:
            known[key] = compute(series)
    return [known[key] for key in keys]


def stamps(series: Series, first: int, count: int) -> pd.Index:
    """The stamps of positions first .. first + count, which may lie past the series' end."""
    if series.start is None or series.freq is None:
        steps = range(0) if series.steps is None else series.steps
        return pd.RangeIndex(
            steps.start + first * steps.step, steps.start + (first + count) * steps.step, steps.step
        )
    start, freq = series.start, series.freq
    zone = (series.end or start).tzinfo
    wall = np.datetime64(start.replace(tzinfo=None), "us")
    positions = np.arange(first, first + count)
    multiple, unit = split(freq)
    if series.calendar:
        found = calendars.open_times(
            series.calendar, microseconds(freq), int(wall.astype(np.int64)), positions
        )
    elif microseconds(freq):
        found = wall + (positions * microseconds(freq)).astype("m8[us]")
        if zone and unit not in ("D", "W"):  # hours run on through a clock change; days follow the clock
            return pd.DatetimeIndex(found - np.timedelta64(start.utcoffset()), tz="UTC").tz_convert(zone)
    elif unit == "B" or months(freq):
        day = wall.astype("M8[D]")
        if unit == "B":
            days = np.busday_offset(day, positions * multiple, roll="forward")
        else:
            days = month_days(day, positions * months(freq), unit)
        found = days + (wall - day)
    else:
        offset = to_offset(canonical(freq))
        found = pd.date_range(
            offset.rollforward(wall) + first * offset, periods=count, freq=offset, unit="us"
        ).to_numpy()
    index = pd.DatetimeIndex(found)
    return (
        index.tz_localize(zone, ambiguous=np.ones(count, bool), nonexistent="shift_forward")
        if zone
        else index
    )


def month_days(day: np.datetime64, later: np.ndarray, unit: str) -> np.ndarray:
    """The day's counterpart so many months later.

    The day decides, not the alias alone: public corpora pair "M" with the first of a month.
    """
    month = day.astype("M8[M]")
    firsts, lasts = (month + later).astype("M8[D]"), (month + later + 1).astype("M8[D]") - 1
    if unit.startswith("B"):
        return (
            np.busday_offset(lasts, 0, "backward")
            if unit[-1] == "E"
            else np.busday_offset(firsts, 0, "forward")
        )
    if unit[-1] == "E" and (day + 1).astype("M8[M]") != month:
        return lasts
    return np.minimum(firsts + (day - month), lasts)
