"""Anchors of the history's means, and the gates that say how far to trust them.

The means reach much further back than the context, so they show a week of minutes or a year of hours, and
they average away the noise that hides a level. They get periods, anchors and a head as the points do, which
gives a coarse forecast C of each patch's means. With P the median so far, the patch's quantiles gain

    trust(t) x interpolated (C - the means of P) + smoothing(t) x (interpolated means of P - P)

Both gates lie from 0 to 1. With both at 1, the median is C alone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.config import MEDIAN, KairosConfig
from kairos.precision import float32
from kairos.seasonal.anchors import FEATURES, Anchors
from kairos.seasonal.head import Anchoring
from kairos.seasonal.periods import calendar_marks

START_LOGIT = -1.5  # of both gates: a short history has too few means to be trusted
EARLY = 8  # points in which the first steps' own gates fade to 1/e


class CoarseAnchoring(nn.Module):
    interpolation: Tensor  # [means, patch]
    early: Tensor  # [patch]

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.stride, patch = config.strides[1], config.forecast_patch
        means, marks = patch // self.stride, calendar_marks(self.stride)
        self.anchoring = Anchoring(config.width, means, config.lookback // self.stride, marks)
        self.gates = nn.Linear(config.width + FEATURES, 4)
        with torch.no_grad():
            self.gates.weight.mul_(0.1)
            self.gates.bias.zero_()
        interpolation = F.interpolate(torch.eye(means)[None], patch, mode="linear")[0]
        self.register_buffer("interpolation", interpolation, persistent=False)
        self.register_buffer("early", (-torch.arange(patch) / EARLY).exp(), persistent=False)

    def forward(self, tokens: Tensor, patches: Tensor, anchors: Anchors) -> Tensor:
        """From decoded tokens [batch, tokens, width] and the quantiles so far [batch, tokens, 9, patch]."""
        coarse = self.anchoring(tokens, None, anchors)
        gates = self.gates(torch.cat([tokens, anchors.features], -1)).float()[..., None]
        with float32(tokens.device):
            trust, smoothing = (
                (gates[:, :, :2] + gates[:, :, 2:] * self.early + START_LOGIT).sigmoid().split(1, 2)
            )
            median = patches[:, :, MEDIAN, None]
            means = median.unflatten(-1, (-1, self.stride)).mean(-1)
            smoothed = smoothing * (means @ self.interpolation - median)
            return (patches + smoothed).addcmul_(trust, (coarse - means) @ self.interpolation)
