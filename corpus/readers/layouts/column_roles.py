"""What each column of a table is for: time, id, value, covariate, or nothing."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import (
    Columns,
    as_text,
    blanked,
    cast,
    distinct,
    filled,
    has_fractions,
    is_text,
    sample,
    spread,
    whole_numbers,
)
from corpus.readers.layouts.folding import folded_columns
from corpus.readers.layouts.grouping import Grouping
from corpus.readers.layouts.id_columns import (
    find_ids,
    is_log,
    log_ids,
    refuse_numbered_periods,
)
from corpus.readers.layouts.names import (
    DATE_NAME,
    DESCRIPTION_NAME,
    ID_NAME,
    IDENTIFIER_NAME,
    RECORD_WORDS,
    ROW_NUMBER_NAME,
    SERIES_ID_NAMES,
    STATE_NAME,
    TARGET_NAMES,
    TIME_WORD,
    is_level,
    is_tally,
    words,
)
from corpus.readers.layouts.time_columns import are_dates
from corpus.readers.numbers import holds_numbers, holds_quantities, is_number, parse_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.readers.time.grid import SUM_THE_LOG
from corpus.readers.time.parsing import Stamps, is_clock, is_stamp
from corpus.readers.time.parts import IN_A_YEAR, part_named, per_day
from corpus.series import Role

MOST_CATEGORIES = 100  # text with more is taken for remarks, unless it is named as a covariate
# Leading zeros, or more digits than a reading that never moves would have, unless it is round.
SERIAL = re.compile(r"'?(0\d+|\d{7,}(?<!000))")
PART_LIMITS = IN_A_YEAR | {"year": 2200, "weekday": 7, "day": 31, "hour": 24, "minute": 59}


class Covariate(NamedTuple):
    name: str
    role: Role | None  # None: past, unless the table's last rows give it beyond the targets
    categorical: bool


@dataclass(frozen=True)
class Roles:
    time: tuple[str, ...]
    ids: tuple[str, ...]
    values: tuple[str, ...]
    covariates: tuple[Covariate, ...]
    unused: tuple[str, ...]  # each with its reason
    folded: bool = False  # the value columns are the months or hours of one series
    count: str | None = None  # the name of the one value, where that is the number of rows

    def notes(self, covariates: bool) -> list[str]:
        time = f"time {' + '.join(self.time)}" if self.time else "no time column, so rows are taken in order"
        ids = f"; id {' + '.join(self.ids)}" if self.ids else ""
        used = f"{time}{ids}; values {listed(self.values)}" + ", read across as one series" * self.folded
        beside = [each.name for each in self.covariates]
        unused = [
            *(f"{name} (a covariate of {self.values[0]})" for name in beside if not covariates),
            *self.unused,
        ]
        used += f"; covariates {listed(beside, 12)}" if covariates and beside else ""
        return [used, f"columns not used: {listed(unused, 100)}"] if unused else [used]


def resolve(wanted: Sequence[str] | None, names: Sequence[str], required: bool = True) -> tuple[str, ...]:
    """The columns that a user named: exactly, by position (`#0`), or apart from case and spacing."""
    found, present = [], set(names) if wanted else ()
    for each in wanted or ():
        if each in present:
            found.append(each)
        elif re.fullmatch(r"#\d+", each) and int(each[1:]) < len(names):
            found.append(names[int(each[1:])])
        elif len(loose := [name for name in names if name.lower() == " ".join(each.lower().split())]) == 1:
            found += loose
        elif required:
            raise UserError(f"there is no column {each!r}; the columns are {listed(names, 12)}")
    return tuple(dict.fromkeys(found))


def unassigned(columns: Columns, options: ReadOptions) -> Columns:
    """The columns that the options give no role."""
    names, taken = list(columns), set(resolve(options.ignore_columns, list(columns), required=False))
    for wanted in (
        options.id_columns,
        options.value_columns,
        options.target_columns,
        options.past_columns,
        options.known_columns,
    ):
        taken.update(resolve(wanted, names))
    return {
        name: column
        for name, column in columns.items()
        if name not in taken and not pa.types.is_nested(column.type)
    }


def infer_roles(
    columns: Columns,
    time: tuple[str, ...],
    stamps: Stamps | None,
    options: ReadOptions,
    partitions: Collection[str],
    whole_table: bool,
) -> tuple[Roles, Grouping]:
    """Of part of a table, no column is left out for being empty or constant there."""
    if options.summed and not stamps:
        raise UserError("no column of stamps was found to combine the rows by; name it with --time-column")
    names = list(columns)
    free = {name: column for name, column in unassigned(columns, options).items() if name not in time}
    values = resolve(options.target_columns or options.value_columns, names)
    numeric = {name for name, column in free.items() if holds_numbers(column, options)}
    numeric -= {name for name in numeric if _are_codes(name, free[name], options)}
    unused = {name: "not asked for" if name in numeric else "not numbers" for name in names}
    unused |= dict.fromkeys(resolve(options.ignore_columns, names, required=False), "ignored")
    if len(numeric) > 1 or values:
        for name in [name for name in numeric if _numbers_rows(name, free[name], names)]:
            unused[name] = "row numbers"
            numeric.remove(name)
            del free[name]

    ids, grouping, quantities = _ids(columns, free, numeric, values, stamps, partitions, options)
    if stamps and options.id_columns is None and not options.time_column:
        refuse_numbered_periods(ids, columns, time, stamps)
    numeric |= quantities
    free = {name: column for name, column in free.items() if name not in ids and name not in partitions}

    foreseen = [name for name in resolve(options.future_columns, names, required=False) if name in free]
    marked: dict[str, Role | None] = dict.fromkeys(resolve(options.past_columns, names), "past")
    marked |= dict.fromkeys([*resolve(options.known_columns, names), *foreseen], "known")
    rest = [name for name in free if name in numeric and name not in foreseen]
    judged = grouping if whole_table else None
    reasons = {name: why for name in rest if (why := _not_a_series(name, free[name], judged, time, options))}
    if options.summed and is_log(grouping, grouping):
        reasons |= {name: "a label" for name in rest if _labels_rows(name, free[name])}
        levels = [name for name in rest if is_level(name) and name not in reasons]
        if not values and len(reasons) + len(levels) < len(rest):
            reasons |= dict.fromkeys(levels, "does not add up")
        if rest and not options.has_values and len(reasons) == len(rest):
            raise UserError(
                f"the log's only numbers are labels ({listed(rest)}); pass --aggregate count to count its "
                "rows, or name a column to sum with --value-column"
            )
    count = None
    if options.aggregate == "count" and not values:
        count = "count" + "_" * ("count" in names)
        values = (count,)
    if values or len(reasons) < len(rest):
        unused |= reasons
        rest = [name for name in rest if name not in reasons]
    targets = values if options.target_columns else ()
    if not values:
        targets = _named_target(rest, (*time, *ids)) or (
            _unfinished(rest, free, judged, options) if not marked else ()
        )
        values = targets or tuple(rest)
    if not values and numeric & {*marked}:
        raise UserError(f"only covariates hold numbers ({listed([*marked])}); name the target with --target")
    if not values:
        raise UserError(
            f"no series here: no column holds numbers to read (columns: {listed(names, 8)}); "
            "to count the rows of a log, pass --freq and --aggregate count; "
            "if the cells were not told apart, pass --sep, and --time-column for the stamps"
        )

    if targets:  # beside them, all else is a covariate; beside other values, only what is marked as one
        labels = [
            name for name in free if name not in numeric and _is_category(free[name], grouping, options)
        ]
        for name in (*rest, *labels):
            marked.setdefault(name, None if options.future_columns is None else "past")
    covariates = tuple(
        Covariate(name, marked[name], name not in numeric and _are_labels(name, columns[name], options))
        for name in names
        if name in marked and name not in values
    )
    across = (
        ()
        if covariates or count or options.value_columns or not stamps
        else folded_columns(values, columns, stamps)
    )
    unused |= dict.fromkeys(values if across else (), "beside the months or hours")
    used = {*time, *ids, *(across or values), *marked}
    left_out = tuple(f"{name} ({why})" for name, why in unused.items() if name not in used)
    return Roles(time, ids, across or values, covariates, left_out, bool(across), count), grouping


def _ids(
    columns: Columns,
    free: Columns,
    numeric: set[str],
    values: Sequence[str],
    stamps: Stamps | None,
    partitions: Collection[str],
    options: ReadOptions,
) -> tuple[tuple[str, ...], Grouping, set[str]]:
    """The id columns, the rows grouped by them, and the free columns that hold numbers with units."""

    @cache
    def measured() -> np.ndarray | None:
        for name in values or (name for name in free if name in numeric and not _describes(name, free[name])):
            with suppress(UserError):  # reading the column will say what is wrong with it
                return parse_numbers({name: columns[name]}, options, False, [])[name]
        return None

    whole = Grouping.of_one(len(next(iter(columns.values()))), stamps.instants if stamps else None)
    text = [name for name in free if name not in numeric and is_text(free[name].type)]
    quantities = {name for name in text if holds_quantities(free[name], options)}
    if options.id_columns is not None:
        ids = resolve(options.id_columns, list(columns))
        return ids, reduce(Grouping.split, [columns[name] for name in ids], whole), quantities
    candidates = {name: column for name, column in free.items() if name not in quantities or whole.repeats}
    ids, grouping = find_ids(candidates, numeric, whole, measured, partitions, options)
    sure = all(map(ID_NAME.fullmatch, ids)) and (len(ids) < 2 or 2 * grouping.count <= len(whole.codes))
    guessed = whole.repeats and not options.aggregate and not sure
    if stamps and (options.summed or guessed) and is_log(grouping, whole, options.summed):
        if guessed and any(map(is_tally, values or numeric)):
            raise UserError(SUM_THE_LOG)
        ids, grouping = log_ids(candidates, numeric, whole, partitions, options)
    return ids, grouping, quantities


def _labels_rows(name: str, column: pa.Array) -> bool:
    """Order numbers, customers and the like, which nobody sums."""
    named = ID_NAME.fullmatch(name) or RECORD_WORDS.intersection(words(name)[-1:]) or name.endswith("#")
    return bool(named) and not has_fractions(spread(column, 200))


def _are_codes(name: str, column: pa.Array, options: ReadOptions) -> bool:
    """A state such as a holiday may be written as 0 for none, and as a letter for each kind."""
    if not is_text(column.type) or not STATE_NAME.fullmatch(name):
        return False
    cells = blanked(column.unique(), options).drop_null()[:20].to_pylist()
    return sum(map(is_number, cells)) == 1 < len(cells)


def _are_labels(name: str, column: pa.Array, options: ReadOptions) -> bool:
    return is_text(column.type) and (not holds_numbers(column, options) or _are_codes(name, column, options))


def _numbers_rows(name: str, column: pa.Array, names: Sequence[str]) -> bool:
    """A frame's index may restart for each id, or skip the rows that were filtered out."""
    numbers = whole_numbers(column) if ROW_NUMBER_NAME.fullmatch(name) else None
    if name == "__index_level_0__" or numbers is None or len(numbers) < 3:
        return name == "__index_level_0__"
    steps = np.diff(numbers)
    if name.lower() == "unnamed: 0" or (name == "#0" and not names[1].startswith("#")):
        return bool(np.mean(steps > 0) > 0.6 or distinct(numbers) == len(numbers))
    restarts = (numbers[1:] == numbers[0]) & (name.lower() != "id")
    return bool(((steps == 1) | restarts).all() and np.mean(steps == 1) > 0.6)


def _describes(name: str, column: pa.Array, dated: bool = True) -> str | None:
    """Why the numbers of a column with this name are no measurements, whether or not they vary."""
    if IDENTIFIER_NAME.search(name):
        return "an identifier"
    part = part_named(name) if len(name) > 2 and name.lower() != "min" else None  # MO and MM are places too
    if not (part or TIME_WORD.search(name) or (len(name) > 2 and DATE_NAME.fullmatch(name))):
        return None
    cells = spread(column, 1000)
    if (numbers := whole_numbers(cells)) is None:
        years = cast(cells.drop_null(), pa.float64()) if dated and "date" in name.lower() else None
        return (
            "another time column" if years and all(1500 < year < 2200 for year in years.to_pylist()) else None
        )
    low, high = numbers.min(), numbers.max()
    if part in PART_LIMITS and low >= (1500 if part == "year" else 0) and high <= PART_LIMITS[part]:
        return "a part of the date"
    if dated and part == "period" and low in (0, 1) and per_day(high):
        return "a part of the date"
    stamps = low > 180_000 and (part or DATE_NAME.fullmatch(name) or are_dates(name, column, False))
    return "another time column" if dated and stamps else None


def _not_a_series(
    name: str, column: pa.Array, grouping: Grouping | None, time: Sequence[str], options: ReadOptions
) -> str | None:
    """Without a grouping, the rows are only part of the table."""
    if why := _describes(name, column, bool(time)):
        return why
    if grouping is None:
        return None
    panel = 1 < grouping.count <= len(column) // 8
    if (panel or name.startswith("#")) and not filled(column, options).any():
        return "empty"
    headed = name.startswith("#") and not all(each.startswith("#") for each in time)
    if headed and len(column) >= 20 and filled(column, options).sum() < 3:
        return "a note beside the table"
    labelled: object = ID_NAME.fullmatch(name) or DESCRIPTION_NAME.fullmatch(name)
    labelled = labelled or (
        not pa.types.is_floating(column.type) and SERIAL.fullmatch(str(column[0].as_py()))
    )
    if (labelled or panel) and len(column) > 2 and _constant_for_each(column, grouping):
        return "constant for each id" if panel and distinct(column) > 1 else "constant" if labelled else None
    return None


def _constant_for_each(column: pa.Array, grouping: Grouping) -> bool:
    some = np.linspace(0, len(column) - 1, 50).astype(np.int64)  # most columns are dismissed on these rows
    if as_text(column.take(some)) != as_text(column.take(grouping.firsts[grouping.codes[some]])):
        return False
    return distinct(grouping.codes, column) == grouping.count


def _named_target(names: Sequence[str], keys: Sequence[str]) -> tuple[str, ...]:
    """`y` or `target`, unless it is a coordinate. Without a series id, `Y` and `Target` may be companies."""
    lowered, keys = {name.lower() for name in names}, [name.lower() for name in keys]
    conventional = {*keys} & {*SERIES_ID_NAMES}
    coordinates = lowered & ({"x"} if conventional else {"x", "z"}) and not {*keys} & {
        "unique_id",
        "item_id",
        "ds",
    }
    wanted = ("target",) if coordinates else TARGET_NAMES
    return tuple(name for name in names if (name.lower() if conventional else name) in wanted)[:1]


def _unfinished(
    names: Sequence[str], columns: Columns, grouping: Grouping | None, options: ReadOptions
) -> tuple[str, ...]:
    """The columns that stop exactly one horizon before all the others, as in a day-ahead file."""
    horizon = options.future_rows or 0
    if not grouping or horizon < 2 or len(names) < 2 or np.diff(grouping.edges).min() <= horizon:
        return ()
    last = grouping.rows((grouping.edges[1:, None] + np.arange(-horizon - 1, 0)).ravel())
    tails = {name: filled(columns[name].take(last), options).reshape(grouping.count, -1) for name in names}
    early = tuple(name for name, tail in tails.items() if not tail[:, 1:].any())
    exact = all(tail[:, 0 if name in early else -1].any() for name, tail in tails.items())
    return early if exact and len(early) < len(names) else ()


def _is_category(column: pa.Array, grouping: Grouping, options: ReadOptions) -> bool:
    if not is_text(column.type):
        return pa.types.is_boolean(column.type) and not _constant_for_each(column, grouping)
    if any(is_stamp(cell) or is_clock(cell) for cell in sample(column, options, 3).to_pylist()):
        return False
    return distinct(column) <= min(MOST_CATEGORIES, len(column) // 2) and not _constant_for_each(
        column, grouping
    )
