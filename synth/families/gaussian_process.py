"""Gaussian processes whose kernel is a random sum of products of periodic, smooth and linear kernels.

A sum of kernels is a sum of independent draws, and a linear factor multiplies a draw by a line. What is
left is stationary, and is drawn by circulant embedding in O(n log n), where a Cholesky factor costs O(n^3).
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.fft import next_fast_len

from synth.dice import Dice
from synth.jit import kernel
from synth.processes import progress
from synth.ranges import Choices, Period, Probability, Ranges, Size, Span, Within

Kernel = Literal["periodic", "periodic*rbf", "rbf", "matern", "constant"]
LengthScale = Annotated[Span, Within(1e-5, 2)]
MAX_TERMS = 4


class GaussianProcessRanges(Ranges):
    terms: Choices[Annotated[int, Field(ge=1, le=MAX_TERMS)]] = (1, 2, 2, 3, 3)
    """The number of kernels added"""
    kernels: Choices[Kernel] = ("periodic", "periodic", "periodic*rbf", "rbf", "matern", "constant")
    """Each term's stationary kernel"""
    linear_probability: Probability = 0.2
    """A term is multiplied by a linear kernel; a constant one always is"""
    weight: Size = (0.15, 1)
    """A term's deviation"""
    periods: Choices[Period] = (
        4,
        7,
        12,
        24,
        24,
        24,
        30,
        48,
        48,
        52,
        60,
        96,
        96,
        144,
        168,
        288,
        336,
        365,
        672,
    )
    """A periodic kernel's period"""
    smoothness: Annotated[Span, Within(0.01, 10)] = (0.25, 2)
    """Its length scale; log-uniform"""
    scale: LengthScale = (0.003, 0.3)
    """The length scale of `rbf` and `matern`, in series lengths; log-uniform"""
    periodic_scale: LengthScale = (0.05, 0.7)
    """The same in `periodic*rbf`"""
    noise_probability: Probability = 0.75
    """Has a white kernel"""
    noise: Size = (0.01, 0.4)
    """Its deviation"""


def generate(dice: Dice, length: int, ranges: GaussianProcessRanges) -> np.ndarray:
    values = dice.sometimes("noise", ranges.noise_probability, ranges.noise) * dice.noise("shocks", length)
    terms = dice.choice("terms", ranges.terms)
    first_period = np.ones_like(terms)
    for term in range(max(ranges.terms)):
        name = f"term{term + 1}_"
        used = term < terms
        kind = dice.keep(
            name + "kernel", np.where(used, dice.choice(name + "kernel", ranges.kernels), "none")
        )
        periodic = np.strings.startswith(kind, "periodic")
        period = dice.keep(
            name + "period", np.where(periodic, dice.choice(name + "period", ranges.periods), 1)
        )
        first_period = np.where(first_period > 1, first_period, period)
        smoothness = dice.log_uniform(name + "smoothness", ranges.smoothness)
        spans = (ranges.periodic_scale, ranges.scale)
        scale = np.where(periodic, *(dice.log_uniform(name + "scale", span) for span in spans))
        scale = dice.keep(name + "scale", scale * length)

        draws = np.zeros_like(values)
        for row in np.flatnonzero(used):
            root = _spectrum_root(
                kind[row, 0], length, period[row].item(), smoothness[row].item(), scale[row].item()
            )
            # Hartley transform: like the Fourier transform it diagonalises the circulant, and it is real.
            waves = np.fft.rfft(root * dice.rows(slice(row, row + 1)).noise(name + "shocks", len(root))[0])
            tail = waves[(len(root) - 1) // 2 : 0 : -1]
            circle = np.concatenate([waves.real - waves.imag, tail.real + tail.imag])
            draws[row] = (
                circle[:length] if len(root) >= length else np.tile(circle, length // len(root) + 1)[:length]
            )

        linear = dice.chance(name + "linear", ranges.linear_probability) | (kind == "constant")
        line = 2 * (progress(length) - dice.uniform(name + "origin", (-0.5, 1.5)))
        draws *= np.where(dice.keep(name + "linear", linear), line, 1)
        values += dice.log_uniform(name + "weight", ranges.weight) * draws
    dice.keep("period", first_period)
    return values


def _spectrum_root(kind: str, length: int, period: int, smoothness: float, scale: float) -> np.ndarray:
    """The square roots of a circulant's eigenvalues over its size; its corner is the kernel's matrix."""
    if kind in ("periodic", "constant"):
        size, power = period, 0
    else:
        # Past this reach the kernel is below 5e-5, so the circle's far side adds no more than that.
        power, reach = (1, 10 * scale) if kind == "matern" else (2, 4.5 * scale)
        size = next_fast_len(length + math.ceil(reach), real=True)
    covariance = np.zeros(size)
    _wrap_kernel(covariance, np.empty(min(period, size)), period, smoothness, scale, power)
    half = np.sqrt(np.maximum(np.fft.rfft(covariance).real, 0) / size)
    return np.concatenate([half, half[(size - 1) // 2 : 0 : -1]])


@kernel
def _wrap_kernel(
    out: np.ndarray, cycle: np.ndarray, period: int, smoothness: float, scale: float, power: int
) -> None:
    """exp(-2 sin^2(pi lag / period) / smoothness^2 - (lag / scale)^power / power), both ways round a circle.

    Wrapping keeps it positive definite. Power 0 leaves the periodic factor alone, which fits its circle.
    """
    for lag in range(len(cycle)):
        cycle[lag] = math.exp(-2 * (math.sin(math.pi * lag / period) / smoothness) ** 2)
    for lag in range(len(out)):
        if power == 0:
            out[lag] = cycle[lag]
            continue
        exponent = lag / scale if power == 1 else 0.5 * (lag / scale) ** 2
        if exponent > 30:
            break
        value = cycle[lag % period] * math.exp(-exponent)
        out[lag] += value
        if lag > 0:
            out[len(out) - lag] += value
