"""Where windows are taken.

A series and its copy must choose the same windows, wherever the copy was cut and however it was scaled. With
bend[t] = |x[t + 1] - 2 x[t] + x[t - 1]|, a landmark is a window whose largest bend is at its centre. About
one window in 15 is one.

A view's phases stay interleaved, as they are in the series: a value's neighbour lies `step` places on. So
each loop serves all phases at once, and vectorises.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, unsigned
from corpus.matching.keys import CHANGES, HALF

RIVALS = HALF - 1  # the bends on either side of a window's centre
TIE = np.float32(
    1.001
)  # bends within this ratio count as equal, and the first wins: rounding must not decide
BUSY = 2 * RIVALS - 1  # bends that are not 0, of a window's 15: enough to tell it from others


class Marks(NamedTuple):
    """Arrays that `mark` fills."""

    bends: np.ndarray
    largest: np.ndarray  # of the RIVALS bends from each place on
    bent: np.ndarray  # how many of those are not 0
    quality: np.ndarray  # of the window that begins here: its bends that are not 0, or 0 if it is no landmark


def empty_marks(size: int) -> Marks:
    return Marks(*(np.empty(size, np.float32) for _ in Marks._fields))


@inlined
def take_changes(values: np.ndarray, step: int, out: np.ndarray) -> int:
    """Put each value's change in `out`, and return their number. Float32 holds them at any level."""
    count = max(len(values) - step, 0)
    for t in range(count):
        out[t] = values[unsigned(t + step)] - values[t]
    return count


@inner
def mark(changes: np.ndarray, step: int, marks: Marks) -> int:
    """Fill marks.quality, and return the number of windows."""
    bends, largest, bent, quality = marks
    zero, one = np.float32(0), np.float32(1)
    for t in range(len(changes) - step):
        bends[t] = abs(changes[unsigned(t + step)] - changes[t])
    for t in range(len(changes) - RIVALS * step):
        most, count = zero, zero
        for away in range(RIVALS):
            bend = bends[unsigned(t + away * step)]
            most, count = bend if bend > most else most, count + (one if bend > zero else zero)
        largest[t], bent[t] = most, count
    windows = max(len(changes) - (CHANGES - 1) * step, 0)
    for t in range(windows):
        centre, later = bends[unsigned(t + RIVALS * step)], unsigned(t + HALF * step)
        wins, count = (
            (centre > TIE * largest[t]) & (TIE * centre > largest[later]),
            bent[t] + one + bent[later],
        )
        quality[t] = count if wins else zero
    return windows


@inlined
def best_landmark(marks: Marks, phase: int, windows: int, step: int) -> int:
    """A phase's first busy landmark, or else its busiest: the quiet ones of sparse counts are all alike.

    It is -1 if there is none.
    """
    best, most, t = -1, np.float32(0), phase
    while t < windows and most < BUSY:
        quality = marks.quality[unsigned(t)]
        best, most = (t, quality) if quality > most else (best, most)
        t += step
    return best
