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
LONG_CALENDAR = (4032, 8640, 8736, 8760, 10_080)  # beyond the last band, and so found only in means
CALENDAR_BONUS = 0.4
# A series with a week of 7 points is daily. Its long period is then 52 weeks, whichever scored best: 365
# would shift the week by a day, and the bonus for hourly data lets 168 and 336 beat the year.
WEEK, CLEAR_WEEK, YEAR, YEAR_BAND = 7, 0.1, 364, 3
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


def calendar_marks(stride: int = 1) -> Tensor:
    """1 at each period of the calendar, in a series of means of `stride` points."""
    periods = [period // stride for period in CALENDAR + LONG_CALENDAR if period % stride == 0]
    return torch.zeros(max(LONG_CALENDAR) + 1).index_fill_(0, torch.tensor(periods), 1)[: BANDS[-1][1]]


def points_since_first(observed: Tensor) -> Tensor:
    """[batch]: from each row's first observed point to its end."""
    found, first = observed.byte().max(1)
    return (observed.shape[1] - first) * found


def correlation(values: Tensor, observed: Tensor, context: int, lags: int) -> Tensor:
    """[batch, lags] by lag: r = inverse FFT of |FFT of the differences| / the gain of differencing.

    That is an autocorrelation from magnitudes instead of their squares, so that a trend or one strong cycle
    does not hide the others. Differencing removes the jumps at the history's ends and gaps.
    """
    pairs = (observed[:, 1:] & observed[:, :-1]).float()
    moves = values.diff().mul_(pairs)
    mean_move = moves.sum(1, keepdim=True) / pairs.sum(1, keepdim=True).clamp_min(1)
    moves = F.softshrink(moves.addcmul_(mean_move, pairs, value=-1), ROUNDING)
    transform = torch.fft.rfft(moves, 2 * context)
    real, imaginary = torch.view_as_real(transform).square_().unbind(-1)  # quicker than hypot
    gain = 2 * torch.sin(torch.arange(context + 1, device=values.device) * (math.pi / (2 * context)))
    by_lag = torch.fft.irfft((real + imaginary).sqrt_().div_(gain + LOWEST_GAIN))[:, :lags]
    return by_lag / by_lag[:, :1].clamp_min(1e-9)


def find_periods(values: Tensor, observed: Tensor, context: int, calendar: Tensor) -> Periods:
    """The best period of each band, for histories [batch, time] that are 0 where missing."""
    candidates = max(3, min(int(values.shape[1] * LONGEST_SHARE) + 1, BANDS[-1][1]))
    period = torch.arange(candidates, device=values.device)
    points = points_since_first(observed)[:, None]

    lags = min(context, MULTIPLES * candidates) + candidates
    score = _peaks(correlation(values, observed, context, lags), period, context).clamp_min_(LOWEST_PEAKS)
    score /= _overlap(period, points).clamp_min_(LOWEST_OVERLAP).div_(2).sqrt_()
    score.addcmul_(score.abs(), calendar[:candidates], value=CALENDAR_BONUS).clamp_min_(LOWEST_SCORE)
    score.masked_fill_(period > LONGEST_SHARE * points, TOO_LONG)
    score = F.pad(score, (0, max(0, BANDS[-1][0] + 1 - candidates)), value=TOO_LONG)  # so no band is empty
    score[:, 1] = 0  # "no season" always fits

    best = [score[:, low:high].max(1) for low, high in BANDS]
    length = torch.stack([found.indices + low for found, (low, _) in zip(best, BANDS, strict=True)], 1)
    strength, on_calendar = torch.stack([found.values for found in best], 1), calendar[length]
    daily = (length[:, 1] == WEEK) & (strength[:, 1] > CLEAR_WEEK) & (LONGEST_SHARE * points[:, 0] >= YEAR)
    length[:, YEAR_BAND] = length[:, YEAR_BAND].masked_fill(daily, YEAR)
    return Periods(length, strength, on_calendar)


def _peaks(by_lag: Tensor, candidates: Tensor, context: int) -> Tensor:
    """peaks(p) as [batch, candidates], from the multiples that lie inside the context."""
    period, multiple = candidates[:, None], torch.arange(1, MULTIPLES + 1, device=by_lag.device)
    counts = (period >= 2) & (period < context // multiple)
    lag, length = period * multiple * counts, period * counts
    first, share = lag - length // 2, counts / period.clamp_min(1)
    sum_before = F.pad(by_lag.cumsum(1), (1, 0))

    def weighted_sums(table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return F.embedding_bag(index, table.T.contiguous(), per_sample_weights=weights, mode="sum")

    around = weighted_sums(sum_before, torch.cat([first + length, first], 1), torch.cat([share, -share], 1))
    return weighted_sums(by_lag[:, :context], lag, counts.float()).sub_(around).T.contiguous()


def _overlap(period: Tensor, points: Tensor) -> Tensor:
    """overlap(p) as [batch, candidates]: an arithmetic series over the multiples inside the history."""
    share = period / points.clamp_min(1)
    multiples = share.reciprocal().floor_().clamp_max_(MULTIPLES)
    return multiples * (1 - share.mul_(multiples + 1).div_(2))
