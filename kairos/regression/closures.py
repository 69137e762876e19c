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
# Shares of the way from the lowest value to the upper quartile: an outage's points, and its steps in and out.
BOTTOM, ABRUPT = 0.1, 0.5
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
            (column, state)
            for column in columns
            if not np.isnan(column.values[points:]).all()
            for state in _states(column, points, at_level)
        ]
        states, left = np.array([state for _, state in candidates]), np.isfinite(history)
        while candidates:
            covered = states[:, :points] & left
            size, hits = covered.sum(1), (covered & at_level).sum(1)
            spells = _spells((covered & at_level)[:, np.isfinite(history)])
            # A label, such as a holiday's name, that begins and ends with one long spell was right twice.
            named = [column.categorical for column, _ in candidates] & (spells == 1) & (hits >= FEWEST_SPELLS)
            spells += named & ~((covered[:, 1:] != covered[:, :-1]) & at_level[1:] & at_level[:-1]).any(1)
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


def outages(history: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """The points of one or two spells at the bottom of a deep drop: a stock-out, the days before a launch.

    They are too few to be any covariate's doing, and too large for a fit to shrug off. They stay if they have
    a closure's evidence. So do single points: such a day is more often a holiday.
    """
    places, found = np.flatnonzero(np.isfinite(history)), np.zeros(len(history), bool)
    heights = history[places] - history[places].min()
    usual = np.partition(heights, len(heights) * 3 // 4)[len(heights) * 3 // 4]
    low = heights < BOTTOM * usual
    low &= np.r_[low[1:], False] | np.r_[False, low[:-1]]
    edges = np.abs(np.diff(heights))[low[1:] != low[:-1]]
    if not 0 < (spells := _spells(low)) <= FEWEST_SPELLS or (edges < ABRUPT * usual).any():
        return found
    for column in (column for column in columns if column.categorical or spells == FEWEST_SPELLS):
        state = column.values[places] == column.values[places[low.argmax()]]
        if (state & low).sum() >= PURITY * (state | low).sum():
            return found
    found[places] = low
    return found


def _states(column: Column, points: int, at_level: np.ndarray) -> list[np.ndarray]:
    values, past = column.values, column.values[:points]
    if column.categorical:
        states = [values == label for label in np.unique(past[at_level])]
    else:
        states = [values <= np.fmin.reduce(past), values >= np.fmax.reduce(past)]
    return [state for state in states if np.count_nonzero(state[:points][at_level]) >= FEWEST_SPELLS]


def _spells(marks: np.ndarray) -> np.ndarray:
    """The number of runs of marked points, along the last axis."""
    return (marks[..., 1:] > marks[..., :-1]).sum(-1) + marks[..., 0]
