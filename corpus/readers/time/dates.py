"""Calendar dates as people write them. A whole column settles the order of day and month."""

import re
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError

MONTH_NAMES = (  # English, German, French, Spanish, Italian, Portuguese, Dutch
    "january januar janvier enero gennaio janeiro januari jänner",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
MONTH_NUMBERS = {
    name[:length]: number
    for number, names in enumerate(MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so|\w{3,7}tag|mittwoch"
    r"|st|nd|rd|th|of|de|[年月日년월일]"
)
# Each spelling of a year or a part of it, with the months in such a part. K and T are for quarters too.
PERIODS = (
    (r"(?:fy|cy|y) ?(?P<year>(19|20)\d\d)|(?P<also>\d{4}) \[yr\d{4}\]", 12),
    (r"(?P<year>\d{4})[-/ ]?[sh](?P<part>[12])", 6),
    (r"[sh](?P<part>[12])[-/ ](?P<year>\d{4})", 6),
    (r"(?P<year>\d{4})[-/ ]?[qkt](?P<part>[1-4])", 3),
    (r"q(?P<part>[1-4])(?:[-/ ]?(?P<year>\d{4})|[-/ ']+(?P<also>\d\d))", 3),
    (r"(?P<part>[1-4])q[- ']?(?P<year>\d\d|\d{4})", 3),
    (r"(?P<year>\d{4})[- ]?mm?(?P<part>0?[1-9]|1[0-2])", 1),
)


class AmbiguousDates(UserError):
    """The dates are valid with the day first, and with the month first."""


class DateNumbers(NamedTuple):
    numbers: tuple[int, int, int]
    orders: tuple[str, ...]  # what the numbers could be, such as ("dmy", "mdy")
    short_year: bool = False


def date_numbers(text: str) -> DateNumbers | None:
    """Of a date, or of the first day of a range."""
    text = re.sub(r"^(week (of|ending|beginning|starting|commencing)|w/[ce]) ", "", text.strip().lower())
    return _single_date(text) or _range_start(text)


def _range_start(text: str) -> DateNumbers | None:
    """The start may leave out what it shares with the end: "May 13 - May 19 2024", "13-19 May 2024"."""
    for dash in re.finditer(r"\s*(?:[-\u2013\u2014/]|\b(?:to|bis|through)\b)\s*", text):
        left, right = text[: dash.start()], text[dash.end() :]
        year = re.search(r"\d{4}", right)
        if re.search(r"\d{4}", left) or not year:
            if re.search(r"\d\D+\d", right) and (start := _single_date(left)) and _single_date(right):
                return start
            continue
        months = [word for word in re.findall(r"[^\W\d_]+", f"{left} {right}") if word in MONTH_NUMBERS]
        if not months and not re.fullmatch(r"\d\d?\.\d\d?\.", left):
            continue
        if months:
            left, right = (
                side if re.search(r"[^\W\d_]", side) else f"{side} {months[0]}" for side in (left, right)
            )
        starts = [_single_date(f"{left} {int(year[0]) - back}") for back in (0, 1)]
        if starts[0] and (end := _single_date(right)):
            first, last = (_date(each, each.orders[0]) for each in (starts[0], end))
            return starts[bool(first and last and first > last)]  # a range across the new year
    return None


def _single_date(text: str) -> DateNumbers | None:
    for pattern, months in PERIODS if re.search("[a-z]", text) else ():
        if match := re.fullmatch(pattern, text):
            year, part = match["year"] or match["also"], int(match.groupdict().get("part", 1))
            return DateNumbers((int(year), months * (part - 1) + 1, 1), ("ymd",), len(year) == 2)
    if (year := _split_year(text)) and (int(year) + 1) % 100 not in range(1, 13):  # else it may be a month
        return DateNumbers((int(year), 1, 1), ("ymd",))
    text = re.sub(r"^(?:w|wk|week|kw) ?(\d\d?)[-/, ]+(\d{4})$", r"\2w\1", text)
    if match := re.fullmatch(r"(\d{4})[-/ ]?(?:w|wk|week|kw) ?(\d\d?)(?:-?([1-7]))?", text):
        try:
            day = date.fromisocalendar(int(match[1]), int(match[2]), int(match[3] or 1))
        except ValueError:
            return None
        return DateNumbers((day.year, day.month, day.day), ("ymd",))
    if match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        text = "-".join(match.groups())
    words = [word for word in re.findall(r"[^\W\d_]+", text) if not FILLER.fullmatch(word)]
    digits = re.findall(r"\d+", text)
    if (
        len(words) > 1
        or (words and words[0] not in MONTH_NUMBERS)
        or any(len(run) not in (1, 2, 4) for run in digits)
    ):
        return None
    shape, numbers = "".join("Y" if len(run) == 4 else "n" for run in digits), [int(run) for run in digits]
    orders: tuple[str, ...]
    if words:
        orders = {"Y": ("ymd",), "n": ("ymd",), "Yn": ("ymd",), "nY": ("dmy",), "nn": ("dmy", "ymd")}.get(
            shape, ()
        )
        numbers = [*numbers[:1], MONTH_NUMBERS[words[0]], *numbers[1:], 1]
    else:
        year_last = ("dmy",) if "." in text else ("dmy", "mdy")  # nobody who writes dots puts the month first
        shapes = {
            "Ynn": ("ymd",),
            "Yn": ("ymd",),
            "nY": ("myd",),
            "nnY": year_last,
            "nnn": (*year_last, "ymd"),
        }
        orders = shapes.get(shape, ())
        numbers.append(1)
    if not orders or (shape == "n" and len(digits[0]) == 1):
        return None
    fields = DateNumbers((numbers[0], numbers[1], numbers[2]), orders, "Y" not in shape)
    return (
        fields
        if any(_date(fields, order) for order in (*orders, "mdy")[: 3 if not words else None])
        else None
    )


def _split_year(text: str) -> str | None:
    """The first year of a fiscal year or a season, such as 2012/13 or 2012-2013."""
    match = re.fullmatch(r"(?i)(?:fy ?)?(\d{4})[-/\u2013](\d\d|\d{4})", text)
    return match[1] if match and str(int(match[1]) + 1).endswith(match[2]) else None


def _lacks_years(cells: list[str]) -> bool:
    """Whether cells such as `Jan 21` are days rather than years: many follow one another in a month."""
    if len(cells) < 3 or not all(
        re.fullmatch(r"[^\W\d]+\W+[0-3]\d|[0-3]\d\W+[^\W\d]+", cell) for cell in cells
    ):
        return False
    months = [re.sub(r"[\W\d]", "", cell) for cell in cells]
    closings = len(set(months)) == 1 and re.match(r"\D+-", cells[0])  # Dec-21, Dec-22, Dec-23
    return not closings and 2 * sum(one == other for one, other in pairwise(months)) > len(months)


def parse_dates(name: str, cells: list[str], day_first: bool | None, notes: list[str]) -> list[date | None]:
    """Distinct cells as dates; None for one that is no date in the order that fits most of them."""
    if len(cells) > 1 and all(map(_split_year, cells)):
        return [date(int(_split_year(cell) or 0), 1, 1) for cell in cells]
    if _lacks_years(cells):
        raise UserError(
            f"column {name!r}: {cells[0]!r} seems to have no year; add it, pass --date-format, or pass the "
            "column to --ignore-column to read rows in order"
        )
    fields = [date_numbers(cell) for cell in cells]
    orders = ["dmy", "mdy", "ymd"] if day_first is None else ["dmy" if day_first else "mdy"]

    def reading(order: str) -> list[date | None]:
        def chosen(each: DateNumbers) -> str:
            dotted = each.orders == ("dmy",) and day_first is False
            return order if order in each.orders else "mdy" if dotted and not named else each.orders[0]

        named = any(re.search(r"[^\W\d]", cell) for cell in cells[:1])
        return _one_century([each and _date(each, chosen(each)) for each in fields], fields)

    readings: dict[str, list[date | None]] = {}
    for order in orders if any(each and len(each.orders) > 1 for each in fields) else orders[:1]:
        if (days := reading(order)) not in readings.values():
            readings[order] = days
    fewest = min(days.count(None) for days in readings.values())
    choices = len(readings)
    readings = {order: days for order, days in readings.items() if days.count(None) == fewest}
    if len(readings) > 1 and not fewest:
        steps = {
            order: np.diff(np.unique([day.toordinal() for day in days if day]))
            for order, days in readings.items()
        }
        even = [order for order, step in steps.items() if len(step) > 1 and step.max() <= 1.15 * step.min()]
        if len(even) == 1:
            readings = {even[0]: readings[even[0]]}
        elif "ymd" in readings:  # days mistaken for two-digit years spread over decades
            shortest = min(steps, key=lambda order: steps[order].sum())
            readings = {
                order: days for order, days in readings.items() if (order == "ymd") == (shortest == "ymd")
            }
        if len(readings) > 1:
            cell = next(
                cell for cell, *days in zip(cells, *readings.values(), strict=True) if len(set(days)) > 1
            )
            raise AmbiguousDates(
                f"column {name!r}: {cell!r} is ambiguous, and the file does not settle whether the day or "
                "the month comes first; pass --day-first or --no-day-first"
            )
    order, days = next(iter(readings.items()))
    if choices > 1:
        leading = {"dmy": "day", "mdy": "month", "ymd": "year"}[order]
        notes.append(f"dates have the {leading} first")
    return days


def week_starts(years: np.ndarray, weeks: np.ndarray) -> np.ndarray:
    """The first day of each numbered week; NaT for one that its year does not have.

    Week 1 holds January 4th. ISO weeks begin on Monday and epidemiological ones on Sunday, so they give
    different years a 53rd week. The second are taken only where they fit better.
    """
    readings = []
    for weekday in ("Mon", "Sun"):
        fourths = ((years + later - 1970).astype("M8[Y]").astype("M8[D]") + 3 for later in (0, 1))
        first, following = (np.busday_offset(day, 0, "backward", weekmask=weekday) for day in fourths)
        days = first + 7 * (weeks - 1)
        valid = (weeks >= 1) & (days < following)
        readings.append(
            (np.count_nonzero(~valid), np.ptp(days), np.where(valid, days, np.datetime64("NaT", "D")))
        )
    return min(readings, key=lambda reading: reading[:2])[2]


def _date(fields: DateNumbers, order: str) -> date | None:
    year, month, day = (fields.numbers[order.index(part)] for part in "ymd")
    try:
        return date(year + (0 if not fields.short_year else 2000 if year < 69 else 1900), month, day)
    except ValueError:
        return None


def _one_century(days: list[date | None], fields: list[DateNumbers | None]) -> list[date | None]:
    """Two-digit years turn at 69, as in POSIX, unless they run through 68 and 69: those are the 1900s."""
    years = {day.year for day, each in zip(days, fields, strict=True) if day and each and each.short_year}
    if not {2068, 1969} <= years:
        return days
    turn = next((year for year in range(2068, 2000, -1) if year - 1 not in years), 2001)
    return [day.replace(year=day.year - 100) if day and day.year >= turn else day for day in days]
