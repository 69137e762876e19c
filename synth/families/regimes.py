"""Servers, sensors and prices: regimes that switch, levels that shift, trends that break, and bursts."""

from typing import Literal

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import arma, decay, events, factor, hold, revert, standardise
from synth.ranges import Choices, Degrees, Duration, LogSize, Period, Probability, Ranges, Shape, Size

Kind = Literal["switching", "shifts", "trend_breaks", "random_walk", "steady"]


class RegimesRanges(Ranges):
    kinds: Choices[Kind] = ("switching", "shifts", "trend_breaks", "random_walk", "random_walk", "steady")
    """What the level does; its deviation is about 1, but for `steady`, which always has bursts"""
    duration: Duration = (30, 1500)
    """The mean number of points between changes"""
    volatility: LogSize = (0.03, 0.7)
    """The deviation of a regime's log noise and log seasonal height"""
    noise: Size = (0.01, 0.6)
    """The deviation of AR(1) noise"""
    noise_memory: Duration = (0.2, 60)
    """Its memory, in points"""
    heavy_tail_probability: Probability = 0.4
    """Noise and random walks have Student's t shocks"""
    degrees: Degrees = (2.5, 8)
    """Their degrees of freedom"""
    seasonal_probability: Probability = 0.4
    """Has a seasonality"""
    seasonal_height: Size = (0.3, 4)
    """Its height"""
    periods: Choices[Period] = (7, 12, 24, 24, 48, 60, 96, 144, 288, 360)
    """Its period"""
    shapes: Choices[Shape] = ("smooth", "spiky", "plateau")
    """Its shape"""
    burst_probability: Probability = 0.2
    """Has bursts that rise quickly and decay"""
    burst: Size = (0.5, 5)
    """Their mean height"""
    burst_gap: Duration = (30, 800)
    """The mean number of points between them"""
    burst_memory: Duration = (0.3, 40)
    """Their memory, in points"""


def generate(dice: Dice, length: int, ranges: RegimesRanges) -> np.ndarray:
    kind = dice.choice("kind", ranges.kinds)
    changes = events(dice, "changes", dice.log_uniform("duration", ranges.duration), length)
    level, spread = (hold(dice.noise(name, length), changes) for name in ("levels", "spreads"))
    # A switching series returns to the same few states, each with its own level and spread.
    states = 2 + dice.below("states", 3)
    dice.keep("states", states)
    state = (hold(dice.uniforms("state", length), changes) * states).astype(np.int64)
    switching = kind == "switching"
    level = np.where(switching, np.take_along_axis(dice.noise("state_levels", 4), state, 1), level)
    spread = np.where(switching, np.take_along_axis(dice.noise("state_spreads", 4), state, 1), spread)
    spread = factor(dice.log_uniform("volatility", ranges.volatility) * spread)

    degrees = dice.sometimes("degrees", ranges.heavy_tail_probability, ranges.degrees)
    walks, breaks = (kind[:, 0] == name for name in ("random_walk", "trend_breaks"))
    level[walks] = spread[walks] * dice.rows(walks).noise("walk", length, degrees[walks])
    level[walks | breaks] = standardise(arma(level[walks | breaks], 1))
    level *= kind != "steady"

    height = dice.sometimes("seasonal_height", ranges.seasonal_probability, ranges.seasonal_height)
    period = dice.keep("period", np.where(height > 0, dice.choice("period", ranges.periods), 1))
    shape = dice.choice("shape", ranges.shapes)
    season = height * cycles(dice, "cycle", shape, period, dice.below("phase", period), length)
    noise = revert(
        dice.noise("shocks", length, degrees), dice.log_uniform("noise_memory", ranges.noise_memory)
    )
    values = level + spread * (season + dice.log_uniform("noise", ranges.noise) * noise)

    bursty = (dice.uniforms("bursty") < ranges.burst_probability) | (kind == "steady")
    burst = dice.keep("burst", dice.log_uniform("burst", ranges.burst) * bursty)
    starts = events(dice, "bursts", dice.log_uniform("burst_gap", ranges.burst_gap), length)
    memory = dice.log_uniform("burst_memory", ranges.burst_memory)
    onset = decay(0.3 * memory * dice.uniforms("onset"))
    heights = -np.log(dice.uniforms("bursts", length)) * starts * (burst * (1 - onset)).astype(np.float32)
    return values + arma(heights, decay(memory), onset)
