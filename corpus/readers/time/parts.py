"""Time that is spread over several columns: year and week, year, month and day, a date and an hour."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import BadCell, as_text, is_text, spread, whole_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.time.calendars import DAY, SECOND
from corpus.readers.time.dates import MONTH_NUMBERS, week_starts
from corpus.readers.time.parsing import Stamps, as_clocks, localised, parse_stamps

HOUR = 3600 * SECOND
PART_NAMES = {
    "year": "year|yr|yy|yyyy|jahr|año|ano|année|annee|anno|jaar|år|vuosi|rok",
    "half": "half|halfyear|semester",
    "quarter": "quarter|qtr|quartal|trimestre|kwartaal",
    "month": "month|monthyear|mo|mm|mon|mth|mnth|monat|mes|mês|mois|mese|maand|månad|måned|kuukausi",
    "week": "week|weekyear|wk|kw|woche|kalenderwoche|semana|semaine|settimana",
    "day_of_year": "doy|dayyear|yday|jday|julian|julianday",
    "weekday": "weekday|dayweek|dow|wday|wochentag",
    "day": "day|daymonth|dy|dd|da|dom|tag|día|dia|jour|giorno|dag",
    "hour": "hour|hourday|hr|hh|he|stunde|hora|heure|ora|uur|timme|tunti|godzina|hhmm|hrmn",
    "minute": "minute|min|mn|mi|minuto",
    "second": "second|sec|ss",
    "period": "period|periode|periodo|période|interval|slot|halfhour|quarterhour|viertelstunde|isp|ptu",
}
PART_NAME = re.compile("|".join(f"(?P<{part}>{names})" for part, names in PART_NAMES.items()))
# Words that may stand around a part's name without changing it, as in "Hour Ending" or "iso_week_no".
QUALIFIER = re.compile(
    "^(iso|fiscal|calendar|cal|epi|mmwr|delivery|settlement|trading|opr|report|ref|local|utc|of|the|start|begin)+"
    "|(no|nr|num|number|name|id|code|ending|beginning|end|start|utc|local)$|of(the)?(?=[dmwy])"
)
PREFIXES = {"m": "month", "q": "quarter", "w": "week", "kw": "week", "s": "half", "h": "half"}
PREFIXES |= {"month": "month", "qtr": "quarter", "quarter": "quarter", "wk": "week", "week": "week"}
IN_A_YEAR = {"half": 2, "quarter": 4, "month": 12, "week": 53, "day_of_year": 366}
IN_A_DAY = (24, 48, 96, 144, 288)  # the usual numbers of periods


@lru_cache(maxsize=4096)
def part_named(name: str) -> str | None:
    """The part of a date that a column is named for."""
    if name[-1:].isdigit():  # quickly, for a wide table
        return None
    letters = re.sub(r"\(.*\)|[\W_]", "", name.lower())
    match = PART_NAME.fullmatch(letters) or PART_NAME.fullmatch(QUALIFIER.sub("", letters))
    return match.lastgroup if match else None


def part_spelled(column: pa.Array) -> str | None:
    """The part of a year that cells such as `March`, `M03`, `Q1` or `W13` are."""
    cells = {cell.lower().rstrip(".") for cell in as_text(spread(column, 60)).to_pylist() if cell}
    if cells and cells <= MONTH_NUMBERS.keys():
        return "month"
    prefixes = {match[1] if (match := re.fullmatch(r"([a-z]+) ?\d\d?", cell)) else "" for cell in cells}
    return PREFIXES.get(prefixes.pop()) if len(prefixes) == 1 else None


def names_halves(column: pa.Array) -> bool:
    """Whether the cells are AM and PM."""
    return is_text(column.type) and {*pc.ascii_lower(as_text(spread(column, 60))).to_pylist()} == {"am", "pm"}


def per_day(highest: int) -> int | None:
    """How many periods a day has, if they count up to this. A clock change adds an hour to one day."""
    return next((count for count in IN_A_DAY if 0.9 * count <= highest <= count + count // 24), None)


def join_stamps(columns: Mapping[str, pa.Array], options: ReadOptions, notes: list[str]) -> Stamps:
    """The stamps that some columns without nulls spell together, from the longest part to the shortest."""
    (name, first), *rest = columns.items()
    if not rest:
        stamps = parse_stamps(name, first, options, notes)
        if not stamps.counted and 0 <= stamps.wall[-1] < stamps.wall[0] < DAY and len(stamps) > 2:
            falls = np.diff(stamps.wall, prepend=0) < 0  # times of day alone may run past one midnight
            return replace(stamps, wall=stamps.wall + DAY * np.cumsum(falls)) if falls.sum() == 1 else stamps
        return stamps
    unzoned = options.model_copy(update={"timezone": None})
    years = whole_numbers(first)
    if years is not None and years.max() <= 9999 and (years.min() >= 1000 or part_named(name) == "year"):
        years = np.where(years < 100, years + np.where(years < 69, 2000, 1900), years)
        stamps = Stamps(_in_years(years, rest).astype("M8[us]").astype(np.int64))
    elif (stamps := parse_stamps(name, first, unzoned, notes)).counted:
        raise UserError(f"column {name!r} holds no dates or years to join {rest[0][0]!r} to")
    if len(rest) == 2 and names_halves(rest[1][1]) and as_clocks(rest[0][1]):
        rest = [(rest[0][0], pc.binary_join_element_wise(*(as_text(column) for _, column in rest), " "))]
    for place, (name, column) in enumerate(rest):
        if place == 0 and (clocks := as_clocks(column)):
            clock = parse_stamps(name, clocks, unzoned.model_copy(update={"date_format": None}), notes)
            offset = stamps.offset if clock.offset is None else clock.offset
            stamps = replace(
                stamps, wall=stamps.wall + _after_midnight(stamps.wall, clock.wall), offset=offset
            )
        elif place == 0:
            stamps = _with_period(stamps, name, _numbers(name, column, 0, 240_000), options)
        elif part_named(name) == "period":  # of an hour
            numbers = _numbers(name, column, 1, 60)
            stamps = replace(stamps, wall=stamps.wall + (numbers - 1) * (HOUR // numbers.max()))
        else:
            stamps = replace(stamps, wall=stamps.wall + _numbers(name, column, 0, 60) * (HOUR // 60**place))
    return localised(stamps, options.timezone)


def _in_years(years: np.ndarray, rest: list[tuple[str, pa.Array]]) -> np.ndarray:
    """The days that the years and the next columns name. Those columns are taken off `rest`."""
    name, column = rest.pop(0)
    part = part_spelled(column) or part_named(name)
    if part not in IN_A_YEAR:  # then how far it counts must tell
        highest = _numbers(name, column, 1, 366).max()
        near = [each for each, count in IN_A_YEAR.items() if highest in (count, count - (count > 12))]
        if not near and part != "day" and not (rest and highest <= 12):
            raise UserError(
                f"cannot tell which part of the year {name!r} counts; name it month, week or the like"
            )
        part = near[0] if near and part != "day" and not rest else "day_of_year" if part == "day" else "month"
    numbers, year = _numbers(name, column, 1, IN_A_YEAR[part]), (years - 1970).astype("M8[Y]")
    if part == "week":
        days = week_starts(_week_years(years, numbers), numbers)
        valid = ~np.isnat(days)
    elif part == "day_of_year":
        days = year.astype("M8[D]") + (numbers - 1)
        valid = days.astype("M8[Y]") == year
    else:
        month = year.astype("M8[M]") + (numbers - 1) * (12 // IN_A_YEAR[part])
        turns = np.flatnonzero(np.diff(years) == 1)
        wraps = (np.diff(years) == 0) & (np.diff(numbers) == 1 - IN_A_YEAR[part])
        if part != "half" and len(turns) and wraps.any() and (np.diff(numbers)[turns] == 1).all():
            raise UserError(
                f"the years do not begin with the first {name!r}, as in a fiscal year: give calendar "
                "years, or pass both columns to --ignore-column to read rows in order"
            )
        if part != "month" or not rest:
            return month.astype("M8[D]")
        name, column = rest.pop(0)
        days = month.astype("M8[D]") + ((numbers := _numbers(name, column, 1, 31)) - 1)
        valid = days.astype("M8[M]") == month
    if not valid.all():
        row = int(np.argmin(valid))
        raise BadCell(
            f"column {name!r}: {numbers[row]} does not exist in {years[row]}; correct or remove the row", row
        )
    return days


def _week_years(years: np.ndarray, weeks: np.ndarray) -> np.ndarray:
    """The week across a new year often has the calendar's year beside it. The rows around it show that."""
    changes = np.diff(years * 100 + weeks, prepend=0) != 0
    year, week = years[changes], weeks[changes]
    before, after = np.diff(year)[:-1], np.diff(year)[1:]
    early = (week[:-2] >= 52) & (week[1:-1] == 1) & (before == 0) & (after == 1) & (week[2:] <= 2)
    late = (week[:-2] >= 51) & (week[1:-1] >= 52) & (before == 1) & (after == 0) & (week[2:] == 1)
    year[1:-1] += early.astype(int) - late
    return year[np.cumsum(changes) - 1]


def _numbers(name: str, column: pa.Array, low: int, high: int) -> np.ndarray:
    """A part's numbers, without the letters before them; months may be spelled out."""
    encoded = as_text(column).dictionary_encode()
    cells = [cell.lower().rstrip(".") for cell in encoded.dictionary.to_pylist()]
    matches = [re.fullmatch(r"[a-z]{0,7} ?(\d{1,6})(\.0*)?", cell) for cell in cells]
    found = [
        int(match[1]) if match else MONTH_NUMBERS.get(cell, -1)
        for match, cell in zip(matches, cells, strict=True)
    ]
    for at, number in enumerate(found):
        if not low <= number <= high:
            problem = f"column {name!r}: {encoded.dictionary[at].as_py()[:40]!r} is not from {low} to {high}"
            raise BadCell(f"{problem}; correct or remove such rows", pc.index(encoded.indices, at).as_py())
    return np.array(found)[encoded.indices.to_numpy()]


def _after_midnight(days: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """The times of day. A 00:00 that always closes its date's rows, after the evening, is 24:00."""
    rows = np.flatnonzero(clock == 0)
    before, after = np.maximum(rows - 1, 0), np.minimum(rows + 1, len(clock) - 1)
    closes = (
        (days[before] == days[rows])
        & (clock[before] >= 22 * HOUR)
        & ((days[after] != days[rows]) | (after == rows))
    )
    return np.where(clock == 0, DAY, clock) if closes.all() else clock


def _with_period(days: Stamps, name: str, numbers: np.ndarray, options: ReadOptions) -> Stamps:
    """Hour n is n:00, so hours that end at 1 to 24 keep that time. A shorter period stands for its start."""
    highest = int(numbers.max())
    count = 24 if highest <= 25 else per_day(highest)
    if count is None:
        hours, rest = np.divmod(numbers * (1 if highest > 2400 else 100), 10_000)  # HHMMSS or HHMM
        minutes, seconds = np.divmod(rest, 100)
        if max(minutes.max(), seconds.max()) >= 60 or highest < 100:
            raise UserError(
                f"cannot tell which part of the day {name!r} counts, up to {highest}; write it as HH:MM"
            )
        return replace(days, wall=days.wall + hours * HOUR + (minutes * 60 + seconds) * SECOND)
    elapsed = (numbers - (count > 24 and numbers.min() > 0)) * (DAY // count)
    if highest > count and not options.timezone:
        raise UserError(
            f"{name!r} counts to {highest}, as on the day of a clock change; name the zone with --timezone"
        )
    if options.timezone and (highest > count or count > 24):  # such periods count the time since midnight
        days = localised(days, options.timezone)
    return replace(days, wall=days.wall + elapsed)
