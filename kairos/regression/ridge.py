"""Robust ridge regression that sets a penalty for each term, and drops the terms that do not earn a place.

The coefficients b of a term (a few features that stand or fall together) have a normal prior of variance v.
Sparse Bayesian learning (MacKay 1992, Tipping 2001) alternates between the posterior and

    v = |b|^2 / (inflation x (g + hurdle))

where g is the number of coefficients that the data determine. `inflation` is how much correlated errors
overstate the evidence. A lone feature then survives if its t statistic, so corrected, exceeds
sqrt(hurdle) + sqrt(1 + hurdle): 1 without a hurdle, 2.4 for a hurdle of 1, and 3.1 for 2.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kairos.regression.whitening import Filter, autocorrelation

FIRST_VARIANCE = 0.1  # of a term's effect, as a share of the target's; where the iteration starts
LARGEST_VARIANCE = 2.0  # stops a feature that the filter nearly removed from getting a huge coefficient
ROUNDS, UPDATES = 2, 3  # of clipping the errors, and of v in each; more changed nothing on validation
HUBER_LIMIT = 1.75  # in mean absolute errors: 1.4 deviations of a normal, near Huber's usual 1.345
FOLDS = 5
EVIDENCE = 8  # numbers, as `_evidence` lists them


class Ridge(NamedTuple):
    coefficients: np.ndarray  # float32 [features], 0 in dropped terms
    covariance: np.ndarray  # [kept, kept] of the coefficients that are not 0
    evidence: np.ndarray  # [EVIDENCE]; all 0 if nothing was kept


def fit_ridge(
    features: np.ndarray, target: np.ndarray, sizes: Sequence[int], hurdles: np.ndarray, applied: Filter
) -> Ridge:
    """For features [features, time] and a target that both went through the filter `applied`.

    The features come term by term; `sizes` and `hurdles` have an entry for each term.
    """
    term = np.repeat(np.arange(len(sizes)), sizes)
    folds = [slice(*ends) for ends in pairwise(np.linspace(0, len(target), FOLDS + 1).astype(int))]
    grams = np.array([features[:, fold] @ features[:, fold].T for fold in folds], np.float64)
    gram, variance = grams.sum(0), FIRST_VARIANCE / np.array(sizes)
    noise = float(target @ target) / applied.freedom + 1e-12

    def posterior(target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The coefficients' mean and covariance, each term's g, and the noise variance that they imply."""
        moments, total = (features @ target).astype(np.float64), float(target @ target)
        covariance = np.linalg.inv(gram / noise + np.diag(1 / variance[term]))
        mean = covariance @ moments / noise
        determined = np.bincount(term, 1 - covariance.diagonal() / variance[term]).clip(0)
        left = max(total - mean @ (2 * moments - gram @ mean), 1e-5 * total)  # float32 resolves no less
        return mean, covariance, determined, left / max(applied.freedom - determined.sum(), 1) + 1e-12

    mean, covariance, determined, noise = posterior(target)
    for round_number in range(ROUNDS):
        # Huber's regression by clipped errors, which leaves the Gram matrix as it is.
        fitted = mean.astype(np.float32) @ features
        limit = HUBER_LIMIT * float(np.abs(target - fitted).sum()) / applied.points
        errors = (target - fitted).clip(-limit, limit)
        if round_number == 0:
            inflation = _inflation(features, errors, term, gram.diagonal(), applied)
        for _ in range(UPDATES):
            variance = np.bincount(term, mean**2) / (inflation * (determined + hurdles))
            variance = variance.clip(1e-10, LARGEST_VARIANCE)
            mean, covariance, determined, noise = posterior(fitted + errors)

    # The update has no stable point at a smaller g than this, so such a term is on its way to 0.
    kept = (determined > np.sqrt(hurdles * (1 + hurdles)) - hurdles)[term]
    coefficients, pairs = (mean * kept).astype(np.float32), np.ix_(kept, kept)
    if not kept.any():
        return Ridge(coefficients, covariance[pairs], np.zeros(EVIDENCE))
    # Blocked cross-validation at these penalties: each stretch of time is predicted from the others.
    features, clipped = features[kept], fitted + errors
    moments = np.array([features[:, fold] @ clipped[fold] for fold in folds], np.float64)
    systems = (gram - grams)[:, *pairs] + np.diag(noise / variance[term][kept])
    others = np.linalg.solve(systems, (moments.sum(0) - moments)[..., None])[..., 0].astype(np.float32)
    held_out = [target[fold] - each @ features[:, fold] for each, fold in zip(others, folds, strict=True)]
    evidence = _evidence(
        np.array([np.abs(each).sum() for each in held_out]),
        np.array([np.abs(target[fold]).sum() for fold in folds]),
        float(np.abs(target - coefficients[kept] @ features).sum()),
        float(determined.sum()),
        float(inflation[term][kept].mean()),
        applied.freedom,
    )
    return Ridge(coefficients, covariance[pairs], evidence)


def _inflation(
    features: np.ndarray, errors: np.ndarray, term: np.ndarray, energy: np.ndarray, applied: Filter
) -> np.ndarray:
    """By term: the variance of the sum of feature x error, over what independent errors would give.

    The larger of two estimates: from sums over runs of points, and (1 + r) / (1 - r), where r is the product
    of the feature's and the errors' autocorrelations. It is at least 1.
    """
    run = max(2, min(len(errors) // 16, 2 * max(applied.period, 24)))  # two cycles, if 16 runs then fit
    first, energy = len(errors) % run, np.bincount(term, energy) + 1e-9
    sums = np.einsum(
        "frt,rt->fr", features[:, first:].reshape(len(term), -1, run), errors[first:].reshape(-1, run)
    )
    by_runs = np.bincount(term, (sums**2).sum(1)) / (
        energy * (float(errors @ errors) / applied.points + 1e-12)
    )
    r = (
        autocorrelation(errors)
        * np.bincount(term, np.einsum("ft,ft->f", features[:, 1:], features[:, :-1]))
        / energy
    )
    return np.maximum(np.maximum(by_runs, (1 + r) / (1.001 - r)), 1)


def _evidence(
    held_out: np.ndarray,
    without: np.ndarray,
    in_sample: float,
    determined: float,
    inflation: float,
    freedom: int,
) -> np.ndarray:
    """What a model needs to judge a fit, from absolute errors by fold. Each is roughly from -2 to 2."""
    floor = 1e-3 * without.sum() + 1e-9  # for a fold that is empty, or fitted exactly
    by_fold = np.log((held_out + floor) / (without + floor))
    overall = np.log((np.array([held_out.sum(), in_sample]) + floor) / (without.sum() + floor))
    gains = np.array([*overall, by_fold[-1], by_fold.max(), np.median(by_fold)])
    sizes = [np.log(determined / freedom) / 2 + 2, np.log(inflation) / 2, np.log(min(freedom, 4096)) / 2 - 3]
    return np.r_[np.arcsinh(20 * gains) / 2, sizes]  # a gain of 2% must show as well as one of 80%
