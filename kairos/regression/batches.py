"""The views of a batch of histories, as tensors. Only finding them needs numba, so that is imported late."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kairos.covariates import CovariateRows, Remark
from kairos.model.scaling import Scale, left_padded
from kairos.seasonal.periods import calendar_marks, find_periods

if TYPE_CHECKING:
    from kairos.regression.views import Views

LONGEST = 13_104  # points that a fit reads: 78 weeks of hours, which have had the coming season's weather
LOGARITHMIC = (False, False, True)  # by view: whether effects multiply
EVIDENCE_SIZE = 9  # numbers that describe a view's fit: the ridge's, and the gain of the interactions
UNFITTED = "the covariates could not be fitted, and were left out"


class ViewBatch(NamedTuple):
    """The views of the histories in a batch whose covariates matter. Fields are those of `Views`, stacked."""

    rows: Tensor  # [n] which of the batch's histories
    signs: Tensor  # [n, 1] -1 where the views are of the negated history
    highest: Tensor  # [n] of that history
    points: Tensor  # [n] observed in it
    histories: Tensor
    effects: Tensor
    floor: Tensor
    closed: Tensor
    closed_chance: Tensor
    standard_error: Tensor
    unknown: Tensor
    outside: Tensor
    evidence: Tensor
    extrapolated: Tensor
    untested: Tensor

    @classmethod
    def find(
        cls, histories: Sequence[np.ndarray], covariates: Mapping[int, CovariateRows], context: int
    ) -> tuple[Self | None, dict[int, list[Remark]]]:
        """On the CPU, from raw histories and covariates by row. None if no covariate matters.

        The views are standardised as the model's input is: by the last `context` points. Each of the rows
        also gets the remarks on its covariates.
        """
        remarks = {row: list[Remark]() for row in covariates}
        if not covariates:
            return None, remarks
        longest = min(max(len(histories[row]) for row in covariates), max(LONGEST, context))
        batch = torch.from_numpy(left_padded([histories[row] for row in covariates], longest))
        scale = Scale.of(batch[:, -context:])
        # Effects multiply the distance from a floor, which for a negative series is a ceiling.
        signs = torch.where(scale.mean < 0, -1.0, 1.0)
        batch = scale.standardise(batch) * signs
        recent = batch[:, -context:]
        periods = find_periods(recent.nan_to_num(), ~recent.isnan(), context, calendar_marks())
        candidates, standardised = (periods.length * periods.usable).tolist(), batch.double().numpy()

        found, varies, sign = [], (scale.deviation[:, 0] > 0).tolist(), signs.tolist()
        for index, (row, (values, categorical)) in enumerate(covariates.items()):
            history = standardised[index, np.isfinite(standardised[index]).argmax() :][-LONGEST:]
            values = values[:, len(histories[row]) - len(history) :].astype(np.float64)
            values[np.isinf(values)] = np.nan
            if varies[index] and (
                views := _fitted(history, values, categorical, candidates[index], remarks[row])
            ):
                views = views._replace(histories=left_padded(views.histories, recent.shape[1]))
                found.append((row, sign[index], np.fmax.reduce(history), np.isfinite(history).sum(), *views))
        if not found:
            return None, remarks
        rows, *fields = zip(*found, strict=True)
        tensors = (torch.from_numpy(np.array(field, np.float32)) for field in fields)
        return cls(torch.tensor(rows), *tensors), remarks

    def among(self, first: int, stop: int) -> "ViewBatch | None":
        """Those of the histories from `first` up to `stop`, with their rows counted from the first."""
        if not (ours := (first <= self.rows) & (self.rows < stop)).any():
            return None
        return ViewBatch(self.rows[ours] - first, *(field[ours] for field in self[1:]))

    def to(self, move: Callable[[Tensor], Tensor]) -> "ViewBatch":
        return ViewBatch(*map(move, self))


@np.errstate(all="ignore")  # the result is checked
def _fitted(
    history: np.ndarray,
    values: np.ndarray,
    categorical: np.ndarray,
    periods: list[int],
    remarks: list[Remark],
) -> "Views | None":
    """One window in millions must not stop a run, whatever is wrong with it."""
    from kairos.regression.views import find_views

    try:
        if (views := find_views(history, values, categorical, periods, remarks)) and not views.usable:
            raise FloatingPointError("the fit is not finite")
    except (ArithmeticError, LookupError, ValueError) as error:
        remarks[:] = [Remark(UNFITTED, cause=f"{type(error).__name__}: {error}")]
        return None
    return views
