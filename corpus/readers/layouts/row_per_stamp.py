"""Tables with a row per stamp, wide or long, in one file or spread over many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import BadCell, encode
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import Roles
from corpus.readers.layouts.covariates import future_rows, parse_covariates
from corpus.readers.layouts.folding import unfolded_stamps
from corpus.readers.layouts.grouping import Grouping, id_text
from corpus.readers.layouts.tables import (
    Rows,
    as_columns,
    data_rows,
    ids_of,
    partitions,
    read_blocks,
    refuse_snapshot,
)
from corpus.readers.numbers import parse_numbers
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import File
from corpus.readers.time.grid import Gapped, fit_timelines
from corpus.series import Origin, Series

FileBlocks = tuple[Container, Sequence[Block]]


@dataclass(frozen=True, eq=False)
class TableJob:
    """Some files' rows as one table; of a large one, only some ids or some value columns."""

    parts: Sequence[FileBlocks]
    prefix: str
    roles: Roles | None = None  # settled in advance where several jobs share the table
    ids: pa.Array | None = None
    values: Sequence[str] | None = None

    @property
    def files(self) -> list[File]:
        return [container.file for container, _ in self.parts]

    def describe(self) -> object:
        ids = None if self.ids is None else self.ids.to_pylist()
        roles = self.roles and replace(self.roles, values=self.roles.values[:2], unused=())
        return [blocks for _, blocks in self.parts], self.prefix, roles, ids, self.values

    def read(self, options: ReadOptions, notes: list[str], covariates: bool) -> list[Series | Gapped]:
        tables = [list(self._tables(*part)) for part in self.parts]
        ends = np.cumsum([sum(map(len, some)) for some in tables])
        rows = None
        with self.files[0].blamed():
            try:
                columns = as_columns([table for some in tables for table in some])
                del tables
                rows = data_rows(columns, options, partitions(self.files[0]), notes, self.roles)
                if rows is None and self.ids is not None:
                    return []
                if rows is None:
                    raise UserError("no series here: the table has no rows of data")
                notes += rows.roles.notes(covariates)
                if len(self.parts) > 1:
                    notes.append("files with the same columns were read as one table")
                return list(self._series(rows, ends, options, notes, covariates))
            except BadCell as error:
                row = error.row if rows is None or rows.numbers is None else rows.numbers[error.row]
                raise self.files[np.searchsorted(ends, row, "right")].fault(str(error)) from error

    def _tables(self, container: Container, blocks: Sequence[Block]) -> Iterator[pa.Table]:
        roles = self.roles
        wanted = None
        if roles:
            covariates = [each.name for each in roles.covariates]
            wanted = [*roles.time, *roles.ids, *(self.values or roles.values), *covariates]
        for _, table in read_blocks(container, blocks, wanted):
            if roles and self.ids is not None and len(table):
                ids, grouping = ids_of(table, roles.ids)
                mine = pc.is_in(ids, self.ids).to_numpy(zero_copy_only=False)
                table = table if mine.all() else table.filter(mine[grouping.codes])
            yield table

    def _series(
        self, rows: Rows, ends: np.ndarray, options: ReadOptions, notes: list[str], covariates: bool
    ) -> Iterator[Series | Gapped]:
        roles, stamps, grouping = rows.roles, rows.stamps, rows.grouping
        semicolons = getattr(self.parts[0][0], "semicolons", False)
        values = parse_numbers(
            {name: rows.columns[name] for name in self.values or roles.values}, options, semicolons, notes
        )
        members = parse_covariates(roles.covariates, rows.columns, options, semicolons, notes)
        source = np.arange(len(grouping.codes)) if roles.folded else None  # of each row, where rows multiply
        if source is not None and stamps:
            cells = np.stack(list(values.values()), 1).ravel()
            present = np.flatnonzero(~np.isnan(cells)) if not np.isnan(cells).all() else np.arange(len(cells))
            stamps, source, values = (
                unfolded_stamps(roles.values, stamps)[present],
                present // len(values),
                {"value": cells[present]},
            )
            grouping = Grouping(*encode(grouping.codes[source]), stamps.instants)
        prefixes = [self.prefix] * grouping.count
        if len(self.parts) > 1 and not options.join_files and grouping.repeats:
            numbers = np.arange(ends[-1]) if rows.numbers is None else rows.numbers
            files = np.searchsorted(ends, numbers if source is None else numbers[source], "right")
            if (rivals := _rivals(grouping, files, values)).any():
                notes.append("files that give one id different values at the same stamps were kept apart")
                apart = rivals[grouping.codes]
                grouping = grouping.split(np.where(apart, files, -1))
                prefixes = [
                    f"{self.files[files[row]].name}:" if apart[row] else self.prefix
                    for row in grouping.firsts
                ]

        firsts = grouping.firsts if source is None else source[grouping.firsts]
        keys = (
            id_text([rows.columns[name].take(firsts) for name in roles.ids]).to_pylist()
            if roles.ids
            else [""] * len(firsts)
        )
        if roles.ids and "" in keys:
            raise BadCell(
                f"a row has values but nothing in {roles.ids[0]!r}; fill it in", firsts[keys.index("")]
            )
        if self.ids is None:
            refuse_snapshot(rows, options)
        order = grouping.order
        try:
            timelines = fit_timelines(
                stamps and stamps[order],
                grouping.edges,
                lambda at: repr(keys[at]) if roles.ids else "the table",
                options,
                notes,
            )
        except BadCell as error:
            row = grouping.rows(np.array(error.row))
            raise BadCell(str(error), int(row if source is None else source[row])) from None
        if stamps and (freqs := sorted({some[0].time["freq"] for some in timelines} - {None})):
            notes.append(f"frequency {listed(freqs)}")

        values = {name: column[order] for name, column in values.items()}
        members = [member._replace(values=member.values[order]) for member in members]
        stops, members = future_rows(values, members, grouping.edges, notes)
        several = len(roles.values) > 1 and not roles.folded
        related = bool(members) or (several and bool(roles.ids))
        table_rows = (firsts if rows.numbers is None else rows.numbers[firsts]).tolist()
        for prefix, key, row, (low, high), stop, some in zip(
            prefixes,
            keys,
            table_rows,
            pairwise(grouping.edges.tolist()),
            stops.tolist(),
            timelines,
            strict=True,
        ):
            ids = [prefix + (f"{key}/{name}" if key and several else key or name) for name in values]
            stem = prefix + key if key and len(values) == len(roles.values) else ids[0]
            for timeline in some:
                if (timeline.rows.start or 0) >= stop - low:
                    continue
                group = stem + timeline.suffix if related else None
                for item_id, (name, column) in zip(ids, values.items(), strict=True):
                    origin = Origin(roles.time, roles.ids, key, row, name)
                    yield timeline.place(
                        item_id, column[low:stop], options, notes, group=group, origin=origin
                    )
                for member in members if covariates else ():
                    yield timeline.place(
                        f"{stem}/{member.name}",
                        member.values[low : high if member.role == "known" else stop],
                        options,
                        notes,
                        group=group,
                        role=member.role,
                        categorical=member.categories is not None,
                        origin=Origin(roles.time, roles.ids, key, row, member.name, member.categories or ()),
                    )


def _rivals(grouping: Grouping, files: np.ndarray, values: dict[str, np.ndarray]) -> np.ndarray:
    """For each id, whether most of some file's rows are contradicted by another file."""
    assert grouping.when is not None
    order = grouping.rows(np.arange(len(files)))
    one, other = order[:-1], order[1:]
    clash = (grouping.when[one] == grouping.when[other]) & (grouping.codes[one] == grouping.codes[other])
    one, other = (rows[clash & (files[one] != files[other])] for rows in (one, other))
    differs = np.logical_or.reduce([np.abs(each[one] - each[other]) > 0 for each in values.values()])
    by_file = grouping.split(files)
    clashes = np.bincount(by_file.codes[np.union1d(one[differs], other[differs])], minlength=by_file.count)
    contradicted = grouping.codes[by_file.firsts][2 * clashes > np.diff(by_file.edges)]
    return np.bincount(contradicted, minlength=grouping.count) > 0
