"""Robust ridge regression that sets a penalty for each term, and drops the terms that do not earn a place.

The coefficients b of a term (a few features that stand or fall together) have a normal prior of variance v.
Sparse Bayesian learning (MacKay 1992, Tipping 2001) alternates between the posterior and

    v = |b|^2 / (inflation x (g + hurdle))

where g is the number of coefficients that the data determine. `inflation` is how much correlated errors
overstate the evidence. A lone feature then survives if its t statistic, so corrected, exceeds
sqrt(hurdle) + sqrt(1 + hurdle): 1 without a hurdle, 2.4 for a hurdle of 1, and 3.1 for 2.

The loops are kernels, as a fit of a short series is a few hundred steps of a microsecond each.
"""

from math import asinh, log
from typing import NamedTuple

import numpy as np

from corpus.jit import helper, inner, variable
from kairos.regression.whitening import Filter, dot

FIRST_VARIANCE = 0.1  # of a term's effect, as a share of the target's; where the iteration starts
LARGEST_VARIANCE = 2.0  # stops a feature that the filter nearly removed from getting a huge coefficient
ROUNDS = 2  # of clipping the errors and updating v. Stopping so early beat convergence by 0.7% on validation
SCREENING_UPDATES = 3  # of v in a round, where noise must have time to fall out
HUBER_LIMIT = 1.75  # in mean absolute errors: 1.4 deviations of a normal, near Huber's usual 1.345
FOLDS = 5
ROUNDING = 1e-5  # more than float32 loses of a Gram matrix, which so stays positive definite
# Terms that say nearly the same share their g, so each has too little. One is kept all the same if its own
# part of the fit has this squared t statistic.
SHARED_EVIDENCE = 25
EVIDENCE = 8  # numbers, as `_fill_evidence` lists them
VARIANCE, DETERMINED, INFLATION = range(3)  # rows of the kernels' table by term
MEAN, MOMENT, PENALTY, FOLD_MEAN, FOLD_MOMENT = range(5)  # and of that by feature


class Ridge(NamedTuple):
    coefficients: np.ndarray  # float32 [features], 0 in dropped terms
    root: np.ndarray  # [features, features] R, such that the coefficients' covariance is noise x R'R
    noise: float
    evidence: np.ndarray  # [EVIDENCE]; all 0 if nothing was kept


def fit_ridge(
    features: np.ndarray,
    target: np.ndarray,
    edges: np.ndarray,
    hurdles: np.ndarray,
    applied: Filter,
    screening: bool = False,
) -> Ridge:
    """For float32 features [features, time] and a target that both went through the filter `applied`.

    Term i has the features from edges[i] to edges[i + 1], and the hurdle hurdles[i].
    A `screening` fit only tells which terms are kept, and gathers no evidence.
    """
    (count, points), terms = features.shape, len(hurdles)
    grams, root, by_feature = (
        np.empty((FOLDS + 2, count, count)),
        np.empty((count, count)),
        np.empty((5, count)),
    )
    by_term, by_time, evidence = np.empty((3, terms)), np.empty((2, points), np.float32), np.zeros(EVIDENCE)
    run = max(2, min(points // 16, 2 * max(applied.period, 24)))  # two cycles, if 16 runs then fit
    limits = applied.freedom, applied.points, run, SCREENING_UPDATES if screening else 1
    _fill_grams(features, grams)
    noise = _learn(features, target, grams[FOLDS], edges, hurdles, limits, by_term, by_feature, by_time, root)
    ridge = Ridge(by_feature[MEAN].astype(np.float32), root, noise, evidence)
    if not screening and ridge.coefficients.any():
        by_fold = np.empty((3, FOLDS))
        _cross_validate(features, target, grams, by_feature, by_time, by_fold)
        _fill_evidence(by_fold, by_term, by_feature[MEAN], edges, applied.freedom, evidence)
    return ridge


@inner
def _fill_grams(features: np.ndarray, grams: np.ndarray) -> None:
    """Those of each fold, and then their sum. Four products at a time need a quarter of the reads."""
    (count, points), zero = features.shape, np.float32(0)
    for fold in range(FOLDS):
        start, stop = points * fold // FOLDS, points * (fold + 1) // FOLDS
        for first in range(0, count, 4):
            a, b = features[first][start:stop], features[min(first + 1, count - 1)][start:stop]
            c, d = (
                features[min(first + 2, count - 1)][start:stop],
                features[min(first + 3, count - 1)][start:stop],
            )
            for row in range(first, count):
                x, xa, xb, xc, xd = features[row][start:stop], zero, zero, zero, zero
                for time in range(len(x)):
                    xa, xb = xa + x[time] * a[time], xb + x[time] * b[time]
                    xc, xd = xc + x[time] * c[time], xd + x[time] * d[time]
                for column in range(first, min(first + 4, row + 1)):
                    product = (xa, xb, xc, xd)[column - first]
                    total = product + (grams[FOLDS, row, column] if fold else 0)
                    grams[fold, row, column] = product
                    grams[FOLDS, row, column] = grams[FOLDS, column, row] = total


@inner
def _learn(
    features: np.ndarray,
    target: np.ndarray,
    gram: np.ndarray,
    edges: np.ndarray,
    hurdles: np.ndarray,
    limits: tuple[int, int, int, int],
    by_term: np.ndarray,
    by_feature: np.ndarray,
    by_time: np.ndarray,
    root: np.ndarray,
) -> float:
    """Fills the arrays after `limits`, and returns the noise's variance. The mean is 0 in dropped terms."""
    mean, moments, penalty, clipped, errors = (
        by_feature[MEAN],
        by_feature[MOMENT],
        by_feature[PENALTY],
        by_time[0],
        by_time[1],
    )
    freedom, points, run, updates = limits
    for term in range(len(hurdles)):
        by_term[VARIANCE, term] = FIRST_VARIANCE / (edges[term + 1] - edges[term])
    for time in range(len(target)):
        clipped[time] = target[time]
    noise = dot(target, target) / freedom + 1e-12
    for round_number in range(ROUNDS + 1):
        if round_number:
            _clip_errors(features, target, mean, points, clipped, errors)
        if round_number == 1:
            _find_inflation(features, errors, gram, edges, points, run, by_term[INFLATION])
        energy = dot(clipped, clipped)
        for row in range(len(features)):
            moments[row] = dot(features[row], clipped)
        for _ in range(updates if round_number else 1):
            for term in range(len(hurdles) if round_number else 0):
                own = mean[edges[term] : edges[term + 1]]
                count = by_term[INFLATION, term] * (by_term[DETERMINED, term] + hurdles[term])
                by_term[VARIANCE, term] = min(_dot64(own, own) / count + 1e-10, LARGEST_VARIANCE)
            noise = _posterior(gram, moments, edges, energy, freedom, noise, by_term, penalty, root, mean)

    for term in range(len(hurdles)):
        start, stop, hurdle, part = edges[term], edges[term + 1], hurdles[term], 0.0
        for row in range(start, stop):
            part += mean[row] * _dot64(gram[row][start:stop], mean[start:stop])
        # The update has no stable point at a smaller g than this, so such a term is on its way to 0.
        kept = by_term[DETERMINED, term] > np.sqrt(hurdle * (1 + hurdle)) - hurdle
        for row in range(start, stop):
            penalty[row] = noise / by_term[VARIANCE, term]
            mean[row] *= kept or part > SHARED_EVIDENCE * noise * by_term[INFLATION, term]
    return noise


@helper
def _posterior(
    gram: np.ndarray,
    moments: np.ndarray,
    edges: np.ndarray,
    energy: float,
    freedom: int,
    noise: float,
    by_term: np.ndarray,
    penalty: np.ndarray,
    root: np.ndarray,
    mean: np.ndarray,
) -> float:
    """Fills the coefficients' mean, R with covariance noise x R'R, and each term's g. Returns the noise."""
    for term in range(len(edges) - 1):
        for row in range(edges[term], edges[term + 1]):
            penalty[row] = noise / by_term[VARIANCE, term]
    _solve(gram, penalty, moments, root, mean)
    left, determined = energy, 0.0
    for term in range(len(edges) - 1):
        own = 0.0
        for column in range(edges[term], edges[term + 1]):
            left -= mean[column] * (moments[column] + penalty[column] * mean[column])
            own += 1
            for row in range(column, len(mean)):
                own -= penalty[column] * root[row, column] * root[row, column]
        by_term[DETERMINED, term] = max(own, 0.0)
        determined += max(own, 0.0)
    return max(left, 1e-5 * energy) / max(freedom - determined, 1.0) + 1e-12  # float32 resolves no less


@helper
def _solve(
    gram: np.ndarray, penalty: np.ndarray, moments: np.ndarray, root: np.ndarray, mean: np.ndarray
) -> None:
    """Fills the lower triangular R with R'R = (gram + diag(penalty))^-1, and mean = R'R moments.

    R is Cholesky's factor inverted, and grows by a row at a time.
    """
    for row in range(len(mean)):
        new, pivot = root[row], gram[row, row] * (1 + ROUNDING) + penalty[row]
        for column in range(len(mean)):
            new[column] = 0
        for earlier in range(row):
            old = root[earlier][: earlier + 1]
            factor = _dot64(old, gram[row])
            pivot -= factor * factor
            for column in range(len(old)):
                new[column] -= factor * old[column]
        new[row], mean[row], scale = 1, 0, 1 / np.sqrt(max(pivot, penalty[row]))
        for column in range(row + 1):
            new[column] *= scale
        weight = _dot64(new[: row + 1], moments)
        for column in range(row + 1):
            mean[column] += weight * new[column]


@helper
def _clip_errors(
    features: np.ndarray,
    target: np.ndarray,
    mean: np.ndarray,
    points: int,
    clipped: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Huber's regression by clipped errors, which leaves the Gram matrix as it is."""
    limit = np.float32(HUBER_LIMIT * _errors(features, target, mean, variable(0), errors) / points)
    for time in range(len(target)):
        error = min(max(errors[time], -limit), limit)
        clipped[time], errors[time] = target[time] - errors[time] + error, error


@helper
def _errors(
    features: np.ndarray, target: np.ndarray, mean: np.ndarray, start: int, errors: np.ndarray
) -> float:
    """Fills the errors from time `start` on, and returns the sum of their sizes."""
    actual, total = target[start : start + len(errors)], 0.0
    for time in range(len(errors)):
        errors[time] = actual[time]
    for row in range(len(features)):
        feature, weight = features[row][start : start + len(errors)], np.float32(mean[row])
        for time in range(len(errors)):
            errors[time] -= weight * feature[time]
    for time in range(len(errors)):
        total += abs(errors[time])
    return total


@helper
def _find_inflation(
    features: np.ndarray,
    errors: np.ndarray,
    gram: np.ndarray,
    edges: np.ndarray,
    points: int,
    run: int,
    inflation: np.ndarray,
) -> None:
    """By term: the variance of the sum of feature x error, over what independent errors would give.

    The larger of two estimates: from sums over runs of points, and (1 + r) / (1 - r), where r is the product
    of the feature's and the errors' autocorrelations. It is at least 1.
    """
    squares = dot(errors, errors)
    persistence = dot(errors[1:], errors[:-1]) / (squares + 1e-20)
    for term in range(len(inflation)):
        energy, by_runs, lagged = 1e-9, 0.0, 0.0
        for row in range(edges[term], edges[term + 1]):
            feature = features[row]
            energy, lagged = energy + gram[row, row], lagged + dot(feature[1:], feature[:-1])
            for first in range(len(errors) % run, len(errors), run):
                total = dot(feature[first : first + run], errors[first : first + run])
                by_runs += total * total
        r = persistence * lagged / energy
        inflation[term] = max(
            max(by_runs / (energy * (squares / points + 1e-12)), (1 + r) / (1.001 - r)), 1.0
        )


@inner
def _cross_validate(
    features: np.ndarray,
    target: np.ndarray,
    grams: np.ndarray,
    by_feature: np.ndarray,
    by_time: np.ndarray,
    by_fold: np.ndarray,
) -> None:
    """Each stretch of time is predicted from the others, by the kept features at their penalties.

    Fills [3, folds] with the summed absolute errors: held out, without the fit, and in sample.
    """
    mean, moments, points = by_feature[MEAN], by_feature[FOLD_MOMENT], len(target)
    for fold in range(FOLDS):
        start, stop, others = points * fold // FOLDS, points * (fold + 1) // FOLDS, grams[fold]
        for row in range(len(features)):
            own = dot(features[row][start:stop], by_time[0][start:stop])
            moments[row] = by_feature[MOMENT, row] - own if mean[row] else 0
            for column in range(row + 1):
                kept = mean[row] != 0 and mean[column] != 0
                others[row, column] = grams[FOLDS, row, column] - others[row, column] if kept else 0

        _solve(others, by_feature[PENALTY], moments, grams[FOLDS + 1], by_feature[FOLD_MEAN])
        errors = by_time[1][start:stop]
        by_fold[0, fold] = _errors(features, target, by_feature[FOLD_MEAN], start, errors)
        by_fold[1, fold] = _errors(features[:0], target, mean, start, errors)
        by_fold[2, fold] = _errors(features, target, mean, start, errors)


@inner
def _fill_evidence(
    errors: np.ndarray,
    by_term: np.ndarray,
    mean: np.ndarray,
    edges: np.ndarray,
    freedom: int,
    evidence: np.ndarray,
) -> None:
    """What a model needs to judge a fit. Each number is roughly from -2 to 2.

    The first five are ratios of errors to those without the fit: held out and in sample over all folds, and
    held out in the last, the worst and the median fold. Then come the fit's size, inflation and freedom.
    """
    held_out = without = in_sample = determined = inflation = kept = 0.0
    for fold in range(FOLDS):
        held_out, without, in_sample = (
            held_out + errors[0, fold],
            without + errors[1, fold],
            in_sample + errors[2, fold],
        )
    floor, ratios = 1e-3 * without + 1e-9, errors[0]  # for a fold that is empty, or fitted exactly
    for fold in range(FOLDS):
        ratios[fold] = (ratios[fold] + floor) / (errors[1, fold] + floor)
    evidence[0], evidence[1] = (held_out + floor) / (without + floor), (in_sample + floor) / (without + floor)
    for fold in range(FOLDS):
        lower = 0
        for other in range(FOLDS):
            lower += ratios[other] < ratios[fold]
        evidence[2], evidence[3] = ratios[fold], max(evidence[3], ratios[fold])
        evidence[4] = max(evidence[4], ratios[fold] if lower <= FOLDS // 2 else 0.0)
    for index in range(5):
        evidence[index] = asinh(20 * log(evidence[index])) / 2  # so that 2% shows as well as 80%
    for term in range(len(edges) - 1):
        determined += by_term[DETERMINED, term]
        for row in range(edges[term], edges[term + 1]):
            inflation, kept = inflation + (mean[row] != 0) * by_term[INFLATION, term], kept + (mean[row] != 0)
    evidence[5], evidence[6] = log(max(determined, 0.01) / freedom) / 2 + 2, log(inflation / kept) / 2
    evidence[7] = log(min(freedom, 4096)) / 2 - 3


@helper
def _dot64(one: np.ndarray, other: np.ndarray) -> float:
    """Over the length of the first."""
    total = 0.0
    for index in range(len(one)):
        total += one[index] * other[index]
    return total
