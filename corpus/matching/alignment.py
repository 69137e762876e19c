"""Grow a pair of similar windows into the stretch over which corpus = scale * benchmark + shift.

Write x for the corpus's values and y for the benchmark's. A line x = scale * y + shift is fitted to the two
windows. Then values are taken in one at a time, first forwards and then backwards. A value fits if

    (x - line(y))^2 <= tolerance^2 * (1 + (y - mean y)^2 / sum (y - mean y)^2)

which is a prediction interval: it is wider for a y far from those seen so far. One that fits joins the fit.

A patched copy, some of whose points were interpolated or filled, begins at a seed instead of a window.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner
from corpus.matching.keys import HALF
from corpus.matching.seeds import BLOCK_OFFSETS
from corpus.matching.views import Side, room, value_at

REACH = 512  # values on either side of the anchors that are recorded, to be weighed as evidence
FEWEST_OBSERVED = 6  # of the windows' 17 pairs: a line through fewer fits by chance
NOISIEST = 0.25  # the windows' misfit over their mean bend; rounding to half a change mostly stays below it
TOLERATED_NOISE = 4  # times the windows' misfit, which is a rough estimate from 17 values
TOLERATED_BEND = 0.02  # times their mean bend, at least: a copy may be exact here and rounded elsewhere
# A misfit adds to a debt, and a value that fits pays off 1. Growth ends at 6 misfits in a row, or if they
# keep coming more often than 1 in 4. The stretch ends where the debt was last 0.
MISFIT_DEBT, MOST_DEBT = 3, 16
PATCHED_DEBT = 1.5  # in a patched copy: 11 misfits in a row, or 2 in 5
PATCHED_BEND = 0.005  # its tolerance is tighter, because the points that were not replaced are exact

WINDOW_DISTANCES, SEED_DISTANCES = np.arange(-HALF, HALF + 1), np.array(BLOCK_OFFSETS)
SEED_RUN = 3  # a seed's points follow one another up to this distance


class Stretch(NamedTuple):
    first: int  # distances from the anchors, in values of the views; both ends are included
    last: int  # 0 if even the windows do not agree
    scale: float
    shift: float
    error: float  # root mean square of the misfit, over the deviation of the stretch
    tolerance: float


class Aligned(NamedTuple):
    """The values within REACH of the anchors, which lie at index REACH. Both are in the corpus's units."""

    corpus: np.ndarray
    benchmark: np.ndarray


class Fit(NamedTuple):
    """The running sums of a least-squares line."""

    n: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float


@inlined
def _with(fit: Fit, x: float, y: float) -> Fit:
    return Fit(fit.n + 1, fit.x + x, fit.y + y, fit.xx + x * x, fit.xy + x * y, fit.yy + y * y)


@inlined
def _centred(fit: Fit) -> tuple[float, float, float]:
    """The sums xx, xy and yy, taken about the means."""
    mean_x, mean_y = fit.x / fit.n, fit.y / fit.n
    return fit.xx - fit.x * mean_x, fit.xy - fit.x * mean_y, fit.yy - fit.y * mean_y


@inlined
def _is_misfit(fit: Fit, x: float, y: float, tolerance: float) -> bool:
    _, xy, yy = _centred(fit)
    from_mean = y - fit.y / fit.n
    residual = x - fit.x / fit.n - xy / yy * from_mean
    return residual**2 > tolerance**2 * (1 + from_mean**2 / yy)


@inner
def grow(corpus: Side, benchmark: Side, reach: int, patched: bool, aligned: Aligned) -> Stretch:
    """The stretch, up to `reach` values either way, over which the sides agree. Fills `aligned`."""
    fit, x_origin, y_origin, mean_bend = _fit_windows(corpus, benchmark, patched, aligned)
    xx, xy, yy = _centred(fit)
    noise = np.sqrt(max(xx - xy / yy * xy, 0.0) / (fit.n - 2))
    if not (noise < NOISIEST * mean_bend and fit.n >= FEWEST_OBSERVED):
        return Stretch(0, 0, 0.0, 0.0, 0.0, 0.0)
    tolerance = max(TOLERATED_NOISE * noise, (PATCHED_BEND if patched else TOLERATED_BEND) * mean_bend)

    first, last = (0, SEED_RUN) if patched else (-HALF, HALF)
    for direction in (1, -1):
        end = last if direction == 1 else first
        debt, previous_y = 0.0, aligned.benchmark[REACH + end]
        for away in range(abs(end) + 1, min(room(corpus, direction), room(benchmark, direction), reach) + 1):
            j = direction * away
            x, y = value_at(corpus, j) - x_origin, value_at(benchmark, j) - y_origin
            if away <= REACH:
                aligned.corpus[REACH + j], aligned.benchmark[REACH + j] = x, y
            if x != x or y != y:
                continue
            if _is_misfit(fit, x, y, tolerance):
                debt += PATCHED_DEBT if patched else MISFIT_DEBT
                if debt >= MOST_DEBT:
                    break
                continue
            fit = _with(fit, x, y)
            debt, previous_y = max(debt - (y != previous_y), 0.0), y  # a shared flat run pays off nothing
            if debt == 0:
                first, last = min(first, j), max(last, j)

    xx, xy, yy = _centred(fit)
    scale = xy / yy
    shift = (fit.x - scale * fit.y) / fit.n
    for index in range(REACH + max(first, -REACH), REACH + min(last, REACH) + 1):
        aligned.benchmark[index] = scale * aligned.benchmark[index] + shift
    error = np.sqrt(max(1 - scale * xy / xx, 0.0))
    return Stretch(first, last, scale, x_origin + shift - scale * y_origin, error, tolerance)


@inlined
def _fit_windows(
    corpus: Side, benchmark: Side, patched: bool, aligned: Aligned
) -> tuple[Fit, float, float, float]:
    """The fit over the two windows or seeds, its origin in x and in y, and the corpus window's mean bend.

    The origin is the first observed pair. Sums about it keep their precision at any level.
    """
    fit, x_origin, y_origin = Fit(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0.0, 0.0
    mean_bend, last_x, before_last_x = 0.0, 0.0, 0.0
    points = len(SEED_DISTANCES) if patched else len(WINDOW_DISTANCES)
    for index in range(points):
        j = SEED_DISTANCES[index] if patched else WINDOW_DISTANCES[index]
        x, y = value_at(corpus, j), value_at(benchmark, j)
        if x != x or y != y:
            aligned.corpus[REACH + j] = aligned.benchmark[REACH + j] = np.nan
            continue
        if fit.n == 0:
            x_origin, y_origin = x, y
        x, y = x - x_origin, y - y_origin
        aligned.corpus[REACH + j], aligned.benchmark[REACH + j] = x, y
        if fit.n >= 2:
            mean_bend += abs(x - 2 * last_x + before_last_x) / (points - 2)
        fit, last_x, before_last_x = _with(fit, x, y), x, last_x
    return fit, x_origin, y_origin, mean_bend
