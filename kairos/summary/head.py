"""Forecast tokens choose what to take from a history's summary.

A linear layer turns each decoded token into gates. At step t, and for a few lags L, its patch becomes

    own = the quantiles so far + sum of gate x trend(L) + normal quantiles x sum of gate x size(L) sqrt(t / L)
    share(t) x own + sum over windows of share(t) x the window's quantiles      (the shares are a softmax)

A trend is the mean change at its lag, and levels off after about 16 lags.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.config import QUANTILES
from kairos.forecasting.distribution import DECILES
from kairos.precision import float32
from kairos.summary.features import LAGS, SUMMARY_FEATURES, WINDOWS, Summary

USED = slice(0, 9, 2)  # the lags 1, 4, 16, 64 and 256
GATES = {"trend": len(LAGS[USED]), "walk": len(LAGS[USED]), "window": len(WINDOWS), "early": len(WINDOWS)}
TREND_LAGS = 16
START_LOGIT_TREND = -3.0  # part of a long cycle looks like a trend, so the gate must be able to shut fully
START_LOGIT_WALK = -4.0  # over 768 steps, noise taken for a random walk is 28 times too wide, so start low
START_LOGIT_WINDOW = -3.5
EARLY = 8  # points in which the first steps' own shares fade to 1/e


class Extrapolation(nn.Module):
    lags: Tensor  # [used lags, 1]
    normal: Tensor  # [9, 1] the standard normal's quantiles

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(SUMMARY_FEATURES, 128), nn.ReLU(), nn.Linear(128, width))
        self.gates = nn.Linear(width + SUMMARY_FEATURES, sum(GATES.values()))
        with torch.no_grad():
            self.gates.weight.mul_(0.1)
            self.gates.bias.zero_()
        normal = torch.special.ndtri(torch.tensor(QUANTILES))
        self.register_buffer("lags", torch.tensor(LAGS[USED])[:, None].float(), persistent=False)
        self.register_buffer("normal", normal[:, None], persistent=False)

    def forward(self, tokens: Tensor, patches: Tensor, summary: Summary) -> Tensor:
        """From decoded tokens [batch, tokens, width] and the quantiles so far [batch, tokens, 9, patch]."""
        count, patch = tokens.shape[1], patches.shape[-1]
        gates = self.gates(torch.cat([tokens, summary.features[:, None].expand(-1, count, -1)], -1)).float()
        trend, walk, window, early = gates[..., None].split(tuple(GATES.values()), 2)
        with float32(tokens.device):
            size, steadiness = (x[:, None, USED, None] for x in (summary.size, summary.steadiness))
            step = torch.arange(1, count * patch + 1, device=tokens.device).view(count, 1, patch)
            in_lags = step / self.lags
            # The cube keeps a slope that noise made, which has little steadiness, from being continued.
            slope = (trend + START_LOGIT_TREND).sigmoid() * size * steadiness**3
            path = slope.mT @ (TREND_LAGS * torch.tanh(in_lags / TREND_LAGS))
            band = (2 * size * (walk + START_LOGIT_WALK).sigmoid()).mT @ in_lags.sqrt()
            own = (patches + path).addcmul_(self.normal, band)

            logits = window + START_LOGIT_WINDOW + early * (-step / EARLY).exp()
            shares = F.pad(logits, (0, 0, 1, 0)).softmax(2)
            of_windows = summary.quantiles[:, None, :, DECILES].mT @ shares[:, :, 1:]
            return of_windows.addcmul_(shares[:, :, :1], own)
