"""`--evaluate`: the latest periods of a user's series, which are forecast and scored at each validation."""

import math
from typing import Any

import numpy as np

from corpus.errors import UserError
from corpus.files.urls import public
from corpus.readers import PIECE_POINTS, ReadOptions, plan_source
from kairos import Forecaster, KairosConfig, KairosModel
from kairos.forecasting.metrics import Errors
from kairos.forecasting.outputs import MAX_HORIZON
from kairos.training.metrics_log import Row
from pipelines.evaluation.backtest import group_cases, read_groups
from pipelines.evaluation.scoring import Window, forecast_windows
from pipelines.finetuning.sample import cut, sample_targets
from pipelines.outputs import reading_lines
from pipelines.terminal import say

MOST_WINDOWS = 256  # the other ranks wait while the first scores them
MOST_PERIODS = 8  # of one series
METRICS = ("MASE", "CRPS", "coverage")


def read_own_series(source: str, horizon: int, config: KairosConfig, **options: Any) -> list[Window]:
    """A backtest's windows: end to end at the ends of the series, of which an even sample is taken."""
    if horizon > MAX_HORIZON:
        raise UserError(f"the horizon must be from 1 to {MAX_HORIZON:,}, not {horizon}")
    plan = plan_source(source, ReadOptions(**options), PIECE_POINTS)
    if plan.failures:
        raise plan.failures[0]
    groups = (group for piece in plan.pieces for group in read_groups(piece, None, plan.notes))
    targets = sample_targets(groups, config.covariates, horizon, seed=0).targets
    for line in reading_lines(plan.notes):
        say(line)
    targets = targets[:: math.ceil(len(targets) / MOST_WINDOWS) or 1]
    windows = list[Window]()
    for members in targets:
        end = len(members[0].values)
        periods = min(MOST_WINDOWS // len(targets), MOST_PERIODS, max(end // (2 * horizon), 1))
        recent = cut(members, max(end - periods * horizon - config.lookback, 0), end)
        if end > horizon:
            windows += next(group_cases(recent, horizon, periods, config.covariates)).windows
    windows = [w for w in windows if np.isfinite(w.history[-config.context :]).any()]
    if not windows:
        raise UserError(
            f"{public(source)} has no series with values before its last {horizon}: lower --horizon"
        )
    return windows


def score_own_series(model: KairosModel, windows: list[Window]) -> Row:
    """None stands for a score that is not finite."""
    errors = Errors()
    try:
        forecasts = forecast_windows(Forecaster(model).predict, windows)
    except UserError:  # weights that have diverged are for the training loop to report
        return {f"evaluation_{name}": None for name in METRICS}
    errors.add(forecasts, np.stack([w.target for w in windows]), np.array([w.scale for w in windows]))
    found = errors.metrics()
    return {
        f"evaluation_{name}": float(found[name]) if math.isfinite(found[name]) else None for name in METRICS
    }
