"""What the rules work on, and what they propose."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kairos.covariates import CovariateRows
from kairos.model.scaling import left_padded

RARE = 0.05  # the largest share of a covariate's steps that may be like the one which explains an event


class Variant(NamedTuple):
    """One reading of a series. Its history always ends where the given one does."""

    row: int  # of the series
    history: np.ndarray
    steps: np.ndarray  # that are to be forecast; 0 is the one after the history
    covariates: CovariateRows | None = None
    weight: float = 1.0  # a series' weights sum to 1
    added: np.ndarray | float = 0.0  # to the forecast of those steps
    remarks: tuple[str, ...] = ()

    def proposed(
        self, weight: float, remark: str, history: np.ndarray, added: np.ndarray | float = 0.0
    ) -> "Variant":
        """Another reading, which takes this share of the present one's weight."""
        return self._replace(
            history=history, weight=weight, added=self.added + added, remarks=(*self.remarks, remark)
        )

    def explained(self, before: int, after: int, events: int = 1) -> bool:
        """Whether a known covariate made a rare move between these points too, for the regression to see.

        `events` is how often the history has the like.
        """
        if not self.covariates:
            return False
        (values, categorical), points = self.covariates, len(self.history)
        past, old, new = values[:, :points], values[:, [before]], values[:, [after]]
        # A flag that is mostly blank is blank in the future too, and is still known.
        known = np.isfinite(values[:, points:]).any(1) | (np.isnan(past).mean(1) > 0.5)
        blank, is_old, is_new = np.isnan(past), past == old, past == new
        if_labels = ((is_old | blank & np.isnan(old))[:, :-1] & (is_new | blank & np.isnan(new))[:, 1:]).sum(
            1
        )
        if_numbers = (2 * np.abs(np.diff(past)) >= np.abs(new - old)).sum(1)
        alike = np.where(categorical | np.isnan(new - old)[:, 0], if_labels, if_numbers)
        moved = (old != new) & ~(np.isnan(old) & np.isnan(new))
        return bool((known & moved[:, 0] & (alike <= max(RARE * points, 2 * events))).any())


class Recent:
    """The observed values of each variant's context, without their gaps and NaN-padded on the left."""

    def __init__(self, variants: Sequence[Variant], context: int) -> None:
        self.variants = variants
        length = max(min(max(len(one.history) for one in variants), context), 3)
        self.values = left_padded([one.history for one in variants], length)
        self.observed = np.isfinite(self.values)
        self.counts = self.observed.sum(1)
        self.runs = (self.observed[:, 1:] > self.observed[:, :-1]).sum(1) + self.observed[:, 0]
        for row in np.flatnonzero((self.runs > 1) | ~self.observed[:, -1] | np.isinf(self.values).any(1)):
            self.values[row] = left_padded([self.values[row, self.observed[row]]], length)
        self.low, self.high = np.fmin.reduce(self.values, 1), np.fmax.reduce(self.values, 1)
        self.moves = np.fmax(np.abs(np.diff(self.values)), 0)  # [variants, length - 1]; 0 in the padding

    def places(self, row: int) -> np.ndarray:
        """The index in its variant's history of each of a row's observed values."""
        return np.flatnonzero(self.observed[row]) + len(self.variants[row].history) - self.observed.shape[1]


Proposals = Iterator[tuple[int, Variant]]  # each with its row in `Recent`
Rule = Callable[[Recent], Proposals]


def ramp(ratio: np.ndarray | float, start: np.ndarray | float, end: np.ndarray | float) -> np.ndarray:
    """0 at `start` and 1 at `end`, linear in the logarithm between. NaN gives 0."""
    return np.fmin(np.fmax(np.log(np.divide(ratio, start)) / np.log(np.divide(end, start)), 0), 1)
