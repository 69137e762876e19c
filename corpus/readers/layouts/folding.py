"""One series folded into a grid: a row per year and a column per month, a row per day and so on."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import Columns
from corpus.readers.time.calendars import DAY, SECOND
from corpus.readers.time.dates import MONTH_NUMBERS
from corpus.readers.time.parsing import Stamps, is_clock
from corpus.readers.time.parts import IN_A_DAY, part_named
from corpus.readers.time.steps import WEEKDAYS


def folded_columns(names: Sequence[str], columns: Columns, stamps: Stamps) -> tuple[str, ...]:
    """The columns that are the successive parts of each row's year, month, week or day; else none."""
    if stamps.counted or not 4 <= len(names) <= 1500 or (stamps.wall % DAY).any():
        return ()
    if _all_begin(stamps, "Y"):
        found = tuple(name for name in names if _month(name) is not None)
        months = [_month(name) for name in found[:12]]
        if len(set(months)) == 12 and months[0] and months[-1] == months[0] - 1:
            raise UserError(
                f"the months across begin with {found[0]!r}, as in a fiscal year: begin each row with "
                "January, or read each month as a series with --value-column"
            )
        return found[:12] if months in (list(range(12)), [0, 3, 6, 9]) and "13" not in names else ()
    week = tuple(name for name in names if _weekday(name) is not None)
    if len(week) >= 5 and len(set(stamps.wall // DAY % 7)) == 1 and _days_into_week(week, stamps) is not None:
        return week
    numbered = tuple(name for name in names if _period(name) is not None)
    numbers = [_period(name) for name in numbered]
    first = 0 if numbers[:1] == [0] and not numbered[0].isdecimal() else 1  # pandas counts columns from 0
    if numbers == list(range(first, first + len(numbers))):
        if len(numbers) in IN_A_DAY and numbered[0][0] not in "Dd":
            return numbered
        if len(numbers) == 31 and _all_begin(stamps, "M"):
            short = (stamps.wall + 30 * DAY).astype("M8[us]").astype("M8[M]") != stamps.wall.astype("M8[us]")
            return (
                numbered if len(columns[numbered[-1]].filter(short).unique()) == 1 else ()
            )  # it has no 31st
    clocks = tuple(name for name in names if _clock(name) is not None)
    return clocks if len(clocks) >= 4 else ()


def unfolded_stamps(names: Sequence[str], stamps: Stamps) -> tuple[Stamps, np.ndarray]:
    """A stamp for each cell of those columns, row by row, and whether it exists: February has no 30th."""
    each = stamps[np.repeat(np.arange(len(stamps)), len(names))]
    months, exists = each.wall.astype("M8[us]").astype("M8[M]"), np.ones(len(each), bool)
    if _all_begin(stamps, "Y"):
        months += np.tile([_month(name) or 0 for name in names], len(stamps))
        return replace(each, wall=months.astype("M8[us]").astype(np.int64)), exists
    days = _period(names[0]) is not None and len(names) == 31
    if _weekday(names[0]) is not None:
        times = (_days_into_week(names, stamps) or 0) * DAY + np.arange(len(names)) * DAY
    elif _clock(names[0]) is not None:
        times = np.array([_clock(name) for name in names])
        times[1:][times[1:] == 0] = DAY  # a closing 00:00
    else:
        times = np.arange(len(names)) * (DAY if days else DAY // len(names))
    wall = each.wall + np.tile(times, len(stamps))
    return replace(each, wall=wall), wall.astype("M8[us]").astype("M8[M]") == months if days else exists


def unfolded_rows(
    name: str, labels: list[str], stamps: Stamps, cells: np.ndarray
) -> tuple[Stamps, np.ndarray] | None:
    """The stamps and values of a grid that lies the other way: a row per month and a column per year."""
    if len(labels) > max(IN_A_DAY) or not (part_named(name) or re.fullmatch(r"\D+|Q1|.*:.*", labels[0])):
        return None  # numbers and codes name series, unless their column is named for time
    names = [f"h{label}" if label.isdecimal() and part_named(name) == "hour" else label for label in labels]
    found = folded_columns(names, dict(zip(names, map(pa.array, cells), strict=True)), stamps)
    if not found or len(labels) > len(found) + 3:  # a few more rows may be totals
        return None
    values = cells[[names.index(each) for each in found]].T.ravel()
    stamps, exists = unfolded_stamps(found, stamps)
    present = np.flatnonzero(exists & ~np.isnan(values))
    return (stamps[present], values[present]) if len(present) else None


def _all_begin(stamps: Stamps, unit: str) -> bool:
    """Whether each stamp is the first day of a year (Y) or of a month (M)."""
    days = stamps.wall.astype("M8[us]")
    return bool((days.astype(f"M8[{unit}]") == days).all())


def _weekday(name: str) -> int | None:
    match = re.fullmatch(r"(mon|tue|wed|thu|fri|sat|sun)(s|nes|rs?|ur)?(day)?", name.lower())
    return WEEKDAYS.index(match[1].upper()) if match else None


def _days_into_week(names: Sequence[str], stamps: Stamps) -> int | None:
    """From a row's date to its first column, if that date is the week's first day or its last."""
    days = (np.array([_weekday(name) for name in names]) - stamps.wall[0] // DAY) % 7
    if (np.diff(days) % 7 != 1).any():
        return None
    return 0 if days[0] == 0 else 1 - len(names) if days[-1] == 0 else None


def _month(name: str) -> int | None:
    """Months after January at which the part of the year that a header names begins."""
    name = name.lower().rstrip(".")
    if match := re.fullmatch(r"m?0?([1-9]|1[0-2])|q([1-4])", name):
        return int(match[1]) - 1 if match[1] else 3 * int(match[2]) - 3
    return MONTH_NUMBERS[name] - 1 if name in MONTH_NUMBERS else None


def _period(name: str) -> int | None:
    match = re.fullmatch(r"(?i)(?:(?:h|he|hh|hr|hour|period|d|day)[ _]?)?(\d{1,3})", name)
    return int(match[1]) if match else None


def _clock(name: str) -> int | None:
    match = re.match(r"(?i)(\d\d?)(?::(\d\d)(?::\d\d)?)? ?(?:([ap])\.?m)?", name)
    if not match or not (is_clock(name) or (match[3] and match.end() == len(name))):
        return None
    hour = int(match[1]) % 12 + 12 * (match[3].lower() == "p") if match[3] else int(match[1])
    return (hour * 60 + int(match[2] or 0)) * 60 * SECOND
