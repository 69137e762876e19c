"""A table's rows by id, each id's in time order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.readers.cells import as_text, encode


@dataclass(frozen=True, eq=False)
class Grouping:
    codes: np.ndarray  # each row's id, numbered in order of first appearance
    count: int
    when: np.ndarray | None  # each row's stamp

    @classmethod
    def of_one(cls, rows: int, when: np.ndarray | None) -> "Grouping":
        return cls(np.zeros(rows, np.int32), 1, when)

    def split(self, column: pa.Array | np.ndarray) -> "Grouping":
        """With one more id column."""
        codes, count = encode(printed(column) if isinstance(column, pa.Array) else column)
        if self.count > 1:
            codes, count = encode(self.codes.astype(np.int64) * count + codes)
        return Grouping(codes, count, self.when)

    @cached_property
    def in_runs(self) -> bool:
        """Whether each id's rows stand together."""
        return bool((self.codes[1:] >= self.codes[:-1]).all())

    @cached_property
    def edges(self) -> np.ndarray:
        """Id i has the rows order[edges[i] : edges[i + 1]]."""
        if self.in_runs:
            return np.searchsorted(self.codes, np.arange(self.count + 1, dtype=self.codes.dtype))
        return np.r_[0, np.cumsum(np.bincount(self.codes))]

    @cached_property
    def order(self) -> np.ndarray | slice:
        """A slice where the rows are in order already, so that nothing is copied."""
        order: np.ndarray | slice = slice(None)
        if not self.in_runs:  # numpy sorts 16-bit numbers in linear time
            order = np.argsort(
                self.codes.astype(np.uint16) if self.count < 2**16 else self.codes, kind="stable"
            )
        if self.when is None or not self._within((when := self.when[order])[1:] < when[:-1]).any():
            return order
        return np.lexsort((self.when, self.codes))

    @cached_property
    def firsts(self) -> np.ndarray:
        """The row of each id's first stamp."""
        if self.when is None and not self.in_runs:  # an id begins where the codes reach a new high
            return np.searchsorted(np.maximum.accumulate(self.codes), np.arange(self.count, dtype=np.int32))
        return self.rows(self.edges[:-1])

    @cached_property
    def steps(self) -> np.ndarray:
        """From each stamp to the next of the same id."""
        assert self.when is not None
        return np.diff(self.when[self.order])[self._within(np.ones(len(self.codes) - 1, bool))]

    @cached_property
    def repeats(self) -> int:
        """Rows that share both id and stamp with an earlier one."""
        if self.when is None:
            return 0
        when = self.when[self.order]
        return int(np.count_nonzero(self._within(when[1:] == when[:-1])))

    def rows(self, places: np.ndarray) -> np.ndarray:
        """The table's rows at some places in the order."""
        return places if isinstance(self.order, slice) else self.order[places]

    def _within(self, pairs: np.ndarray) -> np.ndarray:
        """A flag for each two neighbours in the order, cleared where they have different ids."""
        pairs[self.edges[1:-1] - 1] = False
        return pairs


def printed(column: pa.Array) -> pa.DictionaryArray:
    """Ids as they look in print, so that spacing and Unicode forms do not tell them apart."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    text = pa.concat_arrays(
        [as_text(column.dictionary), pa.array([""] * bool(column.null_count), pa.string())]
    )
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(pc.replace_substring(text, "\xa0", " "), "NFC")
    indices = column.indices.cast(pa.int32())
    indices = indices.fill_null(len(text) - 1) if column.null_count else indices
    if len((merged := text.dictionary_encode()).dictionary) < len(text):
        indices, text = merged.indices.take(indices), merged.dictionary
    return pa.DictionaryArray.from_arrays(indices, text, safe=False)


def id_text(columns: list[pa.Array]) -> pa.Array:
    """Each row's id. Slashes join several columns, and their own are escaped."""
    parts = [printed(column).dictionary_decode() for column in columns]
    if len(parts) == 1:
        return parts[0]
    parts = [pc.replace_substring(pc.replace_substring(part, "\\", "\\\\"), "/", "\\/") for part in parts]
    return pc.binary_join_element_wise(*parts, "/")
