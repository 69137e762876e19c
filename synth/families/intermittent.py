"""Counts and intermittent demand: whole numbers around a seasonal, drifting rate."""

from typing import Annotated

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import counts, episodes, factor, revert, standardise
from synth.ranges import Choices, Duration, LogSize, Period, Probability, Ranges, Shape, Share, Span, Within

Rate = Annotated[Span, Within(1e-3, 1e5)]


class IntermittentRanges(Ranges):
    periods: Choices[Period] = (1, 7, 7, 7, 12, 12, 24, 24, 48, 52, 96, 288)
    """The rate's period; 1 is none"""
    shapes: Choices[Shape] = ("smooth", "smooth", "spiky", "plateau")
    """Its cycle's shape"""
    seasonality: LogSize = (0.08, 1.2)
    """The deviation of the log rate's cycle"""
    drift: LogSize = (0.05, 0.8)
    """The deviation of its AR(1) level"""
    drift_memory: Duration = (10, 2000)
    """That level's memory, in points"""
    rate: Rate = (0.3, 200)
    """The typical Poisson rate of a count series; log-uniform"""
    dispersion: LogSize = (0.02, 0.7)
    """The deviation of the log-normal factor, of mean 1, that overdisperses counts and sizes"""
    demand_probability: Probability = 0.45
    """The series is intermittent demand: occurrences times sizes"""
    zero_share: Share = (0.3, 0.97)
    """Demand's share of zeros at the typical rate"""
    size: Rate = (0.1, 30)
    """A demand is 1 plus a Poisson count of this mean; log-uniform"""
    outage_probability: Probability = 0.15
    """Has spans of zeros, as when out of stock: about 100 points in every 700"""


def generate(dice: Dice, length: int, ranges: IntermittentRanges) -> np.ndarray:
    period, shape = dice.choice("period", ranges.periods), dice.choice("shape", ranges.shapes)
    level = standardise(cycles(dice, "cycle", shape, period, dice.below("phase", period), length))
    # A narrow peak stands many deviations high, which the exponential would turn into millions.
    level = np.minimum(level, 2.5) * dice.log_uniform("seasonality", ranges.seasonality)
    drift = revert(dice.noise("drifts", length), dice.log_uniform("drift_memory", ranges.drift_memory))
    level = factor(level + dice.log_uniform("drift", ranges.drift) * drift)

    demand = dice.chance("demand", ranges.demand_probability)
    dispersion = dice.log_uniform("dispersion", ranges.dispersion)
    rate = np.where(
        demand, dice.log_uniform("size", ranges.size), dice.log_uniform("rate", ranges.rate) * level
    )
    rate *= factor(dispersion * dice.noise("dispersions", length) - dispersion**2 / 2)
    counts(dice, rate)

    # No customer comes with probability zero_share ^ level, as if customers were Poisson too.
    log_zero_share = np.log(np.maximum(dice.uniform("zero_share", ranges.zero_share), 1e-30))
    occurs = np.log(dice.uniforms("occurrences", length)) > log_zero_share * level
    values = np.where(demand, occurs * (1 + rate), rate)
    out_of_stock = episodes(dice, "stock", 100, 1 / 7, length)
    return values * ~(dice.chance("outages", ranges.outage_probability) & out_of_stock)
