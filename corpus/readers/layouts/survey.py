"""The extent of a long table that is too large to hold, gathered while its ids are counted."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import encode, filled
from corpus.readers.layouts.column_roles import Roles
from corpus.readers.layouts.extent import Extent, find_extent
from corpus.readers.layouts.grouping import Grouping
from corpus.readers.layouts.names import leading
from corpus.readers.layouts.tables import Rows, as_columns, data_rows, target_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.time.grid import Runs
from corpus.readers.time.parsing import in_either_order

SURVEYED_ROWS = 200_000


class Survey:
    """It keeps the whole series of evenly spaced ids, and each block's first and last row with a value."""

    def __init__(self, roles: Roles, rows: int, options: ReadOptions, semicolons: bool) -> None:
        self.roles, self.options, self.semicolons = roles, options, semicolons
        self.column, self.stride = leading(roles.values), rows // SURVEYED_ROWS + 1
        self.wanted = bool(roles.time) and not roles.folded  # a folded row's stamp is not that of its cells
        self.columns = [*roles.ids, *[*roles.time, *[self.column] * (not roles.count)] * self.wanted]
        self.sample, self.ends = list[pa.Table](), list[pa.Table]()

    def add(self, table: pa.Table, numbers: np.ndarray, codes: np.ndarray) -> None:
        """Row i has the id that came numbers[codes[i]]-th in the whole table."""
        if not self.wanted:
            return
        if (chosen := numbers % self.stride == 0).any():
            self.sample.append(table.filter(chosen.take(codes)))
        columns, roles = as_columns([table.drop_columns(self.roles.ids)]), replace(self.roles, ids=())
        with suppress(UserError):  # reading will name the cell
            for rows in in_either_order(lambda each: data_rows(columns, each, (), [], roles), self.options):
                if rows:
                    self.ends.append(table.take(rows.as_read(self._outermost(rows))))

    def extent(self) -> Extent | None:
        """None without stamps, or with a cell that reading will refuse."""
        with suppress(UserError):
            both = self.ends and data_rows(
                as_columns(self.sample + self.ends), self.options, (), [], self.roles
            )
            if not both or not both.stamps:
                return None
            count = len(both.stamps) - sum(map(len, self.ends))
            stamps = both.stamps[:count]
            grouping = Grouping(*encode(both.grouping.codes[:count]), stamps.instants)
            values = target_numbers(both, [self.column], self.options, self.semicolons, [])[0][self.column]
            runs, targets = (
                Runs(stamps[grouping.order], grouping.edges),
                {self.column: values[:count][grouping.order]},
            )
            return find_extent(runs, targets, self.column, self.roles.ids, self.options, both.stamps[count:])
        return None

    def _outermost(self, rows: Rows) -> np.ndarray:
        """The first and the last row with a value. Mostly there is no need to look at the other cells."""
        assert rows.stamps
        when, column = rows.stamps.instants, rows.columns[self.column]
        ends = np.array([when.argmin(), when.argmax()])
        if filled(column.take(ends), self.options).all():
            return ends
        seen = np.flatnonzero(filled(column, self.options))
        return seen[[when[seen].argmin(), when[seen].argmax()]] if len(seen) else seen
