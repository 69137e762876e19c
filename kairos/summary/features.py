"""What a history says of its future, seasons apart. Nothing here is learned.

The encoder reads patches in units of the history's deviation, which hides all that is much smaller, and it
cannot sort. So three things are measured for it.

Changes. For each lag L from 1 to 1,024, take recent differences x_t - x_(t-L), a step of L / 8 apart:

    size = the mean of their absolute values       (level in L for noise, as sqrt(L) for a random walk)
    steadiness = their mean / size                 (near 0 for both, and 1 or -1 for a trend)

The quantiles and means of four windows at the history's end, which are the forecast for noise of any shape.
The last points, measured from the very last in units of the smallest changes.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kairos.forecasting.distribution import LEVELS, MIDDLE, ordered_by
from kairos.seasonal.anchors import log_size

LAGS = tuple(2**power for power in range(11))
PAIRS = 96  # differences at each lag
WINDOWS = ((12, 1), (48, 1), (168, 1), (192, 11))  # points, and their distance; 11 divides no usual period
SHOWN = [LEVELS.index(level) for level in (0.01, 0.1, 0.3, 0.7, 0.9, 0.99)]  # as features
LAST = 24
SUMMARY_FEATURES = 3 * len(LAGS) + len(WINDOWS) * (len(SHOWN) + 2) + LAST  # as `summarise` lists them
TINY = 1e-4  # in the history's deviations; keeps a ratio of two sizes finite


class Summary(NamedTuple):
    size: Tensor  # [batch, lags]; 0 where the history has no pair at that lag
    steadiness: Tensor  # [batch, lags]
    pairs: Tensor  # [batch, lags] how many were observed
    quantiles: Tensor  # [batch, windows, LEVELS]
    means: Tensor  # [batch, windows]
    last: Tensor  # [batch, LAST] the newest first
    features: Tensor  # [batch, SUMMARY_FEATURES], each roughly from -2 to 2

    def negated(self) -> "Summary":
        """That of the negated histories."""
        return _summary(
            self.size, -self.steadiness, self.pairs, -self.quantiles.flip(-1), -self.means, -self.last
        )


@torch.no_grad()
def summarise(series: Tensor, ends: Tensor) -> Summary:
    """For standardised [series, time], NaN where missing. A row for each of `ends` [series, origins]."""
    padded = F.pad(series, (1, 0), value=torch.nan)

    def ago(steps: Tensor) -> Tensor:
        index = (ends[..., None] - steps.flatten()).clamp_min_(0).flatten(1)
        return padded.gather(1, index).view(-1, *steps.shape)

    def count(points: int) -> Tensor:
        return torch.arange(points, device=series.device)

    # From lag 8 on, a lag's pairs are an eighth of it apart, so both of their points lie on one grid.
    grids = ago(2 ** count(len(LAGS) - 3)[:, None] * count(PAIRS + 8))
    earlier = torch.cat([*(grids[:, :1, lag : lag + PAIRS] for lag in LAGS[:3]), grids[..., 8:]], 1)
    differences = torch.cat([*[grids[:, :1, :PAIRS]] * 3, grids[..., :PAIRS]], 1).sub_(earlier)
    pairs = PAIRS - differences.isnan().float().sum(-1)
    differences.nan_to_num_(0.0)
    mean, size = differences.sum(-1) / pairs.clamp_min(1), differences.abs_().sum(-1) / pairs.clamp_min(1)

    windows = [ago(count(points) * step) for points, step in WINDOWS]
    quantiles = torch.stack([_quantiles(window) for window in windows], 1)
    means = torch.stack([window.nanmean(1) for window in windows], 1).nan_to_num()
    return _summary(size, mean / (size + TINY), pairs, quantiles, means, grids[:, 0, :LAST])


def _summary(
    size: Tensor, steadiness: Tensor, pairs: Tensor, quantiles: Tensor, means: Tensor, last: Tensor
) -> Summary:
    # The size against the one at half the lag is what tells noise, a walk and a trend apart.
    growth = ((size[:, 1:] + TINY) / (size[:, :-1] + TINY)).log2().clamp(-2, 2) * (pairs[:, 1:] > 0)
    of_changes = [log_size(size[:, :1]), 3 * growth, 2 * steadiness, 2 * (pairs / PAIRS).sqrt() - 1]
    median = quantiles[..., MIDDLE]
    latest = torch.where(last[:, :1].isnan(), median[:, :1], last[:, :1])
    unit = size[:, :3].mean(1, keepdim=True) + 30 * TINY
    of_windows = [
        log_size((quantiles[..., SHOWN] - median[..., None]).abs()).flatten(1),
        median,
        ((median - latest) / unit).asinh(),
    ]
    of_last = [latest, ((last[:, 1:] - latest) / unit).asinh().nan_to_num()]
    features = torch.cat([*of_changes, *of_windows, *of_last], 1).clamp(-6, 6)
    return Summary(size, steadiness, pairs, quantiles, means, last, features)


def _quantiles(values: Tensor) -> Tensor:
    """[batch, LEVELS] of the observed ones among [batch, points], or 0 if there are none."""
    last = (~values.isnan()).sum(1, keepdim=True) - 1
    # The kth of n points lies at level k / (n + 1), so that a band covers its share of further points.
    levels = torch.tensor(LEVELS).to(values, non_blocking=True)
    place = (levels * (last + 2) - 1).minimum(last).clamp_min(0)
    ordered = ordered_by(values.nan_to_num(torch.inf), 1).nan_to_num(posinf=0.0)
    below, above = (ordered.gather(1, index.long()) for index in (place.floor(), place.ceil()))
    return below.lerp(above, place.frac())
