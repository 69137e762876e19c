"""Seasonal anchors: plain continuations of a history at each of its periods. Nothing here is learned."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kairos.periods import BANDS, Periods

CYCLES = 8  # an anchor averages this many
RECENT = 16  # points on which each anchor is tried
KINDS = 3  # of average: nearly the latest alone, a decaying one, and a robust one of all
ANCHORS = len(BANDS) * KINDS
FEATURES = 6 * len(BANDS) + 3 * ANCHORS
UNSEEN = 1e-6  # the weight of a missing point, which stands at the last observed value


class Anchors(NamedTuple):
    paths: Tensor  # [batch, tokens, anchors, patch]
    spread: Tensor  # [batch, tokens, bands, patch] how much the cycles disagree
    drift: Tensor  # [batch, tokens, bands, patch] the latest change from cycle to cycle, continued
    misses: Tensor  # [batch, anchors, kinds] by how much each anchor missed the recent points
    features: Tensor  # [batch, tokens, FEATURES]


def find_anchors(values: Tensor, observed: Tensor, periods: Periods, tokens: int, patch: int) -> Anchors:
    """For standardised histories [batch, time] that are 0 where missing."""
    horizon, device = tokens * patch, values.device
    latest = (torch.arange(1, values.shape[1] + 1, device=device) * observed).cummax(1).values
    filled = F.pad(F.pad(values, (1, 0)).gather(1, latest), (RECENT, 0))
    weight = F.pad(observed, (RECENT, 0)) + UNSEEN

    # [batch, bands, 5, RECENT + horizon]. One cycle is worked out, and repeated over the horizon.
    steps = torch.arange(-RECENT, horizon, device=device)
    cycle = (steps / periods.length[..., None]).floor().clamp_min(0)
    phase = steps + RECENT - cycle.long() * periods.length[..., None]
    bands = [
        _one_cycle(filled, weight, periods.length[:, band], min(horizon, high - 1))
        for band, (_, high) in enumerate(BANDS)
    ]
    rows = torch.stack(
        [one.gather(2, phase[:, band, None].expand(-1, KINDS + 2, -1)) for band, one in enumerate(bands)], 1
    )

    tried = (weight[:, None, -RECENT:] * rows[:, :, -1, :RECENT].clamp_max(1)).repeat_interleave(KINDS, 1)
    missed = filled[:, None, -RECENT:] - rows[:, :, :KINDS, :RECENT].flatten(1, 2)
    recency = _decays(RECENT, device).flip(1).T
    misses = (missed * tried) @ recency / (tried @ recency)
    errors = [(e.abs() * tried).sum(-1) / tried.sum(-1) for e in (missed, missed - misses[..., -1:])]
    drift = misses[:, ::KINDS, -1:] * 16 * torch.tanh(cycle[..., RECENT:] / 16)

    future = rows[..., RECENT:].unflatten(-1, (tokens, patch)).movedim(3, 1)
    paths, means = future[:, :, :, :KINDS], future.mean(-1)
    of_series = [2 * periods.strength, periods.length.log() / 2 - 2, periods.on_calendar, *map(_log, errors)]
    features = [
        torch.cat(of_series, 1)[:, None].expand(-1, tokens, -1),
        _log(means[..., KINDS]),
        means[..., -1] / 4 - 1,
        _log((paths[..., 0, :] - paths[..., -1, :]).abs().mean(-1)),
        means[..., :KINDS].flatten(2),
    ]
    drift = drift.unflatten(-1, (tokens, patch)).transpose(1, 2)
    return Anchors(paths.flatten(2, 3), future[:, :, :, KINDS], drift, misses, torch.cat(features, -1))


def _one_cycle(filled: Tensor, weight: Tensor, period: Tensor, points: int) -> Tensor:
    """[batch, 5, RECENT + points]: three averages of earlier cycles, their spread, and how many there are."""
    steps = torch.arange(-RECENT, points, device=filled.device) + filled.shape[1]
    back = torch.arange(1, CYCLES + 1, device=filled.device) * period[:, None]
    index = (steps - back[..., None]).clamp_(0, filled.shape[1] - 1)
    cycles, weight = (x.gather(1, index.flatten(1)).view_as(index) for x in (filled, weight))
    decays = _decays(CYCLES, filled.device)
    totals = decays @ weight
    averages, count = decays @ (cycles * weight) / totals, totals[:, -1:]
    distance = (cycles - averages[:, -1:]).abs_()
    spread = (distance * weight).sum(1, keepdim=True) / count
    weight = weight / distance.add_(0.1 * spread + 1e-6)  # one step from the mean towards the median
    robust = (cycles * weight).sum(1, keepdim=True) / weight.sum(1, keepdim=True)
    return torch.cat([averages[:, :-1], robust, spread, count], 1)


def _decays(count: int, device: torch.device) -> Tensor:
    """[kinds, count], the newest first."""
    age = torch.arange(count, device=device)
    return torch.stack([rate**age for rate in (0.02, 0.7, 1.0)])


def _log(size: Tensor) -> Tensor:
    """Roughly from -2 to 1."""
    return (size + 0.003).log() / 2 + 0.7
