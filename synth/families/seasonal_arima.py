"""A seasonal ARIMA carrier under a slower seasonal ARIMA envelope, with noise that follows the level."""

from typing import Annotated

import numpy as np

from synth.dice import Dice
from synth.jit import kernel
from synth.processes import arma, decay, factor, per_row, standardise
from synth.ranges import Choices, Degrees, Duration, LogSize, Period, Probability, Ranges, Size, Span, Within

_PAIRS = (
    *[(24, 168)] * 4,
    *[(48, 336), (96, 672), (7, 365)] * 2,
    *[(144, 1008), (288, 2016), (12, 1), (4, 1), (52, 1)],
)


class SeasonalArimaRanges(Ranges):
    periods: Choices[tuple[Period, Period]] = _PAIRS
    """The periods of carrier and envelope; 1 is none"""
    memory: Annotated[Span, Within(1e-3, 2)] = (0.04, 0.6)
    """The memory of the carrier's first AR root, in periods; long is smooth"""
    seasonal_memory: Duration = (15, 5000)
    """The number of cycles over which a pattern is forgotten"""
    seasonal_ratio: Size = (1.2, 25)
    """The deviation of the repeating part over that of the rest, as far as the memory allows"""
    integrated_probability: Probability = 0.08
    """The carrier is integrated once"""
    depth: LogSize = (0.02, 0.5)
    """The deviation of the envelope's logarithm"""
    offset: Annotated[Span, Within(0, 100)] = (0, 5)
    """The carrier's mean, in deviations; a high one makes the envelope move the level"""
    noise_probability: Probability = 0.85
    """Has observation noise"""
    noise: Size = (0.01, 0.7)
    """Its deviation at the mean level, in carrier deviations"""
    coupling: Annotated[Span, Within(0, 2)] = (0, 0.5)
    """The rise in log noise for one deviation of the carrier"""
    heavy_tail_probability: Probability = 0.3
    """The noise is Student's t"""
    degrees: Degrees = (2.5, 8)
    """Its degrees of freedom"""


def generate(dice: Dice, length: int, ranges: SeasonalArimaRanges) -> np.ndarray:
    pair = np.array(ranges.periods)[dice.below("period", len(ranges.periods))[:, 0]]
    period, outer = dice.keep("period", pair[:, :1]), dice.keep("envelope_period", pair[:, 1:])
    memory = period * dice.log_uniform("memory", ranges.memory)
    carrier = _seasonal_arma(dice, "", length, ranges, period, memory)
    integrated = dice.chance("integrated", ranges.integrated_probability)[:, 0]
    carrier[integrated] = standardise(arma(carrier[integrated], 1))

    memory = np.maximum(period, outer / 12) * dice.log_uniform("envelope_memory", (0.3, 3))
    envelope = _seasonal_arma(dice, "envelope_", length, ranges, outer, memory)
    envelope *= dice.log_uniform("depth", ranges.depth)

    degrees = dice.sometimes("degrees", ranges.heavy_tail_probability, ranges.degrees)
    noise = dice.noise("observations", length, degrees)
    noise *= dice.sometimes("noise", ranges.noise_probability, ranges.noise)
    noise *= factor(dice.uniform("coupling", ranges.coupling) * carrier)
    carrier += noise
    carrier += dice.uniform("offset", ranges.offset)
    carrier *= factor(envelope)
    return carrier


def _seasonal_arma(
    dice: Dice, prefix: str, length: int, ranges: SeasonalArimaRanges, period: np.ndarray, memory: np.ndarray
) -> np.ndarray:
    """(1 - root B)(1 - second_root B)(1 - seasonal_ar B^s) y = (1 + ma B)(1 + seasonal_ma B^s) e.

    Standardised. In innovations form, y[t] = m[t] + w[t] and m[t + s] = seasonal_ar m[t] + gain w[t],
    with w the ARMA(2, 1) half and gain = seasonal_ar + seasonal_ma. The first cycle of m is drawn at its
    stationary size, so no burn-in of thousands of cycles is needed.
    """
    root = dice.keep(prefix + "root", decay(memory))
    second_root = dice.keep(
        prefix + "second_root", decay(memory * dice.uniforms(prefix + "second_root") ** 2)
    )
    ma = dice.uniform(prefix + "ma", (-0.4, 0.8))
    seasonal_ar = decay(dice.log_uniform(prefix + "seasonal_memory", ranges.seasonal_memory))
    renewal = np.sqrt(1 - dice.keep(prefix + "seasonal_ar", seasonal_ar) ** 2)
    ratio = dice.log_uniform(prefix + "seasonal_ratio", ranges.seasonal_ratio)
    gain = np.minimum(ratio * renewal, seasonal_ar) * (period > 1)
    dice.keep(prefix + "seasonal_ma", gain - seasonal_ar)

    pattern = dice.noise(prefix + "pattern", int(period.max())) * (gain / renewal)
    values = arma(dice.noise(prefix + "shocks", length), root, second_root, ma)
    coefficients = (per_row(each, len(dice)) for each in (root, second_root, ma, seasonal_ar, gain))
    _add_season(values, pattern, period.flatten(), *coefficients)
    return standardise(values)


@kernel
def _add_season(
    values: np.ndarray,
    patterns: np.ndarray,
    periods: np.ndarray,
    roots: np.ndarray,
    second_roots: np.ndarray,
    mas: np.ndarray,
    seasonal_ars: np.ndarray,
    gains: np.ndarray,
) -> None:
    for row in range(values.shape[0]):
        period, pattern = periods[row], patterns[row]
        if period == 1:
            continue
        # Pass the white pattern through the ARMA filter round a circle, so that its ends join.
        last = pattern[period - 1]
        for step in range(period):
            pattern[step], last = pattern[step] + mas[row] * last, pattern[step]
        for root in (roots[row], second_roots[row]):
            state = 0.0
            for step in range(period):
                state = root * state + pattern[step]
            state /= 1 - root ** float(period)  # the sum of all earlier laps
            for step in range(period):
                state = root * state + pattern[step]
                pattern[step] = state
        step = 0
        for time in range(values.shape[1]):
            shock = values[row, time]
            values[row, time] = pattern[step] + shock
            pattern[step] = seasonal_ars[row] * pattern[step] + gains[row] * shock
            step = step + 1 if step + 1 < period else 0
