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

from kairos.periods import BANDS, Periods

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


class Averages(NamedTuple):
    """Of the earlier points with each step's phase."""

    paths: Tensor  # [batch, kinds, steps]
    spread: Tensor  # [batch, 1, steps]
    seen: Tensor  # [batch, 1, steps] how many of the points were observed


def find_anchors(values: Tensor, observed: Tensor, periods: Periods, tokens: int, patch: int) -> Anchors:
    """For standardised histories [batch, time] that are 0 where missing."""
    horizon, device = tokens * patch, values.device
    last_observed = (torch.arange(1, values.shape[1] + 1, device=device) * observed).cummax(1).values
    filled = F.pad(F.pad(values, (1, 0)).gather(1, last_observed), (RECENT, 0))
    weight = F.pad(observed, (RECENT, 0)) + UNSEEN

    # The recent points and one cycle of the future are worked out, and that cycle is repeated.
    steps = torch.arange(-RECENT, horizon, device=device)
    cycles_ahead = (steps / periods.length[..., None]).floor().clamp_min(0)  # [batch, bands, steps]
    place = RECENT + steps - cycles_ahead.long() * periods.length[..., None]
    bands = []
    for band, (_, too_long) in enumerate(BANDS):
        averages = _averages(filled, weight, periods.length[:, band], min(horizon, too_long - 1))
        bands.append([x.gather(2, place[:, band, None].expand(-1, x.shape[1], -1)) for x in averages])
    # [batch, anchors, steps], then twice [batch, bands, steps]
    paths, spread, seen = (torch.cat(by_band, 1) for by_band in zip(*bands, strict=True))

    # A recent point counts if it was observed, and so was an earlier one of its phase.
    counts = (weight[:, None, -RECENT:] * seen[..., :RECENT].clamp_max(1)).repeat_interleave(KINDS, 1)
    missed = filled[:, None, -RECENT:] - paths[..., :RECENT]
    recency = _decays(RECENT, device).flip(1).T
    misses = (missed * counts) @ recency / (counts @ recency)
    mean_miss = misses[..., -1:]
    error, shape_error = ((x.abs() * counts).sum(-1) / counts.sum(-1) for x in (missed, missed - mean_miss))

    # The mean miss of "latest" is the change since one cycle ago.
    drift = mean_miss[:, ::KINDS] * DRIFT_CYCLES * torch.tanh(cycles_ahead / DRIFT_CYCLES)
    paths, spread, seen, drift = (
        x[..., RECENT:].unflatten(-1, (tokens, patch)).transpose(1, 2) for x in (paths, spread, seen, drift)
    )
    features = _features(periods, error, shape_error, paths, spread, seen)
    return Anchors(paths, spread, drift, misses, features, periods.usable)


def _averages(filled: Tensor, weight: Tensor, period: Tensor, points: int) -> Averages:
    """For the RECENT last steps of the history and the `points` next ones, at one period for each series."""
    steps = torch.arange(-RECENT, points, device=filled.device) + filled.shape[1]
    back = torch.arange(1, CYCLES + 1, device=filled.device) * period[:, None]
    index = (steps - back[..., None]).clamp_(0, filled.shape[1] - 1)  # [batch, CYCLES, steps]
    earlier, weight = (x.gather(1, index.flatten(1)).view_as(index) for x in (filled, weight))

    decays = _decays(CYCLES, filled.device)
    totals = decays @ weight
    latest, fading, mean = (decays @ (earlier * weight) / totals).split(1, 1)
    seen = totals[:, -1:]
    distance = (earlier - mean).abs_()
    spread = (distance * weight).sum(1, keepdim=True) / seen
    weight = weight / distance.add_(ROBUST_FLOOR * spread + 1e-6)  # one Weiszfeld step towards the median
    robust = (earlier * weight).sum(1, keepdim=True) / weight.sum(1, keepdim=True)
    return Averages(torch.cat([latest, fading, robust], 1), spread, seen)


def _features(
    periods: Periods, error: Tensor, shape_error: Tensor, paths: Tensor, spread: Tensor, seen: Tensor
) -> Tensor:
    """What each forecast token is told, each quantity moved and scaled to lie roughly from -2 to 2."""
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
