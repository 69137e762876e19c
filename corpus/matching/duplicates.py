"""Content keys under which copies of a series meet in a GROUP BY.

Key 0 hashes the values at float32 precision. Keys 1 and 2 hash the shape. For the series' n changes c,

    u = (c - mean(c)) / mean|c - mean(c)|        free of level, trend and scale
    p = floor(CELLS * (weights . u) / sqrt(n))   for 8 fixed rows of random weights

and the key is a hash of the length and the eight p. Rounding noise can push a copy across a grid line, so
there are two keys with independent weights. A series with too little shape to tell it from strangers (short,
constant, straight, a few spikes) repeats key 0 instead.
"""

import numpy as np

from corpus.jit import kernel
from corpus.matching.hashing import fixed_weights, scatter
from corpus.packed import Packed

SHAPE_KEYS = 2
DUPLICATE_KEYS = 1 + SHAPE_KEYS
PROJECTIONS_PER_KEY = 8  # each has about unit spread, so strangers share all once in over 2^80
CELLS = 1024  # grid lines per unit: copies meet if they agree within about 0.1% of a typical change
HASH_BLOCK = 1024  # values handled at once; the weights repeat from block to block
SHAPE_WEIGHTS = fixed_weights(SHAPE_KEYS * PROJECTIONS_PER_KEY, HASH_BLOCK)

FEWEST_SERIES_MOVES = 12  # with fewer real changes, unrelated series can have the same shape
SMALLEST_MOVE = 1 / 16  # of the typical change
MOVING_SHARE = 4  # one change in this many must be a move, or a few spikes dwarf all the rest
MISSING_CHANGE = 0.5  # the u of a change across a gap. It is not 0, so that the gaps are part of the shape
POSITION_STEP = 0xD1342543DE82EF95  # a large odd number, which gives each position a hash of its own

# Sizes relative to the values' magnitude:
FLOAT32_ERROR = 1e-7  # of rounding to float32, at most
FLOAT64_NOISE = 1e-12  # changes below it are the errors of a few operations in float64
COARSE_CHANGE, COARSE_RANGE = 1e-5, 1e-4  # below both, float32 keeps only a few digits of the variation


def duplicate_keys(packed: Packed) -> np.ndarray:
    """uint64 [series, 3]. Two series are copies if they agree in any one column."""
    return _keys(packed.values, packed.offsets, SHAPE_WEIGHTS)


@kernel
def _keys(values: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    keys = np.empty((len(offsets) - 1, DUPLICATE_KEYS), np.uint64)
    scratch, projections = np.empty(HASH_BLOCK), np.empty(len(weights))
    for series in range(len(keys)):
        x = values[offsets[series] : offsets[series + 1]]
        drift, typical_change, magnitude = _measure(x)
        # Where float32 would flatten the series, as with a unit sine on 1e9, all the bits count.
        all_bits = typical_change < COARSE_CHANGE * magnitude and _has_narrow_range(x)
        keys[series] = _value_key(x, all_bits, scratch)
        if typical_change > FLOAT64_NOISE * magnitude and _project(
            x, drift, typical_change, magnitude, weights, scratch, projections
        ):
            for number in range(SHAPE_KEYS):
                key = scatter(np.uint64(len(x)))
                for projection in projections[
                    number * PROJECTIONS_PER_KEY : (number + 1) * PROJECTIONS_PER_KEY
                ]:
                    key = scatter(key ^ np.uint64(np.int64(np.floor(projection * CELLS))))
                keys[series, 1 + number] = key
    return keys


@kernel
def _measure(x: np.ndarray) -> tuple[float, float, float]:
    """The drift mean(c), the typical change mean|c - drift| and the magnitude mean|x|, skipping gaps."""
    following, count, changes, magnitudes, deviations = x[1:], 0, 0.0, 0.0, 0.0
    for t in range(len(following)):
        change = np.float64(following[t]) - x[t]
        count += change == change
        changes += change if change == change else 0.0
        magnitudes += abs(np.float64(x[t])) if change == change else 0.0
    drift = changes / max(count, 1)
    for t in range(len(following)):
        change = np.float64(following[t]) - x[t]
        deviations += abs(change - drift) if change == change else 0.0
    return drift, deviations / max(count, 1), magnitudes / max(count, 1)


@kernel
def _has_narrow_range(x: np.ndarray) -> bool:
    low, high = np.nanmin(x), np.nanmax(x)
    return 0 < high - low < COARSE_RANGE * abs(high)


@kernel
def _value_key(x: np.ndarray, all_bits: bool, scratch: np.ndarray) -> np.uint64:
    """The sum of a hash of each value and its position. All NaNs count as one value, and so do 0 and -0."""
    key, bits = scatter(np.uint64(len(x))), scratch.view(np.uint64)
    for start in range(0, len(x), HASH_BLOCK):
        block = x[start : start + HASH_BLOCK]
        for t in range(len(block)):
            value = block[t]
            rounded = np.float64(np.float32(value))
            in_range = abs(rounded - value) <= FLOAT32_ERROR * abs(value)  # no overflow or underflow
            fits = in_range & (not all_bits)
            scratch[t] = np.inf if value != value else 0.0 if value == 0 else rounded if fits else value
        for t in range(len(block)):
            key += scatter(bits[t] + np.uint64(start + t) * np.uint64(POSITION_STEP))
    return key


@kernel
def _project(
    x: np.ndarray,
    drift: float,
    typical_change: float,
    magnitude: float,
    weights: np.ndarray,
    u: np.ndarray,
    projections: np.ndarray,
) -> bool:
    """Fill `projections`, and say whether the series has enough shape for them to identify it."""
    projections[:] = 0
    moves, changes, float32_values = 0, 0, 0
    gain, smallest_move = 1 / typical_change, SMALLEST_MOVE * typical_change
    for start in range(0, len(x) - 1, HASH_BLOCK):
        before, after = x[start:], x[start + 1 : start + 1 + HASH_BLOCK]
        for t in range(len(after)):
            change = np.float64(after[t]) - before[t]
            u[t] = (change - drift) * gain if change == change else MISSING_CHANGE
            changes += abs(change) > 0
            moves += (abs(change) > smallest_move) & (abs(change - drift) > smallest_move)
            float32_values += np.float32(after[t]) == after[t]
        for row in range(len(weights)):
            total = 0.0
            for t in range(len(after)):
                total += weights[row, t] * u[t]
            # From 0.5 to 1.5 for each block and row, so that blocks in another order give another key.
            factor = scatter(np.uint64(start + row)) / 2.0**64 + 0.5
            projections[row] += total * factor / np.sqrt(len(x))
    line_in_float32 = 2 * float32_values > len(x) and typical_change < 2 * FLOAT32_ERROR * magnitude
    return moves >= max(FEWEST_SERIES_MOVES, changes // MOVING_SHARE) and not line_in_float32
