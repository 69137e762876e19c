"""A table's rows of data into series, with their ids and groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from corpus.errors import UserError
from corpus.readers.cells import BadCell, encode
from corpus.readers.layouts.covariates import CovariateValues, future_rows, with_ordinary_days
from corpus.readers.layouts.extent import Extent, find_extent, observed_ends, steps_behind
from corpus.readers.layouts.folding import unfolded_stamps
from corpus.readers.layouts.grouping import Grouping, id_text
from corpus.readers.layouts.names import is_level, leading
from corpus.readers.layouts.tables import Rows
from corpus.readers.options import ReadOptions, listed
from corpus.readers.time.grid import Runs, fit_timelines, shared_timelines
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.timeline import Gapped, Timeline
from corpus.series import Origin, Series


@dataclass(frozen=True, eq=False)
class Panel:
    """A table's numbers, with an entry for each id and stamp."""

    targets: dict[str, np.ndarray]
    covariates: list[CovariateValues]
    stamps: Stamps | None
    grouping: Grouping
    prefixes: list[str]  # of each id
    sources: np.ndarray | None = None  # each entry's row of data, where a row has several

    def rows(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.sources is None else self.sources[entries]


def unfolded(panel: Panel) -> Panel:
    """The months or hours across each row as one series. Empty cells become gaps, or end it."""
    assert panel.stamps
    cells = np.stack(list(panel.targets.values()), 1).ravel()
    stamps, exists = unfolded_stamps(list(panel.targets), panel.stamps)
    present = np.flatnonzero(exists & (~np.isnan(cells) | np.isnan(cells).all()))
    stamps, sources = stamps[present], present // len(panel.targets)
    grouping = Grouping(*encode(panel.grouping.codes[sources]), stamps.instants)
    return Panel({"value": cells[present]}, [], stamps, grouping, panel.prefixes[: grouping.count], sources)


def rivals_apart(panel: Panel, files: np.ndarray, names: Sequence[str], notes: list[str]) -> Panel:
    """An id is split by file if most of one file's entries for it are contradicted by another file."""
    grouping, when = panel.grouping, panel.grouping.when
    assert when is not None
    order = grouping.rows(np.arange(len(files)))
    one, other = order[:-1], order[1:]
    meet = (when[one] == when[other]) & (grouping.codes[one] == grouping.codes[other])
    meet &= files[one] != files[other]
    one, other = one[meet], other[meet]
    differ = np.logical_or.reduce([np.abs(each[one] - each[other]) > 0 for each in panel.targets.values()])
    by_file = grouping.split(files)
    clashes = np.bincount(by_file.codes[np.union1d(one[differ], other[differ])], minlength=by_file.count)
    apart = np.isin(grouping.codes, grouping.codes[by_file.firsts[2 * clashes > np.diff(by_file.edges)]])
    if not apart.any():
        return panel
    notes.append("files that give one id different values at the same stamps were kept apart")
    grouping = grouping.split(np.where(apart, files, -1))
    prefixes = [f"{names[files[at]]}:" if apart[at] else panel.prefixes[0] for at in grouping.firsts]
    return replace(panel, grouping=grouping, prefixes=prefixes)


def refuse_snapshot(panel: Panel, rows: Rows) -> None:
    if panel.stamps and panel.grouping.count + panel.grouping.repeats == len(panel.stamps):
        gluonts = rows.roles.time == ("start",) and "target" in rows.roles.values
        problem = "every series has only one stamp" + " (`target` is not a list)" * gluonts
        raise UserError(
            f"{problem}; give rows for more stamps, name the time with --time-column, or for a log pass "
            "--freq and --aggregate, as in --freq D --aggregate sum"
        )


def id_keys(panel: Panel, rows: Rows) -> list[str]:
    """The text of each id; empty in a table without ids."""
    firsts, ids = panel.rows(panel.grouping.firsts), rows.roles.ids
    if not ids:
        return [""] * len(firsts)
    keys = id_text([rows.columns[name].take(firsts) for name in ids]).to_pylist()
    if "" in keys:
        raise BadCell(
            f"a row has values but nothing in {ids[0]!r}; fill it in, or pass --no-id", firsts[keys.index("")]
        )
    return keys


def table_series(
    panel: Panel,
    rows: Rows,
    keys: list[str],
    options: ReadOptions,
    notes: list[str],
    covariates: bool,
    extent: Extent | None = None,
    wanted: Sequence[str] | None = None,
) -> Iterator[Series | Gapped]:
    """Each id's targets and then, if asked for, its covariates. Together they are a group.

    A piece of a table is given the whole table's `extent`, or yields only its `wanted` targets.
    """
    roles, order, edges = rows.roles, panel.grouping.order, panel.grouping.edges
    targets = {name: values[order] for name, values in panel.targets.items()}
    members = [member._replace(values=member.values[order]) for member in panel.covariates]
    futures, members = future_rows(targets, members, edges, options.future_rows or 0, notes)
    members = list(map(with_ordinary_days, members))
    stops, zeros = edges[1:] if futures is None else futures, set[str]()
    timelines = [[Timeline(None, options.freq)]] * len(keys)
    if panel.stamps:
        runs = Runs(panel.stamps[order], edges)
        column = leading(list(targets) if roles.folded else roles.values)
        extent = extent or find_extent(runs, targets, column, roles.ids, options)
        extent.report(notes)
        if extent.opens_late or extent.closes_early:
            runs, targets, members = _in_whole_periods(runs, targets, members, extent)
        timelines = _timelines(runs, panel, keys if roles.ids else None, extent, options, notes)
        stops = _history_stops(runs, targets, futures, extent)
        if extent.absent == "zero":
            zeros = {name for name in targets if name == column or options.summed or not is_level(name)}
        elif options.future_rows and not runs.stamps.counted:
            timelines = _up_to_the_end(
                timelines, runs, stops, futures is not None, keys, extent, options, notes
            )
    targets = {name: targets[name] for name in wanted} if wanted and not roles.folded else targets
    if options.future_rows and not members:
        last = stops[-1] - 1
        early = [
            name for name, values in targets.items() if np.isnan(values[last]) and not np.isnan(values).all()
        ]
        if 0 < len(early) < len(targets) and not zeros:
            advice = (
                "to forecast from its last value, with the other columns as covariates, name it with --target"
            )
            notes.append(f"the last row has no {listed(early)}: {advice}")
    several = len(roles.values) > 1 and not roles.folded
    related = bool(members) or (several and bool(roles.ids))
    some_targets = several and len(targets) < len(roles.values)  # the others are in other pieces
    first_rows = rows.as_read(panel.rows(panel.grouping.firsts)).tolist()

    for at, ((low, high), stop) in enumerate(zip(pairwise(edges.tolist()), stops.tolist(), strict=True)):
        key, prefix, row = keys[at], panel.prefixes[at], first_rows[at]
        ids = [prefix + (f"{key}/{name}" if key and several else key or name) for name in targets]
        stem = prefix + key if key and not some_targets else ids[0]
        for timeline in timelines[at]:
            if low + timeline.rows.start >= stop:  # --max-gap cut off rows of the future alone
                break
            group = stem + timeline.suffix if related else None
            for item_id, name in zip(ids, targets, strict=True):
                origin = Origin(roles.time, roles.ids, key, row, name)
                zero = name in zeros and timeline.length > 0  # else it begins after the history
                try:
                    yield timeline.place(
                        item_id, targets[name][low:stop], options, notes, origin, group, zero=zero
                    )
                except UserError as error:
                    raise BadCell(str(error), int(panel.rows(panel.grouping.firsts)[at])) from None
            for name, role, values, categories in members if covariates else ():
                origin = Origin(roles.time, roles.ids, key, row, name, categories or ())
                values, role = values[low : high if role == "known" else stop], role or "past"
                yield timeline.place(
                    f"{stem}/{name}", values, options, notes, origin, group, role, categories is not None
                )


def _in_whole_periods(
    runs: Runs, targets: dict[str, np.ndarray], members: list[CovariateValues], extent: Extent
) -> tuple[Runs, dict[str, np.ndarray], list[CovariateValues]]:
    """Rows of an unfinished period lose their values. Those of the first move up, as their series began."""
    wall, (first, last) = runs.stamps.wall, extent.stamps.wall[[0, -1]]
    before, after = (wall < first) & extent.opens_late, (wall > last) & extent.closes_early
    targets = {name: np.where(before | after, np.nan, values) for name, values in targets.items()}
    members = [each._replace(values=np.where(before, np.nan, each.values)) for each in members]
    if before.any():
        runs = Runs(replace(runs.stamps, wall=np.where(before, first, wall)), runs.edges)
    return runs, targets, members


def _timelines(
    runs: Runs, panel: Panel, keys: list[str] | None, extent: Extent, options: ReadOptions, notes: list[str]
) -> list[list[Timeline]]:
    try:
        if extent.absent == "zero":
            found = shared_timelines(runs, extent.stamps, options, notes)
        else:
            found = fit_timelines(runs, lambda at: repr(keys[at]) if keys else "the table", options, notes)
    except BadCell as error:
        raise BadCell(str(error), int(panel.rows(panel.grouping.rows(np.array(error.row))))) from None
    if freqs := {some[0].freq for some in found if some[0].freq}:
        notes.append(f"frequency {listed(sorted(freqs))}")
    return found


def _history_stops(
    runs: Runs, targets: dict[str, np.ndarray], futures: np.ndarray | None, extent: Extent
) -> np.ndarray:
    """After each id's last row of history. An id without any keeps its empty rows, and so is reported."""
    starts, ends, last = runs.edges[:-1], runs.edges[1:], extent.stamps[-1:].instants[0]
    stops = ends
    if (runs.stamps[ends - 1].instants > last).any():
        stops = starts + np.add.reduceat(runs.stamps.instants <= last, starts, dtype=np.int64)
        stops = np.maximum(stops, observed_ends(targets.values(), runs.edges))
    stops = stops if futures is None or extent.absent == "zero" else np.minimum(stops, futures)
    return np.where(stops > starts, stops, ends)


def _up_to_the_end(
    timelines: list[list[Timeline]],
    runs: Runs,
    stops: np.ndarray,
    has_future: bool,
    keys: list[str],
    extent: Extent,
    options: ReadOptions,
    notes: list[str],
) -> list[list[Timeline]]:
    """For a forecast, a series that reports late has gaps up to the table's last stamp."""
    timelines, last, late, ended = timelines[:], extent.stamps[-1:], list[str](), list[str]()
    behind: dict[tuple[int, int], int] = {}
    for at in np.flatnonzero(runs.stamps[stops - 1].instants < last.instants[0]).tolist():
        rows = int(stops[at] - runs.edges[at])
        *earlier, final = (one for one in timelines[at] if one.rows.start < rows)
        length = final.reach(rows)
        if (key := (id(final), length)) not in behind:
            behind[key] = steps_behind(final, length, last, options)
        if not (steps := behind[key]):
            continue
        own_future = has_future and final.reach(final.rows.stop) < length + steps + (options.future_rows or 0)
        if steps == length or own_future or not (extent.together or has_future or options.future_columns):
            ended.append(keys[at])
        else:
            late.append(keys[at])
            timelines[at] = [*earlier, final._replace(length=length + steps)]
    if late:
        notes.append(f"series that report late have gaps up to the table's end: {listed(late)}")
    if ended:
        notes.append(f"series that end well before the table does go on from their own ends: {listed(ended)}")
    return timelines
