"""What one pass over a series tells: the precision it needs, its range and its zeros."""

import numpy as np
import pyarrow as pa

from corpus.jit import kernel
from corpus.packed import Packed


def needs_float64(packed: Packed) -> np.ndarray:
    """Per series: whether float32 would overflow, or distort over 5% of the changes by over 1%."""
    if packed.values.dtype == np.float32:
        return np.zeros(len(packed), bool)
    return _needs_float64(packed.values, packed.offsets)


@kernel
def _needs_float64(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    needed = np.zeros(len(offsets) - 1, np.bool_)
    for i in range(len(needed)):
        changes, distorted, last, last_error = 0, 0, np.nan, 0.0
        for value in values[offsets[i] : offsets[i + 1]]:
            if value == value:
                error = np.float64(np.float32(value)) - value
                needed[i] |= np.isinf(error)
                changes += abs(value - last) > 0
                distorted += abs(error - last_error) > 0.01 * abs(value - last)
                last, last_error = value, error
        needed[i] |= distorted > 0.05 * changes
    return needed


def describe(packed: Packed) -> dict[str, pa.Array]:
    """The catalog's columns that need no more than counting. What does not exist is NULL."""
    length = np.diff(packed.offsets)
    missing, zeros, low, high = _count(packed.values, packed.offsets)
    empty = missing == length
    return {
        "length": pa.array(length),
        "missing": pa.array(missing),
        "minimum": pa.array(low, mask=empty),
        "maximum": pa.array(high, mask=empty),
        "zero_share": pa.array((zeros / np.maximum(length - missing, 1)).astype(np.float32), mask=empty),
    }


@kernel
def _count(values: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    size = len(offsets) - 1
    missing, zeros = np.empty(size, np.int64), np.empty(size, np.int64)
    lows, highs = np.empty(size), np.empty(size)
    for i in range(size):
        x = values[offsets[i] : offsets[i + 1]]
        absent, zero, low, high = 0, 0, np.inf, -np.inf
        for t in range(len(x)):
            absent += x[t] != x[t]
            zero += x[t] == 0
            low = x[t] if x[t] < low else low
            high = x[t] if x[t] > high else high
        missing[i], zeros[i], lows[i], highs[i] = absent, zero, low, high
    return missing, zeros, lows, highs
