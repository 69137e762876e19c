"""Forecasts of a batch from its own values: adjust, run the network round by round, and undo."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from kairos.config import Rollout
from kairos.forecasting.adjusting.adjustment import Adjustment
from kairos.forecasting.distribution import Forecast, ordered_by, with_tails
from kairos.forecasting.rollout import roll_out
from kairos.model.network import Intervention, KairosModel
from kairos.model.scaling import Scale, left_padded

SHORT_LEAD = 48  # histories with longer final gaps are forecast apart, so that the others do not wait


def forecast_univariate(
    batch: Tensor,
    horizon: int,
    model: KairosModel,
    flip: bool,
    rollout: Rollout,
    intervention: Intervention | None,
) -> Forecast:
    """For float64 [batch, time], NaN where missing."""
    config = model.config

    def one_round(history: Tensor, steps: int) -> Forecast:
        scale, both = Scale.of(history), flip and config.flip
        output = model(scale.standardise(history), steps, intervention=intervention, flip=both)
        deciles = ordered_by(output.quantiles, 1)
        if output.tail_forecast is None:
            found = Forecast.of_deciles(deciles)
        else:
            found = Forecast(with_tails(deciles, output.tail_forecast.tails), *output.tail_forecast[1:])
        if both:
            own, negated = (Forecast(*half) for half in zip(*(x.chunk(2) for x in found), strict=True))
            found = Forecast(
                (own.quantiles - negated.quantiles.flip(1)) / 2,
                (own.mean_offset - negated.mean_offset) / 2,
                (own.dependence + negated.dependence) / 2,
            )
        return Forecast(scale.restore(found.quantiles), found.mean_offset.double(), found.dependence.double())

    def forecast(history: Tensor, steps: int) -> Forecast:
        return roll_out(one_round, history, steps, config.reach, config.context, rollout)

    if not config.adjustments:
        return forecast(batch, horizon)
    with np.errstate(
        all="ignore"
    ):  # values that overflow give a forecast that is not finite, which is refused
        adjustments = [Adjustment.of(row) for row in batch[:, -config.context :].cpu().numpy()]
        return _adjusted(forecast, adjustments, horizon, batch.device)


def _adjusted(
    forecast: Callable[[Tensor, int], Forecast],
    adjustments: Sequence[Adjustment],
    horizon: int,
    device: torch.device,
) -> Forecast:
    undone = {}
    for late in {each.lead > SHORT_LEAD for each in adjustments}:
        rows = {row: each for row, each in enumerate(adjustments) if (each.lead > SHORT_LEAD) == late}
        histories = [each.history for each in rows.values()]
        batch = torch.from_numpy(left_padded(histories, max(map(len, histories)))).to(device)
        found = forecast(batch, horizon + max(each.lead for each in rows.values()))
        for (row, each), *parts in zip(rows.items(), *(x.cpu().numpy() for x in found), strict=True):
            undone[row] = each.undo(*(part[..., : each.lead + horizon] for part in parts))
    fields = zip(*(undone[row] for row in range(len(adjustments))), strict=True)
    return Forecast(*(torch.from_numpy(np.stack(field)).to(device) for field in fields))
