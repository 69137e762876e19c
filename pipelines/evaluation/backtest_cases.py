"""A series under backtest, and what each model forecast for it."""

from typing import NamedTuple

import numpy as np

from corpus.series import Series
from pipelines.evaluation.scoring import Window


class Case(NamedTuple):
    series: Series
    season: int
    windows: list[Window]

    @property
    def actual(self) -> np.ndarray:
        """[windows, horizon]"""
        return np.stack([window.target for window in self.windows], dtype=np.float64)

    @property
    def scales(self) -> np.ndarray:
        return np.array([window.scale for window in self.windows])

    @property
    def covariate_count(self) -> int:
        return len(given.values) if (given := self.windows[0].covariates) else 0


class Forecasted(NamedTuple):
    case: Case
    forecasts: np.ndarray  # [models, windows, 9, horizon]
