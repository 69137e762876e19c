"""The paper's weighted pinball loss, made safe for any window."""

import math

import torch
from torch import Tensor

from kairos.config import QUANTILES
from kairos.model.scaling import Scale

ROW_LIMIT = 3.0  # no window's loss counts for more; a typical one is 0.2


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


def weigh_by_sharpness(loss: Tensor, quantiles: Tensor, target: Tensor, power: float) -> Tensor:
    """More for a window whose 80% band is narrow. For gradients only: the value cannot rank models.

    Scores are relative to a baseline, so an error on a regular series costs more than one on a noisy series.
    """
    known = ~target.isnan()
    widths = (quantiles[:, -1] - quantiles[:, 0]).detach().abs()
    return _limited(loss * ((widths * known).sum(1) / known.sum(1).clamp_min(1) + 0.03) ** -power)


def _limited(loss: Tensor) -> Tensor:
    return loss / (loss.detach() / ROW_LIMIT).clamp_min(1)
