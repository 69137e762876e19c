"""What nine deciles leave open: the tails, the mean, and how alike the errors of different steps are.

A small network reads each decoded token. No gradient leaves it, so it cannot change the deciles. From the
decile at an edge, each further level lies further out by

    a x (the 0.9 quantile - the median) + b x (the median - the 0.1 quantile) + c x the cycles' spread + d

with positive a, b, c and d of its own. Where a long window of the history has that level further out than the
decile, a share of that distance is added. The dependence's logit is linear in log(step).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kairos.config import MEDIAN
from kairos.forecasting.distribution import DECILES, HIGH_TAIL, moments, with_tails
from kairos.precision import float32
from kairos.summary.features import Summary

HIDDEN = 96
OWN, OTHER, *REST = (-1.5, -2.7, -3.0, -6.0)  # logarithms of a to d at the start: about a normal tail
LOG_LIMITS = (-12, 4)
LONG_WINDOWS = 2  # the summary's last; shorter ones have too few points for a tail
ALIKE = 0.45  # deviations between a window's deciles and the forecast's, at which the window weighs 1/e
OWN_WEIGHT = 0.3  # of the forecast's integral, beside at most 1 for each window
START = {
    "sizes": [OTHER, OWN, *REST] * len(HIGH_TAIL) + [OWN, OTHER, *REST] * len(HIGH_TAIL),
    "windows": [-2.5] * 2 * LONG_WINDOWS,
    "dependence": [-1.0, 0.0],
}


class TailForecast(NamedTuple):
    tails: Tensor  # [batch, 6, steps] distances, for `with_tails`
    mean_offset: Tensor  # [batch, steps]
    dependence: Tensor  # [batch, steps]


class Tails(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        start = torch.cat([torch.tensor(values) for values in START.values()])
        self.hidden, self.gates = nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, len(start))
        with torch.no_grad():
            self.gates.weight.mul_(0.1)
            self.gates.bias.copy_(start)

    def forward(self, tokens: Tensor, patches: Tensor, spread: Tensor, summary: Summary) -> TailForecast:
        """From [batch, tokens, inputs], their deciles, and the spread [batch, tokens, patch].

        The result's steps are still in patches: [batch, tokens, 6, patch], and twice [batch, tokens, patch].
        """
        gates = self.gates(self.hidden(tokens.detach()).relu()).float()
        of_sizes, of_windows, line = gates.split([len(each) for each in START.values()], -1)
        with float32(tokens.device):
            patches = patches.detach().float()
            low, median, high, usual = (
                patches[:, :, 0],
                patches[:, :, MEDIAN],
                patches[:, :, -1],
                patches.mean(-1),
            )
            sizes = torch.stack([high - median, median - low, spread, torch.ones_like(low)], 2).abs()
            weights = of_sizes.clamp(*LOG_LIMITS).exp().unflatten(-1, (2, len(HIGH_TAIL), -1)).cumsum(3)
            tails = torch.cat([weights[:, :, 0].flip(2), weights[:, :, 1]], 2) @ sizes

            windows = summary.quantiles[:, None, -LONG_WINDOWS:]
            below = usual[..., :1, None] - windows[..., : DECILES.start]
            above = windows[..., DECILES.stop :] - usual[..., -1:, None]
            further = torch.stack([below, above], 3).relu()  # [batch, tokens, windows, sides, levels]
            shares = of_windows.sigmoid().unflatten(-1, (LONG_WINDOWS, 2, 1))
            tails = tails + (shares * further).sum(2).flatten(2)[..., None]

            mean_offset = _mean_offset(with_tails(usual.mT, tails.detach().mean(-1).mT), high - low, summary)
            step = torch.arange(1.0, low[0].numel() + 1, device=low.device).log().view_as(low[0])
            logit = line[..., :1] + line[..., 1:] * (step - step.mean(1, keepdim=True))
            return TailForecast(tails, mean_offset.expand_as(low), logit.sigmoid())


def _mean_offset(quantiles: Tensor, widths: Tensor, summary: Summary) -> Tensor:
    """[batch, tokens, 1] from each patch's mean quantiles [batch, LEVELS, tokens] and its steps' 80% bands.

    The integral of the quantiles is too high for counts and for rare spikes. A window's mean has no bias
    whatever the noise's shape, so the mean moves to those of windows whose deciles are like the forecast's.
    It is not learned, because squared error hardly notices a bias that spoils a sum over many series.
    """
    integral, deviation = moments(quantiles)
    unit = deviation + 1e-4
    distances = (quantiles[:, None, DECILES] - summary.quantiles[:, :, DECILES, None]).abs().mean(2) / unit
    # A band that grows or swings within the patch is not that of plain noise.
    evenness = (widths.abs().amin(-1) + 1e-3) / (widths.abs().mean(-1) + 1e-3)
    weights = (-(distances / (ALIKE * evenness[:, None])).square()).exp()  # [batch, windows, tokens]
    gaps = (summary.means[..., None] - integral) / unit
    return ((weights * gaps).sum(1) / (weights.sum(1) + OWN_WEIGHT))[..., None]
