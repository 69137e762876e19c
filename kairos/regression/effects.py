"""Which covariates matter, and their joint effect on a target over the history and the horizon."""

from collections.abc import Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from kairos.regression.batches import EVIDENCE_SIZE
from kairos.regression.ridge import Ridge, fit_ridge
from kairos.regression.terms import Covariate, Term, smoothed
from kairos.regression.whitening import Filter, filled, moments, tame

MOST_COVARIATES = 16  # that are fitted together, which bounds the time for any number of them
# Hurdles (see ridge.py) for a main term and for any other. Getting in is hard, so that noise stays out.
# Once a covariate is known to matter, its shape is fitted leniently.
SCREENING_HURDLES = (1.0, 2.0)
SHAPE_HURDLES = (0.1, 0.15)
INTERACTION_HURDLES = (0.5, 1.0)
MOST_INTERACTING, LEAST_INTERACTING = 3, 0.15  # the largest effects, down to this share of the first
RECENT_SHARE = 0.15  # of the history: the memory of the term that lets an effect's size drift


class Design(NamedTuple):
    """The terms of some covariates, stacked."""

    features: np.ndarray  # float32 [features, history + horizon]
    edges: np.ndarray  # [terms + 1] where each term's features start
    main: np.ndarray  # bool [terms]
    owners: np.ndarray  # float32 [covariates, features] 1 where the feature is that covariate's

    @classmethod
    def of(cls, terms: Sequence[Sequence[Term]]) -> "Design":
        """From each covariate's terms."""
        flat = [term for own in terms for term in own]
        counts = [sum(len(term.features) for term in own) for own in terms]
        return cls(
            np.array([feature for term in flat for feature in term.features], np.float32),
            np.array([0, *accumulate(len(term.features) for term in flat)]),
            np.array([term.main for term in flat]),
            np.eye(len(terms), dtype=np.float32).repeat(counts, 1),
        )

    def since(self, start: int) -> "Design":
        return self._replace(features=self.features[:, start:])


class Effect(NamedTuple):
    """In the target's units."""

    values: np.ndarray  # [history + horizon]
    standard_error: (
        np.ndarray
    )  # [horizon] the deviation that the coefficients' uncertainty gives the effect's change
    sizes: np.ndarray  # [covariates] how much each one typically moves the target
    evidence: np.ndarray  # [EVIDENCE_SIZE]
    coefficients: np.ndarray  # [features] of the covariates' own terms


def relevant(covariates: list[Covariate], target: np.ndarray, whiten: Filter) -> list[Covariate]:
    """Those that keep a term in a strict fit, under the filter that whitens the target itself.

    That filter assumes that no covariate matters, which is the assumption to be refuted.
    """
    start = len(target) - whiten.length
    terms, white = [each.screening_terms() for each in covariates], whiten(target[start:])
    if len(covariates) > MOST_COVARIATES:
        scores = [_best_correlation(whiten(Design.of([own]).since(start).features), white) for own in terms]
        best = np.argsort(scores)[-MOST_COVARIATES:]
        covariates, terms = [covariates[i] for i in best], [terms[i] for i in best]
    design = Design.of(terms).since(start)
    ridge = fit_ridge(
        whiten(design.features), white, design.edges, np.where(design.main, *SCREENING_HURDLES), whiten, True
    )
    return [
        each for each, own in zip(covariates, design.owners, strict=True) if own @ np.abs(ridge.coefficients)
    ]


def fit_effect(
    design: Design, target: np.ndarray, observed: np.ndarray, applied: Filter, weights: np.ndarray, day: int
) -> Effect:
    """The sum of each covariate's own effect, refined by a second fit on those effects' interactions.

    `target` is standardised and 0 where missing; `weights` [history] multiply the filtered points.
    """

    def fit(design: Design, target: np.ndarray, hurdles: tuple[float, float]) -> Ridge:
        features = applied(design.features)
        features *= weights
        return fit_ridge(
            features, applied(target) * weights, design.edges, np.where(design.main, *hurdles), applied
        )

    points, ridge = len(target), fit(design, target, SHAPE_HURDLES)
    own = (design.owners * ridge.coefficients) @ design.features  # [covariates, history + horizon]
    effect, sizes = own.sum(0), np.abs(own[:, :points] - own[:, :points].mean(1, keepdims=True)).mean(1)
    latest = design.features[:, -(len(effect) - points + max(applied.period, 8)) :]
    change = latest[:, points - len(effect) :] - latest[:, : points - len(effect)].mean(1, keepdims=True)
    standard_error = np.linalg.norm(ridge.spread @ change, axis=0)
    if not sizes.any():
        return Effect(effect, standard_error, sizes, np.zeros(EVIDENCE_SIZE), ridge.coefficients)

    largest = [
        own[i] for i in np.argsort(-sizes)[:MOST_INTERACTING] if sizes[i] > LEAST_INTERACTING * sizes.max()
    ]
    left = np.where(observed, target - effect[:points], np.nan)
    second = Design.of([_interactions(largest, effect, target, left, applied.period, day)])
    refined = fit(second, np.where(observed, left, 0), INTERACTION_HURDLES)
    return Effect(
        effect + refined.coefficients @ second.features,
        standard_error,
        sizes,
        np.append(ridge.evidence, refined.evidence[0]),
        ridge.coefficients,
    )


def _interactions(
    largest: list[np.ndarray], total: np.ndarray, target: np.ndarray, left: np.ndarray, period: int, day: int
) -> list[Term]:
    """Ways in which effects depart from a fixed sum. `left` is the target without them, NaN where missing."""
    points, time = len(target), np.arange(len(total), dtype=np.float32)
    phase = np.arange(len(total)) % period
    counts = np.bincount(phase[:points], np.isfinite(left), period)
    profile = _unit(np.bincount(phase[:points], target, period) / (counts + 1))[phase]
    level = _unit(*smoothed(filled(left, period), [max(2 * period, 16)]))
    level = level.take(np.arange(len(total)) - 1, mode="clip")  # from earlier points only, and then held
    cycle = day if day > 1 else period
    waves = [wave(time * (2 * np.pi * k / cycle)) for k in (1, 2) for wave in (np.sin, np.cos)]
    recent = np.exp(np.minimum(time - points, 0) / (RECENT_SHARE * points))

    effects = np.array([total, *largest])
    total, *largest = effects - np.partition(effects[:, :points], points // 2)[:, [points // 2]]  # medians
    deviation = moments(total[:points])[1] + 1e-9
    terms = [
        Term(
            [np.abs(total - knot * deviation) for knot in (-1, 0, 1)]
        ),  # a bend in the sum, as in a supply curve
        Term([total * level]),  # larger when the level is high
        *(Term([one * other / deviation]) for one, other in combinations(largest, 2)),
    ]
    for effect in largest:
        terms += [Term([effect], True), Term([effect * recent])]  # another size, always or of late
        if period > 1:
            terms.append(Term([effect * profile]))  # larger at busy times
        if cycle > 4:  # four waves need five phases
            terms.append(Term([effect * wave for wave in waves]))  # larger at some times of the day
    return terms


def _unit(values: np.ndarray) -> np.ndarray:
    mean, deviation = moments(values)
    return ((values - mean) / (deviation + 1e-6)).astype(np.float32)


def _best_correlation(features: np.ndarray, target: np.ndarray) -> float:
    """Up to a factor that depends on the target alone."""
    tame(target := target.copy())
    return float((np.abs(features @ target) / (np.linalg.norm(features, axis=1) + 1e-3)).max())
