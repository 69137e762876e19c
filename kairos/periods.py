"""A history's likeliest period in each of a few bands, from its values alone.

With r the `correlation` by lag and n the history's length, a period p scores

    peaks(p) = sum over k = 1..4 of r(kp) - the mean of r over the p lags around kp
    overlap(p) = sum over k = 1..4 of max(1 - kp / n, 0)
    score(p) = peaks(p) x sqrt(2 / overlap(p)), and 40% better for a period of the calendar

A long lag has fewer pairs of points behind it, which `overlap` counts. The square root makes up for only
half of that, because fewer pairs also mean more noise.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

# Periods from the first number to below the second. One band each for no season, a week of days or a year
# of months, a day of hours, a week of hours or a year of days, and a day or week of finer data.
BANDS = ((1, 2), (2, 16), (16, 128), (128, 512), (512, 1200), (1200, 3200))
# Days, weeks and years at the usual sampling rates. The bonus lets 24 beat a 23 or 25 that noise favours.
CALENDAR = (4, 7, 12, 24, 48, 52, 60, 96, 144, 168, 288, 336, 360, 365, 672, 720, 1008, 1440, 2016, 2880)
CALENDAR_BONUS = 0.4
MULTIPLES = 4  # a true period also peaks at its multiples, and a chance peak does not
LONGEST_SHARE = 0.75  # of the history; a longer period has repeated over too few points to be seen

# A trained model reads the scores, so these floors keep them in the range that it knows.
LOWEST_PEAKS, LOWEST_OVERLAP, LOWEST_SCORE = -0.3, 0.2, -0.9
TOO_LONG = -1.0  # the score of a period that does not fit, below every other

ROUNDING = 1e-5  # smaller moves are float32's errors on a straight line, and have no period
LOWEST_GAIN = 0.003  # stops the division by 0 at frequency 0, and damps periods over 2 pi / 0.003 = 2,000


class Periods(NamedTuple):
    """Each is [batch, bands]. The first band's period is 1, which stands for no season."""

    length: Tensor
    strength: Tensor  # the score; TOO_LONG where the history is too short for the band
    on_calendar: Tensor

    @property
    def usable(self) -> Tensor:
        return self.strength > TOO_LONG


def calendar_marks() -> Tensor:
    """1 at each of CALENDAR's periods."""
    marks = torch.zeros(BANDS[-1][1])
    marks[list(CALENDAR)] = 1
    return marks


def correlation(values: Tensor, observed: Tensor, context: int) -> Tensor:
    """[batch, 2 x context] by lag: r = inverse FFT of |FFT of the differences| / the gain of differencing.

    That is an autocorrelation from magnitudes instead of their squares, so that a trend or one strong cycle
    does not hide the others. Differencing removes the jumps at the history's ends and gaps.
    """
    pairs = observed[:, 1:] & observed[:, :-1]
    moves = values.diff() * pairs
    mean_move = moves.sum(1, keepdim=True) / pairs.sum(1, keepdim=True).clamp_min(1)
    moves = F.softshrink((moves - mean_move) * pairs, ROUNDING)
    magnitude = torch.hypot(*torch.view_as_real(torch.fft.rfft(moves, 2 * context)).unbind(-1))
    gain = 2 * torch.sin(torch.arange(context + 1, device=values.device) * (math.pi / (2 * context)))
    by_lag = torch.fft.irfft(magnitude / (gain + LOWEST_GAIN))
    return by_lag / by_lag[:, :1].clamp_min(1e-9)


def find_periods(values: Tensor, observed: Tensor, context: int, calendar: Tensor) -> Periods:
    """The best period of each band, for histories [batch, time] that are 0 where missing."""
    candidates = max(3, min(int(values.shape[1] * LONGEST_SHARE) + 1, BANDS[-1][1]))
    period = torch.arange(candidates, device=values.device)
    points = (observed.cumsum(1) > 0).sum(1, keepdim=True)  # since the first observed one

    peaks = _peaks(correlation(values, observed, context), period, context)
    score = peaks.clamp_min(LOWEST_PEAKS) * (2 / _overlap(period, points).clamp_min(LOWEST_OVERLAP)).sqrt()
    score = (score + score.abs() * calendar[:candidates] * CALENDAR_BONUS).clamp_min(LOWEST_SCORE)
    score = score.masked_fill(period > LONGEST_SHARE * points, TOO_LONG)
    score = F.pad(score, (0, max(0, BANDS[-1][0] + 1 - candidates)), value=TOO_LONG)  # so no band is empty
    score[:, 1] = 0  # "no season" always fits

    best = [score[:, low:high].max(1) for low, high in BANDS]
    length = torch.stack([found.indices + low for found, (low, _) in zip(best, BANDS, strict=True)], 1)
    return Periods(length, torch.stack([found.values for found in best], 1), calendar[length])


def _peaks(by_lag: Tensor, candidates: Tensor, context: int) -> Tensor:
    """peaks(p) as [batch, candidates], from the multiples that lie inside the context."""
    by_lag = by_lag[:, : min(context, MULTIPLES * len(candidates)) + len(candidates)]
    sum_before = F.pad(by_lag.cumsum(1), (1, 0))
    peaks = by_lag.new_zeros(len(by_lag), len(candidates))
    for multiple in range(1, MULTIPLES + 1):
        period = candidates[2 : context // multiple]
        lag = period * multiple
        first = lag - period // 2
        around = (sum_before.index_select(1, first + period) - sum_before.index_select(1, first)) / period
        peaks[:, 2 : 2 + len(period)] += by_lag.index_select(1, lag) - around
    return peaks


def _overlap(period: Tensor, points: Tensor) -> Tensor:
    """overlap(p) as [batch, candidates]: an arithmetic series over the multiples inside the history."""
    share = period / points.clamp_min(1)
    multiples = (1 / share).floor().clamp_max(MULTIPLES)
    return multiples * (1 - share * (multiples + 1) / 2)
