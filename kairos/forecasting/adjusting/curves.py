"""A long history that is nearly a line, or a line plus a sinusoid: a counter, a test signal.

The network forecasts what the curve leaves, and the curve is continued. Growth that merely looks exact is not
taken for one, as nothing in it says when it will bend.
"""

import numpy as np

from kairos.forecasting.adjusting.variants import Proposals, Recent, ramp

CURVE = "an exact line or sinusoid was continued"
FEWEST_POINTS = 100  # shorter real series, such as yearly totals, are often straight by chance
LEFT = (0.01, 0.005)  # what the curve leaves, in the history's deviations, for a weight of 0 and of 1
LEFT_BY_CYCLES, MANY_CYCLES = (0.15, 0.08), 4  # a sinusoid that has repeated so often is no chance fit
LARGEST_STEP = 0.2  # of the range: a sinusoid's, at 16 points a cycle. The anchors do well on faster ones
EVEN = 6  # the largest step, in mean ones. Gaussian noise stays below it, and most real series do not
FEWEST_CYCLES = 2


def exact_curves(recent: Recent) -> Proposals:
    mean_step = recent.moves.sum(1) / recent.counts
    smooth = recent.moves.max(1) < np.minimum(LARGEST_STEP * (recent.high - recent.low), EVEN * mean_step)
    for row in np.flatnonzero(smooth & (recent.counts >= FEWEST_POINTS) & (recent.runs == 1)).tolist():
        variant, places = recent.variants[row], recent.places(row)
        size = recent.high[row] - recent.low[row]
        values = (recent.values[row, -len(places) :] - recent.low[row]) / size
        if not np.isfinite(size) or (frequency := _frequency(values)) is None:
            continue
        every = np.r_[np.arange(len(variant.history)), len(variant.history) + variant.steps]
        columns = _columns((every - places[0]) / len(places), frequency)
        curve = columns @ np.linalg.lstsq(columns[places], values)[0]
        if weight := ramp((values - curve[places]).std() / values.std(), *_limits(frequency)):
            past, future = np.split(recent.low[row] + size * curve, [len(variant.history)])
            yield row, variant.proposed(float(weight), CURVE, variant.history - past, future)


def _frequency(values: np.ndarray) -> float | None:
    """In cycles a history: 0 for a line, and None if no one sinusoid explains what a line leaves."""
    time = np.arange(len(values)) / len(values)
    centred = time - time.mean()
    left = values - values.mean() - centred * (centred @ values / (centred @ centred))
    if left.std() < LEFT[0] * values.std():
        return 0.0
    # A sinusoid has x(t - k) + x(t + k) = 2 cos(k w) x(t). A quarter of a cycle is the k that shows w best.
    if (cycles := int(np.abs(np.fft.rfft(left)).argmax())) < FEWEST_CYCLES:
        return None
    lag = max(len(values) // (4 * cycles), 1)
    columns = np.stack([left[lag:-lag], *_columns(time[lag:-lag], 0).T])
    sums = left[: -2 * lag] + left[2 * lag :]
    weights = np.linalg.solve(columns @ columns.T, columns @ sums)
    if abs(weights[0]) >= 2 or (sums - weights @ columns).std() > 2 * _limits(cycles)[0] * values.std():
        return None
    return float(np.arccos(weights[0] / 2) / (2 * np.pi * lag) * len(values))


def _limits(frequency: float) -> tuple[float, float]:
    return LEFT_BY_CYCLES if frequency >= MANY_CYCLES else LEFT


def _columns(time: np.ndarray, frequency: float) -> np.ndarray:
    waves = [wave(2 * np.pi * frequency * time) for wave in (np.cos, np.sin) if frequency]
    return np.stack([np.ones(len(time)), time, *waves], 1)
