"""The resampled versions of a series in which a copy is looked for.

A view takes one value every STEP points, and that value is the mean of SPAN points. View 0 is the series
as it is. Then come the means of k points, which also stand for sums, and then every k-th point. A view has
STEP phases, one for each point at which it can begin.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, unsigned

# Ratios between the usual frequencies: 12 is 5 minutes to hours, 168 hours to weeks, 288 5 minutes to days.
FACTORS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 24, 30, 48, 60, 96, 144, 168, 288)
STEP = np.array([1, *FACTORS, *FACTORS])
SPAN = np.array([1, *FACTORS, *[1] * len(FACTORS)])
PLAIN = 0


class Side(NamedTuple):
    """One side of a comparison: a view of a series, whose values are counted from the point at `anchor`."""

    points: np.ndarray
    view_number: np.int64
    anchor: np.int64


@inlined
def value_at(side: Side, distance: int) -> float:
    """The view's value this far from the anchor: the mean of its observed points, or NaN."""
    start, span = side.anchor + distance * STEP[side.view_number], SPAN[side.view_number]
    if span == 1:
        return np.float64(side.points[unsigned(start)])
    total, observed = 0.0, 0
    for t in range(span):
        value = side.points[unsigned(start + t)]
        total += value if value == value else 0.0
        observed += value == value
    return total / observed


@inlined
def room(side: Side, direction: int) -> int:
    """How many values the view has after its anchor (direction 1) or before it (direction -1)."""
    points = len(side.points) - SPAN[side.view_number] - side.anchor if direction == 1 else side.anchor
    return points // STEP[side.view_number]
