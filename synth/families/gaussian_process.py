"""Gaussian processes whose kernel is a random sum of products of periodic, smooth and linear kernels.

A sum of kernels is a sum of independent draws, and a linear factor multiplies a draw by a line. What is
left is stationary, and is drawn by recursion or circulant embedding: O(n log n), against Cholesky's O(n^3).
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.fft import next_fast_len

from synth.dice import Dice
from synth.jit import kernel
from synth.processes import add, progress, revert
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

        draws = _stationary(dice, name, length, kind[:, 0], period[:, 0], smoothness[:, 0], scale)
        linear = dice.chance(name + "linear", ranges.linear_probability) | (kind == "constant")
        rows = np.flatnonzero(dice.keep(name + "linear", linear))
        draws[rows] *= 2 * (progress(length) - dice.uniform(name + "origin", (-0.5, 1.5))[rows])
        add(values, draws, dice.log_uniform(name + "weight", ranges.weight))
    dice.keep("period", first_period)
    return values


def _stationary(
    dice: Dice,
    name: str,
    length: int,
    kinds: np.ndarray,
    periods: np.ndarray,
    smoothness: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """One draw of variance 1 from each row's kernel; zeros where that is `none`."""
    out = np.zeros((len(dice), length), np.float32)
    rows = kinds == "constant"
    out[rows] = dice.rows(rows).noise(name + "shocks")
    rows = kinds == "matern"  # of order 1/2, which is an AR(1)
    out[rows] = revert(dice.rows(rows).noise(name + "shocks", length), scales[rows])
    # Row by row: a batched FFT may round a row differently from its neighbours.
    for row in np.flatnonzero(np.isin(kinds, ("periodic", "periodic*rbf", "rbf"))).tolist():
        period = periods.item(row)
        if kinds[row] == "periodic":
            size, scale = period, math.inf
        else:
            # The RBF kernel is 4e-5 at 4.5 scales, and the circle's far side adds no more than that.
            scale = scales.item(row)
            size = next_fast_len(length + math.ceil(4.5 * scale), real=True)
        eigenvalues = np.fft.rfft(_wrapped_kernel(np.zeros(size), period, smoothness.item(row), scale))
        shocks = dice.rows(slice(row, row + 1)).noise(name + "shocks", 2 * len(eigenvalues))
        circle = np.fft.irfft(_colour(shocks.view(np.complex64)[0], eigenvalues, size), size)
        out[row] = circle[:length] if size >= length else np.tile(circle, length // size + 1)[:length]
    return out


@kernel
def _wrapped_kernel(out: np.ndarray, period: int, smoothness: float, scale: float) -> np.ndarray:
    """exp(-2 sin^2(pi lag / period) / smoothness^2 - lag^2 / (2 scale^2)), added both ways round a circle.

    Wrapping keeps it positive definite. With an infinite scale the circle is one period, and needs none.
    """
    lags = int(min(len(out), 8 * scale + 1))
    cycle = np.empty(min(period, lags))
    for lag in range(len(cycle)):
        cycle[lag] = math.exp(-2 * (math.sin(math.pi * lag / period) / smoothness) ** 2)
    # A Gaussian's ratio from lag to lag is geometric, so two products stand for most exponentials.
    step, rbf, ratio, ratio_step = 0, 1.0, 1.0, math.exp(-1 / scale**2)
    for lag in range(lags):
        if lag % 64 == 0:
            rbf, ratio = math.exp(-0.5 * (lag / scale) ** 2), math.exp(-(lag + 0.5) / scale**2)
        out[lag] += cycle[step] * rbf
        if lag > 0 and scale < math.inf:
            out[len(out) - lag] += cycle[step] * rbf
        step, rbf, ratio = step + 1 if step + 1 < period else 0, rbf * ratio, ratio * ratio_step
    return out


@kernel
def _colour(shocks: np.ndarray, eigenvalues: np.ndarray, size: int) -> np.ndarray:
    """Scale complex normals, in place, into the half spectrum of a draw with these eigenvalues."""
    for k in range(len(shocks)):
        parts = 1 if k == 0 or 2 * k == size else 2  # the zero and Nyquist bins have no imaginary part
        shocks[k] *= math.sqrt(max(eigenvalues[k].real, 0.0) * size / parts)
    return shocks
