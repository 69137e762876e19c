"""Which columns of a table hold its time."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import (
    Columns,
    as_text,
    cast,
    distinct,
    filled,
    is_text,
    sample,
    spread,
    whole_numbers,
)
from corpus.readers.layouts.names import (
    BOOKKEEPING_NAME,
    COUNT_NAME,
    DATE_NAME,
    END_NAME,
    ID_NAME,
    SUBJECT_NAME,
    TIME_WORD,
)
from corpus.readers.numbers import holds_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.time.calendars import DAY
from corpus.readers.time.dates import MONTH_NUMBERS
from corpus.readers.time.parsing import as_clocks, compact_dates, is_clock, is_stamp, parse_stamps
from corpus.readers.time.parts import IN_A_YEAR, names_halves, part_named, part_spelled, per_day

LEADING = 10  # columns in which time is looked for by its numbers alone
RANGES = {"month": (1, 12), "day": (1, 31), "hour": (0, 240_000), "minute": (0, 59), "second": (0, 60)}
DATE_LIKE = re.compile(r"(?<![\w.])(19|20)\d\d(\d{4})?(?!\d)|\d+[-/.]\d+[-/.]\d+|\d:\d\d")

Time = tuple[str, ...]


def find_time(columns: Columns, options: ReadOptions, has_values: bool) -> Time:
    """None, one, or the parts of a stamp from the longest to the shortest.

    In order of preference: dates; a year and its parts; a column named for time; numbers that can only be
    dates; and text that looks like time, so that parsing it says what was not understood.
    """
    dates, clocks = _dates_and_clocks(columns, options)
    named = [name for name in columns if DATE_NAME.fullmatch(name)]
    if named:  # step numbers called "ds" outrank a date that only describes the series, such as "launched"
        dates = [
            name for name in dates if name in named or distinct(columns[name]) >= distinct(columns[named[0]])
        ]
    if dates:
        time = _with_time_of_day(_best_date(dates, named, columns, options), clocks, columns)
        if len(time) == 1 and _is_constant(columns[time[0]]):  # such as the day of the download
            rest = {name: column for name, column in columns.items() if name != time[0]}
            other = find_time(rest, options, has_values) if rest else ()
            return time if all(_is_constant(columns[name]) for name in other) else other
        _refuse_tables_side_by_side(time[0], dates, columns, options)
        unix = [name for name in named if name not in dates and are_dates(name, columns[name], False)]
        finer = len(time) == 1 and unix and distinct(columns[unix[0]]) > distinct(columns[time[0]])
        return (unix[0],) if finer else time
    if len(columns) + has_values < 2:
        return ()
    return _dates_in_numbers(columns, named, clocks, options) or _likeliest(columns, named, clocks, options)


def _dates_in_numbers(columns: Columns, named: list[str], clocks: list[str], options: ReadOptions) -> Time:
    """20240131 or Unix time, or a year and its parts."""
    compact = [
        name for name in [*named, *list(columns)[:LEADING]] if are_dates(name, columns[name], name in named)
    ]
    unix = any(_is_unix(whole_numbers(_upper_half(columns[name]))) for name in named)
    if not unix and not {*compact} & {*named} and (parts := _year_and_parts(columns, clocks)):
        return parts
    if compact and (compact[0] in named or not named or named[0] in clocks):
        return _with_time_of_day(compact[0], clocks, columns)
    if named and clocks and named[0] != clocks[0] and holds_numbers(columns[named[0]], options):
        return named[0], clocks[0]
    return ()


def _likeliest(columns: Columns, named: list[str], clocks: list[str], options: ReadOptions) -> Time:
    """A column named for time, else a first column of years, else text that looks like time."""
    long = bool(options.id_columns) or any(map(ID_NAME.fullmatch, columns))
    counts = [name for name in columns if COUNT_NAME.fullmatch(name) or part_named(name) in ("month", "week")]
    for name in named + [name for name in counts if len(name) > 2 or COUNT_NAME.fullmatch(name)] + clocks:
        if name in named or name in clocks or _could_count_time(name, columns[name], long):
            return (name,)
    name, column = next(iter(columns.items()))
    if (years := _years(column)) is not None and len(years) > 1 and np.mean(abs(np.diff(years)) == 1) > 0.8:
        return (name,)
    if is_text(column.type) and options.date_format:
        return (name,)
    return tuple(name for name, column in columns.items() if _looks_like_time(name, column, options))[:1]


def _is_constant(column: pa.Array) -> bool:
    return len(spread(column, 9).unique()) == 1 and distinct(column) == 1


def _refuse_tables_side_by_side(time: str, dates: list[str], columns: Columns, options: ReadOptions) -> None:
    """As in Date, Gold, Date, Oil, where each price has its own dates."""
    names = list(columns)
    for other in dates:
        if other != time and len({re.sub(r"[#.]\d+$", "", name) for name in (time, other)}) == 1:
            low, high = sorted(map(names.index, (time, other)))
            apart = any(holds_numbers(columns[name], options) for name in names[low + 1 : high])
            if apart and as_text(columns[time]) != as_text(columns[other]):
                raise UserError(
                    f"{names[low]!r} and {names[high]!r} hold different dates, as of tables side by side; "
                    "read one at a time, with --time-column and --value-column"
                )


def _dates_and_clocks(columns: Columns, options: ReadOptions) -> tuple[list[str], list[str]]:
    """The columns of dates and those of times of day, with the ends of intervals last."""
    dates, clocks = list[str](), list[str]()
    for name, column in columns.items():
        kind = column.type
        if pa.types.is_temporal(kind):
            (clocks if pa.types.is_time(kind) else dates).append(name)
        elif is_text(kind):
            cells = sample(column[:2000], options, 9).to_pylist()
            if 2 * sum(map(is_stamp, cells)) > len(cells) and not ID_NAME.fullmatch(name):
                dates.append(name)
            elif 2 * sum(map(is_clock, cells)) > len(cells):
                clocks.append(name)
    for names in (dates, clocks):
        names.sort(key=lambda name: (bool(END_NAME.search(name)), not SUBJECT_NAME.fullmatch(name)))
    return dates, clocks


def _best_date(dates: list[str], named: Sequence[str], columns: Columns, options: ReadOptions) -> str:
    """`ds` or `timestamp`, else the one that sorts the rows or has most stamps. Of two ends, the start."""
    dates = [name for name in dates if name.lower() in ("ds", "timestamp")] or dates
    if len(dates) == 1:
        return dates[0]
    counts = {name: distinct(columns[name]) for name in dates}
    most = max(counts.values())  # a date with far fewer stamps, such as a launch, only describes the ids
    dates = [name for name in dates if not BOOKKEEPING_NAME.search(name) and 2 * counts[name] > most] or dates
    if not any(map(SUBJECT_NAME.fullmatch, dates)):
        rivals = [name for name in dates if 2 * counts[name] > most and not END_NAME.search(name)]
        ordered = [
            name for name in rivals[: 9 * (len(rivals) > 1)] if _is_sorted(name, columns[name], options)
        ]
        dates = ordered if 0 < len(ordered) < len(rivals) else dates
    best = max(dates, key=lambda name: (counts[name], name in named))
    # The last interval ends on one more day than any starts on.
    ends = END_NAME.search(best) or not _has_time_of_day(columns[best])
    return next(name for name in dates if counts[name] >= counts[best] - 1) if ends else best


def _is_sorted(name: str, column: pa.Array, options: ReadOptions) -> bool:
    cells = spread(column[: len(column) * 9 // 10 + 1], 1000)  # without closing remarks
    try:
        steps = np.diff(parse_stamps(name, cells.filter(filled(cells, options)), options, []).instants)
    except UserError:
        return False
    return bool((steps >= 0).all() or (steps <= 0).all())


def _has_time_of_day(column: pa.Array) -> bool:
    cells = spread(column, 50).drop_null()
    if pa.types.is_timestamp(cells.type) and not cells.type.tz:
        return bool((cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy() % DAY).any())
    midnight = r"[ T](00?:00(:00(\.0+)?)?|12:00(:00)? ?AM).*"
    return any(re.search(r":|^\d{10}", re.sub(midnight, "", cell)) for cell in as_text(cells).to_pylist())


def _with_time_of_day(date: str, clocks: Sequence[str], columns: Columns) -> tuple[str, ...]:
    return (date,) if _has_time_of_day(columns[date]) else _finer((date,), clocks, columns)


def _finer(day: tuple[str, ...], clocks: Sequence[str], columns: Columns) -> tuple[str, ...]:
    """The columns of a day, with those of a time of day if they tell rows of one day apart."""

    def refines(time: tuple[str, ...], name: str) -> bool:
        known = [columns[each] for each in time]
        return distinct(*known, columns[name]) > distinct(*known)

    def counts_periods(name: str) -> bool:
        numbers = whole_numbers(columns[name])
        return numbers is not None and numbers.min() in (0, 1) and per_day(numbers.max()) is not None

    rest = {name: part_named(name) for name in columns if name not in day}
    hours = [
        name
        for name, part in rest.items()
        if (part == "hour" or name.lower().strip("<>") == "time") and _within(columns[name], "hour")
    ]
    loose = [name for name in rest if TIME_WORD.search(name) and is_text(columns[name].type)]
    clocks = [*clocks, *(name for name in loose if as_clocks(columns[name]))]
    periods = [name for name, part in rest.items() if part == "period" and counts_periods(name)]
    hour = next((name for name in [*clocks, *hours, *periods] if refines(day, name)), None)
    halves = [name for name in rest if hour in clocks and names_halves(columns[name])]
    if hour and halves and refines((*day, hour), halves[0]):
        return (*day, hour, halves[0])
    if hour not in hours:
        return (*day, hour) if hour else day
    time = (*day, hour)
    for wanted in ("minute", "second"):
        # After an hour, "mm" is the minute, and an "interval" is a part of the hour.
        alike = {wanted, "period", "month"} if wanted == "minute" else {wanted}
        found = [name for name, part in rest.items() if part in alike and name not in time]
        following = list(columns)[list(columns).index(time[-1]) + 1 :][
            :1
        ]  # as of readings at ten to each hour
        found = [name for name in found if _within(columns[name], "second")]
        found = [
            name
            for name in found
            if refines(time, name)
            or ([name] == following and rest[name] != "period" and _is_constant(columns[name]))
        ]
        if not found:
            break
        time = (*time, found[0])
    return time


def _year_and_parts(columns: Columns, clocks: Sequence[str]) -> tuple[str, ...]:
    """A year with a month and perhaps a day, or with a day of the year, a week or a quarter."""
    names = list(columns)
    parts = {name: part for name in names if (part := part_named(name))}
    for name in [name for name in names if "year" in name.lower() and "year" not in parts.values()]:
        kin = {
            part: name.lower().replace("year", part) for part in ("year", "quarter", "month", "week", "day")
        }
        found = {each: part for each in names for part in kin if each.lower() == kin[part]}
        if len(found) > 1 and not any(map(DATE_NAME.fullmatch, names)) and _years(columns[name]) is not None:
            parts |= found  # order_year and order_month
    for at, name in enumerate(names[: min(LEADING, len(names) - 2)]):
        if not (name.startswith("#") or TIME_WORD.search(name)) or _years(_upper_half(columns[name])) is None:
            continue
        parts[name] = "year"
        # Without a header, the numbers alone must show a year, a month and perhaps a day.
        if name.startswith("#") and _within(columns[names[at + 1]], "month"):
            parts[names[at + 1]] = "month"
            if distinct(columns[name], columns[names[at + 1]]) < len(columns[name]):
                parts |= dict(zip(names[at + 2 : at + 4], ("day", "hour"), strict=False))
        break
    year = next((name for name, part in parts.items() if part == "year"), None)
    if year is None or whole_numbers(_upper_half(columns[year])) is None:
        return ()
    for name in names[:LEADING]:
        if is_text(columns[name].type) and not ID_NAME.fullmatch(name):
            # S1, W2 and M3 are as likely sites, wells and machines, unless the column's name says otherwise.
            part, first = part_spelled(columns[name]), as_text(columns[name][:1])[0].as_py()
            if part and (name in parts or part == "quarter" or not first[-1:].isdigit()):
                parts[name] = part

    def called(part: str) -> list[str]:
        found = [name for name in parts if parts[name] == part]
        return [name for name in found if part_spelled(columns[name]) or _within(columns[name], part)][:1]

    month, day = called("month"), called("day")
    if days := (month + day if month and day else called("day_of_year")):
        return _finer((year, *days), clocks, columns)
    lone = [name for name in parts if parts[name] in ("day", "period") and not month]
    finest = called("week") or month or called("quarter") or called("half") or lone[:1]
    return (year, *finest) if finest else ()


def _within(column: pa.Array, part: str) -> bool:
    """Whether a column's cells are numbers that this part can have, or nearly: parsing names the odd one."""
    cells = [
        re.sub(r"^[A-Za-z]{1,2}|\.0*$", "", cell) for cell in as_text(spread(column, 200)).to_pylist() if cell
    ]
    low, high = RANGES.get(part) or (0, IN_A_YEAR[part])
    return sum(cell.isdecimal() and low <= int(cell) <= high for cell in cells) > 0.85 * len(cells)


def _upper_half(column: pa.Array) -> pa.Array:
    """Some of its cells, and none of the closing remarks."""
    return spread(column[: len(column) // 2 + 1], 50)


def _years(column: pa.Array) -> np.ndarray | None:
    years = whole_numbers(column)
    return years if years is not None and years.min() >= 1500 and years.max() <= 2200 else None


def are_dates(name: str, column: pa.Array, named: bool) -> bool:
    """Whether numbers are 20240131 and the like, or Unix time. Unless named so, they must keep a step."""
    head = column[: min(2000, max(3, len(column) - 1))]  # the last row may count the others
    numbers = None if ID_NAME.fullmatch(name) else whole_numbers(head)
    if numbers is None or numbers.min() < 180_000:
        return False
    wall = compact_dates(numbers)
    if named:
        return wall is not None
    if wall is None and not _is_unix(numbers):
        return False
    steps = np.diff(np.unique(numbers if wall is None else wall))
    if len(steps) < 2:
        return False
    # Months differ by a tenth. Unix time must keep its step exactly, or a population of billions would pass.
    slack = 0 if wall is None else 0.12
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) <= slack) >= 0.6)


def _is_unix(numbers: np.ndarray | None) -> bool:
    return numbers is not None and any(
        1e9 * unit <= numbers.min() <= numbers.max() < 2.2e9 * unit for unit in (1, 1e3)
    )


def _could_count_time(name: str, column: pa.Array, long: bool) -> bool:
    """`T` may be a temperature and `hour` the hour of the day: a count of time mostly moves one way."""
    numbers = cast(as_text(column) if is_text(column.type) else column, pa.float64())
    if numbers is None:
        return name != "T"
    fractions = numbers.drop_null().to_numpy() % 1
    if part_named(name) in ("month", "week") and len(fractions) and (abs(fractions - 0.2) < 0.01).all():
        return True  # 12.2021
    if (long or name == "t") and name != "T" and whole_numbers(numbers) is not None:
        return True
    steps = np.diff(numbers.drop_null().to_numpy())
    rising, falling = int((steps > 0).sum()), int((steps < 0).sum())
    if name.lower() in ("year", "step") or np.median(numbers.drop_null()) > 180_000:
        return True
    if part_named(name) not in (None, "period") and rising and falling:
        return falling > rising  # a cycle: rows can be taken in order only if it runs forwards
    return min(rising, falling) <= 0.1 * len(steps)


def _looks_like_time(name: str, column: pa.Array, options: ReadOptions) -> bool:
    if not is_text(column.type) or holds_numbers(column, options):
        return False
    cells = sample(column, options, 50).unique().to_pylist()
    if ID_NAME.fullmatch(name):  # the corner of a header may be named for the row beside it
        return len(cells) > 2 and all(map(is_stamp, cells)) and distinct(column) == len(column)
    dated = [
        cell
        for cell in cells
        if DATE_LIKE.search(cell) or {*re.findall(r"\w{3,}", cell.lower())} & MONTH_NUMBERS.keys()
    ]
    return len(cells) > 2 and (part_named(name) is not None or len(dated) > 0.8 * len(cells))
