"""What every evaluation shares: cut windows, forecast them, and compare with seasonal naive."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from corpus.errors import UserError
from kairos.forecasting.metrics import LEVELS, Errors, geometric_mean, ratio, seasonal_scale
from kairos.forecasting.seasonal_naive import seasonal_naive

BATCH_POINTS = 200_000  # target points forecast at a time, which bounds memory

Predict = Callable[[Sequence[np.ndarray], int], np.ndarray]  # histories, horizon -> [n, 9, horizon]
Metrics = dict[str, float]
Item = TypeVar("Item")


class Window(NamedTuple):
    history: np.ndarray
    target: np.ndarray
    scale: float  # what errors are divided by


class Result(NamedTuple):
    """One model's metrics and the baseline's, on the same windows."""

    model: Metrics
    baseline: Metrics

    def normalised(self, metric: str) -> float:
        return ratio(self.model[metric], self.baseline[metric])


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def window_at(values: np.ndarray, origin: int, horizon: int, season: int) -> Window:
    return Window(values[:origin], values[origin : origin + horizon], seasonal_scale(values[:origin], season))


def last_windows(values: np.ndarray, horizon: int, count: int, season: int) -> list[Window]:
    """Up to `count` windows, end to end at the series' end; each has at least one point before it."""
    origins = range(len(values) - count * horizon, len(values), horizon)
    return [window_at(values, origin, horizon, season) for origin in origins if origin > 0]


def forecast_windows(predict: Predict, windows: Sequence[Window]) -> np.ndarray:
    """Forecasts [n, 9, horizon]. A history with nothing observed is scored as a forecast of zero."""
    horizon = len(windows[0].target)
    forecasts = np.zeros((len(windows), len(LEVELS), horizon))
    if rows := [row for row, window in enumerate(windows) if np.isfinite(window.history).any()]:
        forecasts[rows] = predict([windows[row].history for row in rows], horizon)
    return forecasts


def score(predict: Predict | None, windows: Iterable[Window], horizon: int, season: int) -> Result:
    """Score `predict` and seasonal naive on the same windows. None stands for seasonal naive itself."""
    baseline: Predict = partial(seasonal_naive, season=season)
    predictors = [baseline, predict] if predict else [baseline]
    errors, count = [Errors() for _ in predictors], 0
    for batch in batches(windows, max(BATCH_POINTS // horizon, 1)):
        count += len(batch)
        targets, scales = np.stack([w.target for w in batch]), np.array([w.scale for w in batch])
        for predictor, total in zip(predictors, errors, strict=True):
            total.add(forecast_windows(predictor, batch), targets, scales)
    if not count:
        raise UserError(f"no series is longer than the horizon, {horizon}")
    return Result(model=errors[-1].metrics(), baseline=errors[0].metrics())


def score_last_points(predict: Predict, series: Iterable[np.ndarray], horizon: int, season: int) -> Result:
    """Hide each series' last `horizon` points and score their forecast beside seasonal naive."""
    windows = (window for values in series for window in last_windows(values, horizon, 1, season))
    return score(predict, windows, horizon, season)


def aggregate(results: Sequence[Result]) -> Metrics:
    """Geometric means of MASE and CRPS relative to seasonal naive, and the mean coverage."""
    return {
        "tasks": len(results),
        "MASE": geometric_mean(result.normalised("MASE") for result in results),
        "CRPS": geometric_mean(result.normalised("CRPS") for result in results),
        "coverage": float(np.mean([result.model["coverage"] for result in results])),
    }
