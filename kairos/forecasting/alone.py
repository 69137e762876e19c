"""Forecasts of a batch from its own values: standardise, and run the network round by round."""

from torch import Tensor

from kairos.config import Rollout
from kairos.distribution import Forecast
from kairos.forecasting.rollout import roll_out
from kairos.model import Intervention, KairosModel
from kairos.scaling import Scale


def forecast_alone(
    batch: Tensor,
    horizon: int,
    model: KairosModel,
    flip: bool,
    rollout: Rollout,
    intervention: Intervention | None,
) -> Forecast:
    """For float64 [batch, time], NaN where missing."""
    config = model.config

    def network(history: Tensor, steps: int) -> Forecast:
        output = model(history, steps, intervention=intervention)
        return Forecast.of_deciles(output.quantiles.sort(1).values)

    def one_round(history: Tensor, steps: int) -> Forecast:
        scale = Scale.of(history)
        standardised = scale.standardise(history)
        quantiles, dependence = network(standardised, steps)
        if flip:
            mirrored = network(-standardised, steps)
            quantiles = (quantiles - mirrored.quantiles.flip(1)) / 2
            dependence = (dependence + mirrored.dependence) / 2
        return Forecast(scale.restore(quantiles), dependence.double())

    return roll_out(one_round, batch, horizon, config.reach, config.context, rollout)
