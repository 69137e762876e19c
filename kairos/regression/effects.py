"""Which covariates matter, and their joint effect on a target over the history and the horizon."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from kairos.regression.batches import EVIDENCE_SIZE
from kairos.regression.interactions import interactions
from kairos.regression.ridge import Ridge, fit_ridge
from kairos.regression.terms import Covariate, Term
from kairos.regression.whitening import Filter, tame

MOST_COVARIATES = 16  # that are fitted together, which bounds the time for any number of them
# Hurdles (see ridge.py) for a main term and for any other. Getting in is hard, so that noise stays out.
# Once a covariate is known to matter, its shape is fitted leniently.
SCREENING_HURDLES = (1.0, 2.0)
SHAPE_HURDLES = (0.1, 0.15)
MOST_INTERACTING, LEAST_INTERACTING = 3, 0.15  # the largest effects, down to this share of the first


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

    def fit(features: np.ndarray, edges: np.ndarray, hurdles: np.ndarray, target: np.ndarray) -> Ridge:
        white = applied(features)
        white *= weights
        return fit_ridge(white, applied(target) * weights, edges, hurdles, applied)

    points = len(target)
    ridge = fit(design.features, design.edges, np.where(design.main, *SHAPE_HURDLES), target)
    own = (design.owners * ridge.coefficients) @ design.features  # [covariates, history + horizon]
    effect, past = own.sum(0), own[:, :points]
    sizes = np.abs(past - past.sum(1, keepdims=True) / points).sum(1) / points
    before = min(max(applied.period, 8), points)
    latest = design.features[:, points - before :] * (ridge.coefficients != 0)[:, None]
    errors = ridge.root @ (latest[:, before:] - latest[:, :before].sum(1, keepdims=True) / before)
    standard_error = np.sqrt(ridge.noise * (errors * errors).sum(0))
    if not (largest := max(by_size := sizes.tolist())):
        return Effect(effect, standard_error, sizes, np.zeros(EVIDENCE_SIZE), ridge.coefficients)

    order = sorted(range(len(own)), key=lambda index: -by_size[index])[:MOST_INTERACTING]
    effects = np.array(
        [effect, *(own[index] for index in order if by_size[index] > LEAST_INTERACTING * largest)]
    )
    left = np.where(observed, target - effect[:points], np.nan)
    features, edges, hurdles = interactions(effects, target, left, applied.period, day)
    refined = fit(features, edges, hurdles, np.where(observed, left, 0))
    evidence = np.concatenate([ridge.evidence, refined.evidence[:1]])
    return Effect(
        effect + refined.coefficients @ features, standard_error, sizes, evidence, ridge.coefficients
    )


def _best_correlation(features: np.ndarray, target: np.ndarray) -> float:
    """Up to a factor that depends on the target alone."""
    tame(target := target.copy())
    return float((np.abs(features @ target) / (np.linalg.norm(features, axis=1) + 1e-3)).max())
