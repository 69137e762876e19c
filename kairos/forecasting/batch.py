"""One batch of series: each variant is forecast, blended with its covariates' views, and mixed by weight."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from kairos.covariates import Remark
from kairos.forecasting.adjusting.variants import Variant
from kairos.forecasting.distribution import DECILES, Forecast, with_deciles
from kairos.model.network import KairosModel
from kairos.model.scaling import Scale, left_padded
from kairos.regression.batches import ViewBatch

Univariate = Callable[..., Forecast]  # of a batch and a horizon, with `flip` or not

EXTRA_STEPS = 48  # a forecast through a gap is longer by a multiple of this, so that such series share a pass
ROUNDING = 1e-4  # in deviations


def forecast_series(
    series: Sequence[Sequence[Variant]], model: KairosModel, univariate: Univariate, flip: bool
) -> tuple[Forecast, list[list[Remark]]]:
    """From each series' variants. The remarks are those on the covariates of its likeliest one."""
    variants = [variant for own in series for variant in own if variant.weight]
    if model.config.adjustments:
        variants = list(map(through_gap, variants))
    horizon, by_reach = len(variants[0].steps), defaultdict[int, list[int]](list)
    for index, variant in enumerate(variants):
        beyond = max(int(variant.steps[-1]) + 1 - horizon, 0)
        by_reach[horizon + -(-beyond // EXTRA_STEPS) * EXTRA_STEPS].append(index)
    parts, remarks = [], dict[int, list[Remark]]()
    for reach, indices in by_reach.items():
        part, found = _forecast([variants[index] for index in indices], reach, model, univariate, flip)
        parts.append(part)
        remarks |= {indices[at]: own for at, own in found.items()}
    order = np.argsort(np.concatenate(list(by_reach.values()))).tolist()
    forecast = (
        Forecast(*(torch.cat(field)[order] for field in zip(*parts, strict=True))) if parts[1:] else part
    )

    weights = [variant.weight for variant in variants]
    starts = [index for index, one in enumerate(variants) if not index or one.row != variants[index - 1].row]
    mixed, likeliest = Forecast(*(field[starts] for field in forecast)), list(starts)
    for at, (start, stop) in enumerate(zip(starts, [*starts[1:], len(variants)], strict=True)):
        if stop - start > 1:
            own = Forecast(*(field[start:stop] for field in forecast))
            for field, found_field in zip(
                mixed, own.mixed(own.quantiles.new_tensor(weights[start:stop])), strict=True
            ):
                field[at] = found_field[0]
            likeliest[at] += int(np.argmax(weights[start:stop]))
    return mixed, [remarks.get(index, []) for index in likeliest]


def through_gap(variant: Variant) -> Variant:
    """Without the missing points at the history's end, which are forecast first and dropped."""
    if np.isfinite(variant.history[-1]):
        return variant
    gap = int(np.isfinite(variant.history[::-1]).argmax())
    return variant._replace(history=variant.history[: len(variant.history) - gap], steps=variant.steps + gap)


def as_batch(histories: Sequence[np.ndarray], model: KairosModel) -> Tensor:
    """What the model reads of them, as float64 on its device, padded on the left."""
    length = min(max(map(len, histories)), model.config.lookback)
    batch = torch.from_numpy(left_padded(histories, length))
    return batch.to(model.forecast_tokens.device)


def _forecast(
    variants: list[Variant], reach: int, model: KairosModel, univariate: Univariate, flip: bool
) -> tuple[Forecast, dict[int, list[Remark]]]:
    """Of each variant's steps, all of which lie within `reach`."""
    histories, covariates = [variant.history for variant in variants], {}
    batch = as_batch(histories, model)
    forecast = univariate(batch, reach, flip=flip)
    for index, variant in enumerate(variants):
        if variant.covariates:
            (values, categorical), length = variant.covariates, len(variant.history) + reach
            if values.shape[1] != length:
                values = values.take(np.arange(length), 1, mode="clip")
            covariates[index] = values, categorical
    views, remarks = ViewBatch.find(histories, covariates, model.config.context)
    if views:
        _blend(forecast, batch, views.to(lambda tensor: tensor.to(batch.device)), model, univariate)
    steps = torch.from_numpy(np.array([variant.steps for variant in variants])).to(batch.device)
    quantiles = forecast.quantiles.take_along_dim(steps[:, None], 2)
    for index, variant in enumerate(variants):
        if variant.remarks:
            quantiles[index] += quantiles.new_tensor(variant.added)
    return Forecast(quantiles, *(field.take_along_dim(steps, 1) for field in forecast[1:])), remarks


def _blend(
    own: Forecast, batch: Tensor, views: ViewBatch, model: KairosModel, univariate: Univariate
) -> None:
    """Replace the quantiles of the rows that have views. Each view is rolled out before the blend."""
    assert model.blending
    recent = batch[views.rows, -model.config.context :]
    scale, quantiles = Scale.of(recent), own.quantiles[views.rows]
    deciles = scale.standardise(quantiles[:, DECILES].flatten(1)).view_as(quantiles[:, DECILES])
    # No flip: the blend already averages, and on validation the flip added nothing to it.
    of_views = univariate(views.histories.flatten(0, 1).double(), quantiles.shape[2], flip=False)
    blend = model.blending(deciles, of_views.quantiles[:, DECILES].float(), views)
    restored, low = (
        scale.restore(blend.sort(1).values),
        recent.nan_to_num(torch.inf).amin(1)[:, None, None],
    )
    # A closed shop sells exactly 0, which float32 does not bring back.
    restored = restored.where((restored - low).abs() > ROUNDING * scale.deviation[..., None], low)
    own.quantiles[views.rows] = with_deciles(quantiles, restored)
