"""Forecasting past one round, by feeding the model's own forecasts back as history."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from kairos.config import MEDIAN, QUANTILES

Rollout = Literal["paths", "median"]
Round = Callable[[Tensor, int], Tensor]  # history [batch, time], steps -> sorted [batch, 9, steps]

PATHS = [QUANTILES.index(level) for level in (0.2, 0.5, 0.8)]


def roll_out(
    one_round: Round, history: Tensor, horizon: int, reach: int, context: int, kind: Rollout
) -> Tensor:
    """Sorted quantiles [batch, 9, horizon].

    "median" is the paper's rule. It treats the fed-back points as certain, so its bands are too narrow.
    "paths" also continues a low and a high quantile, and takes the spread from all three futures.
    """
    rounds = [one_round(history, min(horizon, reach))]
    picks = [MEDIAN] if kind == "median" else PATHS
    paths, feedback = history[:, None].expand(-1, len(picks), -1), rounds[0][:, picks]
    for done in range(reach, horizon, reach):
        paths = torch.cat([paths, feedback], -1)[..., -context:]
        futures = one_round(paths.flatten(0, 1), min(horizon - done, reach)).unflatten(0, paths.shape[:2])
        rounds.append(futures[:, 0] if kind == "median" else _pool(futures))
        feedback = rounds[-1][:, picks]
    return torch.cat(rounds, -1)


def _pool(futures: Tensor) -> Tensor:
    """[batch, paths, 9, steps] -> the quantiles of their mixture, centred on the median path's median."""
    pooled = futures.flatten(1, 2).sort(1).values[:, len(PATHS) // 2 :: len(PATHS)]
    return pooled - pooled[:, MEDIAN, None] + futures[:, len(PATHS) // 2, MEDIAN, None]
