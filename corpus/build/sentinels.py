"""Counting and removing the codes for "no reading" in a batch of series."""

from typing import NamedTuple

import numpy as np

from corpus.packed import Packed
from corpus.sentinels import as_codes, sentinels_in


class Sentinels(NamedTuple):
    code: np.ndarray  # each series' most frequent one, or NaN
    points: np.ndarray  # how many hold any
    cleaned: Packed  # with gaps in their place


def find_sentinels(packed: Packed, numeric: np.ndarray) -> Sentinels:
    """Only the `numeric` series are searched: the codes of categories mean something else."""
    code, points, values = np.full(len(numeric), np.nan), np.zeros(len(numeric), np.int64), packed.values
    filled = np.flatnonzero(np.diff(packed.offsets))
    extremes = np.array([extreme.reduceat(values, packed.offsets[filled]) for extreme in (np.fmin, np.fmax)])
    for row in filled[numeric[filled] & ~np.isnan(as_codes(extremes)).all(0)]:
        span = slice(*packed.offsets[row : row + 2])
        codes = sentinels_in(values[span])
        if (found := ~np.isnan(codes)).any():
            kinds, counts = np.unique(codes[found], return_counts=True)
            code[row], points[row] = kinds[counts.argmax()], counts.sum()
            values = values.copy() if values is packed.values else values
            values[span][found] = np.nan
    return Sentinels(code, points, packed if values is packed.values else Packed(values, packed.offsets))
