"""Copies of whole benchmark series that are too short or too sparse for any stretch to prove it.

A few sales in 51 months give too little evidence for an alignment. But if all 51 values agree from first to
last, it is the same series. So these copies are found as duplicates are, by their keys.
"""

from dataclasses import dataclass

import numpy as np

from corpus.jit import kernel
from corpus.matching.duplicates import DUPLICATE_KEYS, duplicate_keys
from corpus.matching.evidence import ENOUGH
from corpus.matching.search import HIT
from corpus.packed import Packed

FEWEST_BENDS = 7  # a spike has three, so more than two spikes; flat runs and straight lines have none
SMALLEST_BEND = 0.02  # of the slopes on either side: less is the rounding of a straight line


@dataclass(frozen=True, eq=False)
class WholeSeries:
    keys: np.ndarray  # duplicate keys, sorted
    owners: np.ndarray  # the benchmark series of each key
    lengths: np.ndarray  # only corpus series of these lengths need keys

    @staticmethod
    def keys_of(values: np.ndarray) -> np.ndarray:
        """The keys of one benchmark series, or zeros if it has too little shape to call anything its copy."""
        if _bends(values) < FEWEST_BENDS:
            return np.zeros(DUPLICATE_KEYS, np.uint64)
        return duplicate_keys(Packed(values, np.array([0, len(values)])))[0]

    @classmethod
    def build(cls, keys: list[np.ndarray], lengths: np.ndarray) -> "WholeSeries":
        distinct, first = np.unique(np.array(keys, np.uint64), return_index=True)
        return cls(distinct, first // DUPLICATE_KEYS, np.unique(lengths))

    def search(self, packed: Packed, among: np.ndarray, benchmark: Packed) -> np.ndarray:
        """Hits for those series `among` that are a benchmark series from end to end."""
        among = among[np.isin(np.diff(packed.offsets)[among], self.lengths)]
        keys = duplicate_keys(Packed.of([packed[i] for i in among]))
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        equal = self.keys[places] == keys
        rows = np.flatnonzero(equal.any(1))
        hits = np.zeros(len(rows), HIT)
        hits["series"] = among[rows]
        hits["benchmark_series"] = self.owners[places[rows, equal[rows].argmax(1)]]
        hits["evidence"] = ENOUGH  # the width of a key
        for hit in hits:
            x = packed[hit["series"]].astype(np.float64)
            y = benchmark[hit["benchmark_series"]].astype(np.float64)
            x_mean, y_mean = np.nanmean(x), np.nanmean(y)
            scale = np.nansum((x - x_mean) * (y - y_mean)) / np.nansum((y - y_mean) ** 2)
            hit["last"], hit["scale"], hit["shift"] = len(x) - 1, scale, x_mean - scale * y_mean
            hit["error"] = np.nanstd(x - scale * y) / np.nanstd(x)
        return hits


@kernel
def _bends(x: np.ndarray) -> int:
    """The number of points at which the slope changes, counted up to FEWEST_BENDS."""
    count = 0
    for t in range(2, len(x)):
        change, previous = x[t] - x[t - 1], x[t - 1] - x[t - 2]
        count += abs(change - previous) > SMALLEST_BEND * (abs(change) + abs(previous))
        if count == FEWEST_BENDS:
            break
    return count
