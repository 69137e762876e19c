"""Decide whether two series that share a fingerprint are copies.

The shared window is grown in both directions for as long as corpus = scale * benchmark + shift holds.
The stretch is a copy if it carries enough evidence, in bits: a point counts as far as it surprises
(it continues neither a flat run nor a straight line, and repeats no earlier pattern) by more than the
two series disagree. Independent series disagree by at least their own surprises, and so gather none.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, kernel
from corpus.matching.duplicates import mix
from corpus.matching.fingerprints import HALF, SPAN, STEP

ENOUGH = 64.0  # bits
GLANCE, REACH = 40, 512  # points on either side that are weighed, at first and in the end
EXACT = 1e-4  # an error that float32 alone can cause
PATIENCE = 16  # growth stops when misses (3 each) outweigh hits (1 each) by this much


class Side(NamedTuple):
    """A view of a series, counted from the point at `anchor`."""

    values: np.ndarray
    resampling: np.int64  # which view
    anchor: np.int64


class Stretch(NamedTuple):
    first: int  # offsets from the anchors, in values of the views; both ends included
    last: int
    scale: float
    shift: float
    error: float  # root mean square of the misfit, over the deviation of the stretch
    tolerance: float


@inlined
def value_at(values: np.ndarray, start: int, span: int) -> float:
    """The mean of the observed points among `span`."""
    if span == 1:
        return np.float64(values[np.uint64(start)])
    total, seen = 0.0, 0
    for t in range(span):
        value = values[np.uint64(start + t)]
        total += value if value == value else 0.0
        seen += value == value
    return total / seen


@inner
def grow(corpus: Side, benchmark: Side, reach: int, pairs: np.ndarray) -> Stretch:
    """The stretch around the anchors where the sides agree; empty if even the shared window does not.

    `pairs` [2, 2 * REACH + 1] receives the values within REACH of the anchors.
    """
    xs, x_step, x_span = corpus.values, STEP[corpus.resampling], SPAN[corpus.resampling]
    ys, y_step, y_span = benchmark.values, STEP[benchmark.resampling], SPAN[benchmark.resampling]
    x0, y0, n, sx, sy, sxx, sxy, syy, bends = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    before = latest = 0.0
    for j in range(-HALF, HALF + 1):
        x = value_at(xs, corpus.anchor + j * x_step, x_span)
        y = value_at(ys, benchmark.anchor + j * y_step, y_span)
        if x != x or y != y:
            pairs[0, REACH + j] = pairs[1, REACH + j] = np.nan
            continue
        x0, y0 = (x0, y0) if n else (x, y)  # sums about the first point keep their precision
        x, y = x - x0, y - y0
        pairs[0, REACH + j], pairs[1, REACH + j] = x, y
        bends += abs(x - 2 * latest + before) / (2 * HALF - 1) if n >= 2 else 0.0
        n, sx, sy, sxx, sxy, syy = n + 1, sx + x, sy + y, sxx + x * x, sxy + x * y, syy + y * y
        before, latest = latest, x
    scale = (sxy - sx * sy / n) / (syy - sy * sy / n)
    noise = np.sqrt(max(sxx - sx * sx / n - scale * (sxy - sx * sy / n), 0.0) / (n - 2))
    if not (noise < 0.25 * bends and n >= 6):
        return Stretch(0, 0, 0.0, 0.0, 0.0, 0.0)
    tolerance, first, last = max(4 * noise, 0.02 * bends), -HALF, HALF
    for direction in (1, -1):
        if direction == 1:
            room = min(
                (len(xs) - x_span - corpus.anchor) // x_step, (len(ys) - y_span - benchmark.anchor) // y_step
            )
        else:
            room = min(corpus.anchor // x_step, benchmark.anchor // y_step)
        debt, latest = 0, pairs[1, REACH + direction * HALF]
        for distance in range(HALF + 1, min(room, reach) + 1):
            j = direction * distance
            x = value_at(xs, corpus.anchor + j * x_step, x_span) - x0
            y = value_at(ys, benchmark.anchor + j * y_step, y_span) - y0
            if distance <= REACH:
                pairs[0, REACH + j], pairs[1, REACH + j] = x, y
            if x != x or y != y:
                continue
            mean_x, mean_y = sx / n, sy / n
            spread = syy - sy * mean_y
            miss = x - mean_x - (sxy - sx * mean_y) / spread * (y - mean_y)
            if miss**2 > tolerance**2 * (1 + (y - mean_y) ** 2 / spread):  # a prediction interval
                debt += 3
                if debt >= PATIENCE:
                    break
                continue
            n, sx, sy, sxx, sxy, syy = n + 1, sx + x, sy + y, sxx + x * x, sxy + x * y, syy + y * y
            debt, latest = max(debt - (y != latest), 0), y  # a shared flat run makes up for no miss
            if debt == 0:
                first, last = min(first, j), max(last, j)
    scale = (sxy - sx * sy / n) / (syy - sy * sy / n)
    error = np.sqrt(max(1 - scale * (sxy - sx * sy / n) / (sxx - sx * sx / n), 0.0))
    shift = (sx - scale * sy) / n
    for j in range(REACH + max(first, -REACH), REACH + min(last, REACH) + 1):
        pairs[1, j] = scale * pairs[1, j] + shift
    return Stretch(first, last, scale, x0 + shift - scale * y0, error, tolerance)


@kernel
def evidence(corpus: Side, benchmark: Side, pairs: np.ndarray) -> tuple[float, int]:
    """Bits for a copy around the anchors, and how far to the right the sides agree.

    A glance dismisses most strangers. Exact agreement passes it even without bits: the series may be sparse.
    """
    bits, last = 0.0, 0
    for reach, enough in ((GLANCE, ENOUGH / 8), (REACH, ENOUGH)):
        stretch = grow(corpus, benchmark, reach, pairs)
        if stretch.last == 0:
            break
        first, last = stretch.first, stretch.last
        x, y = pairs[0, REACH + first : REACH + last + 1], pairs[1, REACH + first : REACH + last + 1]
        bits = _bits(x, y, stretch.tolerance, y[:0])
        if bits >= enough and stretch.error > EXACT:  # strangers share daily and weekly cycles too
            cycle = _cycle(benchmark, reach)[reach + first : reach + last + 1]
            bits = min(bits, _bits(x, y, stretch.tolerance, cycle * stretch.scale))
        if bits < enough and (stretch.error > EXACT or max(-first, last) < reach // 2):
            break
    return bits, last


@kernel
def _bits(x: np.ndarray, y: np.ndarray, tolerance: float, cycle: np.ndarray) -> float:
    """`cycle` holds the change that the benchmark's cycle predicts at each point, or is empty."""
    surprises, flat = np.zeros(len(x)), 1e-3 * tolerance
    moving, misses, squares, missed = 0, 0, 0.0, -2
    for t in range(2, len(x)):
        change, miss = y[t] - y[t - 1], abs(x[t] - y[t])
        bend = abs(change - (y[t - 1] - y[t - 2]))
        if miss > 1.5 * tolerance:
            misses, missed = misses + 1, t
        elif bend > flat and abs(change) > flat and miss == miss and t > missed + 2:
            moving, squares, surprises[t] = moving + 1, squares + miss * miss, min(abs(change), bend)
            if len(cycle) and abs(change - cycle[t]) < surprises[t]:
                surprises[t] = abs(change - cycle[t])
    if moving < 8:
        return 0.0
    noise, finest, telling = max(np.sqrt(squares / (moving - 2)), flat), np.inf, 0
    for surprise in surprises:
        finest = min(finest, surprise) if surprise > 6 * noise else finest
        telling += 1 if surprise > 2 * noise else 0
    if 3 * telling < moving and not len(cycle):
        return 0.0
    # Agreement cannot be finer than the data: small counts agree exactly by chance.
    resolution = max(2 * noise, finest / 4 if finest < np.inf else 0.0)
    seen, bits, previous, pattern = np.zeros(8192, np.bool_), -4.0 * misses, 0, np.uint64(0)
    if noise > tolerance / 20:  # where the sides visibly differ, each point that tells nothing counts against
        bits -= 0.5 * (moving - telling)
    for t in range(2, len(x)):
        if surprises[t] > resolution:
            gain = np.log2(surprises[t] / resolution)
            event = mix(np.uint64((t - previous) * 4096 + int(3 * gain + 0.5) * 2 + (y[t] > y[t - 1])))
            pattern = pattern << np.uint64(16) | event >> np.uint64(48)  # the last four events
            slot = mix(pattern) >> np.uint64(51)
            if abs(y[t - 1] - y[t - 2]) <= flat:  # when a flat run ends is a surprise too
                gain += min(np.log2(t - previous), 4.0)
            bits += 0.0 if seen[slot] else min(gain, 10.0)
            seen[slot], previous = True, t
    return bits


@kernel
def _cycle(side: Side, reach: int) -> np.ndarray:
    """For each point within reach, the change one cycle away; the cycle is the lag that repeats best."""
    step, span = STEP[side.resampling], SPAN[side.resampling]
    first = max(-reach, 1 - int(side.anchor) // step)
    changes = np.empty(min(reach, (len(side.values) - span - side.anchor) // step) - first + 1)
    for t in range(len(changes)):
        start = side.anchor + (first + t) * step
        changes[t] = value_at(side.values, start, span) - value_at(side.values, start - step, span)
    season, least, cycle = 0, np.inf, np.full(2 * reach + 1, np.nan)
    for lag in range(2, len(changes) // 3):
        later, total, count = changes[lag:], 0.0, 0
        for t in range(len(later)):
            difference = abs(later[t] - changes[t])
            total += difference if difference == difference else 0.0
            count += difference == difference
        if total / count < 0.9 * least:  # a multiple must be clearly better than the cycle itself
            season, least = lag, total / count
    for t in range(len(changes) if season else 0):
        cycle[reach + first + t] = changes[t - season if t >= season else t + season]
    return cycle
