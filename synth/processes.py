"""Recurrences over time that families share. Series are float32 [series, time], parameters columns."""

import math

import numpy as np

from synth.dice import Dice
from synth.jit import kernel


def per_row(value: np.ndarray | float, rows: int) -> np.ndarray:
    """float64 [rows], so that each kernel compiles for one signature."""
    out = np.empty((rows, 1))
    out[:] = value
    return out.ravel()


def progress(length: int) -> np.ndarray:
    """Time as a share of the series."""
    return np.arange(length, dtype=np.float32) / length


def add(values: np.ndarray, part: np.ndarray, size: np.ndarray) -> None:
    """values += size * part without a temporary, whose fresh pages cost more than the sum. Spoils `part`."""
    part *= size
    values += part


@kernel
def _arma(x: np.ndarray, roots: np.ndarray, second_roots: np.ndarray, mas: np.ndarray) -> None:
    for row in range(x.shape[0]):
        root, second_root, ma = roots[row], second_roots[row], mas[row]
        shock = inner = outer = 0.0
        for time in range(x.shape[1]):
            # The tiny constant keeps a long decay out of the slow subnormal numbers.
            inner = root * inner + (x[row, time] + ma * shock + 1e-30)
            outer = second_root * outer + inner
            shock = x[row, time]
            x[row, time] = outer


def arma(
    shocks: np.ndarray,
    root: np.ndarray | float,
    second_root: np.ndarray | float = 0,
    ma: np.ndarray | float = 0,
) -> np.ndarray:
    """Solve (1 - root B)(1 - second_root B) y = (1 + ma B) shocks from rest, in place.

    Roots inside [-1, 1] cannot explode, however they round; a root of 1 integrates.
    """
    rows = len(shocks)
    _arma(shocks, per_row(root, rows), per_row(second_root, rows), per_row(ma, rows))
    return shocks


def decay(memory: np.ndarray) -> np.ndarray:
    """The root whose effect falls to 1/e in `memory` steps."""
    return np.exp(-1 / memory.astype(np.float64))


def revert(shocks: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """A stationary AR(1) with the shocks' variance and autocorrelation exp(-lag / memory), in place."""
    root = decay(memory)
    shocks[:, 1:] *= np.sqrt(1 - root**2).astype(np.float32)
    return arma(shocks, root)


@kernel
def hold(values: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Keep each row's value until `changes` is next true, in place."""
    for row in range(values.shape[0]):
        for time in range(1, values.shape[1]):
            if not changes[row, time]:
                values[row, time] = values[row, time - 1]
    return values


def events(dice: Dice, name: str, gap: np.ndarray | float, length: int) -> np.ndarray:
    """True once in `gap` steps on average, independently."""
    return dice.uniforms(name + "/when", length) * gap < 1


def steps(dice: Dice, name: str, gap: np.ndarray | float, length: int) -> np.ndarray:
    """Standard normal levels, each held for `gap` steps on average."""
    return hold(dice.noise(name, length), events(dice, name, gap, length))


def broken_line(dice: Dice, name: str, gap: np.ndarray | float, length: int) -> np.ndarray:
    """A line from 0 whose slope, standard normal per `length` steps, is redrawn every `gap` on average."""
    return arma(steps(dice, name, gap, length), 1) / length


@kernel
def standardise(x: np.ndarray) -> np.ndarray:
    """Give each row mean 0 and deviation 1 (a constant row becomes 0), in place."""
    for row in range(x.shape[0]):
        first, total, squares = np.float64(x[row, 0]), 0.0, 0.0
        for time in range(x.shape[1]):
            offset = x[row, time] - first  # so that one pass loses no digits to a large mean
            total += offset
            squares += offset * offset
        mean = first + total / x.shape[1]
        squares -= total * total / x.shape[1]
        scale = np.sqrt(x.shape[1] / squares) if squares > 0 else 0.0
        for time in range(x.shape[1]):
            x[row, time] = (x[row, time] - mean) * scale
    return x


def factor(logarithm: np.ndarray) -> np.ndarray:
    """exp, capped at about a million times so that products of a few stay far inside float32."""
    return np.exp(np.clip(logarithm, -14, 14))


def smooth(x: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """An exponential moving average that starts at the first value, in place."""
    root = decay(memory)
    x[:, 1:] *= (1 - root).astype(np.float32)
    return arma(x, root)


def swell(dice: Dice, name: str, memory: np.ndarray, length: int) -> np.ndarray:
    """A smooth stationary process with a deviation a little under 1."""
    return smooth(revert(dice.noise(name, length), memory), memory / 3)


def long_memory(
    dice: Dice, name: str, shortest: np.ndarray, longest: np.ndarray, power: np.ndarray, length: int
) -> np.ndarray:
    """Noise of variance 1 that moves on every time scale between two: a sum of five AR(1) processes.

    Each one's size is its memory to `power`. So 0 gives pink noise, and 0.5 nearly a random walk.
    """
    memories = shortest * (longest / shortest) ** np.linspace(0, 1, 5, dtype=np.float32)
    sizes = memories**power * np.exp(0.4 * dice.noise(name + "/sizes", 5))
    sizes /= np.sqrt((sizes**2).sum(1, keepdims=True))
    total = np.zeros((len(dice), length), np.float32)
    for scale in range(5):
        add(total, revert(dice.noise(f"{name}/{scale}", length), memories[:, [scale]]), sizes[:, [scale]])
    return total


def episodes(
    dice: Dice, name: str, duration: np.ndarray | float, share: np.ndarray | float, length: int
) -> np.ndarray:
    """True for about this share of the time, in runs of `duration` steps on average."""
    return hold(dice.uniforms(name, length), events(dice, name, duration, length)) < share


def logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def counts(dice: Dice, rates: np.ndarray) -> np.ndarray:
    """Poisson counts at these rates, in place."""
    _poisson(rates, dice.uniforms("counts", rates.shape[1]), dice.noise("large_counts", rates.shape[1]))
    return rates


@kernel
def _poisson(rates: np.ndarray, uniforms: np.ndarray, normals: np.ndarray) -> None:
    """Replace rates by counts: by inversion below 30, and by the Cornish-Fisher expansion from there."""
    for row in range(rates.shape[0]):
        for time in range(rates.shape[1]):
            rate, z = np.float64(rates[row, time]), normals[row, time]
            if rate >= 30:
                rates[row, time] = max(0.0, np.rint(rate + math.sqrt(rate) * z + (z * z - 1) / 6))
                continue
            count, mass = 0, math.exp(-rate)
            left = uniforms[row, time] - mass
            while left > 0:  # ends: uniforms stay 6e-8 below 1, far more than float64 loses
                count += 1
                mass *= rate / count
                left -= mass
            rates[row, time] = count
