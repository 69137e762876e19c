"""Looking at a column's cells: their kind, which are filled, and which are equal."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.options import ReadOptions

Columns = dict[str, pa.Array]

MISSING = frozenset({
    "", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing", "empty",
    "no data", "nodata", "n.d.", "unknown", "unavailable", "not available", "undefined", "n/e", "nd", "***",
    "?", "-", "--", "---", ".", "..", "...", ":", "\u2013", "\u2014", "\\n",
    "#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?",
})  # fmt: skip
TEXT_TYPES = {kind.id for kind in (pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string()))}


class BadCell(UserError):
    """A cell that cannot be read. The row tells which of several joined files is at fault."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


def missing_words(options: ReadOptions) -> frozenset[str]:
    return MISSING | {word.strip().lower() for word in options.missing_values}


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    """Plain or dictionary-encoded. Dictionaries of anything else are decoded when they are read."""
    return kind.id in TEXT_TYPES


def plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def as_text(column: pa.Array) -> pa.Array:
    """The cells as they look in print."""
    return pc.utf8_trim_whitespace(plain(column).cast(pa.string())).fill_null("")


def blanked(column: pa.Array, options: ReadOptions) -> pa.Array:
    """Trimmed text with nulls for the words that mean "missing"."""
    column = pc.utf8_trim_whitespace(plain(column))
    missing = pc.is_in(pc.ascii_lower(column), pa.array(sorted(missing_words(options)), column.type))
    return pc.if_else(missing, None, column)


def filled(column: pa.Array, options: ReadOptions) -> np.ndarray:
    column = blanked(column, options) if is_text(column.type) else column
    return ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def spread(column: pa.Array, count: int) -> pa.Array:
    """Up to so many cells, evenly spaced."""
    return plain(column.take(np.linspace(0, len(column) - 1, min(len(column), count)).astype(np.int64)))


def sample(column: pa.Array, options: ReadOptions, count: int) -> pa.Array:
    """Up to so many filled cells of a text column, from all over it."""
    cells = blanked(spread(column, 10 * count), options).drop_null()
    if len(cells) < count <= len(column):
        cells = blanked(column, options).drop_null()
    return spread(cells, count)


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless every cell is of that kind."""
    try:
        column[:16].cast(kind)  # a failing cast words an error for every cell, so fail early
        return column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def whole_numbers(column: pa.Array) -> np.ndarray | None:
    """The filled cells, if there are some and all are whole numbers."""
    if is_text(column.type):
        text = as_text(column)
        column = cast(text.filter(pc.not_equal(text, "")), pa.float64())
    if column is None or not is_numeric(column.type):
        return None
    numbers = cast(column.drop_null(), pa.int64())
    return numbers.to_numpy() if numbers is not None and len(numbers) else None


def has_fractions(column: pa.Array) -> bool:
    return bool(pc.match_substring_regex(as_text(column), r"[.,]\d*[1-9]").true_count)


def encode(column: pa.Array | np.ndarray) -> tuple[np.ndarray, int]:
    """A code for each cell, numbered in order of first appearance, and how many codes there are."""
    if isinstance(column, pa.Array):
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        column = (column.indices.fill_null(-1) if column.null_count else column.indices).to_numpy()
    changes = column[1:] != column[:-1]
    if 0 < np.count_nonzero(changes) < len(column) // 8:  # long runs, as of a table sorted by id
        heads = np.r_[0, np.flatnonzero(changes) + 1]
        codes, distinct = pd.factorize(column[heads])
        return np.repeat(codes.astype(np.int32), np.diff(heads, append=len(column))), len(distinct)
    highest = np.maximum.accumulate(column)
    if column[0] == 0 and column.min() == 0 and (highest[1:] - highest[:-1]).max(initial=0) <= 1:
        return column, int(highest[-1]) + 1  # most dictionaries are in that order already
    codes, distinct = pd.factorize(column)
    return codes, len(distinct)


def distinct(*columns: pa.Array | np.ndarray) -> int:
    """How many different rows the columns have."""
    codes, count = encode(columns[0])
    for column in columns[1:]:
        more, width = encode(column)
        codes, count = encode(codes.astype(np.int64) * width + more)
    return count
