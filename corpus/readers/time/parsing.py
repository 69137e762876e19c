"""Time columns, however they are spelled, into microseconds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import BadCell, as_text, cast, is_numeric, is_text, plain
from corpus.readers.numbers import is_number, parse_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.time.dates import AmbiguousDates, date_numbers, parse_dates, week_starts
from corpus.readers.time.frequency import DAY, SECOND

T = TypeVar("T")
EPOCH = datetime(1970, 1, 1)
CLOCK = (
    r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"\s*(?P<half>[AaPp]\.?[Mm]\.?)?\s*(?P<zone>(?:Z|UTC|GMT)?(?:[-+]\d\d?(?::?\d\d)?)?|[A-Z]{3,4})"
)
STAMP = rf"^(?P<date>.*?)(?:,?\s+(?:at\s+)?|T|_){CLOCK}$"
ZONES = {
    "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "WET": 0, "WEST": 1, "BST": 1, "JST": 9, "AEST": 10, "AEDT": 11,
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip
NUMBERED_STEP = r"(?i)^(week|wk|day|month|period|step|year)[ _]?"
WEEK_NAME = re.compile("(?i)week|wk|woche|kw|sema[in]")
UNIX_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
SERIAL_1970 = 25_569.0  # spreadsheets' number for 1970-01-01
MOST_OFFSETS = 8  # more UTC offsets than any country has
# An interval stands for its start: whatever follows a time of day and a dash, if it has a time of day too.
DASHES = "\u2013\u2014"
INTERVAL = rf"^(.*?\d:\d\d[^/]*?)(?:\s+(?:-|to|bis)\s+|\s*[{DASHES}/]\s*).*\d:\d\d.*$"
# Spellings that differ from "date hh:mm:ss" only in punctuation or order: those of JavaScript, Java and Go,
# web servers, Oracle, .tsf, ISO basic, ctime, ISO hours.
RESPELL = (
    ("[\u00a0\u202f]", " "),
    (INTERVAL, r"\1"),
    (r"^(.*\d) ?\(([A-Z]{3,4})\)$", r"\1 \2"),
    (r"([-+]\d\d:?\d\d|Z)( \(.*\)|\[.*\]| [A-Z]{3,4})$| Uhr$", r"\1"),
    (r"^(\d\d/?[A-Za-z]{3}/?\d{4}):| @ ", r"\1 "),
    (r"^(.*\d\d) (\d\d?)\.(\d\d)\.(\d\d)((\.\d+)?( [AP]M)?)$", r"\1 \2:\3:\4\5"),
    (r"^(\d{4}-\d\d-\d\d)[ T_](\d\d)[-.](\d\d)[-.](\d\d)$", r"\1 \2:\3:\4"),
    (r"^(\d{8})[T _]?(\d\d)(\d\d)(\d\d)(Z|[-+]\d+)?$", r"\1 \2:\3:\4\5"),
    (r"^(\d{8})[T _:]?(\d\d)(\d\d)(Z|[-+]\d+)?$", r"\1 \2:\3\4"),
    (r"^(.*) (\d\d:\d\d:\d\d(?: [A-Z]{3,4})?) (\d{4})$", r"\1 \3 \2"),
    (r"^(\d{4}-?\d\d-?\d\d)[T ](\d\d)(Z|[-+]\d\d)?$", r"\1 \2:00\3"),
    (r"^(.*\d) (\d\d?) ?([AaPp][Mm])$", r"\1 \2:00 \3"),
)
# Times of day that could be something else, unless their column is named for time and stands beside a date.
LOOSE_CLOCKS = (
    (r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"^(\d\d?)h(\d\d)$", r"\1:\2"),
    (f"^(\\d\\d?)[ \u00a0]?[-{DASHES}][ \u00a0]?\\d\\d?$", r"\1:00"),
    (r"^(\d\d?) ?([AaPp][Mm])$", r"\1:00 \2"),
    (r" Uhr$", ""),
)


@dataclass(frozen=True, eq=False)
class Stamps:
    wall: np.ndarray  # int64 microseconds as the clock showed them; or step numbers
    offset: np.ndarray | None = None  # int64 microseconds ahead of UTC
    zone: tzinfo | None = None
    counted: float = 0  # for step numbers, what one of them is worth in the file; 0 for dates

    def __len__(self) -> int:
        return len(self.wall)

    def __getitem__(self, rows: np.ndarray | slice) -> "Stamps":
        return Stamps(
            self.wall[rows], None if self.offset is None else self.offset[rows], self.zone, self.counted
        )

    @property
    def instants(self) -> np.ndarray:
        return self.wall if self.offset is None else self.wall - self.offset

    def followed_by(self, other: "Stamps") -> "Stamps":
        offsets = self.offset is not None and other.offset is not None
        wall = np.r_[self.wall, other.wall]
        return replace(
            self, wall=wall, offset=wall - np.r_[self.instants, other.instants] if offsets else None
        )

    def distinct(self) -> tuple["Stamps", np.ndarray]:
        """The different stamps in time order, and each row's place among them."""
        places, found = pd.factorize(self.instants, sort=True)
        rows = np.empty(len(found), np.int64)
        rows[places] = np.arange(len(places))
        return self[rows], places

    def moment(self, row: int, wall: int | None = None) -> datetime:
        """A row's stamp, or another clock time in that row's zone or offset."""
        moment = EPOCH + timedelta(microseconds=int(self.wall[row] if wall is None else wall))
        if self.offset is None:
            return moment
        offset = timedelta(microseconds=int(self.offset[row]))
        moment = moment.replace(tzinfo=self.zone or (timezone(offset) if offset else UTC))
        return moment if moment.utcoffset() == offset else moment.replace(fold=1)


def is_clock(cell: str) -> bool:
    return ":" in cell and re.fullmatch(CLOCK, re.sub(INTERVAL, r"\1", cell[:80])) is not None


def as_clocks(column: pa.Array) -> pa.Array | None:
    """The times of day in a column without gaps, with colons; None if it begins with something else."""
    first = as_text(column[:1])[0].as_py()
    if is_clock(first):
        return column
    for pattern, replacement in LOOSE_CLOCKS:
        if is_clock(re.sub(pattern, replacement, first)):
            return pc.replace_substring_regex(as_text(column), pattern, replacement)
    return None


@lru_cache(maxsize=1024)
def is_stamp(cell: str) -> bool:
    """Whether text spells a date. A bare number never does."""
    if len(cell) > 80 or not re.search(r"\d\d", cell) or is_number(cell) or is_clock(cell):
        return False
    for pattern, replacement in RESPELL:
        cell = re.sub(pattern, replacement, cell)
    match = re.match(STAMP, cell) if ":" in cell else None
    return date_numbers(match["date"] if match else cell) is not None


def is_american(column: pa.Array) -> bool:
    """Whether stamps have the month before the day, which comes with decimal points."""
    month_first = r"^(0?[1-9]|1[0-2])/(1[3-9]|[23]\d)/|^[A-Z][a-z]+ \d\d?, \d{4}"
    return bool(pc.any(pc.match_substring_regex(as_text(column), month_first)).as_py())


def parse_stamps(name: str, column: pa.Array, options: ReadOptions, notes: list[str]) -> Stamps:
    """A column without nulls, as stamps."""
    column = column.cast(pa.string()) if pa.types.is_time(column.type) else plain(column)
    if is_text(column.type) and not options.date_format:
        column = cast(column, pa.timestamp("us")) or column  # plain ISO 8601, the common case
    if is_text(column.type) or (options.date_format and is_numeric(column.type)):
        encoded = column.cast(pa.large_string()).dictionary_encode()
        rows = encoded.indices.to_numpy()
        try:
            stamps = _from_text(name, pc.utf8_trim_whitespace(encoded.dictionary), options, notes)[rows]
        except BadCell as error:
            raise BadCell(str(error), int(np.argmax(rows == error.row))) from None
    elif is_numeric(column.type):
        stamps = _from_numbers(name, column, notes)
    elif pa.types.is_timestamp(column.type) and column.type.tz:
        instants = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64()).to_numpy()
        stamps = _in_zone(instants, pd.Timestamp(0, tz=column.type.tz).tzinfo)
    elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        stamps = Stamps(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy())
    else:
        raise UserError(f"column {name!r} holds {column.type}, not stamps")
    return localised(stamps, options.timezone)


def in_either_order(read: Callable[[ReadOptions], T], options: ReadOptions) -> list[T]:
    """One reading of some rows, or two if they are too few to settle whether the day comes first."""
    try:
        return [read(options)]
    except AmbiguousDates:
        return [read(options.model_copy(update={"day_first": first})) for first in (True, False)]


def localised(stamps: Stamps, zone_name: str | None) -> Stamps:
    """Plain stamps placed in the zone, or stamps with offsets converted to it."""
    if not zone_name or stamps.counted:
        return stamps
    zone = ZoneInfo(zone_name)
    if stamps.offset is not None:
        return _in_zone(stamps.instants, zone)
    # The hour that autumn repeats is summer time when it comes first, in a run of rising stamps.
    index = pd.DatetimeIndex(stamps.wall.astype("M8[us]"))
    summer, winter = (
        index.tz_localize(zone, ambiguous=np.full(len(index), dst), nonexistent="shift_forward").asi8
        for dst in (True, False)
    )
    twice = np.flatnonzero(summer != winter)
    runs = np.cumsum(np.diff(twice, prepend=-2) > 1)
    again = twice[pd.DataFrame({"run": runs, "wall": stamps.wall[twice]}).duplicated().to_numpy()]
    instants = summer.copy()
    instants[again] = winter[again]
    return _in_zone(instants, zone)


def _in_zone(instants: np.ndarray, zone: tzinfo | None) -> Stamps:
    wall = pd.DatetimeIndex(instants.astype("M8[us]"), tz="UTC").tz_convert(zone).tz_localize(None).asi8
    return Stamps(wall, wall - instants, zone)


def compact_dates(numbers: np.ndarray, weeks: bool = False) -> np.ndarray | None:
    """Whole numbers such as 202401, 20240131 or 2024013123 in microseconds, if all are such dates.

    Six digits are a year and a week where `weeks` says so, or where they are not all months.
    """
    rows, distinct = pd.factorize(numbers)
    digits = len(str(distinct.min()))
    if digits not in (6, 8, 10, 12, 14) or not all(
        1800 <= end // 10 ** (digits - 4) < 2200 for end in (distinct.min(), distinct.max())
    ):
        return None
    spelling = "%Y%m%d%H%M%S"[: digits - 2]
    found = pd.to_datetime(distinct.astype(str), format=spelling, errors="coerce").to_numpy("M8[us]")
    if digits == 6 and (
        weeks or (np.isnat(found).any() and np.ptp(distinct // 100) and (distinct % 100).max() >= 52)
    ):
        found = week_starts(distinct // 100, distinct % 100).astype("M8[us]")
    return None if np.isnat(found).any() else found.astype(np.int64)[rows]


def _from_numbers(name: str, column: pa.Array, notes: list[str]) -> Stamps:
    values = column.to_numpy() if pa.types.is_integer(column.type) else column.cast(pa.float64()).to_numpy()
    low, high, whole = values.min(), values.max(), bool((values == np.floor(values)).all())
    counts = re.search(r"(?i)step|idx|index|^t$|sec|elapsed", name)
    if (
        whole
        and not counts
        and ((low >= 1 and high <= 9999 and "year" in name.lower()) or 1500 <= low <= high <= 2600)
    ):
        notes.append(f"{name} holds years")
        return Stamps(_months(12 * values))
    if (
        not counts
        and (wall := _whole_dates(name, values.astype(np.int64)) if whole else _dotted_dates(name, values))
        is not None
    ):
        return Stamps(wall)
    for unit, per_second in UNIX_UNITS.items():
        if 1e8 * per_second <= np.median(values) < 1e10 * per_second:
            notes.append(f"{name} holds Unix {unit}")
            if whole:
                wall = values.astype(np.int64) * max(1, SECOND // per_second) // max(1, per_second // SECOND)
            else:
                wall = np.rint(values * (SECOND / per_second)).astype(np.int64)
            return Stamps(wall, np.zeros(len(wall), np.int64))
    dated = re.search(r"(?i)dat|fecha", name)
    first, last = (10_000, 80_000) if dated else (32_874, 51_136)  # else only from 1990 to 2040
    if not counts and first <= low and high < last:
        notes.append(f"{name} holds spreadsheet serial dates")
        return Stamps(np.rint((values - SERIAL_1970) * 86_400).astype(np.int64) * SECOND)
    if dated and whole and not counts and low > first:
        steps = np.diff(np.unique(values))
        if len(steps) and steps.max() > 50 * steps.min():  # 240131 to 240201 is 70
            raise BadCell(
                f"column {name!r}: numbers such as {values[0]:.0f} look like dates; pass --date-format, "
                "such as %y%m%d, or pass the column to --ignore-column to read rows in order",
                0,
            )
    notes.append(f"{name} counts steps, so the series have no dates")
    if whole:
        return Stamps(values.astype(np.int64), counted=1)
    return Stamps(np.rint(values * 1e6).astype(np.int64), counted=1e-6)


def _months(since_year_zero: np.ndarray) -> np.ndarray:
    return (since_year_zero.astype(np.int64) - 12 * 1970).astype("M8[M]").astype("M8[us]").astype(np.int64)


def _whole_dates(name: str, numbers: np.ndarray) -> np.ndarray | None:
    """Compact dates, and under a name that says so, quarters such as 20243."""
    years, quarters = np.divmod(numbers, 10)
    if (
        re.search("(?i)quart|qtr", name)
        and ((years > 1500) & (years < 2600) & (quarters >= 1) & (quarters <= 4)).all()
    ):
        return _months(12 * years + 3 * (quarters - 1))
    wall = compact_dates(numbers, WEEK_NAME.search(name) is not None)
    if wall is None and re.search("(?i)month|mm", name) and (abs(years - 20_000) < 2000).all():
        row = int(np.argmax(numbers % 100))
        raise BadCell(f"column {name!r}: {numbers[row]} is not a month; correct it", row)
    return wall


def _dotted_dates(name: str, values: np.ndarray) -> np.ndarray | None:
    """12.2021 for a month or a week; quarters (2021.4), months (2021.12), or twelfths as R writes them."""
    wholes, fractions = np.divmod(values, 1)
    years = np.rint(fractions * 10_000)
    if wholes.max() <= 53 and years.min() >= 1900 and years.max() < 2100:
        return compact_dates((100 * years + wholes).astype(np.int64), WEEK_NAME.search(name) is not None)
    # How many steps make 1, the number of the year's first, and the months in each. 2021.042 is mid-January.
    for scale, first, size in ((10, 1, 3), (100, 1, 1), (12, 0, 1), (12, 0.5, 1)):
        steps = fractions * scale - first
        months = np.rint(steps) * size
        if (
            (abs(steps - np.rint(steps)) < 0.07) & (months >= 0) & (months < 12) & (abs(wholes - 2000) < 500)
        ).all():
            return _months(12 * wholes + months)
    return None


def _from_text(name: str, cells: pa.Array, options: ReadOptions, notes: list[str]) -> Stamps:
    def refuse(row: int, advice: str = "") -> BadCell:
        advice = (
            advice
            or "correct it, pass --date-format, or pass the column to --ignore-column to read rows in order"
        )
        return BadCell(f"column {name!r}: {cells[row].as_py()[:40]!r} is not a date; {advice}", row)

    if options.date_format:
        aware = "%z" in options.date_format
        found = pd.to_datetime(cells.to_pylist(), format=options.date_format, errors="coerce", utc=aware)
        if found.hasnans:
            raise refuse(
                int(np.argmax(found.isna())), f"it does not match --date-format {options.date_format}"
            )
        if not aware:
            return Stamps(found.as_unit("us").asi8)
        offsets = [datetime.strptime(cell, options.date_format).utcoffset() for cell in cells.to_pylist()]
        offset = np.array(offsets, "m8[us]").astype(np.int64)
        return Stamps(found.as_unit("us").asi8 + offset, offset)
    if re.match(NUMBERED_STEP, cells[0].as_py()):
        cells = cast(pc.replace_substring_regex(cells, NUMBERED_STEP, ""), pa.int16()) or cells
    elif WEEK_NAME.search(name):
        cells = pc.replace_substring_regex(cells, r"^(\d{4})[-/_ ](\d\d?)$", r"\1-W\2")
    if numbers := cast(cells, pa.int64()) or cast(cells, pa.float64()):
        return _from_numbers(name, numbers, notes)
    if iso := cast(cells, pa.timestamp("us")):
        return Stamps(iso.cast(pa.int64()).to_numpy())
    if all(map(is_number, cells[:8].to_pylist())):
        return _from_numbers(name, pa.array(parse_numbers({name: cells}, options, False, notes)[name]), notes)
    if iso := cast(cells, pa.timestamp("us", "UTC")):
        local = cast(pc.replace_substring_regex(cells, r"(Z|[-+]\d\d:?\d\d)$", ""), pa.timestamp("us"))
        if (
            local
            and len(pc.unique(ahead := pc.subtract(local.cast(pa.int64()), iso.cast(pa.int64()))))
            <= MOST_OFFSETS
        ):
            return Stamps(local.cast(pa.int64()).to_numpy(), ahead.to_numpy())
    text = cells
    if all(map(is_clock, cells[:8].to_pylist())):
        text = pc.replace_substring_regex(cells, "^", "1970-01-01 ", max_replacements=1)
    for pattern, replacement in RESPELL:
        if pc.any(pc.match_substring_regex(text[:100], pattern)).as_py():
            text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(pc.if_else(pc.match_substring(text, ":"), text, None), STAMP)
    part = {field.name: array.fill_null("") for field, array in zip(parts.type, parts.flatten(), strict=True)}
    dates = pc.if_else(parts.is_valid(), part["date"], text).dictionary_encode()
    days = parse_dates(name, dates.dictionary.to_pylist(), options.day_first, notes)
    ordinals = np.array([day.toordinal() if day else 0 for day in days])[dates.indices.to_numpy()]

    def number(field: str) -> np.ndarray:
        return pc.utf8_lpad(part[field], 1, "0").cast(pa.int64()).to_numpy()

    part["fraction"] = pc.utf8_slice_codeunits(pc.utf8_rpad(part["fraction"], 6, "0"), 0, 6)
    hour, minute, second = number("hour"), number("minute"), number("second")
    am, pm = (
        pc.starts_with(part["half"], half, ignore_case=True).to_numpy(zero_copy_only=False) for half in "ap"
    )
    zones = part["zone"].dictionary_encode()
    spelled = zones.dictionary.to_pylist()
    if len(spelled) > MOST_OFFSETS and all(zone.startswith("-") for zone in spelled):
        spelled = [""] * len(spelled)  # the ends of intervals, as in 13:00-14:00
    minutes = np.array([_offset_minutes(zone) for zone in spelled])[zones.indices.to_numpy()]
    bad = (
        (ordinals == 0)
        | (hour > np.where(am | pm, 12, 24))
        | (minute > 59)
        | (second > 60)
        | np.isinf(minutes)
    )
    if bad.any():
        raise refuse(int(np.argmax(bad)))
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    wall = (ordinals - date(1970, 1, 1).toordinal()) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND
    stamps = Stamps(wall + number("fraction"))
    # Grid operators name the zone only in the hours around a clock change.
    if np.isnan(minutes).all() or (np.isnan(minutes).mean() > 0.9 and {*spelled} <= {"", *ZONES}):
        return stamps
    if np.isnan(minutes).any():
        row = int(np.argmax(np.isnan(minutes)))
        problem = f"column {name!r}: {cells[row].as_py()!r} has no UTC offset, while other stamps have one"
        raise BadCell(f"{problem}; give it to all or to none", row)
    return replace(stamps, offset=minutes.astype(np.int64) * 60 * SECOND)


def _offset_minutes(zone: str) -> float:
    """NaN where there is no offset, and infinity for an unknown abbreviation."""
    if match := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        return int(match[1] + "1") * (60 * int(match[2]) + int(match[3] or 0))
    return {"": np.nan, "Z": 0, "UTC": 0, "GMT": 0}.get(zone, 60 * ZONES.get(zone, np.inf))
