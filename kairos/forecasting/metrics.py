"""Forecast errors as the GIFT-Eval leaderboard defines them, summed over batches of windows."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from corpus.errors import UserError
from kairos.config import MEDIAN, QUANTILES

LEVELS = np.array(QUANTILES)
MSIS_ALPHA = 0.05


def usable_season(length: int, season: int) -> int:
    return season if length > season else 1


def seasonal_scale(history: np.ndarray, season: int) -> float:
    """MASE's denominator: the mean absolute seasonal difference, or NaN if no pair is observed."""
    lag = usable_season(len(history), season)
    differences = np.abs(np.subtract(history[lag:], history[:-lag], dtype=np.float64))
    differences = differences[np.isfinite(differences)]
    return float(differences.mean()) if differences.size else np.nan


def geometric_mean(values: Iterable[float]) -> float:
    with np.errstate(divide="ignore"):
        return float(np.exp(np.mean(np.log(list(values)))))


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan


def interval_score(forecasts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Score of the 95% interval. Its ends lie on exponential tails through the two outer quantiles."""
    # From 0.1 to 0.025 the tail probability halves twice; from 0.2 to 0.1 it halves once.
    lower = forecasts[:, 0] - 2 * (forecasts[:, 1] - forecasts[:, 0])
    upper = forecasts[:, -1] + 2 * (forecasts[:, -1] - forecasts[:, -2])
    outside = np.maximum(lower - targets, 0) + np.maximum(targets - upper, 0)
    return upper - lower + 2 / MSIS_ALPHA * outside


class Errors:
    """Running means over target points. A missing target, or a ratio with nothing below it, is left out."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, forecasts: np.ndarray, targets: np.ndarray, scales: np.ndarray) -> None:
        """forecasts [n, 9, horizon], targets [n, horizon], scales [n]."""
        observed = np.isfinite(targets)
        if not np.isfinite(forecasts).all(axis=1)[observed].all():
            # Leaving these points out would reward a model for failing on hard windows.
            raise UserError("the model gave a forecast that is not finite, so it cannot be scored")
        targets, scales = np.where(observed, targets, np.nan).astype(np.float64), scales[:, None]
        median, residuals = forecasts[:, MEDIAN], targets[:, None] - forecasts
        error, size = np.abs(targets - median), np.abs(targets)
        with np.errstate(divide="ignore", invalid="ignore"):
            terms = {
                "size": size,
                "MAE": error,
                "MSE": error**2,
                "MASE": error / scales,
                "MSSE": (error / scales) ** 2,
                "MAPE": error / size,
                "sMAPE": 2 * error / (size + np.abs(median)),
                "MSIS": interval_score(forecasts, targets) / scales,
                "pinball": (residuals * (LEVELS[:, None] - (residuals < 0))).mean(axis=1),
                "coverage": (forecasts[:, 0] <= targets) & (targets <= forecasts[:, -1]),
            }
            terms["SQL"] = 2 * terms["pinball"] / scales
        for name, term in terms.items():
            kept = term[observed & np.isfinite(term)]
            self._sums[name] += float(kept.sum())
            self._counts[name] += kept.size

    def metrics(self) -> dict[str, float]:
        """Every metric by name; `coverage` is the share of targets inside the 0.1-0.9 band."""
        means = {name: ratio(total, self._counts[name]) for name, total in self._sums.items()}
        size, root = means["size"], means["MSE"] ** 0.5
        return means | {
            "RMSE": root,
            "NRMSE": ratio(root, size),
            "ND": ratio(means["MAE"], size),
            "CRPS": ratio(2 * means["pinball"], size),
        }
