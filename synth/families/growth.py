"""Yearly, quarterly and monthly business series: positive growth curves with cycles and recessions.

Curve, drift and walk are sized over the whole series, so a series of any length is one life story.
"""

from typing import Literal

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import arma, broken_line, decay, events, factor, progress, revert
from synth.ranges import Choices, Degrees, LogSize, Period, Probability, Ranges, Shape

Curve = Literal["linear", "exponential", "logistic", "damped", "rise_and_fall"]


class GrowthRanges(Ranges):
    curves: Choices[Curve] = (
        "linear",
        "linear",
        "exponential",
        "exponential",
        "logistic",
        "damped",
        "rise_and_fall",
    )
    """The underlying curve"""
    growth: LogSize = (0.15, 3)
    """The log of its highest level over its lowest"""
    decline_probability: Probability = 0.2
    """The curve runs downwards"""
    drift: LogSize = (0.03, 0.8)
    """The deviation of a log growth over the series that is redrawn about three times"""
    walk: LogSize = (0.02, 0.5)
    """The deviation, at the end, of a log random walk with AR(1) steps"""
    recession_probability: Probability = 0.3
    """Has about two sudden falls with slow recoveries"""
    recession: LogSize = (0.03, 0.3)
    """Their log depth"""
    periods: Choices[Period] = (1, 1, 1, 4, 4, 12, 12, 12)
    """The period; 1 is none"""
    shapes: Choices[Shape] = ("smooth", "smooth", "spiky")
    """The cycle's shape"""
    seasonality: LogSize = (0.02, 0.7)
    """Its log height"""
    noise: LogSize = (0.001, 0.12)
    """The deviation of log noise"""
    heavy_tail_probability: Probability = 0.3
    """Walk and noise have Student's t shocks"""
    degrees: Degrees = (3, 8)
    """Their degrees of freedom"""


def generate(dice: Dice, length: int, ranges: GrowthRanges) -> np.ndarray:
    log = _log_curve(dice, length, ranges)
    log += dice.log_uniform("drift", ranges.drift) * broken_line(dice, "slopes", length / 3, length)
    degrees = dice.sometimes("degrees", ranges.heavy_tail_probability, ranges.degrees)
    memory = dice.log_uniform("step_memory", (0.2, 4))
    # AR(1) steps add up to (1 + root) / (1 - root) times the variance of independent ones.
    size = dice.log_uniform("walk", ranges.walk) * np.sqrt(np.tanh(0.5 / memory.astype(np.float64)) / length)
    log += size.astype(np.float32) * arma(revert(dice.noise("steps", length, degrees), memory), 1)

    depth = dice.sometimes("recession", ranges.recession_probability, ranges.recession)
    recovery = decay(length * dice.log_uniform("recovery", (0.03, 0.5)))
    log -= arma(0.6 * depth * events(dice, "recessions", length / 2, length), recovery, 0.4)

    period, shape = dice.choice("period", ranges.periods), dice.choice("shape", ranges.shapes)
    season = cycles(dice, "cycle", shape, period, dice.below("phase", period), length)
    log += dice.log_uniform("seasonality", ranges.seasonality) * (period > 1) * (season - 0.5)
    log += dice.log_uniform("noise", ranges.noise) * dice.noise("shocks", length, degrees)
    return dice.log_uniform("start", (10, 10_000)) * factor(log)


def _log_curve(dice: Dice, length: int, ranges: GrowthRanges) -> np.ndarray:
    curve, x = dice.choice("curve", ranges.curves), progress(length)
    growth = dice.log_uniform("growth", ranges.growth)
    middle, speed = dice.uniform("middle", (0.3, 0.8)), dice.log_uniform("speed", (5, 18))
    rise = np.select(  # from about 0 to about 1
        [curve == "logistic", curve == "damped", curve == "rise_and_fall"],
        [
            1 / (1 + np.exp(speed * (middle - x))),
            1 - np.exp(-0.4 * speed * x),
            np.exp(-speed * (x - middle) ** 2),
        ],
        x,
    )
    rise = np.where(dice.chance("decline", ranges.decline_probability), 1 - rise, rise)
    return np.where(curve == "exponential", growth * rise, np.log(1 + (np.exp(growth) - 1) * rise))
