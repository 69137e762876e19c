"""Ways in which effects depart from a fixed sum, as terms for a second fit.

Of the sum: a bend in it, as in a supply curve; and a larger size when the level is high. Of each pair of the
largest effects: their product. Of each of those: another size, always or of late; a larger one at busy times;
and a larger one at some times of the day.
"""

from functools import lru_cache
from itertools import accumulate

import numpy as np

from corpus.jit import inner
from kairos.regression.terms import smoothed
from kairos.regression.whitening import filled, standardise

MAIN_HURDLE, HURDLE = 0.5, 1.0  # see ridge.py
RECENT_SHARE = 0.15  # of the history: the memory of the term that lets an effect's size drift
KNOTS = 3  # of the bend: at the median, and a deviation to each side


def interactions(
    effects: np.ndarray, target: np.ndarray, left: np.ndarray, period: int, day: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, edges and hurdles, as `fit_ridge` takes them.

    `effects` are the sum and then the largest ones. `left` is the target without them, NaN where missing.
    """
    (count, length), points = effects.shape, len(target)
    phase, factors, edges, hurdles = _layout(count - 1, points, length, period, day if day > 1 else period)
    if period > 1:
        factors, profile = factors.copy(), np.empty(period, np.float32)
        counts = np.bincount(phase[:points], np.isfinite(left), period)
        standardise(np.bincount(phase[:points], target, period) / (counts + 1), profile)
        factors[2] = profile[phase]
    level = np.empty(points, np.float32)
    standardise(smoothed(filled(left, period), [max(2 * period, 16)])[0].astype(np.float64), level)
    effects = effects - np.partition(effects[:, :points], points // 2)[:, points // 2, None]  # medians
    deviation = standardise(effects[0, :points].astype(np.float64), np.empty(points, np.float32)) + 1e-9
    features = np.empty((edges[-1], length), np.float32)
    _multiply(effects, np.float32(deviation), level, factors, features)
    return features, edges, hurdles


@lru_cache(maxsize=32)
def _layout(largest: int, points: int, length: int, period: int, cycle: int) -> tuple[np.ndarray, ...]:
    """Each step's phase; what each effect is multiplied by, with a row for the profile; edges and hurdles."""
    time = np.arange(length, dtype=np.float32)
    ones, recent = np.ones_like(time), np.exp(np.minimum(time - points, 0) / (RECENT_SHARE * points))
    waves = [wave(time * (2 * np.pi * k / cycle)) for k in (1, 2) for wave in (np.sin, np.cos)]
    own = [[ones], [recent], *[[ones]] * (period > 1), *[waves] * (cycle > 4)]  # four waves need five phases
    shared = [KNOTS, 1, *[1] * (largest * (largest - 1) // 2)]
    edges = np.array([0, *accumulate(shared + list(map(len, own)) * largest)])
    hurdles = np.array([HURDLE] * len(shared) + [MAIN_HURDLE, *[HURDLE] * (len(own) - 1)] * largest)
    return np.arange(length) % period, np.concatenate(own), edges, hurdles


@inner
def _multiply(
    effects: np.ndarray, deviation: float, level: np.ndarray, factors: np.ndarray, features: np.ndarray
) -> None:
    total, row = effects[0], KNOTS + 1
    for time in range(len(total)):
        for knot in range(KNOTS):
            features[knot, time] = abs(total[time] - (knot - 1) * deviation)
        # The level is from earlier points only, and then held.
        features[KNOTS, time] = total[time] * level[min(max(time - 1, 0), len(level) - 1)]
    for one in range(1, len(effects)):
        for other in range(one + 1, len(effects)):
            for time in range(len(total)):
                features[row, time] = effects[one, time] * effects[other, time] / deviation
            row += 1
    for one in range(1, len(effects)):
        for factor in range(len(factors)):
            for time in range(len(total)):
                features[row, time] = effects[one, time] * factors[factor, time]
            row += 1
