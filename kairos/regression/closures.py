"""States of a known covariate in which the target stands still: a shop that is closed, a panel at night.

Evidence is counted in spells, not in points. One stock-out is one event, however long it lasted and whatever
the price happened to be meanwhile.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kairos.regression.columns import Column

PURITY = 0.97  # the share of a state's points that must have the one value; records have errors
SURPRISE = 8.0  # -log of the chance of that by luck, 1 in 3,000: two closures in 60 days are just enough
FEWEST_SPELLS = 2
# The chance that a closure with just enough evidence fails to recur, and the surprise that divides that by e.
FIRST_DOUBT, DOUBT_SCALE = 0.3, 3.0


class Closures(NamedTuple):
    levels: (
        np.ndarray
    )  # [history + horizon] the target's value wherever such a state holds, and NaN elsewhere
    chances: np.ndarray  # [history + horizon] that it does have that value
    rows: list[int]  # of the covariates that have such a state


def find_closures(history: np.ndarray, columns: Sequence[Column], horizon: int) -> Closures:
    """The value is the history's lowest or highest. A state is a label, or a number's lowest or highest.

    The most surprising state is taken first, and the others are judged on the points that it leaves, so that
    "Sunday" does not count once "closed" explains it.
    """
    points = len(history)
    found = Closures(np.full(points + horizon, np.nan), np.zeros(points + horizon), [])
    for level in (np.fmin.reduce(history), np.fmax.reduce(history)):
        at_level = history == level
        if np.count_nonzero(at_level) < FEWEST_SPELLS:
            continue
        candidates = [
            (column, column.values == value)
            for column in columns
            if not np.isnan(column.values[points:]).all()
            for value in _states(column, points, at_level)
        ]
        states, left = np.array([state for _, state in candidates]), np.isfinite(history)
        while candidates:
            covered = states[:, :points] & left
            size, hits = covered.sum(1), (covered & at_level).sum(1)
            spells = _spells((covered & at_level)[:, np.isfinite(history)])
            rate_elsewhere = ((left & at_level).sum() - hits + 1) / (left.sum() - size + 2)
            surprise = (
                -spells * np.log(rate_elsewhere) * ((hits >= PURITY * size) & (spells >= FEWEST_SPELLS))
            )
            if surprise.max() < SURPRISE:
                break
            # Of states that the history cannot tell apart, all must hold: their order must not decide.
            alike = (covered == covered[surprise.argmax()]).all(1)
            best = states[alike].all(0)
            found.levels[best] = level
            chance = 1 - FIRST_DOUBT * np.exp((SURPRISE - surprise.max()) / DOUBT_SCALE)
            found.chances[best] = np.maximum(found.chances[best], chance)
            found.rows.extend(row for at in np.flatnonzero(alike) for row in candidates[at][0].rows)
            left &= ~best[:points]
    return found


def outages(history: np.ndarray) -> np.ndarray:
    """The points of one or two spells at the history's lowest value: a stock-out, the days before a launch.

    They are too few to be any covariate's doing, and too large for a fit to shrug off.
    """
    lowest = history == np.fmin.reduce(history)
    spells = _spells(lowest[np.isfinite(history)])
    return lowest & (spells <= FEWEST_SPELLS and spells < np.count_nonzero(lowest))


def _states(column: Column, points: int, at_level: np.ndarray) -> list[float]:
    past = column.values[:points]
    values = np.unique(past[at_level]) if column.categorical else (np.fmin.reduce(past), np.fmax.reduce(past))
    return [value for value in values if np.count_nonzero(past[at_level] == value) >= FEWEST_SPELLS]


def _spells(marks: np.ndarray) -> np.ndarray:
    """The number of runs of marked points, along the last axis."""
    return (marks[..., 1:] > marks[..., :-1]).sum(-1) + marks[..., 0]
