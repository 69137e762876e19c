"""Codes for "no reading", such as -9999, among a series' values.

A code is also an ordinary number: 999 may be a price. So it counts as a sentinel only if it lies outside the
series' other values, by more than they spread and by more than half its own size; or if it is negative and
they are not.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, kernel
from corpus.packed import Packed

# Codes for "no reading" in common loggers and archives; 9.96921e36 is netCDF's fill value.
SENTINELS = np.array(
    [
        *(sign * nines for sign in (-1, 1) for nines in (999, 999.9, 9999, 9999.9, 99999, 999999)),
        *(-99, -99.9, -99.99, -999.25, -999.99, -32768, 32767, 65535, -(2**31), 2**31 - 1, 1e20, 9.96921e36),
    ]
)
FLOAT32_ROUNDING = 1e-7


class Sentinels(NamedTuple):
    code: np.ndarray  # each series' most frequent one, or NaN
    points: np.ndarray  # how many hold any
    cleaned: Packed  # with gaps in their place


def find_sentinels(packed: Packed, numeric: np.ndarray) -> Sentinels:
    """Only the `numeric` series are searched: the codes of categories mean something else."""
    code, count, places = _find(packed.values, packed.offsets, numeric)
    if not len(places):
        return Sentinels(code, count, packed)
    values = packed.values.copy()
    values[places] = np.nan
    return Sentinels(code, count, Packed(values, packed.offsets))


@kernel
def _find(values: np.ndarray, offsets: np.ndarray, numeric: np.ndarray) -> tuple[np.ndarray, ...]:
    codes, counts = np.full(len(numeric), np.nan), np.zeros(len(numeric), np.int64)
    places, found = np.empty(len(values), np.int64), 0  # its pages are touched only where there are some
    for i in np.flatnonzero(numeric):
        x, low, high = values[offsets[i] : offsets[i + 1]], np.inf, -np.inf
        for t in range(len(x)):
            low, high = x[t] if x[t] < low else low, x[t] if x[t] > high else high
        if _number_of(low) < 0 and _number_of(high) < 0:
            continue
        low, high = np.inf, -np.inf
        for value in x:
            if value == value and _number_of(value) < 0:
                low, high = min(low, value), max(high, value)
        tally = np.zeros(len(SENTINELS), np.int64)
        for t in range(len(x) if low <= high else 0):
            if max(low - x[t], x[t] - high) > max(high - low, abs(x[t]) / 2) or x[t] < 0 <= low:
                tally[_number_of(x[t])] += 1
                places[found], found = offsets[i] + t, found + 1
        if tally.any():
            codes[i], counts[i] = SENTINELS[tally.argmax()], tally.sum()
    return codes, counts, places[:found].copy()


@inlined
def _number_of(value: float) -> int:
    """The value's index in SENTINELS, or -1."""
    for number in range(len(SENTINELS)):
        if abs(value - SENTINELS[number]) <= FLOAT32_ROUNDING * abs(SENTINELS[number]):
            return number
    return -1
