"""The versions of a series in which a copy is looked for: resampled, or rewritten.

View 0 is the series as it is. A resampled view takes one value every STEP points, and that value is the mean
of SPAN points: first come the means of k points, which also stand for sums, and then every k-th point. Such a
view has STEP phases, one for each point at which it can begin.

The rewritten views follow. No view is stored: `value_at` computes its values from the series' points.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, unsigned

# Ratios between the usual frequencies: 12 is 5 minutes to hours, 168 hours to weeks, 288 5 minutes to days.
FACTORS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 24, 30, 48, 60, 96, 144, 168, 288)
WEEK, WORKING_DAYS = 7, 5

PLAIN, FIRST_REWRITE = 0, 1 + 2 * len(FACTORS)
REWRITES = (
    "differences",
    "relative changes",
    "differences of logarithms",
    "logarithm",
    "logarithm of 1 + x",
    "logarithm of 1 + x - minimum",
    "running total",
    "newest first",
    *["weekends dropped"] * WORKING_DAYS,  # one view for each day on which the anchor can lie
)
DIFFERENCES, RATIOS, LOG_RATIOS, LOG, LOG_PLUS_ONE, LOG_ABOVE_MINIMUM, TOTALS, REVERSED, MONDAY = range(
    FIRST_REWRITE, FIRST_REWRITE + 9
)
STEP = np.array([1, *FACTORS, *FACTORS, *[1] * len(REWRITES)])
SPAN = np.array([1, *FACTORS, *[1] * len(FACTORS), 2, 2, 2, *[1] * (len(REWRITES) - 3)])
NEAR_ORIGIN = 1e-6  # relative to the origin: a stored value this close to it is float32's rounding of it


class Side(NamedTuple):
    """One side of a comparison: a view of a series, whose values are counted from the point at `anchor`."""

    points: np.ndarray
    view_number: np.int64
    anchor: np.int64
    origin: np.float64  # what logarithms and ratios measure the points from


def origins_of(values: np.ndarray, level: float, unit: float) -> np.ndarray:
    """The origins of the three logarithms, for a series that is stored as (values - level) / unit."""
    return (np.array([0, -1, np.fmin.reduce(values, initial=np.inf) - 1]) - level) / unit


@inlined
def origin_for(view: int, origins: np.ndarray) -> float:
    return origins[view - LOG if LOG <= view <= LOG_ABOVE_MINIMUM else 0]


@inlined
def point_at(view: int, anchor: int, distance: int) -> int:
    """The first point behind the view's value this far from the anchor."""
    if view < REVERSED:
        return anchor + distance * STEP[view]
    if view == REVERSED:
        return anchor - distance
    return anchor + distance + (WEEK - WORKING_DAYS) * ((view - MONDAY + distance) // WORKING_DAYS)


@inlined
def value_at(side: Side, distance: int) -> float:
    """The view's value this far from the anchor, or NaN. A mean is that of its observed points."""
    if side.view_number >= FIRST_REWRITE:
        return _rewritten_value(side, distance)
    start, span = side.anchor + distance * STEP[side.view_number], SPAN[side.view_number]
    if span == 1:
        return np.float64(side.points[unsigned(start)])
    total, observed = 0.0, 0
    for t in range(span):
        value = side.points[unsigned(start + t)]
        total += value if value == value else 0.0
        observed += value == value
    return total / observed


@inner
def _rewritten_value(side: Side, distance: int) -> float:
    """For a running total this is the point that it adds: totals are compared by their differences."""
    view, point = side.view_number, point_at(side.view_number, side.anchor, distance)
    value = np.float64(side.points[unsigned(point)])
    if view >= TOTALS:
        return value
    following = np.float64(side.points[unsigned(point + SPAN[view] - 1)])
    if view == DIFFERENCES:
        return following - value
    if not min(value, following) - side.origin > NEAR_ORIGIN * abs(side.origin):
        return np.nan
    if view >= LOG:
        return np.log(value - side.origin)
    ratio = (following - side.origin) / (value - side.origin)
    return ratio if view == RATIOS else np.log(ratio)


@inlined
def room(side: Side, direction: int) -> int:
    """How many values the view has after its anchor (direction 1) or before it (direction -1)."""
    view = side.view_number
    forwards = (direction == 1) != (view == REVERSED)
    points = len(side.points) - SPAN[view] - side.anchor if forwards else side.anchor
    if view < MONDAY:
        return points // STEP[view]
    day = view - MONDAY if forwards else WORKING_DAYS - 1 - (view - MONDAY)  # from the week's near end
    return (day + points) // WEEK * WORKING_DAYS + min((day + points) % WEEK, WORKING_DAYS - 1) - day


@inner
def fill_with_values(side: Side, distances: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(distances)):
        out[i] = value_at(side, distances[i])
