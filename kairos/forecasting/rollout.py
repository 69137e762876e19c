"""Forecasting past one round, by feeding the model's own forecasts back as history."""

from collections.abc import Callable

import torch
from torch import Tensor

from kairos.config import MEDIAN, Rollout
from kairos.forecasting.distribution import DECILES, LEVELS, MIDDLE, Forecast, with_deciles

Round = Callable[[Tensor, int], Forecast]  # of histories [batch, time], for so many steps

PATHS = [LEVELS.index(level) for level in (0.2, 0.5, 0.8)]
FASTEST_GROWTH = 0.5  # of a band, as a power of the step: a random walk's
SEASONAL_SWING = 0.7  # in the logarithm: a band that doubles within a cycle has a season


def roll_out(
    one_round: Round, history: Tensor, horizon: int, reach: int, context: int, kind: Rollout
) -> Forecast:
    """The mean offset and the dependence stay what they are at the first round's end.

    "median" is the paper's rule. It treats the fed-back points as certain, so its bands are too narrow.
    "paths" also continues a low and a high quantile, and takes the spread from all three futures.
    "extend" takes only the median from later rounds, and continues the first round's band around it.
    """
    first, *traits = one_round(history, min(horizon, reach))
    rounds, picks = [first], PATHS if kind == "paths" else [MIDDLE]
    paths = history[:, None].expand(-1, len(picks), -1)
    for done in range(reach, horizon, reach):
        paths = torch.cat([paths, rounds[-1][:, picks]], -1)[..., -context:]
        futures = one_round(paths.flatten(0, 1), min(horizon - done, reach)).quantiles
        rounds.append(_pool(futures.unflatten(0, paths.shape[:2])) if kind == "paths" else futures)
    quantiles = torch.cat(rounds, -1)
    if kind == "extend" and horizon > reach:
        quantiles[..., reach:] = quantiles[:, MIDDLE, None, reach:] + _extended_band(first, horizon)
    return Forecast(quantiles, *(each[:, torch.arange(horizon).clamp_max(reach - 1)] for each in traits))


def _pool(futures: Tensor) -> Tensor:
    """[batch, paths, LEVELS, steps] -> their mixture's quantiles, centred on the median path's median."""
    middle = futures[:, len(PATHS) // 2]
    pooled = futures[:, :, DECILES].flatten(1, 2).sort(1).values[:, len(PATHS) // 2 :: len(PATHS)]
    return with_deciles(middle, pooled - pooled[:, MEDIAN, None] + middle[:, MIDDLE, None])


def _extended_band(first: Tensor, horizon: int) -> Tensor:
    """Distances from the median [batch, LEVELS, horizon - reach], for the steps after the round `first`.

    The band's last cycle is repeated, so that it keeps its season and joins without a step. It goes on
    growing as the power of the step that it grew by from an early cycle to that one.
    """
    reach = first.shape[-1]
    offsets, widths = first - first[:, MIDDLE, None], first[:, DECILES.stop - 1] - first[:, DECILES.start]
    cycle, index = _cycle(widths), torch.arange(horizon, device=first.device)
    known, steps = index[:reach], index.double() + 1
    early, late = ((start <= known) & (known < start + cycle) for start in (reach // 8, reach - cycle))

    def log_ratio(sizes: Tensor) -> Tensor:
        return ((sizes * late).sum(1, keepdim=True) / (sizes * early).sum(1, keepdim=True)).log()

    power = (log_ratio(widths) / log_ratio(steps[:reach])).nan_to_num().clamp(0, FASTEST_GROWTH)
    phase = (index[reach:] - reach) % cycle
    source, before = reach - cycle + phase, (reach - cycle - 1).clamp_min(0)
    # By how much the cycle fails to end where it began, which is spread over its length.
    mismatch = (widths[:, -1:] / widths.gather(1, before) * (steps[before] / reach) ** power).nan_to_num(1)
    growth = (steps[reach:] / steps[source]) ** power * mismatch.clamp(0.5, 2) ** (1 - (phase + 1) / cycle)
    repeated = offsets.gather(2, source[:, None].expand(-1, len(LEVELS), -1)) * growth[:, None]
    # What varies in a band without a season is only the seams between patches, and is not repeated.
    swing = widths.where(late, 0).amax(1) / widths.where(late, torch.inf).amin(1)
    seasonal = (swing.log() / SEASONAL_SWING).nan_to_num(1).clamp_max(1) ** 2
    plain = offsets[..., -1:] * ((steps[reach:] / reach) ** power)[:, None]
    return plain.lerp(repeated, seasonal[:, None, None])


def _cycle(widths: Tensor) -> Tensor:
    """[batch, 1]: the lag, from a sixteenth of the round to half of it, at which its end repeats best."""
    reach = widths.shape[1]
    if reach < 16:
        return torch.ones_like(widths[:, :1], dtype=torch.long)
    logs = (widths / widths.amax(1, keepdim=True) + 0.01).log()
    stretches = logs.unfold(1, reach // 8, 1).flip(1)  # by lag
    misfit = (stretches[:, reach // 16 : reach // 2 + 1] - stretches[:, :1]).var(-1)
    return reach // 16 + misfit.argmin(1, keepdim=True)
