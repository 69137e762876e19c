"""The features that a covariate offers a regression, over the history and the horizon.

None depends on the covariate's unit, sign or category codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kairos.regression.whitening import Filter, filled, moments, tamed

KNOTS = (-0.8, 0.0, 0.8)  # in deviations: about the 20th, 50th and 80th percentiles
OUTLIER = 6.0  # deviations beyond which a covariate's value is clipped
REACH = 0.5  # deviations by which an effect is extended past the values that the history saw
MOST_CATEGORIES = 32  # with an effect of their own; the others share one
LAG_MARGIN = 1.0  # by which a lag's z score must exceed the largest that luck would give
LAG_GAIN = 1.2  # a lag must beat lag 0 by this factor: series that merely move together misled on validation


class Term(NamedTuple):
    """Features that are kept or dropped together."""

    features: list[np.ndarray]  # each float32 [history + horizon]
    main: bool = False  # the plain effect, which needs less evidence than its refinements


@dataclass(frozen=True)
class Covariate:
    values: np.ndarray  # float32 [history + horizon], standardised and without gaps
    unknown: np.ndarray  # [horizon] 1 where the value is a guess
    outside: np.ndarray  # [horizon] by how many deviations the true value lies beyond the clipped one
    day: int  # steps in a day, or 1 if the data are daily or coarser

    def screening_terms(self) -> list[Term]:
        """A few terms, enough to tell whether the covariate matters."""
        return self.terms()

    def terms(self) -> list[Term]:
        """For a flag: itself, the day after and the day before."""
        return [Term([self.values], True), *(Term([delayed(self.values, d)]) for d in (self.day, -self.day))]


@dataclass(frozen=True)
class Number(Covariate):
    def screening_terms(self) -> list[Term]:
        return [
            Term([self.values], True),
            Term([np.abs(self.values)]),
            Term([self._averages[1]]),
            self._ahead,
        ]

    def terms(self) -> list[Term]:
        """The value, bends in it, its recent averages, bends in those, and its value just ahead."""
        return [
            Term([self.values], True),
            Term([np.abs(self.values - knot) for knot in KNOTS]),
            Term(self._averages),
            Term([np.abs(average - knot) for average in self._averages[:2] for knot in (-0.5, 0.5)]),
            self._ahead,
        ]

    @property
    def _ahead(self) -> Term:
        """Stamps may mark a step's start or its end, and people act on what they see coming."""
        return Term([delayed(self.values, -max(self.day // 12, 1))])

    @cached_property
    def _averages(self) -> list[np.ndarray]:
        return smoothed(self.values, (self.day // 6, self.day, 3 * self.day) if self.day > 1 else (2, 4, 12))


@dataclass(frozen=True)
class Category(Covariate):
    """`values` flags every category but the commonest, which gives a new holiday the others' mean effect."""

    indicators: list[np.ndarray]

    def screening_terms(self) -> list[Term]:
        return [*super().terms(), *([Term(self.indicators, True)] if self.indicators else [])]

    def terms(self) -> list[Term]:
        return [*super().terms(), *(Term([indicator], True) for indicator in self.indicators)]


def from_numbers(rows: np.ndarray, target: np.ndarray, whiten: Filter, day: int) -> list[Covariate]:
    """Covariates from numeric rows [rows, history + horizon]. `whiten` covers the history's last points.

    A row that leads the target is also offered at that lag, which is a past covariate's only use.
    """
    points = len(target)
    usable = [pair for row in rows if (pair := _standardised(row, points))]
    if not usable:
        return []
    whole = np.array([filled(values, whiten.period) for values, _ in usable])
    recent = slice(points - whiten.length, points)
    lags, lag_gains = _lags(whiten(whole[:, recent]), tamed(whiten(target[recent])), max(2 * day, 16))

    covariates = []
    for (gappy, outside), values, lag, gain in zip(usable, whole, lags.tolist(), lag_gains, strict=True):
        missing, seen = np.isnan(gappy), gappy[:points]
        is_flag = not ((seen > np.fmin.reduce(seen)) & (seen < np.fmax.reduce(seen))).any()
        past = missing[points:].all()
        leads = lag > 0 and gain > LAG_GAIN
        for delay in [0] * (not past) + [lag] * bool(leads):
            kind = Covariate if is_flag else Number
            covariates.append(kind(delayed(values, delay), delayed(missing, delay)[points:], outside, day))
    return covariates


def from_categories(row: np.ndarray, observed: np.ndarray, day: int) -> list[Covariate]:
    """One covariate, or none if the row is constant or a past covariate. NaN is a category too."""
    points = len(observed)
    _, first, codes = np.unique(row, return_index=True, return_inverse=True)
    counts = np.bincount(codes[:points][observed], minlength=len(first))
    past = (
        np.isnan(row[points:]).all() and np.isnan(row[:points]).mean() < 0.5
    )  # else NaN is the usual "none"
    if past or (counts > 0).sum() < 2:
        return []
    commonest, *others = np.lexsort((first, -counts))[: (counts > 0).sum()]
    coming = set(codes[points:].tolist())
    others = sorted(others, key=lambda code: code not in coming)[:MOST_CATEGORIES]
    flag = (codes != commonest).astype(np.float32)
    # An indicator's height of 3 standardises a category that has a tenth of the points.
    indicators = [(codes == code) * np.float32(3) for code in others] if len(others) > 1 else []
    unseen = counts[codes[points:]] == 0
    return [Category(flag / flag[:points].std(), unseen, np.zeros(len(unseen)), day, indicators)]


def delayed(values: np.ndarray, steps: int) -> np.ndarray:
    """values[t - steps], with the ends held."""
    return values.take(np.arange(len(values)) - steps, mode="clip") if steps else values


def smoothed(values: np.ndarray, spans: Sequence[int]) -> list[np.ndarray]:
    """For each span, the mean of that many last values, and then of half as many means: a soft-edged average.

    Two such means in a row are four shifts of the twice summed values.
    """
    lead, start = 2 * max(spans), values[: spans[len(spans) // 2]]
    sums = np.concatenate([np.full(lead, float(start.sum()) / len(start)), values]).cumsum().cumsum()
    averages = []
    for span in spans:
        half = (span + 1) // 2
        once = sums[span:] - sums[:-span]
        averages.append(((once[half:] - once[:-half])[-len(values) :] / (span * half)).astype(np.float32))
    return averages


def _standardised(row: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray] | None:
    """By its history, and clipped; and how much was clipped from the horizon. None if it never varied."""
    seen = row[:points][np.isfinite(row[:points])]
    if len(seen) < 4 or (low := seen.min()) == (high := seen.max()):
        return None
    seen, row = (seen - low) / (high - low), (row - low) / (high - low)  # so that no square overflows
    (mean, deviation), low, high = moments(seen), 0.0, 1.0
    for _ in range(2):  # a huge outlier inflates the first deviation
        if max(high - mean, mean - low) > OUTLIER * deviation and ((seen > low) & (seen < high)).any():
            low, high = max(low, mean - OUTLIER * deviation), min(high, mean + OUTLIER * deviation)
            mean, deviation = moments(seen.clip(low, high))  # but a rare flag is no outlier
    clipped = row.clip(low - REACH * deviation, high + REACH * deviation)
    outside = np.fmin(np.fmax(np.abs(row - clipped)[points:], 0) / deviation, OUTLIER)
    return ((clipped - mean) / deviation).astype(np.float32), outside


def _lags(rows: np.ndarray, target: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Each whitened row's best lead (0 if luck could explain it), and its correlation over lag 0's."""
    longest, energy = max(min(longest, len(target) // 8), 1), float(target @ target) + 1e-12
    together = rows @ target
    # Without its part that moves with the target, or a row would seem to lead by the target's own momentum.
    rows = rows - np.outer(together / energy, target)
    later = np.lib.stride_tricks.sliding_window_view(
        np.append(target[1:], np.zeros(longest, "f")), len(target)
    )
    error = np.sqrt(np.vecdot(rows, rows) * energy / len(target)) + 1e-3  # of a sum of products
    z = np.abs(rows @ np.ascontiguousarray(later).T) / error[:, None]
    best, luck = z.max(1), np.sqrt(2 * np.log(longest * len(rows)))
    return (1 + z.argmax(1)) * (best > luck + LAG_MARGIN), best * error / (np.abs(together) + 1e-12)
