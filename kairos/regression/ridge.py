"""Robust ridge regression that sets a penalty for each term, and drops the terms that do not earn a place.

The coefficients b of a term (a few features that stand or fall together) have a normal prior of variance v.
Sparse Bayesian learning (MacKay 1992, Tipping 2001) alternates between the posterior and

    v = |b|^2 / (inflation x (g + hurdle))

where g is the number of coefficients that the data determine. `inflation` is how much correlated errors
overstate the evidence. A lone feature then survives if its t statistic, so corrected, exceeds
sqrt(hurdle) + sqrt(1 + hurdle): 1 without a hurdle, 2.4 for a hurdle of 1, and 3.1 for 2.
"""

from collections.abc import Sequence
from math import asinh, log
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from kairos.regression.whitening import Filter, autocorrelation

FIRST_VARIANCE = 0.1  # of a term's effect, as a share of the target's; where the iteration starts
LARGEST_VARIANCE = 2.0  # stops a feature that the filter nearly removed from getting a huge coefficient
ROUNDS = 2  # of clipping the errors and updating v. Stopping so early beat convergence by 0.7% on validation
SCREENING_UPDATES = 3  # of v in a round, where noise must have time to fall out
HUBER_LIMIT = 1.75  # in mean absolute errors: 1.4 deviations of a normal, near Huber's usual 1.345
FOLDS = 5
ROUNDING = (
    1e-5  # more than float32 loses of a Gram matrix, which so stays positive definite with twin features
)
EVIDENCE = 8  # numbers, as `_evidence` lists them


class Ridge(NamedTuple):
    coefficients: np.ndarray  # float32 [features], 0 in dropped terms
    spread: np.ndarray  # [features, kept] S, where S'S is the covariance of the coefficients that are not 0
    evidence: np.ndarray  # [EVIDENCE]; all 0 if nothing was kept


def fit_ridge(
    features: np.ndarray,
    target: np.ndarray,
    sizes: Sequence[int],
    hurdles: np.ndarray,
    applied: Filter,
    screening: bool = False,
) -> Ridge:
    """For features [features, time] and a target that both went through the filter `applied`.

    The features come term by term; `sizes` and `hurdles` have an entry for each term.
    A `screening` fit only tells which terms are kept, and gathers no evidence.
    """
    term, points = np.arange(len(sizes)).repeat(sizes), len(target)
    folds = [slice(points * fold // FOLDS, points * (fold + 1) // FOLDS) for fold in range(FOLDS)]
    grams = np.array([features[:, fold] @ features[:, fold].T for fold in folds], np.float64)
    gram, variance = grams.sum(0), FIRST_VARIANCE / np.array(sizes)
    moments, energy = features @ target, float(target @ target)
    noise = energy / applied.freedom + 1e-12

    def posterior() -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The coefficients' mean, R with covariance noise x R'R, each term's g, and the noise implied."""
        penalty = (noise / variance)[term]
        root = _inverse_root(gram, penalty)
        mean = root @ moments @ root
        determined = np.maximum(np.bincount(term, 1 - penalty * np.vecdot(root.T, root.T)), 0)
        left = max(energy - mean @ (moments + penalty * mean), 1e-5 * energy)  # float32 resolves no less
        return mean, root, determined, left / max(applied.freedom - determined.sum(), 1) + 1e-12

    mean, root, determined, noise = posterior()
    for round_number in range(ROUNDS):
        # Huber's regression by clipped errors, which leaves the Gram matrix as it is.
        fitted = mean.astype(np.float32) @ features
        errors = target - fitted
        limit = HUBER_LIMIT * float(np.abs(errors).sum()) / applied.points
        errors = errors.clip(-limit, limit)
        clipped = fitted + errors
        moments, energy = features @ clipped, float(clipped @ clipped)
        if round_number == 0:
            inflation = _inflation(features, errors, term, gram.diagonal(), applied)
        for _ in range(SCREENING_UPDATES if screening else 1):
            variance = np.bincount(term, mean * mean) / (inflation * (determined + hurdles))
            variance = np.minimum(variance + 1e-10, LARGEST_VARIANCE)
            mean, root, determined, noise = posterior()

    # The update has no stable point at a smaller g than this, so such a term is on its way to 0.
    kept = (determined > np.sqrt(hurdles * (1 + hurdles)) - hurdles)[term]
    coefficients, spread = (mean * kept).astype(np.float32), noise**0.5 * root[:, kept]
    if screening or not kept.any():
        return Ridge(coefficients, spread, np.zeros(EVIDENCE))
    # Blocked cross-validation at these penalties: each stretch of time is predicted from the others.
    features, penalty, held_out = features[kept], (noise / variance)[term][kept], []
    for fold, others in zip(folds, (gram - grams)[:, kept][:, :, kept], strict=True):
        root = _inverse_root(others, penalty)
        mean = root @ (moments[kept] - features[:, fold] @ clipped[fold]) @ root
        held_out.append(mean.astype(np.float32) @ features[:, fold])
    errors = np.abs([target - np.concatenate(held_out), target, target - coefficients[kept] @ features])
    by_fold = np.add.reduceat(errors, [fold.start for fold in folds], 1)
    mean_inflation = inflation[term] @ kept / len(features)
    return Ridge(coefficients, spread, _evidence(by_fold, determined.sum(), mean_inflation, applied.freedom))


def _inverse_root(gram: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """R with R'R = (gram + diag(penalty))^-1: Cholesky's factor, inverted. Twice as fast as numpy's `inv`."""
    system = gram.copy()
    system.ravel()[:: len(system) + 1] += penalty + ROUNDING * gram.diagonal()
    return lapack.dtrtri(lapack.dpotrf(system.T, lower=True, overwrite_a=True)[0], True, overwrite_c=True)[0]


def _inflation(
    features: np.ndarray, errors: np.ndarray, term: np.ndarray, energy: np.ndarray, applied: Filter
) -> np.ndarray:
    """By term: the variance of the sum of feature x error, over what independent errors would give.

    The larger of two estimates: from sums over runs of points, and (1 + r) / (1 - r), where r is the product
    of the feature's and the errors' autocorrelations. It is at least 1.
    """
    run = max(2, min(len(errors) // 16, 2 * max(applied.period, 24)))  # two cycles, if 16 runs then fit
    first, energy = len(errors) % run, np.bincount(term, energy) + 1e-9
    sums = np.vecdot(features[:, first:].reshape(len(term), -1, run), errors[first:].reshape(-1, run))
    noise = float(errors @ errors) / applied.points + 1e-12
    by_runs = np.bincount(term, np.vecdot(sums, sums)) / (energy * noise)
    r = autocorrelation(errors) * np.bincount(term, np.vecdot(features[:, 1:], features[:, :-1])) / energy
    return np.maximum(np.maximum(by_runs, (1 + r) / (1.001 - r)), 1)


def _evidence(errors: np.ndarray, determined: float, inflation: float, freedom: int) -> np.ndarray:
    """What a model needs to judge a fit. Each number is roughly from -2 to 2.

    `errors` [3, folds] are summed absolute errors: held out, without the fit, and in sample.
    """
    held_out, without, in_sample = errors.tolist()
    floor = 1e-3 * sum(without) + 1e-9  # for a fold that is empty, or fitted exactly
    by_fold = [log((error + floor) / (base + floor)) for error, base in zip(held_out, without, strict=True)]
    overall = [log((sum(each) + floor) / (sum(without) + floor)) for each in (held_out, in_sample)]
    gains = [*overall, by_fold[-1], max(by_fold), sorted(by_fold)[FOLDS // 2]]
    sizes = [log(determined / freedom) / 2 + 2, log(inflation) / 2, log(min(freedom, 4096)) / 2 - 3]
    return np.array([asinh(20 * gain) / 2 for gain in gains] + sizes)  # so that 2% shows as well as 80%
