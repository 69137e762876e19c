"""Seasonal anchors: plain continuations of a history at each of its periods. Nothing here is learned.

For a period p and a step t, let x_0 (the newest) to x_7 be the last eight points with t's phase. Then

    latest  = the mean of x_i with weights 0.02^i
    fading  = the mean of x_i with weights 0.7^i
    robust  = the mean of x_i with weights 1 / (|x_i - mean(x)| + 0.1 spread)
    spread  = the mean of |x_i - mean(x)|

The first three are the period's anchors. Each is also tried on the history's last 16 points, where its
misses are averaged at the same rates of decay. Trained models depend on every constant here.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kairos.seasonal.periods import BANDS, Periods

CYCLES = 8  # enough to average noise away, and few enough to follow a changing pattern
RECENT = 16  # the last points, on which each anchor is tried
DECAYS = (0.02, 0.7, 1.0)  # the newest alone unless it is missing; about the last three; all alike
KINDS = 3  # of anchor: latest, fading and robust
ANCHORS = len(BANDS) * KINDS
FEATURES = 6 * len(BANDS) + 3 * ANCHORS  # as `_features` lists them
UNSEEN = 1e-6  # the weight of a missing point, which stands at the last observed value
ROBUST_FLOOR = 0.1  # in spreads: keeps a point that lies on the mean from taking all the weight
DRIFT_CYCLES = 16  # a drift levels off after about this many cycles, as a damped trend does


class Anchors(NamedTuple):
    paths: Tensor  # [batch, tokens, anchors, patch]
    spread: Tensor  # [batch, tokens, bands, patch] how much the cycles disagree
    drift: Tensor  # [batch, tokens, bands, patch] the latest change from cycle to cycle, continued
    misses: Tensor  # [batch, anchors, decays] by how much each anchor missed the recent points
    features: Tensor  # [batch, tokens, FEATURES]
    usable: Tensor  # [batch, bands] those that the history is long enough for

    def negated(self) -> "Anchors":
        """Those of the negated histories."""
        of_sizes, of_paths = self.features.split([FEATURES - ANCHORS, ANCHORS], -1)
        features = torch.cat([of_sizes, -of_paths], -1)
        return Anchors(-self.paths, self.spread, -self.drift, -self.misses, features, self.usable)


class Averages(NamedTuple):
    """Of the earlier points with each step's phase."""

    paths: Tensor  # [batch, kinds, steps]
    spread: Tensor  # [batch, 1, steps]
    seen: Tensor  # [batch, 1, steps] how many of the points were observed


def find_anchors(
    values: Tensor, observed: Tensor, periods: Periods, ends: Tensor, tokens: int, patch: int
) -> Anchors:
    """For standardised series [series, time] that are 0 where missing.

    `ends` [series, origins] is the length of each history, and the result has a row for each.
    """
    horizon, origins, device = tokens * patch, ends.shape[1], values.device
    place = torch.arange(1, values.shape[1] + 1, dtype=torch.int32, device=device)
    last_observed = (place * observed).cummax(1).values.long()
    margins = (RECENT + horizon, horizon)  # so that every stretch that is read lies inside its row
    filled = F.pad(F.pad(values, (1, 0)).gather(1, last_observed), margins)
    weight = F.pad(observed, margins) + UNSEEN
    first = ends + horizon  # of the recent points

    # The recent points and one cycle of the future are worked out, and that cycle is repeated.
    steps = torch.arange(-RECENT, horizon, device=device)
    cycles_ahead = (steps / periods.length[..., None]).floor().clamp_min(0)  # [batch, bands, steps]
    place = RECENT + steps - cycles_ahead.long() * periods.length[..., None]
    bands = []
    for band, (shortest, too_long) in enumerate(BANDS):
        averages = _averages(filled, weight, first, periods.length[:, band, None], min(horizon, too_long - 1))
        if shortest < horizon:
            index = place[:, band, None].repeat_interleave(origins, 0)
            averages = Averages(*(x.gather(2, index.expand(-1, x.shape[1], -1)) for x in averages))
        bands.append(averages)
    # [batch, anchors, steps], then twice [batch, bands, steps]
    paths, spread, seen = (torch.cat(by_band, 1) for by_band in zip(*bands, strict=True))
    periods = Periods(*(x.repeat_interleave(origins, 0) for x in periods))

    # A recent point counts if it was observed, and so was an earlier one of its phase.
    recent, recent_weight = (stretches(x, first, RECENT).flatten(0, 1)[:, None] for x in (filled, weight))
    counts = (recent_weight * seen[..., :RECENT].clamp_max(1)).repeat_interleave(KINDS, 1)
    missed = recent - paths[..., :RECENT]
    recency = _decays(RECENT, device).flip(1).T
    misses = (missed * counts) @ recency / (counts @ recency)
    mean_miss = misses[..., -1:]
    error, shape_error = ((x.abs() * counts).sum(-1) / counts.sum(-1) for x in (missed, missed - mean_miss))

    # The mean miss of "latest" is the change since one cycle ago.
    damped = (DRIFT_CYCLES * torch.tanh(cycles_ahead / DRIFT_CYCLES)).repeat_interleave(origins, 0)
    drift = mean_miss[:, ::KINDS] * damped
    paths, spread, seen, drift = (
        x[..., RECENT:].unflatten(-1, (tokens, patch)).transpose(1, 2).contiguous()
        for x in (paths, spread, seen, drift)
    )
    features = _features(periods, error, shape_error, paths, spread, seen)
    return Anchors(paths, spread, drift, misses, features, periods.usable)


def stretches(x: Tensor, starts: Tensor, length: int) -> Tensor:
    """[rows, ..., length]: of each row of x, the stretches that begin at its `starts` [rows, ...]."""
    rows = torch.arange(0, x.numel(), x.shape[1], device=x.device).view(-1, *[1] * (starts.ndim - 1))
    every = x.flatten().unfold(0, length, 1)
    return every.index_select(0, (starts + rows).flatten()).view(*starts.shape, length)


def _averages(filled: Tensor, weight: Tensor, first: Tensor, period: Tensor, points: int) -> Averages:
    """For the RECENT steps from `first` on and the `points` next ones, at one period for each history."""
    back = torch.arange(1, CYCLES + 1, device=filled.device) * period[..., None]
    starts = (first[..., None] - back).clamp_min(0)
    # [batch, CYCLES, steps]
    earlier, weight = (stretches(x, starts, RECENT + points).flatten(0, 1) for x in (filled, weight))

    decays = _decays(CYCLES, filled.device)
    totals = decays @ weight
    latest, fading, mean = (decays @ (earlier * weight) / totals).split(1, 1)
    seen = totals[:, -1:]
    distance = (earlier - mean).abs_()
    spread = (distance * weight).sum(1, keepdim=True) / seen
    weight.div_(distance.add_(ROBUST_FLOOR * spread + 1e-6))  # one Weiszfeld step towards the median
    robust = earlier.mul_(weight).sum(1, keepdim=True) / weight.sum(1, keepdim=True)
    return Averages(torch.cat([latest, fading, robust], 1), spread, seen)


def _features(
    periods: Periods, error: Tensor, shape_error: Tensor, paths: Tensor, spread: Tensor, seen: Tensor
) -> Tensor:
    """What each forecast token is given, each quantity moved and scaled to lie roughly from -2 to 2."""
    of_series = [
        2 * periods.strength,
        periods.length.log() / 2 - 2,
        periods.on_calendar,
        log_size(error),
        log_size(shape_error),  # what is left of the error once the level is put right
    ]
    latest, robust = paths[:, :, ::KINDS], paths[:, :, KINDS - 1 :: KINDS]
    of_token = [
        log_size(spread.mean(-1)),
        seen.mean(-1) / (CYCLES / 2) - 1,
        log_size((latest - robust).abs().mean(-1)),  # how unusual the last cycle was
        paths.mean(-1),
    ]
    return torch.cat([torch.cat(of_series, 1)[:, None].expand(-1, paths.shape[1], -1), *of_token], -1)


def _decays(count: int, device: torch.device) -> Tensor:
    """[decays, count], the newest first."""
    age = torch.arange(count, device=device)
    return torch.stack([rate**age for rate in DECAYS])


def log_size(size: Tensor) -> Tensor:
    """Maps sizes from 0 to 2 deviations onto about -2 to 1. Below 0.003 of a deviation, all are alike."""
    return (size + 0.003).log() / 2 + 0.7
