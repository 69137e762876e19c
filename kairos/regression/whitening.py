"""Removing from series what a forecaster would predict without covariates: season, level and persistence.

The same linear filter is applied to the target and to every feature, so least squares on the results is
generalised least squares. Without it, any two series that trend or share a season would seem related.
"""

from collections.abc import Iterable
from typing import Self

import numpy as np

LEVEL_SPANS = (6, 24)  # points over which a wandering level shows, when one step's autocorrelation misses it
HIGHEST_ROOT = 0.98  # a root of 1 would leave nothing of slow features
WHITENED_CYCLES, WHITENED_POINTS = 8, 256  # a whitened block is long, as each of its ends leaves a jump
LONGER_PERIOD_GAIN = 0.98  # a longer period must lower the error by 2%, or a multiple of the true one wins


class Filter:
    """Subtracts from each point the mean of its phase in its block of a few cycles. Missing points give 0.

    `whitening` adds z(t) - root x z(t - 1), and then takes off a part of each short span's mean.
    """

    def __init__(self, observed: np.ndarray, period: int, cycles: int, points: int) -> None:
        """A block has about `cycles` cycles, or `points` points if that is more."""
        self.length, self.period = len(observed), period
        all_cycles = -(-self.length // period)
        blocks = max(1, round(all_cycles / max(cycles, points // period)))
        self._shape = (blocks, -(-all_cycles // blocks), period)
        cells = self._in_blocks(observed)
        counts = cells.sum(1, keepdims=True)
        counted = cells * (counts > 1)  # a point alone in its cell says nothing
        self._shares, self._counted = counted / np.maximum(counts, 1), counted.ravel()[-self.length :]
        self.points = int(counted.sum())
        self.freedom = self.points - int(np.count_nonzero(counts > 1))  # degrees of freedom
        self.root = 0.0
        self._shrinking: np.ndarray | None = None  # of the spans' means, as a matrix over the longest span

    @classmethod
    def whitening(cls, noise: np.ndarray, observed: np.ndarray, period: int, strength: float = 1) -> Self:
        """The filter that leaves this noise about white. `strength` scales the root."""
        self = cls(observed, period, WHITENED_CYCLES, WHITENED_POINTS)
        centred = self._centred(noise)
        self.root = strength * min(max(autocorrelation(tamed(centred)), 0), HIGHEST_ROOT)
        for span in LEVEL_SPANS:
            if self.length >= 3 * span:
                # The random-effects transform: scale the spans' means to the variance that white noise gives.
                left = tamed(self._whitened(centred.copy()))
                sums = left[self.length % span :].reshape(-1, span) @ np.ones(span, np.float32)
                excess = float(sums @ sums) / (sums.size * span) / (float(left @ left) / self.length + 1e-20)
                if excess > 1.1:  # less is not worth the pass
                    spans = np.arange(LEVEL_SPANS[-1]) // span
                    step = np.eye(len(spans)) - (spans[:, None] == spans) * (1 - excess**-0.5) / span
                    both = step if self._shrinking is None else self._shrinking @ step
                    self._shrinking = both.astype(np.float32)
        return self

    def __call__(self, series: np.ndarray) -> np.ndarray:
        """float32 [..., length], from the first `length` points of finite series."""
        return self._whitened(self._centred(series))

    def _centred(self, series: np.ndarray) -> np.ndarray:
        cells = self._in_blocks(series[..., : self.length])
        cells -= np.einsum("...bcp,bcp->...bp", cells, self._shares)[..., None, :]
        return self._masked(cells.reshape(*series.shape[:-1], -1)[..., -self.length :])

    def _whitened(self, left: np.ndarray) -> np.ndarray:
        """In place."""
        if self.root:
            left[..., 1:] -= self.root * left[..., :-1]
            left[..., 0] *= (1 - self.root**2) ** 0.5  # Prais and Winsten's first point
            self._masked(left)
        if (matrix := self._shrinking) is not None:
            odd = self.length % len(matrix)
            spans = left[..., odd:].reshape(*left.shape[:-1], -1, len(matrix))  # a view
            spans[:] = spans @ matrix
            left[..., :odd] *= matrix[0].sum()
            self._masked(left)
        return left

    def _masked(self, left: np.ndarray) -> np.ndarray:
        if self.points < self.length:
            left *= self._counted
        return left

    def _in_blocks(self, series: np.ndarray) -> np.ndarray:
        """[..., blocks, cycles, period], padded with zeros on the left."""
        cells = np.zeros((*series.shape[:-1], *self._shape), np.float32)
        cells.reshape(*series.shape[:-1], -1)[..., -self.length :] = series
        return cells


def best_whitening(target: np.ndarray, observed: np.ndarray, periods: Iterable[int]) -> Filter:
    """The whitening, at period 1 or one of these, that leaves the least error per degree of freedom."""

    def error(candidate: Filter) -> float:
        return float(np.abs(candidate(target)).sum()) / max(candidate.freedom, 1)

    best = Filter.whitening(target, observed, 1)
    least = error(best)
    for period in periods:
        if 1 < period <= observed.sum() / 2:
            candidate = Filter.whitening(target, observed, period)
            if (its_error := error(candidate)) < LONGER_PERIOD_GAIN * least:
                best, least = candidate, its_error
    return best


def autocorrelation(series: np.ndarray) -> float:
    """At lag 1, about 0."""
    return float(series[1:] @ series[:-1]) / (float(series @ series) + 1e-20)


def moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation, in a third of the time of numpy's two calls."""
    mean = float(values.sum()) / len(values)
    centred = values - mean
    return mean, (float(centred @ centred) / len(values)) ** 0.5


def tamed(series: np.ndarray) -> np.ndarray:
    """Clipped at five times the mean size, so that a few outliers decide nothing."""
    limit = 5 * float(np.abs(series).sum()) / len(series)
    return series.clip(-limit, limit)


def filled(series: np.ndarray, period: int) -> np.ndarray:
    """Each gap gets its phase's mean, plus the last departure from such a mean, fading as an AR(1)."""
    known = np.isfinite(series)
    if known.all():
        return series
    time = np.arange(len(series))
    phase = time % period
    # One more point at the overall mean, for a phase that has none.
    totals = np.bincount(phase[known], series[known], period) + series[known].mean()
    usual = (totals / (np.bincount(phase[known], minlength=period) + 1))[phase]
    departure = np.where(known, series - usual, 0)
    gaps, last = time[~known], np.maximum.accumulate(np.where(known, time, known.argmax()))[~known]
    result = series.copy()
    result[gaps] = usual[gaps] + departure[last] * max(autocorrelation(departure), 0) ** np.abs(gaps - last)
    return result
