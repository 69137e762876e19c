"""A lone point far from everything else, which may be no measurement.

A spike that recurs or persists is not lone, because another step is as large as its own. Nor is one at which
a known covariate is unusual too, such as the only promotion in a history.
"""

import numpy as np

from kairos.forecasting.adjusting.variants import Proposals, Recent, ramp

LONE = "a lone far point was taken for a possible fault"
# Its step over the largest other, at which the weight leaves 0 and reaches 1. No point of Gaussian or
# exponential noise comes near the first.
RATIOS = (4, 16)
SHORT = 25  # both grow by this over the number of points, as a share: few steps say little of the largest
FEWEST_POINTS = 4
SPARSE = (0.7, 0.5)  # shares of values that are not 0. Events that rare cannot say how large one can be


def lone_points(recent: Recent) -> Proposals:
    values, rows = recent.values, np.arange(len(recent.values))
    moves = np.pad(recent.moves, ((0, 0), (1, 1)))  # into each point, and out of it
    first = np.minimum(values.shape[1] - recent.counts, values.shape[1] - 3)
    excursions = np.minimum(moves[:, :-1], moves[:, 1:])
    for end, inward in ((first, 1), (-1, -1)):  # an end is measured from its two nearest points
        near = (np.abs(values[rows, end] - values[rows, end + steps * inward]) for steps in (1, 2))
        excursions[rows, end] = np.fmax(np.minimum(*near), 0)
    at = excursions.argmax(1)
    moves[rows, at] = moves[rows, at + 1] = 0
    ratios = excursions[rows, at] / moves.max(1) / (1 + SHORT / recent.counts)
    for row in np.flatnonzero((ratios > RATIOS[0]) & (recent.counts >= FEWEST_POINTS)).tolist():
        rest = np.delete(values[row], at[row])[first[row] :]
        steps = np.abs(np.diff(rest))
        # A price that mostly stands still may move by as much as its size.
        usual = max(steps.max(), abs(np.median(rest)) * (2 * np.mean(steps == 0) - 1))
        weight = ramp(excursions[row, at[row]] / usual / (1 + SHORT / recent.counts[row]), *RATIOS)
        weight *= 1 - ramp(np.mean(rest != 0), *SPARSE)
        variant, place = recent.variants[row], recent.places(row)[at[row] - first[row]]
        if weight and not variant.explained(abs(place - 1), place):
            history = variant.history.copy()
            history[place] = np.nan
            yield row, variant.proposed(float(weight), LONE, history)
