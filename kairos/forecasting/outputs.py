"""What a user asks of a forecast: some quantiles, the mean, and steps or their total."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch

from corpus.errors import UserError
from kairos.config import QUANTILES
from kairos.forecasting.distribution import LEVELS, MIDDLE, Forecast, moments, quantiles_at, running_totals

MAX_HORIZON = 100_000


class Outputs(NamedTuple):
    quantiles: tuple[float, ...] = QUANTILES
    mean: bool = False
    total: bool = False

    @classmethod
    def checked(
        cls, quantiles: Iterable[float] | None = None, mean: bool = False, total: bool = False
    ) -> Self:
        try:
            # Rounded, so that 0.1 + 0.2 and a float32's 0.99 are the levels that they were meant to be.
            levels = QUANTILES if quantiles is None else tuple(round(float(level), 7) for level in quantiles)
        except (TypeError, ValueError):
            raise UserError(
                f"quantiles must be a list of levels such as [0.05, 0.95], not {quantiles!r}"
            ) from None
        if outside := [level for level in levels if not LEVELS[0] <= level <= LEVELS[-1]]:
            raise UserError(
                f"a quantile's level must be from {LEVELS[0]} to {LEVELS[-1]}, not {outside[0]:g}"
            )
        if len(set(levels)) < len(levels) or not (levels or mean):
            raise UserError(f"ask for at least one quantile, and for each only once, not {list(levels)}")
        return cls(levels, bool(mean), bool(total))

    @property
    def columns(self) -> list[str]:
        return [*map(str, self.quantiles), *["mean"] * self.mean]

    def empty(self, series: int, horizon: int) -> np.ndarray:
        return np.full((series, len(self.columns), 1 if self.total else horizon), np.nan)

    def of(self, forecast: Forecast, floors: np.ndarray) -> np.ndarray:
        """[series, columns, steps], with one step for a total. No step goes below its series' floor."""
        floor = torch.from_numpy(floors).to(forecast.quantiles)[:, None, None]
        if not (self.mean or self.total):
            return quantiles_at(forecast.quantiles.maximum(floor), self.quantiles).cpu().numpy()
        # From the median and in the band's own size, so that no square overflows or cancels.
        centre = forecast.quantiles[:, MIDDLE, None].maximum(floor)
        offsets = forecast.quantiles - centre
        unit = offsets.abs().amax((1, 2), keepdim=True).clamp_min(1e-300)
        mean, deviation = moments(offsets / unit, forecast.mean_offset)
        mean = (centre + unit * mean).maximum(floor)
        quantiles = forecast.quantiles.maximum(floor)
        if self.total:
            steps, means = ((x - centre) / unit for x in (quantiles, mean))
            totals = running_totals(steps, means, deviation, forecast.dependence, self.quantiles)[..., -1:]
            found, mean = (
                (centre.sum(2, keepdim=True) + unit * totals).maximum(floor),
                mean.sum(2, keepdim=True),
            )
        else:
            found = quantiles_at(quantiles, self.quantiles)
        return torch.cat([found, mean] if self.mean else [found], 1).cpu().numpy()


DECILES_ONLY = Outputs()
