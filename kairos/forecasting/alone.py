"""Forecasts of a batch from its own values: standardise, and run the network round by round."""

from torch import Tensor

from kairos.config import Rollout
from kairos.distribution import Forecast, with_tails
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
        deciles = output.quantiles.sort(1).values
        if output.beyond is None:
            return Forecast.of_deciles(deciles)
        tails, lean, dependence = output.beyond
        return Forecast(with_tails(deciles, tails), lean, dependence)

    def one_round(history: Tensor, steps: int) -> Forecast:
        scale = Scale.of(history)
        standardised = scale.standardise(history)
        quantiles, lean, dependence = network(standardised, steps)
        if flip:
            mirrored = network(-standardised, steps)
            quantiles = (quantiles - mirrored.quantiles.flip(1)) / 2
            lean, dependence = (lean - mirrored.lean) / 2, (dependence + mirrored.dependence) / 2
        return Forecast(scale.restore(quantiles), lean.double(), dependence.double())

    return roll_out(one_round, batch, horizon, config.reach, config.context, rollout)
