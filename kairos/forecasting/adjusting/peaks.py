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
LONG, USUAL = (
    28,
    0.8,
)  # distances from this on may differ by one; and the chance that the next is the usual one
SURE = 0.85  # the most weight that so few cycles can earn


def regular_peaks(recent: Recent) -> Proposals:
    above = recent.values > ((recent.low + recent.high) / 2)[:, None]
    crossings = (above[:, 1:] != above[:, :-1]).sum(1)
    few = (crossings >= 2 * FEWEST - 2) & (crossings <= 2 * MOST + 1)
    for row in np.flatnonzero(few).tolist():
        variant, places = recent.variants[row], recent.places(row)
        values, peak = recent.values[row, -len(places) :], above[row, -len(places) :]
        peak = peak if 2 * peak.sum() < len(peak) else ~peak  # or troughs
        starts = places[peak & ~np.r_[False, peak[:-1]]]
        distances = np.diff(starts)
        if len(starts) < FEWEST or np.ptp(distances) > (distances.min() >= LONG):
            continue
        # Each point's phase counts from the latest peak, so that a year of 53 weeks shifts nothing.
        time, size = np.arange(len(variant.history)), recent.high[row] - recent.low[row]
        phases = (time - starts[np.maximum(np.searchsorted(starts, time, "right") - 1, 0)]) % distances.max()
        values = (values - values.mean()) / size
        cycle = np.bincount(phases[places], values, distances.max()) / np.bincount(
            phases[places], None, distances.max()
        )
        weight = SURE * ramp((values - cycle[phases[places]]).std() / values.std(), *LEFT)
        weight *= ramp(np.abs(values).max() / np.abs(values).mean(), *HEIGHTS)
        if not weight or variant.explained(starts[-1] - 1, starts[-1], len(starts)):
            continue
        cycle, usual = np.nan_to_num(cycle) * size, int(np.median(distances))
        shares = {int(period): USUAL if period == usual else 1 - USUAL for period in distances}
        for period, share in shares.items():
            added = cycle[(len(time) - starts[-1] + variant.steps) % period]
            chance = float(weight * share / sum(shares.values()))
            yield row, variant.proposed(chance, PEAKS, variant.history - cycle[phases], added)
