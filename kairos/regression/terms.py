"""The features that a covariate offers a regression, over the history and the horizon.

None depends on the covariate's unit, sign or category codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from corpus.jit import inner
from kairos.regression.columns import Column
from kairos.regression.whitening import Filter, filled, moments, tame

KNOTS = (-0.8, 0.0, 0.8)  # in deviations: about the 20th, 50th and 80th percentiles
OUTLIER = 6.0  # deviations beyond which a covariate's value is clipped
REACH = 0.5  # deviations past the history's values, beyond which an effect is only extrapolated
FARTHEST = 1e4  # deviations; a value further out than this is no what-if question, and float32 loses the rest
MOST_CATEGORIES = 32  # with an effect of their own; the others share one
INDICATOR = 3  # the height of a label's flag, which standardises one that has a tenth of the points
LAG_MARGIN = 1.0  # by which a lag's z score must exceed the largest that luck would give
LAG_GAIN = 1.2  # a lag must beat lag 0 by this factor: series that merely move together misled on validation


class Term(NamedTuple):
    """Features that are kept or dropped together."""

    features: list[np.ndarray]  # each float32 [history + horizon]
    main: bool = False  # the plain effect, which needs less evidence than its refinements


@dataclass(frozen=True)
class Covariate:
    values: np.ndarray  # float32 [history + horizon], standardised, clipped and without gaps
    rows: tuple[int, ...]  # of the given covariates that it stands for
    day: int  # steps in a day, or 1 if the data are daily or coarser
    # Each is [horizon], and the last three are in deviations.
    unknown: np.ndarray  # 1 where the value is a guess
    outside: np.ndarray  # how far the true value lies from the clipped one
    excess: np.ndarray | None  # how far it lies beyond the history's range, if it leaves that
    ambiguity: np.ndarray | None  # how far apart the values lie that it could equally have

    def change(self, move: np.ndarray) -> np.ndarray:
        """[features, horizon]: what moving the future's values does to the features of `terms`."""
        moved = replace(self, values=self.values + np.pad(move, (len(self.values) - len(move), 0)))
        before, after = (
            np.array([feature[-len(move) :] for term in each.terms() for feature in term.features])
            for each in (self, moved)
        )
        return after - before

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

    def spans(self, coefficients: np.ndarray) -> np.ndarray:
        """[fits]: from the lowest effect of a label to the highest, for coefficients [fits, features]."""
        own = INDICATOR * coefficients[:, coefficients.shape[1] - len(self.indicators) :]
        labels = coefficients[:, :1] * self.values.max() + np.pad(own, ((0, 0), (1, 0)))
        return labels.max(1, initial=0) - labels.min(1, initial=0)


def from_numbers(columns: Sequence[Column], target: np.ndarray, whiten: Filter, day: int) -> list[Covariate]:
    """`whiten` covers the history's last points.

    A column that leads the target is also offered at that lag, which is a past covariate's only use.
    """
    points = len(target)
    usable = [(column, found) for column in columns if (found := _standardised(column, points))]
    if not usable:
        return []
    whole = np.array([filled(found[0], whiten.period) for _, found in usable])
    recent = slice(points - whiten.length, points)
    tame(white := whiten(target[recent]))
    lags, lag_gains = _lags(whiten(whole[:, recent]), white, max(2 * day, 16))

    covariates = []
    for (column, found), values, lag, gain in zip(usable, whole, lags.tolist(), lag_gains, strict=True):
        gappy, outside, *moves = found
        missing, seen = np.isnan(gappy), gappy[:points]
        is_flag = not ((seen > np.fmin.reduce(seen)) & (seen < np.fmax.reduce(seen))).any()
        past = missing[points:].all()
        leads = lag > 0 and gain > LAG_GAIN
        for delay in [0] * (not past) + [lag] * bool(leads):
            kind, unknown = Covariate if is_flag else Number, delayed(missing, delay)[points:]
            later = (None if move is None else np.pad(move, (delay, 0))[: len(move)] for move in moves)
            covariates.append(kind(delayed(values, delay), column.rows, day, unknown, outside, *later))
    return covariates


def from_labels(column: Column, observed: np.ndarray, day: int) -> list[Covariate]:
    """One covariate, or none if the `observed` points have a single label."""
    points, codes = len(observed), column.values.astype(int)
    counts = np.bincount(codes[:points][observed], minlength=codes.max() + 1)
    if np.count_nonzero(counts) < 2:
        return []
    commonest, *others = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    coming = set(codes[points:].tolist())
    others = sorted(others, key=lambda code: code not in coming)[:MOST_CATEGORIES]
    flag = (codes != commonest).astype(np.float32)
    flag /= flag[:points].std()
    indicators = [(codes == code) * np.float32(INDICATOR) for code in others] if len(others) > 1 else []
    unseen = counts[codes[points:]] == 0
    return [Category(flag, column.rows, day, unseen, np.zeros(len(unseen)), None, None, indicators)]


def delayed(values: np.ndarray, steps: int) -> np.ndarray:
    """values[t - steps], with the ends held."""
    return values.take(np.arange(len(values)) - steps, mode="clip") if steps else values


def smoothed(values: np.ndarray, spans: Sequence[int]) -> list[np.ndarray]:
    """For each span, the mean of that many last values, and then of half as many means: a soft-edged average.

    Two such means in a row are four shifts of the twice summed values.
    """
    averages, sums = np.empty((len(spans), len(values)), np.float32), np.empty(2 * max(spans) + len(values))
    _smooth(np.asarray(values, np.float64), np.array(spans), sums, averages)
    return list(averages)


@inner
def _smooth(values: np.ndarray, spans: np.ndarray, sums: np.ndarray, averages: np.ndarray) -> None:
    """The time before the values stands at the mean of the first few."""
    lead, first = len(sums) - len(values), min(spans[len(spans) // 2], len(values))
    before = once = twice = 0.0
    for time in range(first):
        before += values[time] / first
    for time in range(len(sums)):
        once += before if time < lead else values[time - lead]
        twice += once
        sums[time] = twice
    for row in range(len(spans)):
        span, half = spans[row], (spans[row] + 1) // 2
        a, b, c, d = sums[lead:], sums[lead - span :], sums[lead - half :], sums[lead - span - half :]
        for time in range(len(values)):
            averages[row, time] = ((a[time] - b[time]) - (c[time] - d[time])) / (span * half)


def _standardised(
    column: Column, points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None] | None:
    """By its history, and clipped; then its `outside`, `excess` and `ambiguity`. None if it never varied."""
    row = column.values
    seen = row[:points][np.isfinite(row[:points])]
    if len(seen) < 4 or not (span := seen.max() - (low := seen.min())):
        return None
    seen, row = (seen - low) / span, (row - low) / span  # so that no square overflows
    (mean, deviation), low, high = moments(seen), 0.0, 1.0
    for _ in range(2):  # a huge outlier inflates the first deviation
        if max(high - mean, mean - low) > OUTLIER * deviation and ((seen > low) & (seen < high)).any():
            low, high = max(low, mean - OUTLIER * deviation), min(high, mean + OUTLIER * deviation)
            mean, deviation = moments(seen.clip(low, high))  # but a rare flag is no outlier
    clipped = row.clip(low - REACH * deviation, high + REACH * deviation)
    future, excess = row[points:], None
    outside = np.fmin(np.fmax(np.abs(future - clipped[points:]), 0) / deviation, OUTLIER)
    if np.fmax.reduce(np.abs(future - 0.5)) > 0.5 + 1e-9:
        excess = np.nan_to_num(future - future.clip(-REACH * deviation, 1 + REACH * deviation)) / deviation
    ambiguity = None if column.ambiguity is None else column.ambiguity / span / deviation
    moves = (None if move is None else move.clip(-FARTHEST, FARTHEST) for move in (excess, ambiguity))
    return ((clipped - mean) / deviation).astype(np.float32), outside, next(moves), next(moves)


def _lags(rows: np.ndarray, target: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Each whitened row's best lead (0 if luck could explain it), and its correlation over lag 0's."""
    longest, energy = max(min(longest, len(target) // 8), 1), float(target @ target) + 1e-12
    together = rows @ target
    # Without its part that moves with the target, or a row would seem to lead by the target's own momentum.
    rows = rows - np.outer(together / energy, target)
    padded = np.concatenate([target[1:], np.zeros(longest, "f")])
    error = np.sqrt(np.vecdot(rows, rows) * energy / len(target)) + 1e-3  # of a sum of products
    z = np.abs([np.correlate(padded, row) for row in rows]) / error[:, None]
    best, luck = z.max(1), np.sqrt(2 * np.log(longest * len(rows)))
    return (1 + z.argmax(1)) * (best > luck + LAG_MARGIN), best * error / (np.abs(together) + 1e-12)
