"""A history that cannot be told from a random walk gets nearly a random walk's band, or more.

Most real series that look like one for a while return to their mean later, and the network learns that. But
nothing in such a history says that it will. The test is Lo and MacKinlay's: with r the autocorrelation of
the steps, the variance of a change over L points is L times a step's, times

    ratio(L) = 1 + 2 x sum over k < L of (1 - k / L) r(k)

which for a walk is 1, with a variance of 2 (2L - 1) (L - 1) / (3 L n). No r(k) may stand out either.
"""

import numpy as np

from kairos.forecasting.distribution import DECILES, MIDDLE

FEWEST_POINTS = 40
LIMIT = 2.6  # standard errors of log(ratio), at every lag up to a fifth of the history
SPIKY = 1.45  # the steps' root mean square over their mean size: 1.25 for normal ones, 1.41 for Laplace's
RECENT = 256  # steps that give the deviation
LEAST_BAND = 2.5  # in deviations; the 80% band's is 2.56, and the network's own is often wider


def walk_deviation(history: np.ndarray) -> float | None:
    """Of one step, if the history passes for a walk."""
    steps = history[1:] - history[:-1]
    steps = steps[~np.isnan(steps)]
    if (count := len(steps)) < FEWEST_POINTS - 1 or not (size := np.abs(steps).mean()):
        return None
    steps = steps / size
    energy = steps @ steps
    # Most histories fail at the first lag, which needs no transform.
    if energy > SPIKY**2 * count or abs(steps[1:] @ steps[:-1]) > LIMIT * energy / np.sqrt(count):
        return None
    lags = np.arange(2, count // 5 + 1)
    power = np.abs(np.fft.rfft(steps, 2 << count.bit_length())) ** 2
    correlations = np.fft.irfft(power)[1 : lags[-1]] / energy
    ratios = 1 + 2 * correlations.cumsum().cumsum() / lags
    errors = np.sqrt(2 * (2 * lags - 1) * (lags - 1) / (3 * lags * count))
    seasonal = np.abs(correlations).max() * np.sqrt(count) > 1 + np.sqrt(2 * np.log(len(lags)))
    if seasonal or not (np.abs(np.log(ratios)) < LIMIT * errors).all():
        return None
    return float(size * np.sqrt(np.mean(steps[-RECENT:] ** 2)))


def at_least_a_walk(quantiles: np.ndarray, last: float, deviation: float) -> np.ndarray:
    """[LEVELS, steps], stretched to hold a walk about the last value, with a band that never narrows."""
    median, steps = quantiles[MIDDLE], np.arange(1, quantiles.shape[1] + 1)
    needed = LEAST_BAND * np.hypot(deviation * np.sqrt(steps), median - last)
    widths = np.ptp(quantiles[DECILES], axis=0)
    stretch = np.maximum.accumulate(np.maximum(widths, needed)) / widths
    return median + (quantiles - median) * np.nan_to_num(stretch, nan=1, posinf=1)
