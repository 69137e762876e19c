"""The paper's weighted pinball loss, and our losses for what lies beyond the deciles."""

import math

import torch
from torch import Tensor

from kairos.config import QUANTILES
from kairos.distribution import HIGH_TAIL, LOW_TAIL, moments, running_totals, with_tails
from kairos.scaling import Scale
from kairos.tails import Beyond

ROW_LIMIT = 3.0  # no window's loss counts for more; a typical one is 0.2
BEYOND_WEIGHT = 0.1  # Adam ignores a loss's size, but clipping does not, and the deciles must govern that
TAIL_STEPS = 24  # of a window, spread over its horizon; neighbours would add time and little else
TOTAL_LEVELS = (0.1, 0.9)


def step_weights(horizon: int, device: torch.device | None = None) -> Tensor:
    """w(t) = (ln H - ln t') / H, with t' evenly spaced from 1 + 1e-5 to H - 1e-3 so that none is 0."""
    t = torch.linspace(1 + 1e-5, horizon - 1e-3, horizon, device=device)
    return (math.log(horizon) - t.log()) / horizon


def pinball_loss(quantiles: Tensor, target: Tensor, equal_steps: bool = False) -> Tensor:
    """Per window [batch]: the mean over levels of the weighted sum over observed steps.

    quantiles [batch, 9, horizon]; target [batch, horizon], NaN where missing.
    """
    levels = torch.linspace(QUANTILES[0], QUANTILES[-1], len(QUANTILES), device=target.device)[:, None]
    excess = quantiles - target.nan_to_num(0.0)[:, None]
    horizon = target.shape[1]
    weights = (1 / horizon if equal_steps else step_weights(horizon, target.device)) * ~target.isnan()
    # In place and as a product, because a pass over these tensors costs more than its arithmetic.
    slope = excess.detach().sign().add_(1 - 2 * levels).mul_(weights[:, None] / (2 * len(QUANTILES)))
    return (excess.flatten(1)[:, None] @ slope.flatten(1)[..., None]).flatten()


def window_loss(quantiles: Tensor, target: Tensor, scale: Scale, equal_steps: bool = False) -> Tensor:
    """The loss [batch] against raw targets, safe for any window.

    A constant or empty history has no scale to forecast in, so it counts for nothing.
    A window whose target leaves the history's scale far behind is scaled down to ROW_LIMIT.
    """
    loss = pinball_loss(quantiles, scale.standardise(target).clamp(-1e6, 1e6), equal_steps)
    return _limited(loss * (scale.deviation[:, 0] > 0))


def beyond_loss(quantiles: Tensor, beyond: Beyond, target: Tensor, scale: Scale) -> Tensor:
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

    low, high = beyond.tails[..., some].chunk(2, 1)
    edges = torch.cat([deciles[:, :1, some] - low, deciles[:, -1:, some] + high], 1)
    every = with_tails(deciles, beyond.tails.detach()) * known
    mean, deviation = moments(every, beyond.lean)
    totals = running_totals(every, mean, deviation, beyond.dependence, TOTAL_LEVELS)[..., some]
    of_totals = relative(totals, TOTAL_LEVELS, target.cumsum(-1))
    return BEYOND_WEIGHT * (relative(edges, LOW_TAIL + HIGH_TAIL, target) + of_totals)


def weigh_by_sharpness(loss: Tensor, quantiles: Tensor, target: Tensor, power: float) -> Tensor:
    """More for a window whose 80% band is narrow. For gradients only: the value cannot rank models.

    Scores are relative to a baseline, so an error on a regular series costs more than one on a noisy series.
    """
    known = ~target.isnan()
    widths = (quantiles[:, -1] - quantiles[:, 0]).detach().abs()
    return _limited(loss * ((widths * known).sum(1) / known.sum(1).clamp_min(1) + 0.03) ** -power)


def _limited(loss: Tensor) -> Tensor:
    return loss / (loss.detach() / ROW_LIMIT).clamp_min(1)
