"""Predictability in 0..1: how well a series' past predicts its changes, discounted by its entropy.

    skill = 1 - (error of a small linear predictor) / (error of the last value or the mean, the smaller)
    predictability = skill ** (0.5 + entropy)

Entropy alone would rate a random walk as predictable and a pulse train as noise. Skill does neither: the
last value is already the best forecast of a random walk, and the mean that of white noise, so both have
skill 0. A skill of 0 or 1 is the score whatever the entropy; in between, lower entropy raises the score.

The predictor is the better of a regression (`_fitted_error`) and of repeating the last season
(`_repeat_error`). In the kernels, `x == x` tests that x is not NaN, and `gain` is 1 / the series' spread.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from corpus.entropy import spectral_entropy
from corpus.jit import inner, kernel
from corpus.packed import Packed

SHORTEST = 8  # observed points
STRETCH = 2048  # points searched for a season by FFT
BLOCK, BLOCKS = 128, 8  # the predictor is fitted on at most 8 evenly spaced blocks of 128 changes
SEASONS = 6  # past seasons that are averaged
RECENT_POINTS = 8  # points in the recent mean
TERMS = 7  # drift, level, two changes, recent mean, seasonal change, seasonal level


@dataclass(frozen=True, eq=False)
class Scores:
    entropy: np.ndarray
    predictability: np.ndarray  # NaN for the series that have a `reason`, and for no others
    missing: np.ndarray  # share of the points
    reason: list[str | None]  # why it has no score: "empty", "too_short" or "constant"; else None


def score(packed: Packed) -> Scores:
    """Score every series by itself, in time linear in the points and with bounded extra memory."""
    observed, level, spread = _describe(packed.values, packed.offsets)
    fault = np.select([observed == 0, observed < SHORTEST, spread == 0], [1, 2, 3], 0)
    skill = _skills(packed, level, spread, fault == 0)
    again = np.flatnonzero(np.isnan(skill) & (fault == 0))
    if len(again):  # too few runs of consecutive points: close the gaps
        closed = Packed.of([packed[i][~np.isnan(packed[i])] for i in again.tolist()])
        skill[again] = np.nan_to_num(_skills(closed, level[again], spread[again], np.ones(len(again), bool)))
    entropy = spectral_entropy(packed)
    return Scores(
        entropy=entropy,
        predictability=skill ** (0.5 + entropy),
        missing=1 - observed / np.maximum(np.diff(packed.offsets), 1),
        reason=[(None, "empty", "too_short", "constant")[code] for code in fault.tolist()],
    )


def _skills(packed: Packed, level: np.ndarray, spread: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The skill of each wanted series, else NaN. Series with the same FFT size are batched together."""
    # Lags go up to half the stretch, so padding it by half keeps the FFT's autocorrelation from wrapping.
    padded = 1.5 * np.clip(np.diff(packed.offsets), 1, STRETCH)
    sizes = (3 * 2 ** np.ceil(np.log2(padded / 3)).clip(0)).astype(np.int64)
    skill = np.full(len(packed), np.nan)
    for size in np.unique(sizes[wanted]).tolist():
        members = np.flatnonzero(wanted & (sizes == size))
        for batch in np.array_split(members, 1 + len(members) * size // 100_000):
            spectrum = scipy.fft.rfft(_changes(packed.values, packed.offsets, spread, batch, size))
            spectrum *= spectrum.conj()
            autocovariance = scipy.fft.irfft(spectrum, size)
            skill[batch] = _batch_skills(packed.values, packed.offsets, level, spread, batch, autocovariance)
    return skill


@kernel
def _describe(values: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per series: observed points, the first observed value (level), the mean distance from it (spread)."""
    count = len(offsets) - 1
    observed, level, spread = np.zeros(count, np.int64), np.zeros(count), np.zeros(count)
    for i in range(count):
        x = values[offsets[i] : offsets[i + 1]]
        first = 0.0
        for t in range(len(x)):
            if x[t] == x[t]:
                first = np.float64(x[t])
                break
        seen, distance = 0, 0.0
        for t in range(len(x)):
            seen += x[t] == x[t]
            distance += _known(abs(x[t] - first))
        observed[i], level[i], spread[i] = seen, first, distance / max(seen, 1)
    return observed, level, spread


@kernel
def _known(value: float) -> float:
    return value if value == value else 0.0


@kernel
def _changes(
    values: np.ndarray, offsets: np.ndarray, spread: np.ndarray, batch: np.ndarray, size: int
) -> np.ndarray:
    """[batch, size]: the centred changes of each series' middle stretch, padded with zeros."""
    changes = np.zeros((len(batch), size), np.float32)
    for row, i in enumerate(batch):
        first = offsets[i] + max(offsets[i + 1] - offsets[i] - STRETCH, 0) // 2
        x, out, gain = values[first : min(first + STRETCH, offsets[i + 1])], changes[row], 1 / spread[i]
        after, total = x[1:], 0.0
        for t in range(len(after)):
            change = _known((np.float64(after[t]) - x[t]) * gain)
            out[t] = change
            total += change
        for t in range(len(after)):
            out[t] -= np.float32(total / len(after))
    return changes


@kernel
def _batch_skills(
    values: np.ndarray,
    offsets: np.ndarray,
    level: np.ndarray,
    spread: np.ndarray,
    batch: np.ndarray,
    autocovariance: np.ndarray,
) -> np.ndarray:
    skill = np.empty(len(batch))
    terms, moments = np.empty((TERMS + 2, BLOCK)), np.empty((TERMS + 1, TERMS + 1))
    for row, i in enumerate(batch):
        x, gain = values[offsets[i] : offsets[i + 1]], 1 / spread[i]
        season = 2 + np.argmax(autocovariance[row, 2 : min(len(x), STRETCH) // 2 + 1])
        repeated = min(_repeat_error(x, gain, season), _repeat_error(x, gain, _pulse_spacing(x)))
        fitted, trivial = _fitted_error(x, level[i], gain, season, terms, moments)
        skill[row] = 1 - np.sqrt(min(fitted, repeated, trivial) / trivial) if fitted == fitted else np.nan
    return skill


@inner
def _pulse_spacing(x: np.ndarray) -> int:
    """The distance between the first two rises that equal the steepest, or 0 if there is only one.

    That is the period of a pulse train, even of one too long for the autocorrelation to find.
    """
    after, steepest = x[1:], 0.0
    for start in range(0, len(after), BLOCK):
        later, earlier, steeper = after[start : start + BLOCK], x[start:], False
        for t in range(len(later)):  # look for a steeper rise first: this vectorises, a maximum does not
            steeper |= later[t] - earlier[t] > steepest
        for t in range(len(later) if steeper else 0):
            steepest = later[t] - earlier[t] if later[t] - earlier[t] > steepest else steepest
    first = -1
    for t in range(len(after)):
        if after[t] - x[t] > 0.999 * steepest:
            if first >= 0 and t > first + 1:
                return t - first
            first = t
    return 0


@inner
def _repeat_error(x: np.ndarray, gain: float, season: int) -> float:
    """Squared error of repeating the last season, over that of repeating the last value; at most 1.

    The ratio is multiplied by exp(16 / rows), so that a chance repeat in little data counts for little.
    `rows` is capped by the effective number of changes, as in `_fitted_error`.
    """
    if season == 0 or len(x) - season < 4:
        return 1.0
    seasonal, naive, fourth, rows = 0.0, 0.0, 0.0, 0
    for start in range(season, len(x), BLOCK):
        now, last, past = x[start : start + BLOCK], x[start - 1 :], x[start - season :]
        for t in range(len(now)):
            miss, change = (np.float64(now[t]) - past[t]) * gain, (np.float64(now[t]) - last[t]) * gain
            usable = (miss == miss) & (change == change)
            seasonal += miss * miss if usable else 0.0
            naive += change * change if usable else 0.0
            fourth += (change * change) ** 2 if usable else 0.0
            rows += usable
        # Stop once about 100 effective changes show no close repeat: the regression will do better.
        if seasonal > naive / 2 and naive * naive > 32 * fourth:
            return 1.0
    if naive == 0 or rows < 4:
        return 1.0
    return min(1.0, seasonal / naive * np.exp(16 / min(rows, 3 * naive * naive / fourth)))


@kernel
def _fitted_error(
    x: np.ndarray, level: float, gain: float, season: int, terms: np.ndarray, moments: np.ndarray
) -> tuple[float, float]:
    """Squared errors of a linear predictor (NaN if too few rows) and of the better trivial forecast.

    Both are relative to the squared error of the last value. `terms` and `moments` are scratch space;
    `moments` gathers the sums of products of the terms and of the change to predict, which comes last.
    """
    moments[:] = 0
    usable, fourth = terms[0], 0.0
    blocks = min(BLOCKS, (len(x) - 3 + BLOCK - 1) // BLOCK)
    for block in range(blocks):
        start = 3 + block * max(BLOCK, (len(x) - 3) // blocks)
        rows = min(BLOCK, len(x) - start)
        _fill_terms(x, level, gain, season, start, rows, terms)
        for a in range(1, TERMS + 1):
            for t in range(rows):
                terms[a, t] = _known(terms[a, t]) * usable[t]
        for a in range(TERMS + 1):
            for b in range(a + 1):
                total = 0.0
                for t in range(rows):
                    total += terms[a, t] * terms[b, t]
                moments[a, b] += total
                moments[b, a] = moments[a, b]
        for t in range(rows):
            fourth += (terms[TERMS, t] * terms[TERMS, t]) ** 2
    if moments[0, 0] < max(SHORTEST - 3, min(len(x), BLOCK * BLOCKS) // 32):
        return np.nan, 1.0
    naive = moments[TERMS, TERMS]
    if naive == 0:
        return 1.0, 1.0
    # The mean's error is the values' variance, and each value is the level term (the last value) plus the
    # change. A variance is at least a quarter of the mean squared change, hence the floor of 0.25.
    squares, total = moments[1, 1] + 2 * moments[1, TERMS] + naive, moments[0, 1] + moments[0, TERMS]
    trivial = min(max((squares - total**2 / moments[0, 0]) / naive, 0.25), 1.0)
    # The effective number of changes is 3 * sum(change^2)^2 / sum(change^4). That is their count if they
    # are Gaussian, but only a few if they are a few spikes, however many zeros lie between.
    return _select_terms(moments, min(moments[0, 0], 3 * naive**2 / fourth)), trivial


@inner
def _fill_terms(
    x: np.ndarray, level: float, gain: float, season: int, start: int, rows: int, terms: np.ndarray
) -> None:
    """Fill `terms` with a column for each time from `start` to `start + rows`. Its rows are:

    0     1 where this point and the three before it are observed, else 0; also the drift's regressor
    1     the last value, less the level
    2, 3  the last two changes
    4     the recent values less the last value, summed
    5, 6  the means, over past seasons, of the change and of the value less the last value
    7     the change to predict
    8     how many past seasons were observed
    """
    now, x1, x2, x3 = x[start:], x[start - 1 :], x[start - 2 :], x[start - 3 :]
    for a in range(4, len(terms)):
        for t in range(rows):
            terms[a, t] = 0
    for t in range(rows):
        last = np.float64(x1[t])
        terms[0, t] = (now[t] == now[t]) & (last == last) & (x2[t] == x2[t]) & (x3[t] == x3[t])
        terms[1, t] = (last - level) * gain
    for t in range(rows):
        terms[2, t] = (np.float64(x1[t]) - x2[t]) * gain
        terms[3, t] = (np.float64(x2[t]) - x3[t]) * gain
        terms[TERMS, t] = (np.float64(now[t]) - x1[t]) * gain
    for lag in range(2, RECENT_POINTS + 1):
        skip = min(max(lag - start, 0), rows)
        past, latest, recent = x[start + skip - lag :], x1[skip:], terms[4, skip:rows]
        for t in range(len(recent)):
            recent[t] += _known((np.float64(past[t]) - latest[t]) * gain)
    for lag in range(season, SEASONS * season + 1, season):
        skip = max(lag + 1 - start, 0)
        if skip >= rows:
            break
        past, before, latest = x[start + skip - lag :], x[start + skip - lag - 1 :], x1[skip:]
        changes, levels, counts = terms[5, skip:rows], terms[6, skip:rows], terms[TERMS + 1, skip:rows]
        for t in range(len(counts)):
            change = (np.float64(past[t]) - before[t]) * gain
            changes[t] += _known(change)
            counts[t] += change == change
        for t in range(len(counts)):
            levels[t] += _known((np.float64(past[t]) - latest[t]) * gain) if before[t] == before[t] else 0.0
    for t in range(rows):
        share = 1 / terms[TERMS + 1, t]
        terms[5, t] *= share
        terms[6, t] *= share


@kernel
def _select_terms(moments: np.ndarray, rows: float) -> float:
    """The regression's penalised squared error, relative to that of the last value; at most 1.

    Terms are added one at a time, always the one that lowers the error most, and are then eliminated from
    `moments` in place. With k terms the error is multiplied by exp((4 + 4k) / (rows - k)), so that a chance
    fit gains no skill. The result is the smallest over k.
    """
    total, best = moments[TERMS, TERMS], 1.0
    negligible = 1e-12 * np.diag(moments)
    for used in range(1, TERMS + 1):
        pick, gained = -1, 0.0
        for a in range(TERMS):
            if moments[a, a] > negligible[a] and moments[a, TERMS] ** 2 / moments[a, a] > gained:
                pick, gained = a, moments[a, TERMS] ** 2 / moments[a, a]
        if pick < 0 or rows < used + 1:
            break
        for a in range(TERMS + 1):
            if a != pick:
                slope = moments[a, pick] / moments[pick, pick]
                for b in range(TERMS + 1):
                    moments[a, b] -= slope * moments[pick, b]
        moments[pick, pick] = 0
        left = max(moments[TERMS, TERMS] / total, 1e-14)
        best = min(best, left * np.exp((4 + 4 * used) / (rows - used)))
    return best
