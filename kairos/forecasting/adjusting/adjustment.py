"""One history's adjustments in order, and their undoing in its forecast."""

from typing import NamedTuple, Self

import numpy as np

from kairos.forecasting.adjusting.curves import Curve, find_curve, time_of
from kairos.forecasting.adjusting.levels import Shift, allow_return, find_shift, recent_scale
from kairos.forecasting.adjusting.walks import at_least_a_walk, walk_deviation
from kairos.forecasting.distribution import MIDDLE

CONNECTED = 0.7  # below this share of points with an observed neighbour, too few steps show the period
LONGEST_BRIDGE = 5  # missing points


class Adjustment(NamedTuple):
    history: np.ndarray  # what the network is to see: from the first observed point to the last
    lead: int  # missing points at the end, which are forecast first and dropped
    shift: Shift | None
    curve: Curve | None
    walk: float | None  # the deviation of a step

    @classmethod
    def of(cls, history: np.ndarray) -> Self:
        """For float64 values, missing where they are not finite."""
        observed = np.isfinite(history)
        if not len(places := np.flatnonzero(observed)):
            return cls(history, 0, None, None, None)
        history = np.where(observed, history, np.nan)
        lead, history = len(history) - 1 - places[-1], history[places[0] : places[-1] + 1]
        spliced = history
        if shift := find_shift(history):
            spliced = np.concatenate([history[: shift.start] + shift.size, history[shift.start :]])
        if len(recent := recent_scale(history)) < len(history) and not (shift and _alike(spliced, recent)):
            spliced, shift = recent, None
        if curve := find_curve(spliced):
            spliced = spliced - curve.at(time_of(len(spliced)))
        return cls(_bridged(spliced), int(lead), shift, curve, walk_deviation(spliced))

    def undo(
        self, quantiles: np.ndarray, mean_offset: np.ndarray, dependence: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The adjusted history's forecast of lead + horizon steps, as the given one's of the horizon."""
        if self.walk:
            quantiles = at_least_a_walk(quantiles, self.history[-1], self.walk)
        if self.curve:
            points, median = len(self.history), quantiles[MIDDLE]
            time = time_of(points, len(median))[points:]
            quantiles = (
                median + self.curve.at(time) + (quantiles - median) * self.curve.widening(time, points)
            )
        if self.shift:
            narrow, quantiles = np.ptp(quantiles, axis=0), allow_return(quantiles, self.shift)
            # What a return adds to the variance is common to all the steps.
            own = np.fmin(narrow / np.ptp(quantiles, axis=0), 1)
            mean_offset, dependence = mean_offset * own, 1 - (1 - dependence) * own**2
        return quantiles[:, self.lead :], mean_offset[self.lead :], dependence[self.lead :]


def _alike(spliced: np.ndarray, recent: np.ndarray) -> bool:
    """Whether the moved points vary about as much as the recent ones, and so are worth keeping."""
    moved, own = (x[~np.isnan(x)] for x in (spliced[: -len(recent)], recent))
    return bool(
        own.std() / 2 < moved.std() < 3 * own.std() and np.diff(moved).std() < 1.5 * np.diff(own).std()
    )


def _bridged(history: np.ndarray) -> np.ndarray:
    """Short gaps filled by straight lines, where they are so many that they hide the season."""
    missing = np.isnan(history)
    if not missing.any():
        return history
    places = np.flatnonzero(~missing)
    gaps = np.diff(places) - 1
    if np.mean(gaps == 0) >= CONNECTED:
        return history
    short = np.append(np.repeat(gaps <= LONGEST_BRIDGE, gaps + 1), True)
    return np.where(short | ~missing, np.interp(np.arange(len(history)), places, history[places]), np.nan)
