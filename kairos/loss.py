"""The paper's weighted pinball loss."""

import math

import torch
from torch import Tensor

from kairos.config import QUANTILES
from kairos.scaling import Scale

ROW_LIMIT = 3.0  # no window's loss counts for more; a typical one is 0.2


def step_weights(horizon: int, device: torch.device | None = None) -> Tensor:
    """w(t) = (ln H - ln t') / H, with t' evenly spaced from 1 + 1e-5 to H - 1e-3 so that none is 0."""
    t = torch.linspace(1 + 1e-5, horizon - 1e-3, horizon, device=device)
    return (math.log(horizon) - t.log()) / horizon


def pinball_loss(quantiles: Tensor, target: Tensor) -> Tensor:
    """Per window [batch]: the mean over levels of the weighted sum over observed steps.

    quantiles [batch, 9, horizon]; target [batch, horizon], NaN where missing.
    """
    levels = torch.linspace(QUANTILES[0], QUANTILES[-1], len(QUANTILES), device=target.device)[:, None]
    error = target.nan_to_num(0.0)[:, None] - quantiles
    weights = step_weights(target.shape[1], target.device) * ~target.isnan()
    slope = (levels - (error < 0).float()) * (weights[:, None] / len(QUANTILES))
    return (slope * error).sum((1, 2))


def sharpness_weights(quantiles: Tensor, target: Tensor, power: float) -> Tensor:
    """[batch], larger for a window whose forecast has a narrow 80% band.

    Scores are relative to a baseline, so an error on a regular series costs more than one on a noisy series.
    """
    known = ~target.isnan()
    widths = (quantiles[:, -1] - quantiles[:, 0]).detach().abs()
    return ((widths * known).sum(1) / known.sum(1).clamp_min(1) + 0.03) ** -power


def window_loss(quantiles: Tensor, target: Tensor, scale: Scale, sharpness_power: float = 0) -> Tensor:
    """The training loss per window, for a target in the history's units.

    A constant history forecasts its own level whatever the model says, so it teaches nothing.
    A window whose target leaves the history's scale far behind is scaled down to ROW_LIMIT.
    """
    loss = pinball_loss(quantiles, scale.standardise(target).clamp(-1e6, 1e6))
    if sharpness_power:
        loss = loss * sharpness_weights(quantiles, target, sharpness_power)
    return loss * (scale.deviation[:, 0] > 0) / (loss.detach() / ROW_LIMIT).clamp_min(1)
