"""Standardising histories, so that the model sees the same numbers at any level and scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Scale(NamedTuple):
    mean: Tensor  # [batch, 1]
    deviation: Tensor  # [batch, 1]; exactly 0 for a constant or empty history

    @classmethod
    def of(cls, history: Tensor) -> "Scale":
        """From the finite points of [batch, time]. Nothing overflows or cancels on the way."""
        observed = history.isfinite()
        count = observed.sum(1, keepdim=True).clamp_min(1)
        # Measuring from an observed value keeps a constant exact and a large offset harmless.
        anchor = torch.where(observed, history, -torch.inf).amax(1, keepdim=True).nan_to_num(neginf=0.0)
        below = torch.where(observed, history - anchor, 0)
        spread = -below.amin(1, keepdim=True)
        unit = below / torch.where(spread > 0, spread, 1)
        mean = unit.sum(1, keepdim=True) / count
        variance = ((unit - mean) * observed).square().sum(1, keepdim=True) / count
        return cls(anchor + mean * spread, variance.sqrt() * spread)

    def standardise(self, values: Tensor) -> Tensor:
        """float32, NaN where `values` is not finite."""
        scaled = (values - self.mean) / torch.where(self.deviation > 0, self.deviation, 1)
        return scaled.float().nan_to_num(torch.nan, torch.nan, torch.nan)

    def restore(self, quantiles: Tensor) -> Tensor:
        """[batch, quantile, time] back in the history's units and precision."""
        return self.mean[..., None] + self.deviation[..., None] * quantiles


def left_padded(rows: Sequence[np.ndarray] | np.ndarray, length: int) -> np.ndarray:
    """float64 [rows, length]: each row's last points, after NaN where it is shorter."""
    padded = np.full((len(rows), length), np.nan)
    for line, row in zip(padded, rows, strict=True):
        line[max(length - len(row), 0) :] = row[-length:]
    return padded
