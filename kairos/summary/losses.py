"""The losses of what lies beyond the deciles: the tails, and totals over the horizon."""

import torch
from torch import Tensor

from kairos.forecasting.distribution import HIGH_TAIL, LOW_TAIL, moments, running_totals, with_tails
from kairos.model.scaling import Scale
from kairos.summary.tails import TailForecast

TAIL_WEIGHT = 0.1  # Adam ignores a loss's size, but clipping does not, and the deciles must govern that
TAIL_STEPS = 24  # of a window, spread over its horizon; neighbours would add time and little else
TOTAL_LEVELS = (0.1, 0.9)


def tail_loss(quantiles: Tensor, tail_forecast: TailForecast, target: Tensor, scale: Scale) -> Tensor:
    """The losses [batch] of the tails and of the running totals. For gradients only.

    Each is in units of its own band's width, so that all windows count alike and the optimum is the stated
    coverage. Pinball's slope is bounded, so a far target needs no limit, which would narrow the tails.
    """
    target = scale.standardise(target).clamp(-1e4, 1e4)[:, None]
    known = ~target.isnan() & (scale.deviation[:, None] > 0)
    target, deciles = target.nan_to_num(0.0) * known, quantiles.detach()
    some = slice(None, None, max(target.shape[-1] // TAIL_STEPS, 1))

    def relative(found: Tensor, levels: tuple[float, ...], actual: Tensor) -> Tensor:
        error, width = actual[..., some] - found, (found[:, -1:] - found[:, :1]).detach().abs() + 0.01
        slope = torch.tensor(levels).to(error, non_blocking=True)[:, None] - (error < 0).float()
        return (slope * (known[..., some] / width) * error).sum(1).mean(1)

    low, high = tail_forecast.tails[..., some].chunk(2, 1)
    edges = torch.cat([deciles[:, :1, some] - low, deciles[:, -1:, some] + high], 1)
    every = with_tails(deciles, tail_forecast.tails.detach()) * known
    mean, deviation = moments(every, tail_forecast.mean_offset)
    totals = running_totals(every, mean, deviation, tail_forecast.dependence, TOTAL_LEVELS)[..., some]
    of_totals = relative(totals, TOTAL_LEVELS, target.cumsum(-1))
    return TAIL_WEIGHT * (relative(edges, LOW_TAIL + HIGH_TAIL, target) + of_totals)
