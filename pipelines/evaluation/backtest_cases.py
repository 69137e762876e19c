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
    total: bool = False  # each window is then a single step, which holds its sum

    @property
    def actual(self) -> np.ndarray:
        """[windows, steps]"""
        values = np.stack([window.target for window in self.windows], dtype=np.float64)
        return values.sum(axis=1, keepdims=True) if self.total else values

    @property
    def horizon(self) -> int:
        return len(self.windows[0].target)

    @property
    def scales(self) -> np.ndarray:
        return np.array([window.scale for window in self.windows]) * (self.horizon if self.total else 1)


class Forecasted(NamedTuple):
    case: BacktestCase
    forecasts: np.ndarray  # the deciles: [models, windows, 9, steps]
    levels: dict[float, np.ndarray]  # those that were asked for, each [models, windows, steps]
