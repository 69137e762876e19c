"""Short gaps are bridged by straight lines, where they are so many that they hide the season."""

import numpy as np

from kairos.forecasting.adjusting.variants import Proposals, Recent, ramp

BRIDGED = "many short gaps were bridged by lines"
# Shares of the observed points that follow a gap. The period finder needs steps between neighbours.
SHARES = (0.25, 0.5)
MOST = 0.85  # lines are smoother than what they replace, so the band needs the history with its gaps too
LONGEST_BRIDGE = 5  # missing points


def dense_gaps(recent: Recent) -> Proposals:
    weights = MOST * ramp((recent.runs - 1) / recent.counts, *SHARES)
    for row in np.flatnonzero(weights).tolist():
        variant = recent.variants[row]
        places = np.flatnonzero(np.isfinite(variant.history))
        spans = np.diff(places)
        inside = np.arange(places[0], places[-1])[np.repeat(spans <= LONGEST_BRIDGE + 1, spans)]
        history = variant.history.copy()
        history[inside] = np.interp(inside, places, history[places])
        if len(inside) > np.count_nonzero(spans == 1):
            yield row, variant.proposed(weights[row], BRIDGED, history)
