"""A batch's windows as a forecast would see them: adjusted, and with the views of their covariates.

This work needs no weights and no device, so a run's readers do it, and not its training thread.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from kairos.config import KairosConfig
from kairos.covariates import CovariateRows
from kairos.forecasting.adjusting.adjust import adjusted, likeliest
from kairos.forecasting.adjusting.variants import Variant
from kairos.regression.batches import ViewBatch
from kairos.training.origins import later_points, origins_that_fit


class Batch(Protocol):
    """One rank's slice of a step's windows. NaN is missing."""

    @property
    def history(self) -> np.ndarray: ...  # [windows, context]
    @property
    def target(self) -> np.ndarray: ...  # [windows, horizon]
    @property
    def sources(self) -> dict[str, int]: ...  # how many came from each stratum
    @property
    def covariates(self) -> Mapping[int, CovariateRows]: ...  # by row, where there are any
    @property
    def names(self) -> Mapping[int, str]: ...  # of the series behind those rows, where they are known


class Prepared(NamedTuple):
    history: np.ndarray
    target: np.ndarray
    sources: dict[str, int]
    origins: int
    views: ViewBatch | None
    fits: list[str | None]  # None for a window that got views; the name and cause of one whose fit failed


def prepare(batch: Batch | Prepared, config: KairosConfig, most_origins: int = 1) -> Prepared:
    if isinstance(batch, Prepared):
        return batch
    history, target = batch.history.copy(), batch.target.copy()
    covariates = dict(sorted(batch.covariates.items()))
    if config.adjustments:
        adjust_windows(history, target, covariates, config)
    points, later = history.shape[1], later_points(history.shape[1], config)
    origins = origins_that_fit(min(points, config.context), target.shape[1], most_origins) if later else 1
    encoded = points - later * (origins > 1)
    views, remarks = ViewBatch.find(list(history), covariates, min(encoded, config.context))
    fitted, fits = set(views.rows.tolist() if views else ()), list[str | None]()
    for row, own in remarks.items():
        if own and own[0].cause:
            fits.append(f"{batch.names.get(row, f'window {row}')} ({own[0].cause})")
        elif row in fitted:
            fits.append(None)
    return Prepared(history, target, batch.sources, origins, views, fits)


def adjust_windows(
    history: np.ndarray, target: np.ndarray, covariates: dict[int, CovariateRows], config: KairosConfig
) -> None:
    """In place. A forecast mixes all of a history's variants, and a window trains on the likeliest."""
    steps = np.arange(target.shape[1])
    given = [Variant(row, values, steps, covariates.get(row)) for row, values in enumerate(history)]
    for variant in map(likeliest, adjusted(given, config.context, lookback=config.lookback)):
        if variant.remarks:
            history[variant.row] = variant.history
            target[variant.row] -= variant.added
            if variant.covariates:
                covariates[variant.row] = variant.covariates


@dataclass
class Unfitted:
    """The windows whose covariates could not be fitted, and that were trained on without them."""

    windows: list[str] = field(default_factory=list)  # their names and causes, since they were last logged
    in_a_row: int = 0  # since the last fit that gave views

    def add(self, fits: list[str | None]) -> None:
        for failure in fits:
            self.windows += [failure] if failure else []
            self.in_a_row = self.in_a_row + 1 if failure else 0
