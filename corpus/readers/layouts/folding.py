"""Tables with a row per year and a column per month, or a row per day and a column per hour."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from corpus.readers.time.calendars import DAY, SECOND
from corpus.readers.time.dates import MONTH_NUMBERS
from corpus.readers.time.parsing import Stamps, is_clock
from corpus.readers.time.parts import IN_A_DAY


def folded_columns(names: Sequence[str], stamps: Stamps) -> tuple[str, ...]:
    """The columns that are the successive parts of each row's year or day; none for any other table."""
    if stamps.counted or not 4 <= len(names) <= 1500 or (stamps.wall % DAY).any():
        return ()
    if _yearly(stamps):
        months = {name: _month(name) for name in names}
        found = tuple(name for name, month in months.items() if month is not None)
        numbered = [months[name] for name in found]
        whole = numbered in (list(range(12)), [0, 3, 6, 9]) or (
            len(found) > 12 and numbered[:12] == list(range(12))
        )
        return found[:12] if whole and "13" not in names else ()
    clocks = tuple(name for name in names if is_clock(name))
    numbered_names = tuple(name for name in names if _period(name) is not None)
    numbers = [_period(name) for name in numbered_names]
    first = (
        0 if numbers[:1] == [0] and not numbered_names[0].isdecimal() else 1
    )  # pandas counts columns from 0
    if len(numbers) in IN_A_DAY and numbers == list(range(first, first + len(numbers))):
        return numbered_names
    return clocks if len(clocks) >= 4 else ()


def unfolded_stamps(names: Sequence[str], stamps: Stamps) -> Stamps:
    """A stamp for each cell of those columns, row by row."""
    each = stamps[np.repeat(np.arange(len(stamps)), len(names))]
    if _yearly(stamps):
        months = each.wall.astype("M8[us]").astype("M8[M]") + np.tile(
            [_month(name) or 0 for name in names], len(stamps)
        )
        return replace(each, wall=months.astype("M8[us]").astype(np.int64))
    if is_clock(names[0]):
        times = np.array([_clock(name) for name in names])
        times[1:][times[1:] == 0] = DAY  # a closing 00:00
    else:
        times = np.arange(len(names)) * (DAY // len(names))
    return replace(each, wall=each.wall + np.tile(times, len(stamps)))


def _yearly(stamps: Stamps) -> bool:
    days = stamps.wall.astype("M8[us]")
    return bool((days.astype("M8[Y]") == days).all())


def _month(name: str) -> int | None:
    """Months after January at which the part of the year that a header names begins."""
    name = name.lower().rstrip(".")
    if match := re.fullmatch(r"m?0?([1-9]|1[0-2])|q([1-4])", name):
        return int(match[1]) - 1 if match[1] else 3 * int(match[2]) - 3
    return MONTH_NUMBERS[name] - 1 if name in MONTH_NUMBERS else None


def _period(name: str) -> int | None:
    match = re.fullmatch(r"(?i)(?:(?:h|he|hh|hr|hour|period)[ _]?)?(\d{1,3})", name)
    return int(match[1]) if match else None


def _clock(name: str) -> int:
    hour, minute = map(int, re.findall(r"\d+", name)[:2])
    if half := re.match(r"(?i)[\d:]+ ?([ap])\.?m", name):
        hour = hour % 12 + 12 * (half[1].lower() == "p")
    return (hour * 60 + minute) * 60 * SECOND
