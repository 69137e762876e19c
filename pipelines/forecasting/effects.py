"""How much each covariate moves a forecast, found by forecasting again without it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from kairos.config import MEDIAN
from kairos.forecasting.groups import Case, case_batches
from pipelines.forecasting.models import Model


class Effects(NamedTuple):
    """Shifts are those of the median, in the target's units, with the covariates that matter most first.

    Two covariates that say the same each seem to do nothing `beside_others`, but not `alone`.
    """

    names: list[str]
    forecast: np.ndarray  # [9, horizon], with all covariates
    without: np.ndarray  # [horizon], the median with none
    beside_others: np.ndarray  # [covariates, horizon]: with all, minus with all but this one
    alone: np.ndarray  # [covariates, horizon]: with only this one, minus with none

    @property
    def sizes(self) -> pd.DataFrame:
        """Mean absolute shifts over the horizon."""
        shifts = {"beside the others": self.beside_others, "alone": self.alone}
        return pd.DataFrame({name: abs(shift).mean(axis=1) for name, shift in shifts.items()}, self.names)


def covariate_effects(model: Model, case: Case, names: Sequence[str], horizon: int) -> Effects:
    """Takes two forecasts for each covariate, and two more."""
    assert case.covariates
    target, given = case.target, case.covariates
    only = np.eye(len(names), dtype=bool)
    choices = [np.ones(len(names), bool), np.zeros(len(names), bool), *~only, *only]
    variants = (Case(target, given.chosen(kept)) for kept in choices)
    forecasts = np.concatenate(
        [
            model.predict([target.values] * len(batch), horizon, 1, [one.covariates for one in batch])
            for batch in case_batches(variants, len(choices))
        ]
    )
    (full, none), others, single = np.split(forecasts[:, MEDIAN], [2, 2 + len(names)])
    beside_others, alone = full - others, single - none
    order = np.argsort(-abs(beside_others).mean(axis=1) - abs(alone).mean(axis=1), kind="stable")
    return Effects([names[row] for row in order], forecasts[0], none, beside_others[order], alone[order])
