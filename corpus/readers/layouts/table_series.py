"""A table's rows of data into series, with their ids and groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from corpus.errors import UserError
from corpus.readers.cells import BadCell, encode
from corpus.readers.layouts.covariates import CovariateValues, future_rows, with_ordinary_days
from corpus.readers.layouts.folding import unfolded_stamps
from corpus.readers.layouts.grouping import Grouping, id_text
from corpus.readers.layouts.tables import Rows
from corpus.readers.options import ReadOptions, listed
from corpus.readers.time.grid import Gapped, Timeline, fit_timelines
from corpus.readers.time.parsing import Stamps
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
            f"{problem}; give rows for more stamps, pass --freq, or name the time with --time-column"
        )


def id_keys(panel: Panel, rows: Rows) -> list[str]:
    """The text of each id; empty in a table without ids."""
    firsts, ids = panel.rows(panel.grouping.firsts), rows.roles.ids
    if not ids:
        return [""] * len(firsts)
    keys = id_text([rows.columns[name].take(firsts) for name in ids]).to_pylist()
    if "" in keys:
        raise BadCell(f"a row has values but nothing in {ids[0]!r}; fill it in", firsts[keys.index("")])
    return keys


def table_series(
    panel: Panel, rows: Rows, keys: list[str], options: ReadOptions, notes: list[str], covariates: bool
) -> Iterator[Series | Gapped]:
    """Each id's targets and then, if asked for, its covariates. Together they are a group."""
    roles, order, edges = rows.roles, panel.grouping.order, panel.grouping.edges
    timelines = _timelines(panel, lambda at: repr(keys[at]) if roles.ids else "the table", options, notes)
    targets = {name: values[order] for name, values in panel.targets.items()}
    members = [member._replace(values=member.values[order]) for member in panel.covariates]
    stops, members = future_rows(targets, members, edges, notes)
    members = list(map(with_ordinary_days, members))
    if options.future_rows and not members:
        early = [
            name for name, values in targets.items() if np.isnan(values[-1]) and not np.isnan(values).all()
        ]
        if 0 < len(early) < len(targets):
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
                yield timeline.place(item_id, targets[name][low:stop], options, notes, origin, group)
            for name, role, values, categories in members if covariates else ():
                origin = Origin(roles.time, roles.ids, key, row, name, categories or ())
                values, role = values[low : high if role == "known" else stop], role or "past"
                yield timeline.place(
                    f"{stem}/{name}", values, options, notes, origin, group, role, categories is not None
                )


def _timelines(
    panel: Panel, label: Callable[[int], str], options: ReadOptions, notes: list[str]
) -> list[list[Timeline]]:
    grouping = panel.grouping
    try:
        found = fit_timelines(
            panel.stamps and panel.stamps[grouping.order], grouping.edges, label, options, notes
        )
    except BadCell as error:
        raise BadCell(str(error), int(panel.rows(grouping.rows(np.array(error.row))))) from None
    if panel.stamps and (freqs := {some[0].freq for some in found if some[0].freq}):
        notes.append(f"frequency {listed(sorted(freqs))}")
    return found
