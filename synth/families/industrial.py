"""The Kairos paper's industrial series: a baseline with one trapezoid pulse in every period."""

from typing import Annotated

import numpy as np

from synth.dice import Dice
from synth.jit import kernel
from synth.processes import per_row
from synth.ranges import MAX_PERIOD, Probability, Ranges, Share, Size, Span, Within


class IndustrialRanges(Ranges):
    period: Annotated[Span, Within(2, MAX_PERIOD)] = (12, 600)
    """Points from pulse to pulse; log-uniform, rounded"""
    baseline: Annotated[Span, Within(-1000, 1000)] = (0, 3)
    """The level between pulses"""
    height: Size = (0.5, 5)
    """The pulse's height"""
    down_probability: Probability = 0.5
    """Pulses point down"""
    duty: Share = (0.05, 0.8)
    """The pulse's share of the period; one point at least is in it, and one outside"""
    ramp: Share = (0, 0.9)
    """The share of the pulse spent rising and falling"""
    noise_probability: Probability = 0.6
    """Has Gaussian noise"""
    noise: Size = (0.005, 0.15)
    """Its deviation, in pulse heights"""


def generate(dice: Dice, length: int, ranges: IndustrialRanges) -> np.ndarray:
    period = dice.keep("period", np.rint(dice.log_uniform("period", ranges.period)).astype(np.int64))
    width = np.clip(np.rint(dice.uniform("duty", ranges.duty) * period), 1, period - 1)
    ramps = dice.uniform("ramp", ranges.ramp) * (dice.keep("width", width.astype(np.int64)) - 1)
    rise = np.floor(ramps * dice.uniform("rising_share", (0.2, 0.8)))
    fall = np.floor(ramps - rise)
    values = np.empty((len(dice), length), np.float32)
    sizes = (per_row(size, len(dice)) for size in (width, rise, fall))
    _pulses(values, period.ravel(), dice.below("phase", period).ravel(), *sizes)

    noise = dice.sometimes("noise", ranges.noise_probability, ranges.noise)
    noisy = np.flatnonzero(noise)
    values[noisy] += noise[noisy] * dice.rows(noisy).noise("shocks", length)
    height = dice.log_uniform("height", ranges.height)
    values *= np.where(dice.chance("down", ranges.down_probability), -height, height)
    values += dice.uniform("baseline", ranges.baseline)
    return values


@kernel
def _pulses(
    out: np.ndarray,
    periods: np.ndarray,
    phases: np.ndarray,
    widths: np.ndarray,
    rises: np.ndarray,
    falls: np.ndarray,
) -> None:
    for row in range(out.shape[0]):
        period = periods[row]
        for time in range(min(period, out.shape[1])):
            step = (time + phases[row]) % period
            up, down = (step + 1) / (rises[row] + 1), (widths[row] - step) / (falls[row] + 1)
            out[row, time] = max(0.0, min(min(up, down), 1.0))
        for time in range(period, out.shape[1]):
            out[row, time] = out[row, time - period]
