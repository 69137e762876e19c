"""A history's likeliest period in each of a few bands, from its values alone."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

BANDS = ((1, 2), (2, 16), (16, 128), (128, 512), (512, 1200), (1200, 3200))  # of periods: from, below
CALENDAR = (4, 7, 12, 24, 48, 52, 60, 96, 144, 168, 288, 336, 360, 365, 672, 720, 1008, 1440, 2016, 2880)
CALENDAR_BONUS = 0.4
MULTIPLES = 4


class Periods(NamedTuple):
    """Each is [batch, bands]. The first band's period is 1, which stands for no season."""

    length: Tensor
    strength: Tensor  # -1 where the history is too short for the band
    on_calendar: Tensor

    @property
    def usable(self) -> Tensor:
        return self.strength > -1


def calendar_marks() -> Tensor:
    """1 at each of CALENDAR's periods."""
    marks = torch.zeros(BANDS[-1][1])
    marks[list(CALENDAR)] = 1
    return marks


def correlation(values: Tensor, observed: Tensor, context: int) -> Tensor:
    """[batch, 2 x context] by lag: like an autocorrelation, but from magnitudes and not their squares.

    That keeps a trend or one strong cycle from hiding the others. Differencing, which the division
    by its gain undoes, removes the jumps at the history's ends and gaps.
    """
    pairs = observed[:, 1:] & observed[:, :-1]
    moves = values.diff() * pairs
    moves = (moves - moves.sum(1, keepdim=True) / pairs.sum(1, keepdim=True).clamp_min(1)) * pairs
    moves = F.softshrink(moves, 1e-5)  # a straight line's rounding errors have no period
    real, imaginary = torch.view_as_real(torch.fft.rfft(moves, 2 * context)).unbind(-1)
    gain = 2 * torch.sin(torch.arange(context + 1, device=values.device) * (math.pi / (2 * context)))
    by_lag = torch.fft.irfft(torch.hypot(real, imaginary) / (gain + 0.003))
    return by_lag / by_lag[:, :1].clamp_min(1e-9)


def find_periods(values: Tensor, observed: Tensor, context: int, calendar: Tensor) -> Periods:
    """For histories [batch, time] that are 0 where missing. A period is at most 3/4 of its history.

    A lag scores by how far its first multiples stand above the mean correlation of the period around each.
    """
    stop = max(3, min(values.shape[1] * 3 // 4 + 1, BANDS[-1][1]))
    by_lag = correlation(values, observed, context)[:, : min(context, MULTIPLES * stop) + stop]
    sums, lags = F.pad(by_lag.cumsum(1), (1, 0)), torch.arange(stop, device=values.device)
    scores = values.new_zeros(len(values), stop)
    for multiple in range(1, MULTIPLES + 1):
        lag = lags[2 : context // multiple]
        first = lag * multiple - lag // 2
        around = (sums.index_select(1, first + lag) - sums.index_select(1, first)) / lag
        scores[:, 2 : 2 + len(lag)] += by_lag.index_select(1, lag * multiple) - around

    # A long lag has fewer pairs of points behind it. Make up for half of that.
    since_first = (observed.cumsum(1) > 0).sum(1, keepdim=True)
    share = lags / since_first.clamp_min(1)
    inside = (1 / share).floor().clamp_max(MULTIPLES)
    overlap = inside * (1 - share * (inside + 1) / 2)
    scores = scores.clamp_min(-0.3) * (2 / overlap.clamp_min(0.2)).sqrt()
    scores = (scores + scores.abs() * calendar[:stop] * CALENDAR_BONUS).clamp_min(-0.9)
    scores = scores.masked_fill(4 * lags > 3 * since_first, -1)
    scores = F.pad(scores, (0, max(0, BANDS[-1][0] + 1 - stop)), value=-1)
    scores[:, 1] = 0

    best = [scores[:, low:high].max(1) for low, high in BANDS]
    length = torch.stack([found.indices + low for found, (low, _) in zip(best, BANDS, strict=True)], 1)
    return Periods(length, torch.stack([found.values for found in best], 1), calendar[length])
