"""What each column of a table is for: time, id, value, or nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.numbers import blanked, is_numeric, is_text, number_share
from corpus.readers.options import ReadOptions
from corpus.readers.sources import listed
from corpus.readers.time.parsing import is_clock, is_stamp

DATE_NAME = re.compile(
    r"(?i)ds|dt|ts|date.?time|time.?stamp.*|date|time|datum|fecha|zeit|zeitstempel|.*[ _](date|ts)"
)
COUNT_NAME = re.compile(
    r"(?i)t|year|jahr|año|année|month|quarter|week|day|hour|period|step|time.?(step|idx|index)|unix.*"
    r"|time ?[(\[_]m?s.?"
)
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
ID_NAME = re.compile(
    r"(?i)(unique|ts|u)?[ _.-]?id|name|(item|series|sensor|station|site|store|shop|device|host|meter|product"
    r"|sku|location|region|country|city|ticker|symbol|dept|department|building|machine|variable|metric)"
    r"([ _.-]?(id|name|code|nbr|key))?"
)
ROW_NUMBER_NAME = re.compile(r"(?i)#0|unnamed: 0|index|__index_level_0__|id|row|rownames|no\.?|nr\.?|#")


@dataclass(frozen=True)
class Roles:
    time: tuple[str, ...]  # none, one, a date and a time of day, or year, month, ...
    ids: tuple[str, ...]
    values: tuple[str, ...]
    unused: tuple[str, ...]  # each with its reason

    def notes(self) -> list[str]:
        time = f"time {' + '.join(self.time)}" if self.time else "no time column, so rows are taken in order"
        ids = f"; id {' + '.join(self.ids)}" if self.ids else ""
        unused = [f"columns not used: {', '.join(self.unused)}"] if self.unused else []
        return [f"{time}{ids}; values {listed(list(self.values))}", *unused]


def resolve(wanted: Sequence[str] | None, names: Sequence[str], required: bool = True) -> tuple[str, ...]:
    """The columns that a user named: exactly, by position (`#0`), or apart from case and spacing."""
    found = []
    for each in wanted or ():
        loose = [name for name in names if name.lower() == " ".join(each.lower().split())]
        if each in names:
            found.append(each)
        elif re.fullmatch(r"#\d+", each) and int(each[1:]) < len(names):
            found.append(names[int(each[1:])])
        elif len(loose) == 1:
            found += loose
        elif required:
            raise UserError(f"there is no column {each!r}; the columns are {listed(list(names), 12)}")
    return tuple(dict.fromkeys(found))


def infer_roles(
    columns: dict[str, pa.Array], options: ReadOptions, partitions: Sequence[str], sample: bool = False
) -> Roles:
    """From a `sample` of the rows, no column is left out for what it holds in them."""
    names = list(columns)
    ignored = resolve(options.ignore_columns, names, required=False)
    ids, values = resolve(options.id_columns, names), resolve(options.value_columns, names)
    free = {name: column for name, column in columns.items() if name not in {*ignored, *ids, *values}}
    if options.time_column:
        time = resolve(
            [options.time_column] if options.time_column in names else options.time_column.split("+"), names
        )
    else:
        time = _time_columns(free, options, bool(values))
    free = {
        name: column
        for name, column in free.items()
        if name not in time and not pa.types.is_nested(column.type)
    }
    numeric = {name for name, column in free.items() if number_share(column, options) >= 0.5}
    unused = {name: "ignored" if name in ignored else "not numbers" for name in names}
    unused |= dict.fromkeys(numeric, "not asked for")
    if len(numeric) > 1 or values:
        for name in [name for name in free if name in numeric and _numbers_rows(name, free[name])]:
            unused[name] = "row numbers"
            numeric.remove(name)
            del free[name]
    if options.id_columns is None:
        ids = _id_columns(free, numeric, [columns[name] for name in time], partitions, bool(values))
    if not values:
        values = tuple(
            name for name in free if name in numeric and name not in ids and name not in partitions
        )
        reasons = _not_series(
            {name: columns[name] for name in values}, [columns[name] for name in ids], ids, sample
        )
        unused |= reasons
        values = tuple(name for name in values if name not in reasons)
    if not values:
        raise UserError(f"no series here: no column holds numbers to read (columns: {listed(names, 8)})")
    used = {*time, *ids, *values}
    return Roles(
        time, ids, values, tuple(f"{name} ({why})" for name, why in unused.items() if name not in used)
    )


def codes(*columns: pa.Array | np.ndarray) -> np.ndarray:
    """A number for each distinct row of the columns, in order of first appearance."""
    result = np.zeros(len(columns[0]), np.int64)
    for index, column in enumerate(columns):
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        result = result * len(encoded.dictionary) + encoded.indices.to_numpy()
        if index:
            result = pc.dictionary_encode(result).indices.to_numpy().astype(np.int64)
    return result


def _distinct(*columns: pa.Array | np.ndarray) -> int:
    return int(codes(*columns).max()) + 1


def _time_columns(columns: dict[str, pa.Array], options: ReadOptions, has_values: bool) -> tuple[str, ...]:
    dates, clocks = [], []
    for name, column in columns.items():
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            dates.append(name)
        elif pa.types.is_time(column.type):
            clocks.append(name)
        elif is_text(column.type):
            cells = blanked(column[:2000], options).drop_null()[:9].to_pylist()
            if 2 * sum(map(is_stamp, cells)) > len(cells) and not ID_NAME.fullmatch(name):
                dates.append(name)
            elif 2 * sum(map(is_clock, cells)) > len(cells):
                clocks.append(name)
    by_part = {name.lower(): name for name in columns}
    named = [name for name in columns if DATE_NAME.fullmatch(name)]
    # Step numbers called "ds" outrank a date that only describes the series, such as "launched".
    dates = [
        name
        for name in dates
        if name in named or not named or _distinct(columns[name]) >= _distinct(columns[named[0]])
    ]
    if dates:
        usual = [name for name in dates if name.lower() in ("ds", "timestamp")] or dates
        best = max(usual, key=lambda name: (len(usual) > 1 and _distinct(columns[name]), name in named))
        first = str(columns[best].drop_null()[:1].cast(pa.string()).to_pylist())
        if ":" not in first or (" 00:00:00" in first and clocks):
            for extra in [*clocks, *filter(None, [by_part.get("hour")])]:
                if _distinct(columns[best], columns[extra]) > _distinct(columns[best]):
                    return best, extra
        return (best,)
    parts = tuple(
        by_part[part] for index, part in enumerate(DATE_PARTS) if {*DATE_PARTS[: index + 1]} <= {*by_part}
    )
    if len(parts) > 1:
        return parts
    if {"year", "quarter"} <= {*by_part}:
        return by_part["year"], by_part["quarter"]
    if named and clocks and named[0] != clocks[0] and number_share(columns[named[0]], options) == 1:
        return named[0], clocks[0]
    if len(columns) + has_values > 1:
        long = bool(options.id_columns) or any(map(ID_NAME.fullmatch, columns))
        for name in named + [name for name in columns if COUNT_NAME.fullmatch(name)] + clocks:
            if name in named or name in clocks or _could_count_time(name, columns[name], long):
                return (name,)
        name, column = next(iter(columns.items()))
        years = _whole_numbers(column)
        if (
            years is not None
            and years.min() >= 1500
            and years.max() <= 2200
            and np.mean(abs(np.diff(years)) == 1) > 0.8
        ):
            return (name,)
        if is_text(column.type) and options.date_format:
            return (name,)
    return ()


def _could_count_time(name: str, column: pa.Array, long: bool) -> bool:
    """`T` may be a temperature and `hour` the hour of the day: a count of time mostly moves one way."""
    try:
        numbers = (pc.utf8_trim_whitespace(column) if is_text(column.type) else column).cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return name.lower() in ("year", "step", "period")
    if (long or name == "t") and name != "T" and _whole_numbers(column) is not None:
        return True
    steps = np.diff(numbers.drop_null().to_numpy())
    cyclic = (
        name.lower() in ("month", "quarter", "week", "day", "hour")
        and (steps < 0).any()
        and (steps > 0).any()
    )
    return name.lower() in ("year", "step") or (
        not cyclic and max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.9 * len(steps)
    )


def _whole_numbers(column: pa.Array) -> np.ndarray | None:
    if not (is_text(column.type) or is_numeric(column.type)) or len(column) < 2:
        return None
    try:
        column[:64].cast(pa.int64())
        return column.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _is_empty(column: pa.Array) -> bool:
    return not pc.any(pc.not_equal(column, "") if is_text(column.type) else column.is_valid()).as_py()


def _numbers_rows(name: str, column: pa.Array) -> bool:
    numbers = _whole_numbers(column) if ROW_NUMBER_NAME.fullmatch(name) else None
    if name == "__index_level_0__" or numbers is None:
        return name == "__index_level_0__"
    return bool((np.diff(numbers) == 1).all()) and len(numbers) > 2


def _id_columns(
    columns: dict[str, pa.Array],
    numeric: set[str],
    time: list[pa.Array],
    partitions: Sequence[str],
    has_values: bool,
) -> tuple[str, ...]:
    """Columns that are named like ids, and those that tell apart the rows of one stamp."""
    if not columns:
        return ()
    rows = len(next(iter(columns.values())))
    rising = len(time) == 1 and pc.all(pc.less(time[0][:-1], time[0][1:]), skip_nulls=False).as_py()
    when = codes(*time) if time and not rising else np.arange(rows)
    group, groups, pairs = np.zeros(rows, np.int64), 1, int(when.max()) + 1
    stamps = pairs

    def is_named(name: str) -> bool:
        return name in partitions or ID_NAME.fullmatch(name) is not None

    def could_be(name: str) -> bool:
        if _is_empty(columns[name][:10_000]):
            return False
        if name in partitions:
            return not (
                DATE_NAME.fullmatch(name)
                or COUNT_NAME.fullmatch(name)
                or re.match("(?i)part|batch|bucket", name)
            )
        if name not in numeric:
            return is_text(columns[name].type) and (is_named(name) or pairs < rows or not time)
        return is_named(name) or (pairs < rows and _whole_numbers(columns[name]) is not None)

    ids: list[str] = []
    for name in sorted(
        filter(could_be, columns), key=lambda name: 0 if is_named(name) else 1 + (name in numeric)
    ):
        if name in numeric and not has_values and numeric <= {*ids, name}:
            continue
        finer = codes(group, columns[name])
        count, distinct = int(finer.max()) + 1, _distinct(finer, when)
        runs = 1 + np.count_nonzero(np.diff(finer))
        if is_named(name):
            measured = name in numeric and not re.search("(?i)id$", name) and name not in partitions
            if measured and _whole_numbers(columns[name]) is None and pairs == rows:
                continue
            keep = distinct > pairs or (
                (runs == count and 8 * count <= rows if measured else 2 * count <= rows)
                and (count > groups or not ids)
            )
            keep |= name in partitions or (not ids and count == 1)
        elif not time:
            keep = runs == count > groups and 2 * count <= rows
        else:
            # An id splits off rows that shared a stamp; a label, such as the weather, many others too.
            sizes, largest = np.bincount(finer), np.zeros(groups, np.int64)
            np.maximum.at(largest, group, sizes[finer])
            keep = distinct > pairs and (
                2 * (distinct - pairs) >= rows - largest.sum() or (runs == count and distinct - pairs > 2)
            )
            keep &= 2 * count <= rows or stamps == 1
            keep &= name not in numeric or runs == count or 2 * distinct >= count * stamps
        if keep:
            ids.append(name)
            group, groups, pairs = finer, count, distinct
    for name in reversed(ids[:]):  # State adds nothing to Region
        rest = [columns[other] for other in ids if other != name]
        if rest and _distinct(*rest) == groups:
            ids.remove(name)
    return tuple(name for name in columns if name in ids)


def _not_series(
    values: dict[str, pa.Array], id_columns: list[pa.Array], ids: Sequence[str], sample: bool
) -> dict[str, str]:
    """Numeric columns that are better left, with the reason. At least one column remains."""
    if {"unique_id", "item_id", "id"} & {name.lower() for name in ids}:
        for target in (name for name in values if name.lower() in ("y", "target")):
            if "x" not in {name.lower() for name in values}:
                return {name: f"a covariate of {target}" for name in values if name != target}
    reasons = {}
    group = codes(*id_columns) if ids and len(values) > 1 and not sample else None
    for name, column in values.items():
        if (name.startswith("#") or group is not None) and _is_empty(column):
            reasons[name] = "empty"
        elif re.search(r"(?i)(^|[ _])id$", name):
            reasons[name] = "an identifier"
        elif group is not None and 0 < 8 * group.max() < len(group):
            describes = ID_NAME.fullmatch(name) or _distinct(column) > 1
            if describes and _distinct(group, column) == group.max() + 1:
                reasons[name] = "constant for each id"
    return reasons if len(reasons) < len(values) else {}
