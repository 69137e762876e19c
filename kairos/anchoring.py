"""Forecast tokens choose among a history's seasonal anchors, and correct their choice."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.anchors import ANCHORS, FEATURES, KINDS, Anchors, find_anchors
from kairos.config import QUANTILES, KairosConfig
from kairos.periods import BANDS, calendar_marks, find_periods

BLURS = (2, 8)  # in points
CORRECTIONS = KINDS + 1 + len(BLURS)  # the recent misses, the drift, and smoothing
FADES = 4  # ways in which a correction changes over a patch
GATES = (ANCHORS + 1, len(QUANTILES) * len(BANDS), 1, CORRECTIONS * FADES)


class Anchoring(nn.Module):
    calendar: Tensor
    fades: Tensor
    blurs: Tensor

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Linear(128, config.width))
        self.gates = nn.Linear(config.width + FEATURES, sum(GATES))
        with torch.no_grad():
            self.gates.weight.mul_(0.1)
            self.gates.bias.zero_()
        step = torch.arange(float(config.forecast_patch))
        fades = torch.stack([step**0, step / len(step), (-step / 3).exp(), (-step / 12).exp()])
        near = [(1 - (step[:, None] - step).abs() / (2 * blur)).clamp_min(0) for blur in BLURS]
        blurs = torch.cat([kernel / kernel.sum(0) - torch.eye(len(step)) for kernel in near], 1)
        for name, buffer in {"calendar": calendar_marks(), "fades": fades, "blurs": blurs}.items():
            self.register_buffer(name, buffer, persistent=False)

    @torch.no_grad()
    def find(self, values: Tensor, observed: Tensor, tokens: int) -> tuple[Anchors, Tensor]:
        """The anchors, and which bands [batch, bands] the history is long enough for."""
        with torch.autocast(values.device.type, enabled=False):
            periods = find_periods(values, observed, self.config.context, self.calendar)
            return find_anchors(values, observed, periods, tokens, self.config.forecast_patch), periods.usable

    def forward(self, tokens: Tensor, patches: Tensor, anchors: Anchors, usable: Tensor) -> Tensor:
        """Quantiles, from decoded tokens [batch, tokens, width] and the head's [batch, tokens, 9, patch]."""
        gates = self.gates(torch.cat([tokens, anchors.features], -1)).float()
        choice, spreads, log_scale, corrections = gates.split(GATES, -1)
        with torch.autocast(tokens.device.type, enabled=False):
            allowed = F.pad(usable.repeat_interleave(KINDS, 1), (0, 1), value=True)  # the last: no anchor
            shares = choice.masked_fill(~allowed[:, None], -torch.inf).softmax(-1)[..., :-1]
            path = (shares[..., None] * anchors.paths).sum(2, keepdim=True)
            by_band = shares.unflatten(-1, (-1, KINDS)).sum(-1, keepdim=True)
            offers = [
                (shares @ anchors.misses)[..., None].expand(-1, -1, -1, path.shape[-1]),
                (by_band * anchors.drift).sum(2, keepdim=True),
                (path[:, :, 0] @ self.blurs).unflatten(-1, (len(BLURS), -1)),
            ]
            taken = corrections.unflatten(-1, (CORRECTIONS, FADES)) @ self.fades
            path = path + (torch.cat(offers, 2) * taken).sum(2, keepdim=True)
            spreads = spreads.unflatten(-1, (len(QUANTILES), -1)) * (0.3 * usable[:, None, None])
            scale = (log_scale - 0.7).clamp(-7, 3).exp()[..., None]
            return path + scale * patches + spreads @ anchors.spread
