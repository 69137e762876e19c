"""A trend and slow cycles that hold over the whole history, and so can be continued exactly.

The curve is a line or an exponential, plus up to six sinusoids. Each sinusoid starts from the highest slow
peak in the spectrum of what is left. Gauss-Newton steps then refine all rates and frequencies together, so
a period need not be a whole number. The curve is kept only if what it leaves has no slow movement of its
own: the spectrum's floor must be nearly as low at slow frequencies as at fast ones. A random walk, whose
apparent trend means nothing, fails that by far. It must also foresee the history's last fifth from the rest.
Fast seasons stay in the history, for the anchors.

Time runs from -1 at the history's start to 0 at its end, so a frequency is in cycles a history.
"""

from typing import NamedTuple

import numpy as np

FEWEST_POINTS = 96  # for a spectrum; a shorter history gets a curve only if that is all but exact
FEWEST_EXACT = 8
EXACT = 0.003  # what an all but exact curve leaves, in the history's deviations
DECAY_NOISE = 0.1  # the same for a decay, in the logarithm
SLOW = 32  # cycles in the history; the anchors do as well with a cycle that has repeated more often
FEWEST_CYCLES = 1.7
SINUSOIDS = 6
# Ratios to the noise's variance. With looser ones, curves made forecasts of real series worse on average.
WEAKEST, WEAKEST_GROWTH = 3, 100  # the slow movement's variance; for an exponential
FLOOR_RATIO = 6  # the slow floor, as for AR(1) noise with a coefficient of 0.5
LATE_RATIO, STRONG = 9, 50  # the error in the last fifth; up to twice that for a movement this strong
PEAK_RATIO = 17  # a peak, to the floor around it. A bin of noise exceeds that once in e^17 times
PADDING = 4  # of the transform, which places a peak to an eighth of a cycle
RATES = (-16, -8, -4, -2, -0.5, 0.5, 2, 4, 8)  # first guesses for the exponential
SLOPE_ERROR = 12 * FLOOR_RATIO / 2  # 12 for white noise; the slow floor may be several times as high
MOST_GROWTH = 3  # an exponential grows by at most e to this power, and goes on as a line from there


class Curve(NamedTuple):
    rate: float  # of the exponential; 0 is a line
    frequencies: np.ndarray
    weights: np.ndarray  # of `_columns`

    def at(self, time: np.ndarray) -> np.ndarray:
        return self.weights @ _columns(time, self.rate, self.frequencies)

    def widening(self, time: np.ndarray, points: int) -> np.ndarray:
        """Of the band at these times, for the error of a slope that was fitted to so many points."""
        return np.sqrt(1 + SLOPE_ERROR * (time + 0.5) ** 2 / points) if not self.rate else np.ones(len(time))


def find_curve(history: np.ndarray) -> Curve | None:
    """For a history that starts and ends with an observed point."""
    observed = ~np.isnan(history)
    values = history[observed]
    if len(values) < FEWEST_EXACT or not (size := np.ptp(values)):
        return None
    every = time_of(len(history))
    time, values = every[observed], (values - values[-1]) / size
    curve = _with_cycles(every, time, values) if len(values) >= FEWEST_POINTS else _exact(time, values)
    if curve is None:
        return _decay(time, history[observed])
    weights = curve.weights * size
    weights[0] += history[-1]
    return curve._replace(weights=weights)


def time_of(points: int, ahead: int = 0) -> np.ndarray:
    """Of a history's points, and of so many after them."""
    return np.arange(1 - points, ahead + 1) / points


def _exact(time: np.ndarray, values: np.ndarray) -> Curve | None:
    slopes = (values[1:] - values[:-1]) / (time[1:] - time[:-1])
    if not (slopes[1:] * slopes[:-1] > 0).all() or np.abs(np.diff(np.log(np.abs(slopes)))).max() > 0.5:
        return None
    for rates in ((0,), RATES):
        curve = _trend(time, values, rates)
        if (values - curve.at(time)).std() < EXACT * values.std():
            return curve
    return None


def _decay(time: np.ndarray, values: np.ndarray) -> Curve | None:
    """A fall towards 0 whose noise shrinks with it, which is a line in the logarithm."""
    if not (abs(values[0]) > 2 * abs(values[-1]) and (values * np.sign(values[0]) > 0).all()):
        return None
    logs = np.log(np.abs(values))
    line = _fitted(time, logs, 0, np.empty(0))
    left, (last, rate) = logs - line.at(time), line.weights
    if left.std() > DECAY_NOISE * logs.std() or left[1:] @ left[:-1] > 0.5 * left @ left:
        return None
    return Curve(rate, line.frequencies, np.array([0, np.sign(values[0]) * np.exp(last - rate)]))


def _with_cycles(every: np.ndarray, time: np.ndarray, values: np.ndarray) -> Curve | None:
    points = len(every)
    size = points + -points % 2 ** (points.bit_length() - 4)  # has small factors only, so its FFT is quick
    slow, window = min(SLOW, points // 4), (every * (every + 1)) ** 2  # as good as Hann's, and quicker
    window /= np.sqrt(window @ window)  # so that white noise has its variance as its mean power

    def power(left: np.ndarray, padding: int = 1) -> np.ndarray:
        filled = left if len(left) == points else np.interp(every, time, left)
        transform = np.fft.rfft(filled * window, padding * size)
        return transform.real**2 + transform.imag**2

    centred, left = time - time.sum() / len(time), values - values.sum() / len(time)
    variance = left @ left / len(left)
    spectrum = power(left - centred * (centred @ left / (centred @ centred)))
    # Of an exact curve only rounding and leakage are left, which are not flat.
    noise = max(_floor(spectrum[points // 8 :]), 0.3 * EXACT**2 * variance)
    strength = (variance - 2 * spectrum[slow:].sum() / size) / noise
    if strength < WEAKEST * max(1, (256 / points) ** 3):
        return None
    if _floor(spectrum[2:slow]) > FLOOR_RATIO * noise + 1e-4 * spectrum.max():
        return None

    for rates in ((0,), RATES):
        curve = _trend(time, values, rates)
        while True:
            fine = power(values - curve.at(time), PADDING)[: PADDING * slow]
            floor, peak = _floor(fine), fine.argmax() / PADDING * points / size
            clear = fine.max() > PEAK_RATIO * min(max(floor, noise), FLOOR_RATIO * noise)
            if not clear or peak < FEWEST_CYCLES or len(curve.frequencies) == SINUSOIDS:
                break
            curve = _refined(time, values, curve.rate, np.append(curve.frequencies, peak))
        if (
            max(fine[: 4 * PADDING].mean(), floor) < FLOOR_RATIO * noise
            and _settled(curve)
            and _late_error(curve, time, values) < LATE_RATIO * noise * (1 + min(strength / STRONG, 1))
        ):
            return curve
        if strength < WEAKEST_GROWTH:  # too noisy to tell an exponential from a line that bends
            break
    return None


def _late_error(curve: Curve, time: np.ndarray, values: np.ndarray) -> float:
    """The slow error in the last fifth of a curve fitted without it, as the variance of such noise."""
    block = len(time) // 20
    early, late = slice(-4 * block), slice(-4 * block, None)
    refit = _refined(time[early], values[early], curve.rate, curve.frequencies, 1)
    sums = (values[late] - refit.at(time[late])).reshape(4, block).sum(1)
    return float(sums @ sums / (4 * block))


def _settled(curve: Curve) -> bool:
    """Whether each sinusoid has repeated, and no two are so close that they only cancel each other."""
    return bool((np.diff(np.sort([FEWEST_CYCLES - 0.8, *curve.frequencies])) > 0.8).all())


def _trend(time: np.ndarray, values: np.ndarray, rates: tuple[float, ...]) -> Curve:
    curves = [_fitted(time, values, rate, np.empty(0)) for rate in rates]
    if len(curves) == 1:
        return curves[0]
    best = min(curves, key=lambda curve: (values - curve.at(time)).std())
    return _refined(time, values, best.rate, best.frequencies, 5)


def _refined(
    time: np.ndarray, values: np.ndarray, rate: float, frequencies: np.ndarray, turns: int = 2
) -> Curve:
    count = len(frequencies)
    for _ in range(turns):
        columns = _columns(time, rate, frequencies)
        weights = _least_squares(columns, values)[:, None]
        cosines, sines = slice(2, 2 + count), slice(2 + count, None)
        slopes = [2 * np.pi * time * (weights[sines] * columns[cosines] - weights[cosines] * columns[sines])]
        if rate:
            slopes.append(weights[1:2] * (time + (rate < 0)) * columns[1])
        moves = _least_squares(np.concatenate([columns, *slopes]), values)[len(columns) :]
        frequencies = frequencies + moves[:count].clip(-0.3, 0.3)
        if rate:
            rate = float(np.clip(rate * (1 + np.clip(moves[-1] / rate, -0.7, 1)), -40, 40))
    return _fitted(time, values, rate, frequencies)


def _fitted(time: np.ndarray, values: np.ndarray, rate: float, frequencies: np.ndarray) -> Curve:
    return Curve(rate, frequencies, _least_squares(_columns(time, rate, frequencies), values))


def _columns(time: np.ndarray, rate: float, frequencies: np.ndarray) -> np.ndarray:
    """[2 + 2 x sinusoids, time]: 1, the trend, the cosines and the sines. An exponential's top is 1."""
    trend = time
    if rate:
        exponent = rate * (time + (rate < 0))
        trend = np.exp(exponent.clip(max=MOST_GROWTH)) * (1 + (exponent - MOST_GROWTH).clip(min=0))
    angles = (2 * np.pi * frequencies[:, None] * time).astype(
        np.float32
    )  # whose sines are five times as quick
    return np.concatenate([np.ones((1, len(time))), trend[None], np.cos(angles), np.sin(angles)])


def _least_squares(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    gram = columns @ columns.T
    return np.linalg.solve(gram + np.diag(1e-12 * gram.diagonal() + 1e-30), columns @ values)


def _floor(powers: np.ndarray) -> float:
    """The mean power of the noise, from the median, which peaks do not move."""
    return float(np.partition(powers, len(powers) // 2)[len(powers) // 2] / np.log(2))
