"""A history with its covariates' effect taken out, in a few different ways.

A model forecasts each such view as it would any series, and the effect over the horizon is added back.
No one way suits all data, so the model is also given each view's evidence, and learns which to trust.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kairos.regression.closures import closed_levels
from kairos.regression.effects import EFFECT_EVIDENCE, Design, Effect, fit_effect, relevant
from kairos.regression.terms import Covariate, from_categories, from_numbers
from kairos.regression.whitening import Filter, best_whitening, filled, moments

LONGEST = (
    13_104  # points that a fit reads: 78 weeks of hours, so that it has seen the coming season's weather
)
RECENT = 4224  # points for screening and for the whitened fits, which did worse with more
FEWEST = 8  # degrees of freedom, below which nothing is fitted
PLAIN_CYCLES, PLAIN_POINTS = 4, 32  # an unwhitened block is short, as only its means remove the level
LOG_MARGIN = 0.5  # the logarithm's zero lies below the lowest value, by this share of (mean - lowest)


class Method(NamedTuple):
    points: int  # the most that it reads
    whitening: float  # 0 learns from slow changes as well; 1 mostly from each step's change
    half_life: float  # of the points' weights, as a share of those read
    logarithmic: bool  # effects multiply


# The three of ten candidates whose forecasts, averaged, did best on validation.
METHODS = (
    Method(LONGEST, 0, np.inf, False),
    Method(RECENT, 0.8, 0.25, False),
    Method(RECENT, 0.7, np.inf, True),
)


class Views(NamedTuple):
    """Of one history. A logarithmic view is in log(value - floor), the others in the history's units."""

    histories: np.ndarray  # [views, history] without the effect
    effects: np.ndarray  # [views, horizon]
    floor: float
    closed: np.ndarray  # [horizon] the value during a closure, and otherwise NaN
    standard_error: np.ndarray  # [views, horizon] of the effect, from its coefficients
    unknown: np.ndarray  # [views, horizon] the size of the effects whose covariates had to be guessed
    outside: np.ndarray  # [views, horizon] the size of the effects beyond the covariates' range
    evidence: np.ndarray  # [views, EFFECT_EVIDENCE]


def find_views(
    history: np.ndarray, values: np.ndarray, categorical: np.ndarray, periods: Iterable[int]
) -> Views | None:
    """None if no covariate matters. `history` is standardised, and it and `values` are NaN where missing."""
    points, horizon = len(history), values.shape[1] - len(history)
    closed = closed_levels(history, values, categorical)
    is_closed = np.isfinite(closed[:points])
    history = np.where(is_closed, np.nan, history)
    observed = np.isfinite(history)
    seen, recent = history[observed], history[-RECENT:][observed[-RECENT:]]
    if len(recent) <= FEWEST or recent.min() == recent.max():
        return None

    target = _standardised(history)[0]
    whiten = best_whitening(target[-RECENT:], observed[-RECENT:], periods)
    day = _steps_a_day(whiten.period)
    covariates = from_numbers(values[~categorical], target, whiten, day)
    covariates += [one for row in values[categorical] for one in from_categories(row, observed, day)]
    covariates = relevant(covariates, target, whiten) if covariates and whiten.freedom >= FEWEST else []
    if not covariates and not is_closed.any():
        return None

    floor = seen.min() - LOG_MARGIN * (seen.mean() - seen.min())
    design = Design.of([each.terms() for each in covariates]) if covariates else None
    histories, effects = np.full((len(METHODS), points), np.nan), []
    for view, method in zip(histories, METHODS, strict=True):
        start = max(points - method.points, 0)
        series = np.log(history[start:] - floor) if method.logarithmic else history[start:]
        effects.append(_effect(method, series, design and design.since(start), whiten.period, horizon))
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
        closed[points:],
        np.array([effect.standard_error for effect in effects]),
        np.sqrt(sizes**2 @ unknown),
        sizes @ outside,
        np.array([effect.evidence for effect in effects]),
    )


def _effect(method: Method, series: np.ndarray, design: Design | None, period: int, horizon: int) -> Effect:
    points, observed = len(series), np.isfinite(series)
    target, deviation = _standardised(series)
    if method.whitening:
        applied = Filter.whitening(target, observed, period, method.whitening)
    else:
        applied = Filter(observed, period, PLAIN_CYCLES, PLAIN_POINTS)
    if design is None or applied.freedom < FEWEST / 2:
        sizes = np.zeros(len(design.owners) if design else 0)
        return Effect(np.zeros(points + horizon), np.zeros(horizon), sizes, np.zeros(EFFECT_EVIDENCE))
    squared_weights = np.exp2(np.arange(-points, 0, dtype=np.float32) / (method.half_life * points))
    weights = np.sqrt(squared_weights / squared_weights.mean())
    effect = fit_effect(design, target, observed, applied, weights, _steps_a_day(period))
    return Effect(
        effect.values * deviation,
        effect.standard_error * deviation,
        effect.sizes * deviation,
        effect.evidence,
    )


def _standardised(series: np.ndarray) -> tuple[np.ndarray, float]:
    """float32 that is 0 where missing, and the deviation."""
    observed = np.isfinite(series)
    mean, deviation = moments(series[observed])
    return np.where(observed, (series - mean) / deviation, 0).astype(np.float32), deviation


def _steps_a_day(period: int) -> int:
    """A period of whole hours' days is taken for a day or a week. Other data count as daily or coarser."""
    return period // 7 if period % 168 == 0 else period if period % 24 == 0 else 1


def _by_step(covariates: list[Covariate], horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """`unknown` and `outside`, each [covariates, horizon]."""
    both = np.array([(each.unknown, each.outside) for each in covariates]).reshape(-1, 2, horizon)
    return both[:, 0], both[:, 1]
