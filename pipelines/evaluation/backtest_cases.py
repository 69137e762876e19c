"""A series under backtest, and what each model forecast for it."""

from typing import NamedTuple

import numpy as np

from corpus.series import Series
from pipelines.evaluation.scoring import Window


class BacktestCase(NamedTuple):
    series: Series
    season: int
    windows: list[Window]
    covariate_members: list[Series]  # the members of its group that a model may use

    @property
    def actual(self) -> np.ndarray:
        """[windows, horizon]"""
        return np.stack([window.target for window in self.windows], dtype=np.float64)

    @property
    def scales(self) -> np.ndarray:
        return np.array([window.scale for window in self.windows])


class Forecasted(NamedTuple):
    case: BacktestCase
    forecasts: np.ndarray  # [models, windows, 9, horizon]
