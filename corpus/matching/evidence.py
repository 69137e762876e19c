"""How many bits of evidence an aligned stretch gives that one series is a copy of the other.

A value of the benchmark is a surprise as far as its own past does not predict it:

    surprise[t] = min(|change|, |change - the change before|, |change - the change one cycle away|)
    bits        = sum over t of log2(surprise[t] / resolution), where surprise[t] > resolution

so flat runs, straight lines and cycles give nothing. The resolution is how closely the two series agree.
Independent series disagree by at least their own surprises, and so gather no bits.
"""

import numpy as np

from corpus.jit import inlined, kernel, variable
from corpus.matching.alignment import REACH, Aligned, grow
from corpus.matching.hashing import scatter
from corpus.matching.views import Side, room, value_at

ENOUGH = 64.0  # bits for a copy. 300B points make under 2^40 look-ups, so this leaves a wide margin
FIRST_REACH, FIRST_ENOUGH = 40, ENOUGH / 8  # a short first trial, which most false pairs fail cheaply
EXACT = 1e-4  # a stretch's error that float32 alone can cause

FLAT = 1e-3  # times the tolerance: a smaller change is a rounding error
OUTLIER = 1.5  # times the tolerance: a value that the final line misses by more disagrees
FEWEST_MOVING = 8  # values with any surprise: fewer cannot measure the noise
TELLING, CLEAR = 2, 6  # times the noise: a surprise that probably is not noise, and one that surely is not
FEWEST_TELLING = 3  # one moving value in this many must be telling, or the two merely share a smooth curve
VISIBLE_NOISE = 1 / 20  # times the tolerance: above it, the series differ by more than rounding errors
OUTLIER_COST, UNTELLING_COST = 4.0, 0.5  # bits against a copy
PATCH_COST = 2.5  # of an outlier in a patched copy, where one value in five is expected to be one
MOST_BITS = 10.0  # from one value, so that a few shared spikes prove nothing
MOST_TIMING_BITS = 4.0  # for the moment at which a flat run ends
PATTERN_BITS = 13  # 8,192 slots for the at most 1,025 patterns of a stretch, so few collide
CLEARLY_BETTER = 0.9  # a longer cycle must leave under this share of the error, or every multiple would win


@kernel
def evidence(corpus: Side, benchmark: Side, patched: bool, aligned: Aligned) -> tuple[float, int]:
    """The bits for a copy around the anchors, and for how many values after them the sides agree."""
    bits, last = 0.0, 0
    for reach, enough in ((FIRST_REACH, FIRST_ENOUGH), (REACH, ENOUGH)):
        stretch = grow(corpus, benchmark, reach, patched, aligned)
        if stretch.last - stretch.first < FEWEST_MOVING:
            break
        first, last = stretch.first, stretch.last
        x = aligned.corpus[REACH + first : REACH + last + 1]
        y = aligned.benchmark[REACH + first : REACH + last + 1]
        bits = _bits(x, y, stretch.tolerance, y[:0], patched)
        exact = not stretch.error > EXACT
        if bits >= enough and not exact:  # only now is the search for a cycle worth its time
            cycle = _cycle_changes(benchmark, reach)[reach + first : reach + last + 1]
            bits = min(bits, _bits(x, y, stretch.tolerance, cycle * stretch.scale, patched))
        # A long, exact agreement goes on without bits: the series may be sparse, and say more further out.
        if bits < enough and not (exact and max(-first, last) >= reach // 2):
            break
    return bits, last


@kernel
def _bits(x: np.ndarray, y: np.ndarray, tolerance: float, cycle: np.ndarray, patched: bool) -> float:
    """The evidence that x copies y. `cycle` holds y's change one cycle away from each value, or is empty."""
    flat = FLAT * tolerance
    surprises, moving, outliers, squared_misfit = _surprises(x, y, tolerance, cycle, patched)
    if moving < FEWEST_MOVING:
        return 0.0
    noise = max(np.sqrt(squared_misfit / (moving - 2)), flat)
    telling, smallest_clear = 0, np.inf
    for surprise in surprises:
        telling += 1 if surprise > TELLING * noise else 0
        smallest_clear = min(smallest_clear, surprise) if surprise > CLEAR * noise else smallest_clear
    if FEWEST_TELLING * telling < moving and not len(cycle):
        return 0.0
    # Small counts agree exactly by chance. So the smallest step in the data is worth 2 bits at most.
    resolution = max(TELLING * noise, smallest_clear / 4 if smallest_clear < np.inf else 0.0)

    bits = -(PATCH_COST if patched else OUTLIER_COST) * outliers
    if noise > VISIBLE_NOISE * tolerance:
        bits -= UNTELLING_COST * (moving - telling)
    seen, pattern, previous = np.zeros(2**PATTERN_BITS, np.bool_), np.uint64(0), 0
    for t in range(2, len(x)):
        if surprises[t] > resolution:
            gain = np.log2(surprises[t] / resolution)
            pattern = _next_pattern(pattern, t - previous, gain, y[t] > y[t - 1])
            slot = scatter(pattern) >> np.uint64(64 - PATTERN_BITS)
            if abs(y[t - 1] - y[t - 2]) <= flat:
                gain += min(np.log2(t - previous), MOST_TIMING_BITS)
            bits += 0.0 if seen[slot] else min(gain, MOST_BITS)  # a pattern counts only the first time
            seen[slot], previous = True, t
    return bits


@kernel
def _surprises(
    x: np.ndarray, y: np.ndarray, tolerance: float, cycle: np.ndarray, patched: bool
) -> tuple[np.ndarray, int, int, float]:
    """Each value's surprise; how many values move, and how many are outliers; the former's squared misfit.

    A surprise is measured on three values, so an outlier also cancels those of the two values after it.
    A patched copy would have few left. There, a surprise is at most the change since the sides last agreed.
    """
    surprises, flat = np.zeros(len(x)), FLAT * tolerance
    moving, outliers, squared_misfit, last_outlier = 0, 0, 0.0, -2
    agreed = y[1]
    for t in range(2, len(x)):
        change, misfit = y[t] - y[t - 1], abs(x[t] - y[t])
        bend = abs(change - (y[t - 1] - y[t - 2]))
        if misfit > OUTLIER * tolerance:
            outliers, last_outlier = outliers + 1, t
            continue
        if misfit != misfit:
            continue
        size, agreed = min(abs(change), abs(y[t] - agreed)) if patched else abs(change), y[t]
        if bend > flat and size > flat and (patched or t > last_outlier + 2):
            moving, squared_misfit = moving + 1, squared_misfit + misfit * misfit
            surprises[t] = min(size, bend)
            if len(cycle) and abs(change - cycle[t]) < surprises[t]:
                surprises[t] = abs(change - cycle[t])
    return surprises, moving, outliers, squared_misfit


@inlined
def _next_pattern(pattern: np.uint64, wait: int, gain: float, rising: bool) -> np.uint64:
    """A pattern is the last four surprises, each as a 16-bit hash of its wait, its size and its direction."""
    size = int(3 * gain + 0.5)  # in thirds of a bit, so that a noisy repeat is mostly recognised
    event = scatter(np.uint64(wait << 12) + np.uint64(size << 1 | rising))
    return pattern << np.uint64(16) | event >> np.uint64(48)


@kernel
def _cycle_changes(side: Side, reach: int) -> np.ndarray:
    """For each value from -reach to reach, the change one cycle earlier, or else later; NaN where unknown.

    The cycle is the lag, of those that fit three times, at which the changes differ least from themselves.
    """
    first, last = max(-reach, 1 - room(side, variable(-1))), min(reach, room(side, variable(1)))
    changes = np.empty(last - first + 1)
    for t in range(len(changes)):
        changes[t] = value_at(side, first + t) - value_at(side, first + t - 1)
    period, least_error = 0, np.inf
    for lag in range(2, len(changes) // 3):
        later, total, count = changes[lag:], 0.0, 0
        for t in range(len(later)):
            difference = abs(later[t] - changes[t])
            total += difference if difference == difference else 0.0
            count += difference == difference
        if total / count < CLEARLY_BETTER * least_error:
            period, least_error = lag, total / count
    cycle = np.full(2 * reach + 1, np.nan)
    for t in range(len(changes) if period else 0):
        cycle[reach + first + t] = changes[t - period if t >= period else t + period]
    return cycle
