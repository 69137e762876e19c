"""Content keys under which copies of a series meet in a GROUP BY.

Key 0 hashes the values at float32 precision. Keys 1 and 2 hash the shape: the changes, freed of drift
and scale, are projected on fixed random directions and rounded to a grid. Rounding noise can push a copy
across a grid line, so there are two independent grids. A series with too little shape to tell it from
strangers (short, constant, straight, a few spikes) repeats key 0 instead.
"""

import numpy as np

from corpus.jit import kernel
from corpus.packed import Packed

DUPLICATE_KEYS = 3
DIRECTIONS = 8  # per grid
CELLS = 1024  # grid lines per unit; a projection has about unit spread
FEWEST_MOVES = 12
BLOCK = 1024


@kernel
def mix(state: np.uint64) -> np.uint64:
    """The SplitMix64 step: a fixed bijection that scatters its input."""
    z = np.uint64(state) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def fixed_weights(rows: int, columns: int) -> np.ndarray:
    """Uniform weights of unit variance. Raw PCG64 output is the same in every numpy version."""
    bits = np.random.PCG64(rows * columns).random_raw((rows, columns))
    return (bits / 2.0**64 - 0.5) * np.sqrt(12)


WEIGHTS = fixed_weights(2 * DIRECTIONS, BLOCK)


def duplicate_keys(packed: Packed) -> np.ndarray:
    """uint64 [series, 3]. Two series are copies if they agree in any one column."""
    return _keys(packed.values, packed.offsets, WEIGHTS)


@kernel
def _keys(values: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    keys = np.empty((len(offsets) - 1, DUPLICATE_KEYS), np.uint64)
    scratch, projections = np.empty(BLOCK), np.empty(len(weights))
    for i in range(len(keys)):
        x = values[offsets[i] : offsets[i + 1]]
        drift, size, height = _measure(x)
        # Where float32 would flatten the series, as with a unit sine on 1e9, all the bits count.
        keys[i] = _value_key(x, size < 1e-5 * height and _varies_below_float32(x), scratch)
        if size > 1e-12 * height and _project(x, drift, size, height, weights, scratch, projections):
            for grid in range(2):
                key = mix(np.uint64(len(x)))
                for p in projections[grid * DIRECTIONS : (grid + 1) * DIRECTIONS]:
                    key = mix(key ^ np.uint64(np.int64(np.floor(p * CELLS))))
                keys[i, 1 + grid] = key
    return keys


@kernel
def _measure(x: np.ndarray) -> tuple[float, float, float]:
    """The mean change, the mean distance of the changes from it, and the mean magnitude of the values."""
    after, count, total, height, size = x[1:], 0, 0.0, 0.0, 0.0
    for t in range(len(after)):
        change = np.float64(after[t]) - x[t]
        count += change == change
        total += change if change == change else 0.0
        height += abs(np.float64(x[t])) if change == change else 0.0
    drift = total / max(count, 1)
    for t in range(len(after)):
        change = np.float64(after[t]) - x[t]
        size += abs(change - drift) if change == change else 0.0
    return drift, size / max(count, 1), height / max(count, 1)


@kernel
def _varies_below_float32(x: np.ndarray) -> bool:
    low, high = np.nanmin(x), np.nanmax(x)
    return 0 < high - low < 1e-4 * abs(high)


@kernel
def _value_key(x: np.ndarray, all_bits: bool, scratch: np.ndarray) -> np.uint64:
    key, bits = mix(np.uint64(len(x))), scratch.view(np.uint64)
    for start in range(0, len(x), BLOCK):
        block = x[start : start + BLOCK]
        for t in range(len(block)):
            value = block[t]
            rounded = np.float64(np.float32(value))
            fits = (not all_bits) & (abs(rounded - value) <= 1e-7 * abs(value))  # no overflow or underflow
            scratch[t] = np.inf if value != value else 0.0 if value == 0 else rounded if fits else value
        for t in range(len(block)):
            key += mix(bits[t] + np.uint64(start + t) * np.uint64(0xD1342543DE82EF95))
    return key


@kernel
def _project(
    x: np.ndarray,
    drift: float,
    size: float,
    height: float,
    weights: np.ndarray,
    scratch: np.ndarray,
    projections: np.ndarray,
) -> bool:
    """Fill `projections`, and say whether the series has enough shape for them to identify it."""
    projections[:] = 0
    moves, changes, singles, gain = 0, 0, 0, 1 / size
    for start in range(0, len(x) - 1, BLOCK):
        before, after = x[start:], x[start + 1 : start + 1 + BLOCK]
        for t in range(len(after)):
            change = np.float64(after[t]) - before[t]
            scratch[t] = (change - drift) * gain if change == change else 0.5
            changes += abs(change) > 0
            moves += (abs(change) > size / 16) & (abs(change - drift) > size / 16)
            singles += np.float32(after[t]) == after[t]
        for d in range(len(weights)):
            total = 0.0
            for t in range(len(after)):
                total += weights[d, t] * scratch[t]
            # A factor per block and direction, so that blocks in another order give another key.
            factor = mix(np.uint64(start + d)) / 2.0**64 + 0.5
            projections[d] += total * factor / np.sqrt(len(x))
    only_rounding = 2 * singles > len(x) and size < 2e-7 * height  # a straight line in float32
    return moves >= max(FEWEST_MOVES, changes // 4) and not only_rounding
