"""Random seasonal shapes, each built for one period and repeated exactly."""

import math
from typing import get_args

import numpy as np

from synth.dice import Dice
from synth.jit import kernel
from synth.ranges import Shape

SMOOTH, SPIKY, PLATEAU, ARCH = range(4)
_CODES = {shape: code for code, shape in enumerate(get_args(Shape))}
_KNOTS = 24
_CONTROLS = 16  # the uniforms that steer a shape; the knots' heights follow them


def cycles(
    dice: Dice, name: str, shape: np.ndarray, period: np.ndarray, phase: np.ndarray, length: int
) -> np.ndarray:
    """[series, length] spanning 0 to 1 in each period, and low where (time + phase) % period is 0.

    A period of 1 gives ones.
    """
    codes = np.array([_CODES[each] for each in shape[:, 0].tolist()], np.int64)
    out = np.empty((len(dice), length), np.float32)
    table = np.empty(period.max(initial=1))
    _repeat(out, table, codes, period.ravel(), phase.ravel(), dice.uniforms(name, _CONTROLS + _KNOTS))
    return out


@kernel
def _height(shape: int, step: int, period: int, knots: int, u: np.ndarray) -> float:
    x = step / period
    # A closed Catmull-Rom spline through the knots.
    knot = int(x * knots)
    f = x * knots - knot
    a, b = u[_CONTROLS + (knot + knots - 1) % knots], u[_CONTROLS + knot]
    c, d = u[_CONTROLS + (knot + 1) % knots], u[_CONTROLS + (knot + 2) % knots]
    spline = b + 0.5 * f * (c - a + f * (2 * a - 5 * b + 4 * c - d + f * (3 * (b - c) + d - a)))
    if shape == SMOOTH:
        return spline - u[1] * u[1] * math.cos(2 * math.pi * x)
    if shape == ARCH:
        return max(0.0, 1 - ((x - 0.5) / (0.17 + 0.2 * u[1])) ** 2) ** (1 + 1.5 * u[2])
    if shape == PLATEAU:
        opens, closes, edge = 0.15 + 0.25 * u[1], 0.6 + 0.3 * u[2], 0.003 + 0.05 * u[3] * u[3]
        gate = 1 / (1 + math.exp((opens - x) / edge) + math.exp((x - closes) / edge))
        return gate * (1 + 2 * u[4] * spline)
    height = 0.3 * u[1] * spline
    for peak in range(1 + int(3 * u[2])):
        at = 3 + 4 * peak
        # On a sample, so that a peak narrower than one step still shows.
        distance = x - int((0.2 + 0.7 * u[at]) * period) / period
        distance -= math.floor(distance + 0.5)
        width = 0.004 + 0.1 * u[at + 1] * u[at + 1]
        if distance > 0:
            width *= 0.7 + 1.3 * u[at + 2]
        height += (0.4 + u[at + 3]) * math.exp(-0.5 * (distance / width) ** 2)
    return height


@kernel
def _repeat(
    out: np.ndarray,
    table: np.ndarray,
    shapes: np.ndarray,
    periods: np.ndarray,
    phases: np.ndarray,
    uniforms: np.ndarray,
) -> None:
    for row in range(out.shape[0]):
        period, u = periods[row], uniforms[row]
        knots = min(period, 3 + int((_KNOTS - 2) * u[0] * u[0]))
        lowest, high = 0, -math.inf
        for step in range(period):
            table[step] = _height(shapes[row], step, period, knots, u)
            high = max(high, table[step])
            if table[step] < table[lowest]:
                lowest = step
        low = table[lowest]
        for step in range(period):
            table[step] = (table[step] - low) / (high - low) if high > low else 1.0
        step = (phases[row] + (lowest if shapes[row] == SMOOTH else 0)) % period
        done = min(period, out.shape[1])
        for time in range(done):
            out[row, time] = table[step]
            step = step + 1 if step + 1 < period else 0
        while done < out.shape[1]:  # doubling copies vectorise, whatever the period
            source, target = out[row, :done], out[row, done : 2 * done]
            for time in range(len(target)):
                target[time] = source[time]
            done *= 2
