"""Many losses from one window: forecasts from several origins that share one pass of the encoder.

The origins lie evenly over the last part of the window's history. The encoder, the scale and the periods read
only what precedes the first. Anchors and summary are measured at each origin, from what precedes it.

    [ encoded history          | later values   ][ target ]
                               ^    ^    ^    ^  origins
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from kairos.config import KairosConfig
from kairos.model.network import LaterOrigins
from kairos.seasonal.anchors import stretches
from kairos.seasonal.periods import points_since_first

SPAN = 4  # the origins cover one part in so many of the history
# Over all of a window's origins. Long horizons spend their time in the decoder, and do better on new windows.
TARGET_POINTS = 384


def origins_that_fit(context: int, horizon: int, most: int) -> int:
    """They stay half a horizon apart, as closer ones would repeat each other's errors."""
    return max(min(most, TARGET_POINTS // horizon, 1 + 2 * (context // SPAN) // horizon), 1)


def later_points(points: int, config: KairosConfig) -> int:
    """The most that lie between the first origin and the last, in a history of so many."""
    return min(points, config.context) // SPAN // config.anchor_stride * config.anchor_stride


def spread_origins(
    history: Tensor, target: Tensor, origins: int, whole: Tensor | None, config: KairosConfig
) -> tuple[Tensor, LaterOrigins, Tensor]:
    """The encoder's history, the later values, and the targets [windows x origins, horizon].

    The rows `whole` keep all their origins at the history's end. Origins lie whole coarse means apart.
    """
    context, longest, unit = history.shape[1], later_points(history.shape[1], config), config.anchor_stride
    span = points_since_first(~history[:, -config.context :].isnan()) // SPAN // unit * unit
    span = span if whole is None else span.index_fill(0, whole, 0)
    offsets = span[:, None] // unit * torch.arange(origins, device=span.device) // (origins - 1) * unit
    window, first = torch.cat([history, target], 1), context - span
    targets = stretches(window, first[:, None] + offsets, target.shape[1]).flatten(0, 1)
    known = stretches(F.pad(history, (0, longest), value=torch.nan), longest - span, context)
    return known[:, : context - longest], LaterOrigins(known[:, context - longest :], offsets), targets
