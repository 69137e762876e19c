"""What every evaluation shares: cut windows, forecast them, and compare with seasonal naive."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.series import Series
from kairos.covariates import Covariates
from kairos.forecasting.groups import BATCH_COVARIATE_POINTS, Case, cases_at
from kairos.forecasting.metrics import LEVELS, Errors, geometric_mean, ratio, seasonal_scale
from kairos.forecasting.seasonal_naive import seasonal_naive

BATCH_POINTS = 200_000  # target points forecast at a time, which bounds memory

# (histories, horizon) -> [n, 9, horizon]; it is also given `covariates=` where windows have them.
Predict = Callable[..., np.ndarray]
Metrics = dict[str, float]
Item = TypeVar("Item")


class Window(NamedTuple):
    history: np.ndarray
    target: np.ndarray
    scale: float  # what errors are divided by
    covariates: Covariates | None = None
    part: Hashable = None  # errors are pooled within a part, and parts then count equally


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


def group_windows(
    members: Sequence[Series], first: int, origin: int, horizon: int, covariates: bool
) -> Iterator[Window]:
    """A window for each target, without a scale. Only known covariates keep their values from `origin` on."""
    alone = (Case(member, None) for member in members if member.role == "target")
    for target, others in cases_at(members, first, origin, horizon) if covariates else alone:
        yield Window(target.values[first:origin], target.values[origin : origin + horizon], np.nan, others)


def window_batches(items: Iterable[Item], windows_of: Callable[[Item], list[Window]]) -> Iterator[list[Item]]:
    """Runs of items whose windows are enough to forecast at a time."""
    batch, points, covariate_points = list[Item](), 0, 0
    for item in items:
        batch.append(item)
        points += sum(len(window.target) for window in windows_of(item))
        covariate_points += sum(w.covariates.values.size for w in windows_of(item) if w.covariates)
        if points >= BATCH_POINTS or covariate_points >= BATCH_COVARIATE_POINTS:
            yield batch
            batch, points, covariate_points = [], 0, 0
    if batch:
        yield batch


def forecast_windows(predict: Predict, windows: Sequence[Window]) -> np.ndarray:
    """Forecasts [n, 9, horizon]. A history with nothing observed is scored as a forecast of zero."""
    horizon = len(windows[0].target)
    forecasts = np.zeros((len(windows), len(LEVELS), horizon))
    if rows := [row for row, window in enumerate(windows) if np.isfinite(window.history).any()]:
        covariates = [windows[row].covariates for row in rows]
        given = {"covariates": covariates} if any(covariates) else {}
        forecasts[rows] = predict([windows[row].history for row in rows], horizon, **given)
    return forecasts


def score(predict: Predict | None, windows: Iterable[Window], horizon: int, season: int) -> Result:
    """Score `predict` and seasonal naive on the same windows. None stands for seasonal naive itself."""
    return score_beside(predict, partial(seasonal_naive, season=season), windows, horizon)


def score_beside(
    predict: Predict | None, baseline: Predict, windows: Iterable[Window], horizon: int
) -> Result:
    """The baseline is given no covariates. A part in which a metric is undefined is left out of its mean."""
    errors, baseline_errors = defaultdict[Hashable, Errors](Errors), defaultdict[Hashable, Errors](Errors)
    for batch in window_batches(windows, lambda window: [window]):
        add_errors(baseline_errors, baseline, [window._replace(covariates=None) for window in batch])
        if predict:
            add_errors(errors, predict, batch)
    if not baseline_errors:
        raise UserError(f"no series is longer than the horizon, {horizon}")
    return Result(
        *(
            pd.DataFrame(part.metrics() for part in parts.values()).mean().to_dict()
            for parts in (errors or baseline_errors, baseline_errors)
        )
    )


def add_errors(errors: defaultdict[Hashable, Errors], predict: Predict, windows: Sequence[Window]) -> None:
    forecasts, parts = forecast_windows(predict, windows), defaultdict(list)
    targets, scales = np.stack([w.target for w in windows]), np.array([w.scale for w in windows])
    for row, window in enumerate(windows):
        parts[window.part].append(row)
    for part, rows in parts.items():
        errors[part].add(forecasts[rows], targets[rows], scales[rows])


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
