"""The network's forecasts of a batch from its own values, round by round."""

from torch import Tensor

from kairos.config import Intervention, Rollout
from kairos.forecasting.distribution import Forecast, ordered_by, with_tails
from kairos.forecasting.rollout import roll_out
from kairos.model.network import KairosModel
from kairos.model.scaling import Scale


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
        scale, both = Scale.of(history[:, -config.context :]), flip and config.flip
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

    return roll_out(one_round, batch, horizon, config.reach, config.lookback, rollout)
