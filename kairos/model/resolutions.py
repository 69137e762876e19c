"""A history at several resolutions: its newest points one by one, and ever more of its past as means."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

# In deviations of the context. No mean within it can lie so far out, so an earlier one that does is a code
# or from another scale, and says nothing of what comes next.
FAR = 30


def last_points(history: Tensor, count: int) -> Tensor:
    """[batch, count], after NaN where the history is shorter."""
    return F.pad(history[:, -count:], (max(count - history.shape[1], 0), 0), value=torch.nan)


def pooled(history: Tensor, stride: int) -> Tensor:
    """Means of the observed among `stride` points each. The last mean ends where the history does."""
    if history.shape[1] % stride:
        history = last_points(history, history.shape[1] + -history.shape[1] % stride)
    means = history.unflatten(1, (-1, stride)).nanmean(-1)
    return means.where(means.abs() < FAR, torch.nan)


def resolutions(history: Tensor, strides: tuple[int, ...]) -> list[Tensor]:
    """The standardised history at each stride, from 1 on. Each is pooled from the one before."""
    found = [history]
    for fine, coarse in pairwise(strides):
        found.append(pooled(found[-1], coarse // fine))
    return found
