"""From a few quantiles of each step to any quantile, the mean, and the sum over the horizon.

Between its known levels, and beyond them, a step's quantile function is linear in the level's logit, which
makes its tails exponential. Any quantile and the integral are therefore weighted sums of the known quantiles.
Fifteen levels fix the mean of rare demand only to a tenth, so the mean is that integral plus a `mean_offset`,
which is in deviations.

The sum of the steps needs one number more, the `dependence` r: the mean correlation of two steps' errors.
With m and d a step's mean and deviation, and Q its quantile at a level whose normal quantile is z,

    s = sqrt(r + (1 - r) x sum of d^2 / (sum of d)^2)       (the sum's deviation over the summed deviations)
    total = sum of m + s x (s x sum of (Q - m) + (1 - s) x z x sum of d)

For one step, or steps that move as one, s is 1 and the quantiles add up. Many independent steps make s small
and the sum normal.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kairos.config import QUANTILES

LOW_TAIL, HIGH_TAIL = (0.01, 0.025, 0.05), (0.95, 0.975, 0.99)
LEVELS = (*LOW_TAIL, *QUANTILES, *HIGH_TAIL)
DECILES = slice(len(LOW_TAIL), -len(HIGH_TAIL))  # their place among LEVELS
MIDDLE = LEVELS.index(0.5)
GRID = 10_000  # levels over which the mean and the variance are integrated
USUAL_DEPENDENCE = 0.3  # for a model that has not learned it
SOFTNESS = 0.35  # in logits of the level: how gradually a mixture's quantile passes from one part to the next


class Forecast(NamedTuple):
    quantiles: Tensor  # [batch, LEVELS, steps], sorted
    mean_offset: Tensor  # [batch, steps]
    dependence: Tensor  # [batch, steps], of the steps up to each

    @classmethod
    def of_deciles(cls, deciles: Tensor) -> "Forecast":
        mean_offset = torch.zeros_like(deciles[:, 0])
        return cls(with_tails(deciles), mean_offset, mean_offset + USUAL_DEPENDENCE)

    def mixed(self, weights: Tensor) -> "Forecast":
        """The mixture of the batch's forecasts, as a batch of one."""
        quantiles = mixture(self.quantiles, weights[:, None, None], LEVELS).sort(0).values[None]
        narrow, wide = (x[:, -1] - x[:, 0] for x in (self.quantiles, quantiles))
        # What the parts' disagreement adds to the variance is common to all the steps.
        own = (weights @ narrow / wide).nan_to_num(1).clamp_max(1)
        return Forecast(
            quantiles, weights @ self.mean_offset * own, 1 - (1 - weights @ self.dependence) * own**2
        )

    def stretched(self, factor: float) -> "Forecast":
        """With every quantile this many times as far from the median."""
        median = self.quantiles[:, MIDDLE, None]
        return self if factor == 1 else self._replace(quantiles=median + factor * (self.quantiles - median))


def ordered_by(x: Tensor, dim: int) -> Tensor:
    """Sorted, without a gradient. numpy's sort is vectorised, and on a CPU faster than torch's."""
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return x.detach().sort(dim).values
    return torch.from_numpy(np.sort(x.detach().numpy(), dim))


def mixture(quantiles: Tensor, weights: Tensor, levels: Sequence[float]) -> Tensor:
    """Of parts [parts, ..., levels, steps], with weights that sum to 1 over the parts.

    At each level the parts' quantiles are put in order, and the result is the one at which the summed weight
    passes the level, as for parts that lie far apart. It passes gradually, so that a small change of a weight
    is a small change of the result. Parts that overlap get a band a little wider than their true mixture's.
    """
    ordered, order = quantiles.sort(0)
    below = weights.expand_as(quantiles).gather(0, order).cumsum(0)[:-1].clamp(0, 1)
    level = torch.tensor(levels).to(quantiles, non_blocking=True)[:, None]
    passed = ((level.logit() - below.logit()) / SOFTNESS).sigmoid()
    edges = torch.cat([torch.ones_like(ordered[:1]), passed, torch.zeros_like(ordered[:1])])
    return -(ordered * edges.diff(dim=0)).sum(0)


def interpolation(known: Sequence[float], wanted: Sequence[float]) -> Tensor:
    """float64 [wanted, known]: the weights that give quantiles at the wanted levels."""
    have, want = (torch.tensor(levels, dtype=torch.float64).logit() for levels in (known, wanted))
    above = torch.searchsorted(have, want).clamp(1, len(known) - 1)
    share = ((want - have[above - 1]) / (have[above] - have[above - 1]))[:, None]
    unit = torch.eye(len(known), dtype=torch.float64)
    return (1 - share) * unit[above - 1] + share * unit[above]


def with_tails(deciles: Tensor, tails: Tensor | None = None) -> Tensor:
    """[batch, LEVELS, steps] from sorted deciles. `tails` are distances from the outer deciles, lowest first.

    Without them, the tails continue through the two outer deciles of each side.
    """
    if tails is None:
        weights = interpolation(QUANTILES[-2:], HIGH_TAIL)[:, :1].to(deciles).abs()
        low, high = deciles[:, 1:2] - deciles[:, :1], deciles[:, -1:] - deciles[:, -2:-1]
        tails = torch.cat([weights.flip(0) * low, weights * high], 1)
    low, high = tails.chunk(2, 1)
    return torch.cat([deciles[:, :1] - low, deciles, deciles[:, -1:] + high], 1)


def with_deciles(quantiles: Tensor, deciles: Tensor) -> Tensor:
    """[batch, LEVELS, steps] with other deciles, and tails that shrink or grow with the 80% band.

    They grow by less where they are long beside the band, as a rare demand's are.
    """
    old = quantiles[:, DECILES]
    tails = torch.cat(
        [old[:, :1] - quantiles[:, : DECILES.start], quantiles[:, DECILES.stop :] - old[:, -1:]], 1
    )
    before, after = (x[:, -1:] - x[:, :1] for x in (old, deciles))
    longest = tails.amax(1, keepdim=True)
    return with_tails(
        deciles, tails * (after / before).fmin((after + longest) / (before + longest)).nan_to_num()
    )


def quantiles_at(quantiles: Tensor, levels: Sequence[float]) -> Tensor:
    """[batch, LEVELS, steps] -> [batch, levels, steps], for levels within the range of LEVELS."""
    weights = interpolation(LEVELS, levels)
    below, above = (weights > 0).int().argmax(1), len(LEVELS) - 1 - (weights > 0).flip(1).int().argmax(1)
    share = weights.gather(1, above[:, None]).to(quantiles, non_blocking=True)
    below, above = (index.to(quantiles.device, non_blocking=True) for index in (below, above))
    return torch.lerp(quantiles[:, below], quantiles[:, above], share)


def moments(quantiles: Tensor, mean_offset: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each step's mean and deviation [batch, 1, steps], from [batch, LEVELS, steps]."""
    first, second = (weights.to(quantiles, non_blocking=True) for weights in _moment_weights())
    median = quantiles[:, MIDDLE, None]
    offsets = quantiles - median
    deviation = (second @ offsets * offsets).sum(1, keepdim=True).clamp_min(0).sqrt()
    return median + first @ offsets + (
        0 if mean_offset is None else mean_offset[:, None] * deviation
    ), deviation


def running_totals(
    quantiles: Tensor, mean: Tensor, deviation: Tensor, dependence: Tensor, levels: Sequence[float]
) -> Tensor:
    """Quantiles [batch, levels, steps] of the sum up to each step, from the steps' quantiles and moments."""
    summed = deviation.cumsum(-1)
    apart = (deviation.square().cumsum(-1) / summed.square()).nan_to_num(1.0, 1.0).clamp(1e-6, 1)
    s = (apart + dependence[:, None] * (1 - apart)).sqrt()
    normal = torch.special.ndtri(torch.tensor(levels, dtype=torch.float64))[:, None]
    normal = normal.to(quantiles, non_blocking=True)
    together = (quantiles_at(quantiles, levels) - mean).cumsum(-1)
    return mean.cumsum(-1) + s * (s * together + (1 - s) * normal * summed)


@cache
@torch.inference_mode(False)
def _moment_weights() -> tuple[Tensor, Tensor]:
    """w [1, LEVELS] and C [LEVELS, LEVELS], such that the mean is w Q and the variance Q' C Q."""
    weights = interpolation(LEVELS, [(index + 0.5) / GRID for index in range(GRID)])
    return weights.mean(0, keepdim=True), weights.T.cov(correction=0)
