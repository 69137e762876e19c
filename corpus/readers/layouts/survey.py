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
from corpus.readers.layouts.tables import Rows, as_columns, data_rows
from corpus.readers.numbers import AmbiguousNumbers, parse_numbers
from corpus.readers.options import ReadOptions
from corpus.readers.time.dates import AmbiguousDates
from corpus.readers.time.grid import Runs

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
            self.sample.append(table.filter(chosen[codes]))
        for day_first in (self.options.day_first, True, False):  # a block alone may not settle it
            with suppress(UserError):  # reading will name the cell
                try:
                    rows = self._rows(
                        [table.drop_columns(self.roles.ids)], replace(self.roles, ids=()), day_first
                    )
                except AmbiguousDates:
                    continue
                if (
                    rows
                    and rows.stamps
                    and len(seen := np.flatnonzero(filled(rows.columns[self.column], self.options)))
                ):
                    when = rows.stamps.instants[seen]
                    self.ends.append(table.take(rows.as_read(seen[[when.argmin(), when.argmax()]])))
            if day_first == self.options.day_first:
                break

    def extent(self) -> Extent | None:
        """None without stamps, or with a cell that reading will refuse."""
        with suppress(UserError):
            both = self.ends and self._rows([*self.sample, *self.ends], self.roles, self.options.day_first)
            if not both or not both.stamps:
                return None
            count = len(both.stamps) - sum(map(len, self.ends))
            stamps = both.stamps[:count]
            grouping = Grouping(*encode(both.grouping.codes[:count]), stamps.instants)
            targets = {self.column: self._numbers(both.columns[self.column][:count])[grouping.order]}
            runs = Runs(stamps[grouping.order], grouping.edges)
            return find_extent(runs, targets, self.column, self.roles.ids, self.options, both.stamps[count:])
        return None

    def _numbers(self, column: pa.Array) -> np.ndarray:
        if self.options.aggregate == "count":
            return np.where(filled(column, self.options), 1, np.nan)
        with suppress(AmbiguousNumbers):
            return parse_numbers({"": column}, self.options, self.semicolons, [])[""]
        return parse_numbers({"": column}, self.options.model_copy(update={"decimal": "."}), False, [])[""]

    def _rows(self, tables: list[pa.Table], roles: Roles, day_first: bool | None) -> Rows | None:
        return data_rows(
            as_columns(tables), self.options.model_copy(update={"day_first": day_first}), (), [], roles
        )
