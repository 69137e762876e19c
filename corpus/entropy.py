"""Spectral entropy: Hann windows of 128 points at stride 128 (Kairos, appendix M).

The normalisation is ours: subtract the window's mean, drop the zero bin, and divide by the log of the
number of bins. A sine scores about 0.21 and white noise about 0.90.
"""

from functools import cache

import numpy as np
import scipy.fft

from corpus.jit import kernel
from corpus.packed import Packed

WINDOW = 128
SHORTEST_SPECTRUM = 4  # fewer points leave a single bin, whose entropy says nothing
BATCH = 512  # windows per FFT call: the buffers stay in cache, however long the series


def spectral_entropy(packed: Packed) -> np.ndarray:
    """The mean entropy of each series' windows, in 0..1: 0 if all are flat, NaN below 4 observed points."""
    entropy = _mean_over_windows(packed)
    again = np.flatnonzero(np.isnan(entropy))
    if len(again):  # no usable window: try the observed points alone, with the gaps closed
        observed = Packed.of([packed[i][~np.isnan(packed[i])] for i in again.tolist()])
        flat = np.where(np.diff(observed.offsets) >= SHORTEST_SPECTRUM, 0.0, np.nan)
        closed = _mean_over_windows(observed)
        entropy[again] = np.where(np.isnan(closed), flat, closed)
    return entropy


def window_entropies(values: np.ndarray) -> np.ndarray:
    """One entropy per whole window, or one for a shorter series; NaN where flat or over half missing."""
    if len(values) < SHORTEST_SPECTRUM:
        return np.full(1, np.nan)
    width = min(len(values), WINDOW)
    return _entropies(Packed.of([values]).values, np.arange(len(values) // width) * width, width)


def _mean_over_windows(packed: Packed) -> np.ndarray:
    lengths = np.diff(packed.offsets)
    widths = np.minimum(lengths, WINDOW)
    means = np.full(len(packed), np.nan)
    for width in np.unique(widths[widths >= SHORTEST_SPECTRUM]).tolist():
        members = np.flatnonzero(widths == width)
        counts = lengths[members] // width
        firsts = np.cumsum(counts) - counts
        starts = np.repeat(packed.offsets[members] - firsts * width, counts) + np.arange(counts.sum()) * width
        each = _entropies(packed.values, starts, width)
        usable = np.add.reduceat(~np.isnan(each), firsts, dtype=np.int64)
        means[members] = np.add.reduceat(np.nan_to_num(each), firsts) / np.where(usable, usable, np.nan)
    return means


def _entropies(values: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    entropies = np.empty(len(starts))
    for first in range(0, len(starts), BATCH):
        batch = slice(first, first + BATCH)
        power = _power(scipy.fft.rfft(_tapered(values, starts[batch], _hann(width))))
        entropies[batch] = _shannon(power, np.log(power))
    return entropies


@cache
def _hann(width: int) -> np.ndarray:
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(width) / width)


@kernel
def _tapered(values: np.ndarray, starts: np.ndarray, hann: np.ndarray) -> np.ndarray:
    """Centred, rescaled and Hann-weighted windows [windows, width]; zeros where flat or over half missing.

    Level and scale are removed in float64, so that float32 suffices afterwards.
    """
    width = len(hann)
    windows = np.zeros((len(starts), width), np.float32)
    row = np.empty(width)
    for w in range(len(starts)):
        source = values[starts[w] : starts[w] + width]
        gaps = 0
        for t in range(width):
            row[t] = source[t]
            gaps += source[t] != source[t]
        if 2 * gaps > width:
            continue
        if gaps:
            _bridge_gaps(row)
        level, total, size, moves = row[0], 0.0, 0.0, 0
        for t in range(width):
            total += row[t]
            size += abs(row[t] - level)
            moves += row[t] != level
        if moves:
            mean, gain = total / width, 1 / size
            for t in range(width):
                windows[w, t] = (row[t] - mean) * gain * hann[t]
    return windows


@kernel
def _bridge_gaps(row: np.ndarray) -> None:
    """Fill NaN in place: linearly between observed values, and with the nearest one at the ends."""
    last = -1
    for t in range(len(row)):
        if row[t] == row[t]:
            for gap in range(last + 1, t):
                row[gap] = (
                    row[t] if last < 0 else row[last] + (row[t] - row[last]) * (gap - last) / (t - last)
                )
            last = t
    row[last + 1 :] = row[last]


@kernel
def _power(spectrum: np.ndarray) -> np.ndarray:
    power = np.empty((len(spectrum), spectrum.shape[1] - 1), np.float32)
    for w in range(len(spectrum)):
        for k in range(power.shape[1]):
            z = spectrum[w, k + 1]
            power[w, k] = z.real * z.real + z.imag * z.imag + np.float32(1e-30)  # keeps the log finite
    return power


@kernel
def _shannon(power: np.ndarray, log_power: np.ndarray) -> np.ndarray:
    """Each row's entropy over its largest possible one, or NaN for a row without power.

    With p = power / total, -sum(p log p) is log(total) - sum(power log power) / total.
    """
    entropy = np.full(len(power), np.nan)
    most = np.log(power.shape[1])
    for w in range(len(power)):
        total = weighted = np.float32(0)
        for k in range(power.shape[1]):
            total += power[w, k]
            weighted += power[w, k] * log_power[w, k]
        if total > 1e-20:
            entropy[w] = min(max((np.log(total) - weighted / total) / most, 0.0), 1.0)
    return entropy
