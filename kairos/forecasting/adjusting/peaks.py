"""A few peaks at equal distances that dwarf all else, such as three Christmases.

After so few cycles the network hedges, and can forecast a fraction of the next peak with a narrow band. So
the mean cycle is taken out, and put back into the forecast of what it leaves.
"""

import numpy as np

from kairos.forecasting.adjusting.variants import Proposals, Recent, ramp

PEAKS = "a few regular peaks were continued"
FEWEST, MOST = 3, 6  # peaks: two are always regular, and with more the network needs no help
HEIGHTS = (2.5, 4)  # of the largest distance from the mean, in mean distances, for a weight of 0 and of 1
LEFT = (0.3, 0.15)  # the same for what the mean cycle leaves, in the history's deviations
SURE = 0.85  # the most weight that so few cycles can earn


def regular_peaks(recent: Recent) -> Proposals:
    above = recent.values > ((recent.low + recent.high) / 2)[:, None]
    crossings = (above[:, 1:] != above[:, :-1]).sum(1)
    few = (crossings >= 2 * FEWEST - 2) & (crossings <= 2 * MOST + 1)
    for row in np.flatnonzero(few).tolist():
        variant, places = recent.variants[row], recent.places(row)
        values, peak = recent.values[row, -len(places) :], above[row, -len(places) :]
        peak = peak if 2 * peak.sum() < len(peak) else ~peak  # or troughs
        distances = np.diff(places[peak & ~np.r_[False, peak[:-1]]])
        if len(distances) < FEWEST - 1 or np.ptp(distances):
            continue
        period, values = distances[0], (values - values.mean()) / (recent.high[row] - recent.low[row])
        cycle = np.bincount(places % period, values, period) / np.bincount(places % period, None, period)
        weight = SURE * ramp((values - cycle[places % period]).std() / values.std(), *LEFT)
        if weight := weight * ramp(np.abs(values).max() / np.abs(values).mean(), *HEIGHTS):
            cycle = np.nan_to_num(cycle) * (recent.high[row] - recent.low[row])
            points = len(variant.history)
            history = variant.history - cycle[np.arange(points) % period]
            yield (
                row,
                variant.proposed(float(weight), PEAKS, history, cycle[(points + variant.steps) % period]),
            )
