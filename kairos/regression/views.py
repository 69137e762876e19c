"""A history with its covariates' effect taken out, in a few different ways.

A model forecasts each such view as it would any series, and the effect over the horizon is added back.
No one way suits all data, so the model is also given each view's evidence, and learns which to trust.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kairos.covariates import Remark
from kairos.regression.batches import EVIDENCE_SIZE, LOGARITHMIC, LONGEST
from kairos.regression.closures import find_closures, outages
from kairos.regression.columns import distinct_columns
from kairos.regression.effects import Design, Effect, fit_effect, relevant
from kairos.regression.terms import Category, Covariate, from_labels, from_numbers
from kairos.regression.whitening import Filter, best_whitening, filled, standardise

RECENT = 4224  # points for screening and for the whitened fits, which did worse with more
FEWEST = 8  # degrees of freedom, below which nothing is fitted
PLAIN_CYCLES, PLAIN_POINTS = 4, 32  # an unwhitened block is short, as only its means remove the level
LOG_MARGIN = 0.5  # the logarithm's zero lies below the lowest value, by this share of (mean - lowest)
LARGEST = 1e15  # in the history's deviations; float32 must hold its square
# The deviation of an extrapolated effect, as a share of it. The 80% band then holds an elasticity of -2
# at twice the history's range beyond its edge.
EXTRAPOLATION_ERROR = 0.6

USED = "covariate {name} was used"
LEFT_RANGE = "covariate {name} left the range of its history, so its effect was extrapolated"


class Method(NamedTuple):
    points: int  # the most that it reads
    whitening: float  # 0 learns from slow changes as well; 1 mostly from each step's change
    half_life: float  # of the points' weights, as a share of those read
    logarithmic: bool  # effects multiply


# The three of ten candidates whose forecasts, averaged, did best on validation.
METHODS = tuple(map(Method, (LONGEST, RECENT, RECENT), (0, 0.8, 0.7), (np.inf, 0.25, np.inf), LOGARITHMIC))


class Views(NamedTuple):
    """Of one history. A logarithmic view is in log(value - floor), the others in the history's units."""

    histories: np.ndarray  # [views, history] without the effect
    effects: np.ndarray  # [views, horizon]
    floor: float
    closed: np.ndarray  # [horizon] the value during a closure, and otherwise NaN
    closed_chance: np.ndarray  # [horizon] that the closure holds
    standard_error: np.ndarray  # [views, horizon] of the effect, from its coefficients
    unknown: np.ndarray  # [views, horizon] the size of the effects whose covariates had to be guessed
    outside: np.ndarray  # [views, horizon] the size of the effects beyond the covariates' range
    evidence: np.ndarray  # [views, EVIDENCE_SIZE]
    extrapolated: np.ndarray  # [views, horizon] what going beyond that range adds to the effect
    untested: np.ndarray  # [views, horizon] the deviation of effects that the history never showed

    @property
    def usable(self) -> bool:
        """Whether float32 holds all of it, and every view has a history."""
        sizes = (
            self.effects,
            self.standard_error,
            self.unknown,
            self.outside,
            self.extrapolated,
            self.untested,
        )
        finite = np.abs(np.concatenate([*sizes, self.evidence], 1)).max() < LARGEST
        return bool(finite and np.fmax.reduce(np.abs(self.histories), 1).max() < LARGEST)


def find_views(
    history: np.ndarray,
    values: np.ndarray,
    categorical: np.ndarray,
    periods: Sequence[int],
    remarks: list[Remark],
) -> Views | None:
    """None if no covariate matters. `history` is standardised, and it and `values` are NaN where missing."""
    points, horizon = len(history), values.shape[1] - len(history)
    if not (columns := distinct_columns(values, categorical, np.isfinite(history), remarks)):
        return None
    closures = find_closures(history, columns, horizon)
    is_closed = np.isfinite(closures.levels[:points])
    history = np.where(is_closed, np.nan, history)
    if not len(seen := history[np.isfinite(history)]):
        return None
    fitted = np.where(outages(history, columns), np.nan, history)
    observed = np.isfinite(fitted)
    recent = fitted[-RECENT:][observed[-RECENT:]]
    if len(recent) <= FEWEST or recent.min() == recent.max():
        return None

    target = _standardised(fitted)[0]
    whiten = best_whitening(target[-RECENT:], observed[-RECENT:], periods)
    while whiten.period > 1 and any(column.breaks(whiten.period, points) for column in columns):
        periods = [period for period in periods if period != whiten.period]
        whiten = best_whitening(target[-RECENT:], observed[-RECENT:], periods)
    day = _steps_a_day(whiten.period)
    covariates = from_numbers([column for column in columns if not column.categorical], target, whiten, day)
    covariates += [
        one for column in columns if column.categorical for one in from_labels(column, observed, day)
    ]
    covariates = relevant(covariates, target, whiten) if covariates and whiten.freedom >= FEWEST else []
    if not covariates and not is_closed.any():
        return None
    remarks += [
        Remark(USED, row) for row in [*closures.rows, *(row for each in covariates for row in each.rows)]
    ]
    remarks += [
        Remark(LEFT_RANGE, row) for each in covariates if each.excess is not None for row in each.rows
    ]

    floor = seen.min() - LOG_MARGIN * (seen.mean() - seen.min())
    design = Design.of([each.terms() for each in covariates]) if covariates else None
    histories, effects = np.full((len(METHODS), points), np.nan), []
    for view, method in zip(histories, METHODS, strict=True):
        start = max(points - method.points, 0)
        series = np.log(history[start:] - floor) if method.logarithmic else history[start:]
        known = np.where(observed[start:], series, np.nan)
        effects.append(_effect(method, known, design and design.since(start), whiten.period, horizon))
        left = series - effects[-1].values[:-horizon]
        # A closure is no gap in the record, and a model forecasts worse across regular gaps than filled ones.
        view[start:] = (
            np.where(is_closed[start:], filled(left, whiten.period), left) if is_closed.any() else left
        )

    sizes = np.array([effect.sizes for effect in effects])
    unknown, outside = _by_step(covariates, horizon)
    return Views(
        histories,
        np.array([effect.values[-horizon:] for effect in effects]),
        floor,
        closures.levels[points:],
        closures.chances[points:],
        np.array([effect.standard_error for effect in effects]),
        np.sqrt(sizes**2 @ unknown),
        sizes @ outside,
        np.array([effect.evidence for effect in effects]),
        *_beyond_the_history(
            covariates, design, np.array([effect.coefficients for effect in effects]), horizon
        ),
    )


def _effect(method: Method, series: np.ndarray, design: Design | None, period: int, horizon: int) -> Effect:
    points, observed = len(series), np.isfinite(series)
    target, deviation = _standardised(series)
    if method.whitening:
        applied = Filter.whitening(target, observed, period, method.whitening)
    else:
        applied = Filter(observed, period, PLAIN_CYCLES, PLAIN_POINTS)
    if design is None or applied.freedom < FEWEST / 2:
        covariates, features = design.owners.shape if design else (0, 0)
        return Effect(*map(np.zeros, (points + horizon, horizon, covariates, EVIDENCE_SIZE, features)))
    found = fit_effect(
        design, target, observed, applied, _weights(points, method.half_life), _steps_a_day(period)
    )
    return Effect(*(field if field is found.evidence else field * deviation for field in found))


@lru_cache(maxsize=16)
def _weights(points: int, half_life: float) -> np.ndarray:
    squared = np.exp2(np.arange(-points, 0, dtype=np.float32) / (half_life * points))
    return np.sqrt(squared / squared.mean())


def _beyond_the_history(
    covariates: list[Covariate], design: Design | None, coefficients: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """`extrapolated` and `untested`. An effect goes on with the slope that it has at the range's edge."""
    extrapolated, variance = np.zeros((2, len(coefficients), horizon))
    for covariate, own in zip(covariates, design.owners > 0 if design else (), strict=True):
        if covariate.excess is not None:
            extrapolated += (change := coefficients[:, own] @ covariate.change(covariate.excess))
            variance += (EXTRAPOLATION_ERROR * change) ** 2
        # The truth is taken to lie at either end of what is possible, and the forecast half way.
        if covariate.ambiguity is not None:
            variance += (coefficients[:, own] @ covariate.change(covariate.ambiguity) / 2) ** 2
        if isinstance(covariate, Category) and covariate.unknown.any():
            variance += np.outer(covariate.spans(coefficients[:, own]) / 2, covariate.unknown) ** 2
    return extrapolated, np.sqrt(variance)


def _standardised(series: np.ndarray) -> tuple[np.ndarray, float]:
    """float32 that is 0 where missing, and the deviation."""
    standardised = np.empty(len(series), np.float32)
    return standardised, standardise(series, standardised)


def _steps_a_day(period: int) -> int:
    """A period of whole hours' days is taken for a day or a week. Other data count as daily or coarser."""
    return period // 7 if period % 168 == 0 else period if period % 24 == 0 else 1


def _by_step(covariates: list[Covariate], horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """`unknown` and `outside`, each [covariates, horizon]."""
    both = np.array([(each.unknown, each.outside) for each in covariates]).reshape(-1, 2, horizon)
    return both[:, 0], both[:, 1]
