"""Which columns tell a long table's series apart."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import Columns, as_text, filled, has_fractions, is_text, spread, whole_numbers
from corpus.readers.layouts.grouping import Grouping, printed
from corpus.readers.layouts.names import (
    COUNT_NAME,
    DATE_NAME,
    DESCRIPTION_NAME,
    ID_NAME,
    IDENTIFIER_NAME,
    PRODUCT_NAME,
    SERIES_ID_NAMES,
    STATE_NAME,
    TARGET_NAMES,
)
from corpus.readers.layouts.time_columns import are_dates
from corpus.readers.options import ReadOptions
from corpus.readers.time.calendars import DAY
from corpus.readers.time.parsing import Stamps, is_clock, is_stamp
from corpus.readers.time.parts import part_named, part_spelled

SHARD_NAME = re.compile("(?i)(part|batch|bucket).*")
FISCAL_YEAR = re.compile(r"(?i)(fy|cy)? ?(19|20)\d\d\b|fy ?\d\d")
CYCLE_DAYS = {7: 7, 12: 365, 4: 365, 24: 1}  # in which so many weekdays, months, seasons or hours come round
PARTY_NAME = re.compile(r"(?i)name|host.*")  # in a log, the customer or the caller
PLACE_NAME = re.compile(r"(?i)u?[ _.-]?id|(location|region|country|city).*")  # or what may be any key
SPARSEST = 10  # stamps of the table for each row of a series, past which the series is only chance
FEWEST_EVENTS = 10  # for each series, on average, where a log is split further
YES_OR_NO = {"", "true", "false", "yes", "no", "y", "n", "on", "off", "0", "1"}


def find_ids(
    columns: Columns,
    numeric: set[str],
    whole: Grouping,
    measured: Callable[[], np.ndarray | None],
    partitions: Collection[str],
    options: ReadOptions,
    doubted: tuple[str, ...] = (),
) -> tuple[tuple[str, ...], Grouping]:
    """The id columns, and the rows grouped by them. `measured` gives the table's first column of values.

    Candidates are tried from the likeliest on. Each must split the series that the earlier ones left.
    Text comes before numbers, but the weather must not hide a branch number: so if stamps still repeat, or
    numbers were needed too, the text is `doubted` and tried last, and the simpler grouping wins.
    """
    rows, has_values = len(whole.codes), options.has_values
    has_target = bool(options.target_columns or {*TARGET_NAMES} & {*numeric})

    def is_named(name: str) -> bool:
        return name in partitions or ID_NAME.fullmatch(name) is not None

    def rank(name: str) -> int:
        return 0 if name.lower() in SERIES_ID_NAMES else 1 if is_named(name) else 2 + (name in numeric)

    ids: list[str] = []
    grouping = whole
    for name in sorted(columns, key=lambda name: (name in doubted, rank(name))):
        column, is_number = columns[name], name in numeric
        if name in partitions:
            if _names_series(name):
                ids, grouping = [*ids, name], grouping.split(column)
            continue
        if not _could_be_id(name, column, is_number, bool(grouping.repeats), options):
            continue
        if not grouping.repeats and any(_is_name_of(name, each) for each in ids):
            continue
        if is_number and not has_values and len(numeric) <= 1 + sum(each in numeric for each in ids):
            continue  # the last column of numbers is the values
        finer = grouping.split(column)
        if is_named(name):
            keep = _is_named_id(name, is_number, grouping, finer, first=not ids)
        elif finer.count == grouping.count:
            keep = False
        elif whole.when is None:
            keep = finer.in_runs and 2 * finer.count <= rows
        else:
            keep = _separates_rows(grouping, finer, is_number, rows - whole.repeats)
            settled = any(each.lower() in SERIES_ID_NAMES for each in ids)
            if not keep and not settled and 3 * finer.count <= rows and _could_name_things(name, column):
                keep = _separates_things(name, column, grouping, finer, measured(), has_target)
        if keep:
            ids, grouping = [*ids, name], finer
    for name in reversed(ids[:]):  # State adds nothing to Region
        rest = [columns[other] for other in ids if other != name]
        if rest and reduce(Grouping.split, rest, whole).count == grouping.count:
            ids.remove(name)
    labels = [name for name in ids if not is_named(name) and name not in numeric]
    if labels and not doubted and (grouping.repeats or numeric & {*ids}):
        other = find_ids(columns, numeric, whole, measured, partitions, options, tuple(labels))
        if (other[1].repeats, other[1].count) < (grouping.repeats, grouping.count):
            return other
    return tuple(name for name in columns if name in ids), grouping


def is_log(grouping: Grouping, whole: Grouping, summed: bool = True) -> bool:
    """Whether the rows are events, rather than each series' steps.

    Enough columns tell any rows apart, but they leave each series only a few of the table's stamps, or
    some stamps twice. Where the rows are to be summed, stamps that keep no step are enough.
    """
    assert whole.when is not None
    repeated = 100 * grouping.repeats > len(grouping.codes)
    if not len(grouping.steps) or _usual_step(grouping)[1]:
        return summed and (repeated or not len(grouping.steps))
    if not summed and 20 * whole.repeats <= len(grouping.codes):
        return False
    if repeated or (summed and not _usual_step(whole)[1]):
        return True
    places = pd.factorize(whole.when, sort=True)[0]
    spans = places[grouping.rows(grouping.edges[1:] - 1)] - places[grouping.firsts] + 1
    return bool(spans.sum() > SPARSEST * len(places))


def log_ids(
    columns: Columns, numeric: set[str], whole: Grouping, partitions: Collection[str], options: ReadOptions
) -> tuple[tuple[str, ...], Grouping]:
    """Only columns that are named as ids: what was sold and by which store, or else one place."""
    ids = [name for name in columns if name in partitions and _names_series(name)]
    grouping = reduce(Grouping.split, [columns[name] for name in ids], whole)
    named = [
        name
        for name in columns
        if PRODUCT_NAME.fullmatch(name) or (ID_NAME.fullmatch(name) and not PARTY_NAME.fullmatch(name))
        if name not in partitions
        if _could_be_id(name, columns[name], name in numeric, not ID_NAME.fullmatch(name), options)
        if options.has_values or numeric - {name}
    ]
    for name in sorted(named, key=lambda name: bool(PLACE_NAME.fullmatch(name))):
        place = PLACE_NAME.fullmatch(name)
        if place and (ids or "" in printed(columns[name]).dictionary.to_pylist()):
            continue
        if any(_is_name_of(name, each) for each in ids):
            continue
        finer = grouping.split(columns[name])
        if (finer.count > grouping.count or not ids) and len(whole.codes) >= finer.count * (
            FEWEST_EVENTS if place or grouping.count > 1 else 2
        ):
            ids, grouping = [*ids, name], finer
    return tuple(name for name in columns if name in ids), grouping


def _names_series(folder_column: str) -> bool:
    return not any(pattern.fullmatch(folder_column) for pattern in (DATE_NAME, COUNT_NAME, SHARD_NAME))


def _is_name_of(name: str, id_column: str) -> bool:
    """As store_name is of store_id. A store that is renamed stays one series."""
    stem = re.fullmatch(r"(?i)(.+?)[ _.-]?name", name)
    return bool(stem and re.fullmatch(f"(?i){re.escape(stem[1])}[ _.-]?(id|code|nbr|key)?", id_column))


def refuse_numbered_periods(
    ids: Collection[str], columns: Columns, time: Sequence[str], stamps: Stamps
) -> None:
    """Numbers that count to 24, 48 or 96 within each date are more often its periods than ids."""
    for name in ids:
        if any(pattern.search(name) for pattern in (IDENTIFIER_NAME, DESCRIPTION_NAME)) or ID_NAME.fullmatch(
            name
        ):
            continue
        numbers = whole_numbers(columns[name][:200])
        if (
            numbers is None
            or numbers[0] > 1
            or (count := int(numbers.max() - numbers[0]) + 1) not in (24, 48, 96)
        ):
            continue
        if np.array_equal(numbers[:count], np.arange(count) + numbers[0]) and not (stamps.wall % DAY).any():
            raise UserError(
                f"{name!r} counts to {numbers.max()} within each date: if it is the time of day, pass "
                f"--time-column '{'+'.join([*time, name])}'; if it tells series apart, pass it to --id-column"
            )


def _could_be_id(name: str, column: pa.Array, is_number: bool, repeats: bool, options: ReadOptions) -> bool:
    """Text could. Anything else needs the name of an id, or `repeats`: rows that share a stamp.

    A date never is one, nor a column of occasional remarks.
    """
    named = ID_NAME.fullmatch(name) is not None
    if not (named or repeats or IDENTIFIER_NAME.search(name) or (is_text(column.type) and not is_number)):
        return False
    cells = spread(column, 1000)
    present = cells.filter(filled(cells, options))
    needed = 0.9 if not repeats else 0 if named and name.lower() != "name" else 0.5
    if len(present) <= needed * len(cells):
        return False
    dated = all(map(is_stamp, as_text(spread(present, 9)).to_pylist())) or are_dates(name, present, True)
    if not named and (
        part_named(name) not in (None, "period") or (dated and not IDENTIFIER_NAME.search(name))
    ):
        return False
    return not (is_number and has_fractions(cells)) or (named and repeats)


def _is_named_id(name: str, is_number: bool, coarse: Grouping, finer: Grouping, first: bool) -> bool:
    """`store` may also be the sales of the store, beside those of the web, and `id` the key of a row."""
    rows = len(coarse.codes)
    if finer.count == coarse.count:
        return first
    if is_number and not name.lower().endswith("id"):
        plausible = finer.in_runs and 8 * finer.count <= rows
    else:
        row_key = is_number or name.lower() in ("id", "uid", "name") or coarse.when is None
        plausible = 2 * finer.count <= rows or (first and not row_key)
    return plausible or finer.repeats < coarse.repeats


def _separates_rows(coarse: Grouping, finer: Grouping, is_number: bool, stamps: int) -> bool:
    """An id splits off rows that shared a stamp; a label, such as the weather, splits off many others too."""
    rows, freed = len(coarse.codes), coarse.repeats - finer.repeats
    if not freed or (2 * finer.count > rows and stamps > 1):
        return False
    largest = np.zeros(coarse.count, np.int64)
    np.maximum.at(largest, coarse.codes[finer.firsts], np.diff(finer.edges))
    if 2 * freed < rows - largest.sum() and not (finer.in_runs and freed > 2):
        return False
    # Counts tell rows apart too, but only ids come with nearly every stamp.
    return not is_number or finer.in_runs or 2 * (rows - finer.repeats) >= finer.count * stamps


def _could_name_things(name: str, column: pa.Array) -> bool:
    """Not if it is a flag, a state, or another way to write the time."""
    cells = set(as_text(spread(column, 200)).to_pylist())
    if "" in cells or STATE_NAME.fullmatch(name) or {cell.lower() for cell in cells} <= YES_OR_NO:
        return False
    dated = all(is_stamp(cell) or is_clock(cell) or FISCAL_YEAR.match(cell) for cell in list(cells)[:9])
    return not dated and not part_spelled(column)


def _separates_things(
    name: str,
    column: pa.Array,
    coarse: Grouping,
    finer: Grouping,
    values: np.ndarray | None,
    has_target: bool,
) -> bool:
    """Whether a label whose stamps do not coincide names different things, or the states of one thing.

    Beside a target, a label that could be either is a covariate.
    """
    rows, labels = len(coarse.codes), finer.codes[coarse.order]
    far_apart = values is not None and _far_apart(values, coarse, finer)
    switches = np.count_nonzero(labels[1:] != labels[:-1]) + 1 - coarse.count
    if switches == finer.count - coarse.count:  # one after another in time
        coded = all(re.search(r"\d", cell) for cell in as_text(spread(column, 50)).to_pylist())
        named = coded or DESCRIPTION_NAME.fullmatch(name) is not None
        return far_apart or IDENTIFIER_NAME.search(name) is not None or (named and not has_target)
    if finer.in_runs:  # listed one after another, though they overlap in time
        return True
    step, regular = _usual_step(finer)
    if regular and switches >= 0.9 * (rows - coarse.count):  # they take turns: so do the names of weekdays
        cycle = CYCLE_DAYS.get(finer.count // coarse.count)
        calendar = cycle is not None and round(step / DAY) in (cycle, cycle + 1)
        covariate = has_target and _usual_step(coarse)[1] and not far_apart
        return not calendar and not covariate
    # A state lasts for some rows, on the one thing's regular steps. Things report independently.
    shares = np.diff(finer.edges) / np.diff(coarse.edges)[coarse.codes[finer.firsts]]
    chance = 1 - (shares**2).sum() / coarse.count  # that two rows have different labels
    independent = chance > 0.2 and switches >= 0.6 * chance * rows
    return (
        (far_apart and independent)
        if _usual_step(coarse)[1]
        else far_apart or (independent and coarse.count == 1)
    )


def _usual_step(grouping: Grouping) -> tuple[float, bool]:
    """The median step, and whether most steps are within a fifth of it."""
    steps = grouping.steps[grouping.steps > 0]
    step = float(np.median(steps)) if len(steps) else 0
    return step, bool(step) and np.mean(np.abs(steps / step - 1) <= 0.2) >= 0.6


def _far_apart(values: np.ndarray, coarse: Grouping, finer: Grouping) -> bool:
    """Whether, in most series, two labels' values vary and lie further apart than either one varies."""
    ranges = (
        pd.Series(values).groupby(finer.codes).agg(["min", "max"]).assign(series=coarse.codes[finer.firsts])
    )
    ranges = ranges[ranges["max"] > ranges["min"]].sort_values(["series", "min"])
    low, high, series = (ranges[name].to_numpy() for name in ("min", "max", "series"))
    apart = (series[1:] == series[:-1]) & (
        low[1:] - high[:-1] > 2 * np.maximum((high - low)[1:], (high - low)[:-1])
    )
    return 2 * len(np.unique(series[1:][apart])) > coarse.count
