"""A batch's windows as a forecast would see them: adjusted, and with the views of their covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from kairos.covariates import CovariateRows
from kairos.forecasting.adjusting.adjust import adjusted, likeliest
from kairos.forecasting.adjusting.variants import Variant
from kairos.regression.batches import ViewBatch


def adjust_windows(
    history: np.ndarray, target: np.ndarray, covariates: dict[int, CovariateRows], context: int
) -> None:
    """In place. A forecast mixes all of a history's variants, and a window trains on the likeliest."""
    steps = np.arange(target.shape[1])
    given = [Variant(row, values, steps, covariates.get(row)) for row, values in enumerate(history)]
    for variant in map(likeliest, adjusted(given, context)):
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

    def views(
        self, history: np.ndarray, covariates: Mapping[int, CovariateRows], context: int, names: list[str]
    ) -> ViewBatch | None:
        """Finds the views, and records the failures. `names` has one for each entry of `covariates`."""
        views, remarks = ViewBatch.find(list(history), covariates, context)
        fitted = set(views.rows.tolist() if views else ())
        for name, (row, own) in zip(names, remarks.items(), strict=True):
            if own and own[0].cause:
                self.windows.append(f"{name} ({own[0].cause})")
                self.in_a_row += 1
            elif row in fitted:
                self.in_a_row = 0
        return views
