import numpy as np
import pytest
import torch
from scipy import stats

from kairos.forecasting.distribution import LEVELS, Forecast
from kairos.forecasting.rollout import roll_out

BANDS = {
    "noise": lambda step: np.ones(len(step)),
    "walk": np.sqrt,
    "season": lambda step: 2 + np.sin(2 * np.pi * step / 168),
}


@pytest.mark.parametrize("band", BANDS.values(), ids=BANDS)
def test_an_extended_band_goes_on_as_it_began_around_the_rolled_out_median(band):
    def quantiles(last, steps):
        step = np.arange(1, steps + 1)
        return torch.tensor(last + step + stats.norm.ppf(LEVELS)[:, None] * band(step))[None]

    def one_round(history, steps):
        return Forecast(quantiles(history[0, -1].item(), steps), *torch.zeros(2, 1, steps))

    found = roll_out(one_round, torch.zeros(1, 10).double(), 3000, 768, 1000, "extend").quantiles
    median = torch.arange(1, 3001)
    np.testing.assert_allclose(found - median, quantiles(0, 3000) - median, rtol=0.1, atol=1e-6)


def test_a_band_that_narrows_late_in_the_round_goes_on_without_a_step():
    def one_round(history, steps):
        widths = np.minimum(1, 2.5 - np.arange(steps) / 400)
        return Forecast(
            torch.tensor(stats.norm.ppf(LEVELS)[:, None] * widths)[None], *torch.zeros(2, 1, steps)
        )

    highest = roll_out(one_round, torch.zeros(1, 10).double(), 2000, 768, 1000, "extend").quantiles[0, -1]
    assert highest.log().diff().abs().max() < 0.01
