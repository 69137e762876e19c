"""Prices, indices and totals: a random walk with drift, which has no level to return to."""

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import arma, factor, long_memory, revert, smooth
from synth.ranges import Choices, Duration, LogSize, Period, Probability, Ranges, Size


class WalksRanges(Ranges):
    drift: Size = (0.02, 1.5)
    """The usual step, in deviations of the random one"""
    drift_memory: Duration = (10, 3000)
    """The memory of its changes, in points"""
    growth: LogSize = (0.1, 3)
    """The log of the highest level over the lowest"""
    seasonal_probability: Probability = 0.45
    """Has a seasonality, which grows with the level"""
    periods: Choices[Period] = (4, 5, 7, 7, 12, 12, 12, 24, 24, 48, 52, 52, 96, 365)
    """Its period"""
    seasonal_height: Size = (0.5, 40)
    """Its height, in the walk's steps"""
    noise_probability: Probability = 0.55
    """Is measured with noise"""
    noise: Size = (0.2, 6)
    """Its deviation, in the walk's steps"""


def generate(dice: Dice, length: int, ranges: WalksRanges) -> np.ndarray:
    one = np.ones((len(dice), 1), np.float32)
    unrest = factor(
        dice.uniform("unrest", (0, 0.6)) * long_memory(dice, "unrest", 5 * one, 2000 * one, 0 * one, length)
    )
    shocks = unrest * dice.noise("steps", length, dice.sometimes("degrees", 0.6, (2.5, 8)))
    shocks = smooth(shocks, dice.log_uniform("momentum", (0.02, 4)))
    turns = revert(dice.noise("turns", length), dice.log_uniform("drift_memory", ranges.drift_memory))
    drift = dice.log_uniform("drift", ranges.drift) * (1 + dice.log_uniform("turning", (0.2, 3)) * turns)
    level = arma(shocks + drift, 1)
    level -= level.min(1, keepdims=True)

    height = dice.sometimes("seasonal_height", ranges.seasonal_probability, ranges.seasonal_height)
    period = dice.keep("period", np.where(height > 0, dice.choice("period", ranges.periods), 1))
    shape, phase = dice.choice("shape", ("smooth", "smooth", "spiky")), dice.below("phase", period)
    around = height * cycles(dice, "cycle", shape, period, phase, length)
    around += dice.sometimes("noise", ranges.noise_probability, ranges.noise) * dice.noise("shocks", length)
    step = dice.log_uniform("growth", ranges.growth) / np.maximum(level.max(1, keepdims=True), 20)
    return factor(step * (level + around))
