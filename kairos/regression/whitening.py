"""Removing from series what a forecaster would predict without covariates: season, level and persistence.

The same linear filter is applied to the target and to every feature, so least squares on the results is
generalised least squares. Without it, any two series that trend or share a season would seem related.
"""

from collections.abc import Iterable
from typing import Self

import numpy as np

from corpus.jit import helper, inner

SHORT_SPAN, LONG_SPAN = 6, 24  # points over which a wandering level shows, when autocorrelation misses it
HIGHEST_ROOT = 0.98  # a root of 1 would leave nothing of slow features
WHITENED_CYCLES, WHITENED_POINTS = 8, 256  # a whitened block is long, as each of its ends leaves a jump
LONGER_PERIOD_GAIN = 0.98  # a longer period must lower the error by 2%, or a multiple of the true one wins
TAME = 5  # times the mean size: values are clipped there, so that a few outliers decide nothing


class Filter:
    """Subtracts from each point the mean of its phase in its block of a few cycles. Missing points give 0.

    `whitening` adds z(t) - root x z(t - 1), and then takes off a part of each short and long span's mean.
    """

    def __init__(self, observed: np.ndarray, period: int, cycles: int, points: int) -> None:
        """A block has about `cycles` cycles, or `points` points if that is more. The last one is whole."""
        self.length, self.period = len(observed), period
        all_cycles = -(-self.length // period)
        blocks = max(1, round(all_cycles / max(cycles, points // period)))
        self._cells = np.empty(self.length, np.uint32)  # each point's block and phase
        self._shares = np.empty(self.length, np.float32)  # of its cell's mean; 0 if it is not counted
        self._sums = np.zeros(blocks * period, np.float32)
        self._strengths = np.zeros(3, np.float32)  # the root, and the parts of the two spans' means
        block = -(-all_cycles // blocks) * period
        self.points, cells = _assign_cells(observed.astype(np.float32), period, block, *self._tables[:3])
        self.freedom = self.points - cells  # degrees of freedom

    @classmethod
    def whitening(cls, noise: np.ndarray, observed: np.ndarray, period: int, strength: float = 1) -> Self:
        """The filter that leaves this noise about white. `strength` scales the root."""
        self = cls(observed, period, WHITENED_CYCLES, WHITENED_POINTS)
        noise = np.ascontiguousarray(noise, np.float32)
        _fit_strengths(noise, float(strength), np.empty_like(noise), *self._tables)
        return self

    @property
    def root(self) -> float:
        return float(self._strengths[0])

    def __call__(self, series: np.ndarray) -> np.ndarray:
        """float32 [..., length], from the first `length` points of finite series."""
        left = np.array(series[..., : self.length], np.float32, order="C")
        _filter_rows(left.reshape(-1, self.length), *self._tables)
        return left

    @property
    def _tables(self) -> tuple[np.ndarray, ...]:
        return self._cells, self._shares, self._sums, self._strengths


@inner
def _assign_cells(
    observed: np.ndarray, period: int, block: int, cells: np.ndarray, shares: np.ndarray, counts: np.ndarray
) -> tuple[int, int]:
    """Fills `cells` and `shares`. Returns the points and cells that count: a point alone says nothing."""
    first, phase, left = len(counts) - period, period - 1, block
    for time in range(len(cells) - 1, -1, -1):
        cells[time] = first + phase
        counts[first + phase] += observed[time]
        phase, left = phase - 1 if phase else period - 1, left - 1
        if not left:
            first, left = first - period, block
    points = used = 0
    for time in range(len(cells)):
        counted = observed[time] > 0 and counts[cells[time]] > 1
        shares[time] = 1 / counts[cells[time]] if counted else 0
        points += counted
    for cell in range(len(counts)):
        used += counts[cell] > 1
    return points, used


@inner
def _filter_rows(
    rows: np.ndarray, cells: np.ndarray, shares: np.ndarray, sums: np.ndarray, strengths: np.ndarray
) -> None:
    for row in range(len(rows)):
        _filter(rows[row], cells, shares, sums, strengths)


@helper
def _filter(
    x: np.ndarray, cells: np.ndarray, shares: np.ndarray, sums: np.ndarray, strengths: np.ndarray
) -> None:
    """In place."""
    root, short, long = strengths[0], strengths[1], strengths[2]
    zero = np.float32(0)
    for cell in range(len(sums)):
        sums[cell] = 0
    for time in range(len(x)):
        sums[cells[time]] += x[time] * shares[time]
    previous = zero
    for time in range(len(x)):
        centred = x[time] - sums[cells[time]] if shares[time] else zero
        x[time] = centred - root * previous if shares[time] else zero
        previous = centred
    x[0] *= np.sqrt(1 - root * root)  # Prais and Winsten's first point
    if not (short or long):
        return
    odd = len(x) % LONG_SPAN
    for time in range(odd):
        x[time] *= (1 - short) * (1 - long)
    for first in range(odd, len(x), LONG_SPAN):
        span, counted, level = x[first : first + LONG_SPAN], shares[first : first + LONG_SPAN], zero
        for time in range(LONG_SPAN):
            level += span[time]
        level *= np.float32(long * (1 - short) / LONG_SPAN)
        for start in range(0, LONG_SPAN, SHORT_SPAN):
            total = zero
            for time in range(start, start + SHORT_SPAN):
                total += span[time]
            taken = level + total * short * np.float32(1 / SHORT_SPAN)
            for time in range(start, start + SHORT_SPAN):
                span[time] = span[time] - taken if counted[time] else zero


@inner
def _fit_strengths(
    noise: np.ndarray,
    strength: float,
    left: np.ndarray,
    cells: np.ndarray,
    shares: np.ndarray,
    sums: np.ndarray,
    strengths: np.ndarray,
) -> None:
    """Each of the three from what the ones before it leave."""
    for stage in range(3):
        span = SHORT_SPAN if stage == 1 else LONG_SPAN
        if stage and len(noise) < 3 * span:
            return
        for time in range(len(noise)):
            left[time] = noise[time]
        _filter(left, cells, shares, sums, strengths)
        tame(left)
        energy = dot(left, left) + 1e-20
        if not stage:
            correlation = dot(left[1:], left[:-1]) / energy
            strengths[0] = strength * min(max(correlation, 0.0), HIGHEST_ROOT)
            continue
        # The random-effects transform: scale the spans' means to the variance that white noise gives.
        squares, odd = 0.0, len(left) % span
        for first in range(odd, len(left), span):
            total = 0.0
            for time in range(first, first + span):
                total += left[time]
            squares += total * total
        excess = squares / (len(left) - odd) / (energy / len(left))
        if excess > 1.1:  # less is not worth the pass
            strengths[stage] = 1 - 1 / np.sqrt(excess)


@helper
def dot(one: np.ndarray, other: np.ndarray) -> float:
    """Of float32 arrays."""
    total = np.float32(0)
    for index in range(len(one)):
        total += one[index] * other[index]
    return np.float64(total)


@inner
def tame(series: np.ndarray) -> None:
    """Clips float32 in place."""
    total = np.float32(0)
    for time in range(len(series)):
        total += abs(series[time])
    limit = np.float32(TAME * total / len(series))
    for time in range(len(series)):
        series[time] = min(max(series[time], -limit), limit)


def best_whitening(target: np.ndarray, observed: np.ndarray, periods: Iterable[int]) -> Filter:
    """The whitening, at period 1 or one of these, that leaves the least error per degree of freedom."""

    def error(candidate: Filter) -> float:
        return float(np.abs(candidate(target)).sum()) / max(candidate.freedom, 1)

    best, longest = Filter.whitening(target, observed, 1), np.count_nonzero(observed) / 2
    least = error(best)
    for period in periods:
        if 1 < period <= longest:
            candidate = Filter.whitening(target, observed, period)
            if (its_error := error(candidate)) < LONGER_PERIOD_GAIN * least:
                best, least = candidate, its_error
    return best


def autocorrelation(series: np.ndarray) -> float:
    """At lag 1, about 0."""
    return float(series[1:] @ series[:-1]) / (float(series @ series) + 1e-20)


@inner
def standardise(series: np.ndarray, out: np.ndarray) -> float:
    """Fills float32 `out`, with 0 where the float64 series is NaN. Returns the deviation."""
    count = total = squares = 0.0
    for time in range(len(series)):
        known = series[time] == series[time]
        count, total = count + known, total + (series[time] if known else 0.0)
    for time in range(len(series)):
        centred = series[time] - total / count if series[time] == series[time] else 0.0
        out[time], squares = centred, squares + centred * centred
    deviation = np.sqrt(squares / count)
    for time in range(len(series)):
        out[time] *= np.float32(1 / (deviation + 1e-30))
    return deviation


def moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation, in a third of the time of numpy's two calls."""
    mean = float(values.sum()) / len(values)
    centred = values - mean
    return mean, (float(centred @ centred) / len(values)) ** 0.5


def filled(series: np.ndarray, period: int) -> np.ndarray:
    """Each gap gets its phase's mean, plus the last departure from such a mean, fading as an AR(1)."""
    known = np.isfinite(series)
    if known.all():
        return series
    time = np.arange(len(series))
    phase = time % period
    # One more point at the overall mean, for a phase that has none.
    totals = np.bincount(phase[known], series[known], period) + series[known].mean()
    usual = (totals / (np.bincount(phase[known], minlength=period) + 1))[phase]
    departure = np.where(known, series - usual, 0)
    gaps, last = time[~known], np.maximum.accumulate(np.where(known, time, known.argmax()))[~known]
    result = series.copy()
    result[gaps] = usual[gaps] + departure[last] * max(autocorrelation(departure), 0) ** np.abs(gaps - last)
    return result
