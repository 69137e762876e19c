"""The baseline: repeat the last season, with Gaussian quantiles that widen season by season."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from kairos.forecasting.metrics import LEVELS, usable_season

NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


def fill_forward(history: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Each gap takes the value before it; a gap at the start takes the first value."""
    if observed.all():
        return history
    return history[np.maximum.accumulate(np.where(observed, np.arange(len(history)), observed.argmax()))]


def seasonal_naive(histories: Sequence[np.ndarray], horizon: int, season: int) -> np.ndarray:
    """Quantiles [n, 9, horizon]; NaN for a history with no observed value."""
    forecasts = np.full((len(histories), len(LEVELS), horizon), np.nan)
    steps = np.arange(horizon)
    for row, history in enumerate(histories):
        observed = np.isfinite(history)
        if not observed.any():
            continue
        values = fill_forward(np.asarray(history, dtype=np.float64), observed)
        lag = usable_season(len(values), season)
        differences = values[lag:] - values[:-lag]
        sigma = np.sqrt(np.square(differences).sum() / max(len(differences), 1))
        spread = sigma * np.sqrt(steps // lag + 1)
        forecasts[row] = values[-lag:][steps % lag] + NORMAL_QUANTILES[:, None] * spread
    return forecasts
