"""Forecast tokens choose among a history's seasonal anchors, and correct their choice.

A linear layer turns each decoded token into gates, and the token's patch of quantiles is

    path = sum over anchors of share x anchor            (the shares are a softmax, with one for "none")
    path + sum of strength(t) x correction(t) + scale x the head's quantiles + sum of widening x spread

The corrections are the path's recent misses, its drift, and what smoothing it would change.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.config import QUANTILES
from kairos.precision import float32
from kairos.seasonal.anchors import ANCHORS, DECAYS, FEATURES, KINDS, Anchors, find_anchors
from kairos.seasonal.periods import BANDS, find_periods

SMOOTHING_WIDTHS = (4, 16)  # points to each side of a triangular moving average: a light one, a heavy one
CORRECTIONS = len(DECAYS) + 1 + len(SMOOTHING_WIDTHS)  # the recent misses, the drift, and smoothing
FADE_TIMES = (3, 12)  # points in which a correction falls to 1/e: a miss tells most of the next few steps
PROFILES = 2 + len(FADE_TIMES)  # of a correction's strength over a patch: constant, rising, and fading
GATES = {
    "choice": ANCHORS + 1,
    "widening": len(QUANTILES) * len(BANDS),
    "log_scale": 1,
    "strengths": CORRECTIONS * PROFILES,
}
WIDENING_GAIN = 0.3  # six bands' spreads add up, so each one's gate moves the quantiles less
START_LOG_SCALE = -0.7  # the head starts at half its size, as the anchors explain part of any history
LOG_SCALE_LIMITS = (-7, 3)  # from a thousandth of the history's deviation to twenty times it


class Anchoring(nn.Module):
    calendar: Tensor
    profiles: Tensor  # [PROFILES, patch]
    smoothing: Tensor  # [patch, widths x patch] maps a path to (the smoothed path - the path)

    def __init__(self, width: int, patch: int, context: int, calendar: Tensor) -> None:
        super().__init__()
        self.patch, self.context = patch, context
        self.embed = nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Linear(128, width))
        self.gates = nn.Linear(width + FEATURES, sum(GATES.values()))
        with torch.no_grad():  # start near equal shares and no correction
            self.gates.weight.mul_(0.1)
            self.gates.bias.zero_()
        step = torch.arange(float(patch))
        profiles = [torch.ones_like(step), step / len(step), *((-step / time).exp() for time in FADE_TIMES)]
        triangles = [(1 - (step[:, None] - step).abs() / width).clamp_min(0) for width in SMOOTHING_WIDTHS]
        smoothing = [triangle / triangle.sum(0) - torch.eye(len(step)) for triangle in triangles]
        self.register_buffer("calendar", calendar, persistent=False)
        self.register_buffer("profiles", torch.stack(profiles), persistent=False)
        self.register_buffer("smoothing", torch.cat(smoothing, 1), persistent=False)

    @torch.no_grad()
    def find(self, series: Tensor, history: int, ends: Tensor, tokens: int) -> Anchors:
        """At the `ends` of `series`, whose first `history` points give the periods."""
        with float32(series.device):
            values, observed = series.nan_to_num(0.0), ~series.isnan()
            periods = find_periods(values[:, :history], observed[:, :history], self.context, self.calendar)
            return find_anchors(values, observed, periods, ends, tokens, self.patch)

    def forward(self, tokens: Tensor, patches: Tensor | None, anchors: Anchors) -> Tensor:
        """Quantiles, from decoded tokens [batch, tokens, width] and a head's [batch, tokens, 9, patch]."""
        gates = self.gates(torch.cat([tokens, anchors.features], -1)).float()
        choice, widening, log_scale, strengths = gates.split(tuple(GATES.values()), -1)
        usable = anchors.usable
        with float32(tokens.device):
            allowed = F.pad(usable.repeat_interleave(KINDS, 1), (0, 1), value=True)  # the last: no anchor
            shares = choice.masked_fill(~allowed[:, None], -torch.inf).softmax(-1)[..., :-1]
            path = shares[:, :, None] @ anchors.paths  # [batch, tokens, 1, patch]

            strengths = strengths.unflatten(-1, (CORRECTIONS, PROFILES)) @ self.profiles
            correction = (self._corrections(path, shares, anchors) * strengths).sum(2, keepdim=True)
            scale = (log_scale + START_LOG_SCALE).clamp(*LOG_SCALE_LIMITS).exp()[..., None]
            widening = widening.unflatten(-1, (len(QUANTILES), -1)) * (WIDENING_GAIN * usable[:, None, None])
            quantiles = (widening @ anchors.spread).add_(path + correction)
            return quantiles if patches is None else quantiles.addcmul_(scale, patches)

    def _corrections(self, path: Tensor, shares: Tensor, anchors: Anchors) -> Tensor:
        """[batch, tokens, CORRECTIONS, patch]"""
        misses = (shares @ anchors.misses)[..., None].expand(-1, -1, -1, path.shape[-1])
        band_shares = shares.unflatten(-1, (len(BANDS), KINDS)).sum(-1, keepdim=True)
        drift = band_shares.mT @ anchors.drift
        smoothing = (path[:, :, 0] @ self.smoothing).unflatten(-1, (len(SMOOTHING_WIDTHS), -1))
        return torch.cat([misses, drift, smoothing], 2)
