"""What the held-back windows say of a model: its errors, whether a gain is noise, and its bands' width."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kairos.config import MEDIAN
from kairos.forecasting.metrics import Errors
from pipelines.evaluation.scoring import Metrics, forecast_windows, window_batches
from pipelines.finetuning.windows import FEWEST_WINDOWS, HeldBack
from pipelines.forecasting.models import Model

BAND = 0.8
WIDTH_LIMITS = (0.5, 2.0)  # a band that is further off has met a change in the data, which no factor mends


class Estimate(NamedTuple):
    value: float
    noise: float  # its standard error


class Scores:
    """One model's forecasts of the held-back windows."""

    def __init__(self, held_back: HeldBack, forecasts: np.ndarray) -> None:
        self.held_back, self.forecasts = held_back, forecasts
        self.points = np.isfinite(held_back.actual).sum(1)
        by_window = [self.metrics(slice(row, row + 1)) for row in range(len(forecasts))]
        # Sums [windows] of the quantile loss, as it is and over MASE's scale, and of the covered points.
        self.loss, self.scaled_loss, self.covered = (
            np.nan_to_num([metrics[name] for metrics in by_window]) * self.points
            for name in ("pinball", "SQL", "coverage")
        )

    @classmethod
    def of(cls, model: Model, held_back: HeldBack) -> "Scores":
        predict = partial(model.predict, season=1)  # every window has values, so no baseline stands in
        batches = window_batches(held_back, lambda window: [window])
        return cls(held_back, np.concatenate([forecast_windows(predict, batch) for batch in batches]))

    def metrics(self, rows: slice = slice(None)) -> Metrics:
        errors = Errors()
        errors.add(self.forecasts[rows], self.held_back.actual[rows], self.held_back.scales[rows])
        return errors.metrics()

    def gains(self, start: "Scores") -> Iterator[Estimate]:
        """The share of the loss that is saved: pooled, where large series count more, and then scaled."""
        for before, after in ((start.loss, self.loss), (start.scaled_loss, self.scaled_loss)):
            yield self._ratio(before - after, before)

    def gain(self, start: "Scores") -> Estimate:
        return Estimate(*np.mean(list(self.gains(start)), axis=0).tolist())

    def band_factor(self) -> float:
        """The factor on the quantiles' distances from the median that takes the coverage towards 80%.

        It goes as far as the miss exceeds its standard error, so a miss within the noise changes nothing.
        As in conformal prediction, it is a quantile of the factors that would just cover each point.
        """
        coverage, noise = self._ratio(self.covered, self.points)
        if abs(BAND - coverage) <= noise:
            return 1.0
        low, median, high = (self.forecasts[:, level] for level in (0, MEDIAN, -1))
        error = self.held_back.actual - median
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.where(error == 0, 0, abs(error) / np.where(error > 0, high - median, median - low))
        aim = BAND - np.sign(BAND - coverage) * noise
        return float(np.clip(np.quantile(needed[np.isfinite(error)], aim, method="higher"), *WIDTH_LIMITS))

    def _ratio(self, above: np.ndarray, below: np.ndarray) -> Estimate:
        """A ratio of sums over windows.

        Windows of one series err alike, and so do those of one period. The standard error is therefore the
        largest of those that treat windows, series or periods as the independent draws.
        """
        if not below.sum():
            return Estimate(0.0, 0.0)
        value = above.sum() / below.sum()
        residuals, variances = (above - value * below) / below.sum(), []
        for labels in (np.arange(len(above)), self.held_back.series, self.held_back.periods):
            if (count := len(np.unique(labels))) >= FEWEST_WINDOWS:
                variances.append((np.bincount(labels, residuals) ** 2).sum() * count / (count - 1))
        return Estimate(float(value), float(max(variances) ** 0.5))
