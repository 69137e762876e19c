"""Tables with a row per stamp, wide or long, in one file or spread over many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import BadCell, Columns
from corpus.readers.formats.blocks import Block, Container
from corpus.readers.layouts.column_roles import Roles
from corpus.readers.layouts.covariates import parse_covariates
from corpus.readers.layouts.extent import Extent
from corpus.readers.layouts.names import leading
from corpus.readers.layouts.table_series import (
    Panel,
    id_keys,
    refuse_snapshot,
    rivals_apart,
    table_series,
    unfolded,
)
from corpus.readers.layouts.tables import (
    Rows,
    as_columns,
    data_rows,
    ids_of,
    partitions,
    read_blocks,
    target_numbers,
)
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import BadFile, File
from corpus.readers.time.timeline import Gapped
from corpus.series import Series

FileBlocks = tuple[Container, Sequence[Block]]


class BadId(BadFile):
    """The fault lies in one id's rows of a long table."""

    item_id: str
    rest: "TableJob"  # reads the other ids


@dataclass(frozen=True, eq=False)
class TableJob:
    """Some files' rows as one table; of a large one, only some ids or some value columns."""

    parts: Sequence[FileBlocks]
    prefix: str
    roles: Roles | None = None  # settled in advance where several jobs share the table
    ids: pa.Array | None = None
    values: Sequence[str] | None = None
    extent: Extent | None = None  # of the whole table, where this job has only some of its ids

    @property
    def files(self) -> list[File]:
        return [container.file for container, _ in self.parts]

    def describe(self) -> object:
        ids = None if self.ids is None else self.ids.to_pylist()
        roles = self.roles and replace(self.roles, values=self.roles.values[:2], unused=())
        return (
            [blocks for _, blocks in self.parts],
            self.prefix,
            roles,
            ids,
            self.values,
            self.extent and self.extent.describe(),
        )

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
                return self._series(rows, ends, options, notes, covariates)
            except BadCell as error:
                row = rows.as_read(np.array(error.row)) if rows else error.row
                fault = self.files[np.searchsorted(ends, row, "right")].fault(str(error))
                raise self._narrowed(fault, columns, rows.roles if rows else self.roles, int(row)) from error

    def _narrowed(self, fault: BadFile, columns: Columns, roles: Roles | None, row: int) -> BadFile:
        """The fault as that of the row's id, if it is known which columns are ids, and there are others."""
        if not roles or not roles.ids:
            return fault
        ids, grouping = ids_of(pa.table({name: columns[name] for name in roles.ids}), roles.ids)
        if len(ids) == 1:
            return fault
        narrow, bad = BadId(*fault.args), ids[int(grouping.codes[row])]
        narrow.item_id = self.prefix + bad.as_py()
        narrow.rest = replace(self, roles=roles, ids=ids.filter(pc.not_equal(ids, bad)))
        return narrow

    def _values(self, roles: Roles) -> list[str]:
        """The job's own, and the one by which every job judges the table alike."""
        return list(dict.fromkeys([*(self.values or roles.values), leading(roles.values)]))

    def _tables(self, container: Container, blocks: Sequence[Block]) -> Iterator[pa.Table]:
        roles = self.roles
        wanted = None
        if roles:
            covariates = [each.name for each in roles.covariates]
            values = [name for name in self._values(roles) if name != roles.count]
            wanted = [*roles.time, *roles.ids, *values, *covariates]
        for _, table in read_blocks(container, blocks, wanted):
            if roles and self.ids is not None and len(table):
                ids, grouping = ids_of(table, roles.ids)
                mine = pc.is_in(ids, self.ids).to_numpy(zero_copy_only=False)
                table = table if mine.all() else table.filter(mine[grouping.codes])
            yield table

    def _series(
        self, rows: Rows, ends: np.ndarray, options: ReadOptions, notes: list[str], covariates: bool
    ) -> list[Series | Gapped]:
        roles, semicolons = rows.roles, getattr(self.parts[0][0], "semicolons", False)
        targets, options = target_numbers(rows, self._values(roles), options, semicolons, notes)
        panel = Panel(
            targets,
            parse_covariates(roles.covariates, rows.columns, options, semicolons, notes),
            rows.stamps,
            rows.grouping,
            [self.prefix] * rows.grouping.count,
        )
        if roles.folded:
            panel = unfolded(panel)
        if len(self.parts) > 1 and not options.join_files and panel.grouping.repeats:
            places = rows.as_read(panel.rows(np.arange(len(panel.grouping.codes))))
            names = [file.name for file in self.files]
            panel = rivals_apart(panel, np.searchsorted(ends, places, "right"), names, notes)
        keys = id_keys(panel, rows)
        if self.ids is None and not options.freq:
            refuse_snapshot(panel, rows)
        return list(table_series(panel, rows, keys, options, notes, covariates, self.extent, self.values))
