"""The Kairos paper's composite series: one or two seasonalities, a trend and noise, added."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import add, arma, progress, standardise
from synth.ranges import Choices, Period, Probability, Ranges, Shape, Size, Span, Within


class CompositeRanges(Ranges):
    periods: Choices[Period] = (7, 12, 24, 24, 24, 48, 48, 52, 60, 96, 96, 144, 288, 360)
    """The first period"""
    shapes: Choices[Shape] = ("smooth", "spiky")
    """Each cycle's shape"""
    seasonal_probability: Probability = 0.92
    """Has a seasonality, of height 1"""
    second_probability: Probability = 0.35
    """A seasonal series has a second one"""
    second_multiples: Choices[Annotated[int, Field(ge=2, le=60)]] = (7,)
    """The second period, in first periods"""
    second_height: Size = (0.15, 1.5)
    """The second seasonality's height"""
    trends: Choices[Literal["linear", "exponential", "arima"]] = ("linear", "exponential", "arima", "arima")
    """The trend's kind"""
    trend_probability: Probability = 0.75
    """A seasonal series has a trend; the others always do"""
    trend_size: Size = (0.03, 1)
    """The trend's deviation over the series"""
    exponent: Annotated[Span, Within(-20, 20)] = (-5, 5)
    """An exponential trend is exp(exponent x share of the series)"""
    noise_probability: Probability = 0.9
    """Has Gaussian noise"""
    noise: Size = (0.005, 0.3)
    """Its deviation"""


def generate(dice: Dice, length: int, ranges: CompositeRanges) -> np.ndarray:
    seasonal = dice.chance("seasonal", ranges.seasonal_probability)
    period = dice.keep("period", np.where(seasonal, dice.choice("period", ranges.periods), 1))
    shape = dice.choice("shape", ranges.shapes)
    values = cycles(dice, "cycle", shape, period, dice.below("phase", period), length)

    height = dice.sometimes("second_height", ranges.second_probability, ranges.second_height)
    height = dice.keep("second_height", height * seasonal)
    second = period * dice.choice("second_period", ranges.second_multiples)
    second = dice.keep("second_period", np.where(height > 0, second, 1))
    shape = dice.choice("second_shape", ranges.shapes)
    phase, rows = dice.below("second_phase", second), np.flatnonzero(height)
    cycle = cycles(dice.rows(rows), "second_cycle", shape[rows], second[rows], phase[rows], length)
    values[rows] += height[rows] * cycle

    has_trend = ~seasonal | (dice.uniforms("has_trend") < ranges.trend_probability)
    size = dice.keep("trend_size", dice.log_uniform("trend_size", ranges.trend_size) * has_trend)
    sign = np.where(dice.uniforms("trend_sign") < 0.5, np.float32(-1), np.float32(1))
    add(values, _trend(dice, length, ranges), sign * size)

    noise = dice.sometimes("noise", ranges.noise_probability, ranges.noise)
    add(values, dice.noise("shocks", length), noise)
    return values


def _trend(dice: Dice, length: int, ranges: CompositeRanges) -> np.ndarray:
    kind = dice.choice("trend", ranges.trends)[:, 0]
    exponent = dice.uniform("exponent", ranges.exponent)
    ar, ma = dice.uniform("ar", (-0.5, 0.99)), dice.uniform("ma", (-0.5, 0.9))
    trend = np.tile(progress(length), (len(dice), 1))
    rows = kind == "exponential"
    trend[rows] = np.exp(exponent[rows] * trend[rows])
    rows = kind == "arima"
    trend[rows] = arma(dice.rows(rows).noise("trend_shocks", length), ar[rows], 1, ma[rows])
    return standardise(trend)
