import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from kairos import QUANTILES, Forecaster, KairosConfig, KairosModel, UserError
from kairos.forecasting.distribution import LEVELS, Forecast, with_deciles
from kairos.forecasting.outputs import Outputs
from kairos.forecasting.threads import threads_for
from tests.kairos.tiny import tiny_model, wave

NO_FLOOR = np.array([-np.inf])


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster(tiny_model())


def forecast_of(distribution, steps=1, dependence=0.0):
    quantiles = torch.tensor(distribution.ppf(LEVELS))[None, :, None].repeat(1, 1, steps)
    return Forecast(quantiles, torch.zeros(1, steps), torch.full((1, steps), dependence))


def test_nine_deciles_of_a_logistic_distribution_give_all_its_quantiles():
    levels, logistic = (0.99, 0.01, 0.033, 0.5, 0.77), stats.logistic(3, 2)
    forecast = Forecast.of_deciles(torch.tensor(logistic.ppf(QUANTILES))[None, :, None])
    np.testing.assert_allclose(Outputs(levels).of(forecast, NO_FLOOR).ravel(), logistic.ppf(levels))


@pytest.mark.parametrize(
    "distribution", [stats.norm(5, 2), stats.expon(), stats.lognorm(0.8), stats.gamma(0.4)]
)
def test_the_mean_is_the_distributions(distribution):
    found = Outputs((), mean=True).of(forecast_of(distribution), NO_FLOOR)
    assert found.item() == pytest.approx(distribution.mean(), rel=0.015)


@pytest.mark.parametrize("correlation", [0, 0.2, 1])
@pytest.mark.parametrize("step", [stats.norm(1e9, 2), stats.gamma(2)])
def test_a_total_covers_simulated_sums(step, correlation):
    random, levels = np.random.default_rng(0), (0.1, 0.5, 0.9)
    common, own = random.normal(size=(4000, 1)), random.normal(size=(4000, 28))
    sums = step.ppf(stats.norm.cdf(correlation**0.5 * common + (1 - correlation) ** 0.5 * own)).sum(1)
    totals = Outputs(levels, total=True).of(forecast_of(step, 28, correlation), NO_FLOOR)
    np.testing.assert_allclose((sums < totals[0]).mean(1), levels, atol=0.03)


def test_other_outputs_leave_the_deciles_as_they_are(forecaster):
    histories = [wave(300), np.abs(wave(40)), np.full(9, 7.0)]
    deciles = forecaster.predict(histories, 150)
    found = forecaster.predict(histories, 150, quantiles=[0.01, 0.1 + 0.2, 0.35, 0.9, 0.99], mean=True)
    np.testing.assert_array_equal(found[:, [1, 3]], deciles[:, [2, 8]])
    assert (np.diff(found[:, :-1], axis=1) >= 0).all()
    assert found[1].min() >= 0
    assert (found[2] == 7).all()
    totals = forecaster.predict(histories, 150, mean=True, total=True)
    np.testing.assert_allclose(totals[:, -1, 0], found[:, -1].sum(1))
    assert (totals[2] == 7 * 150).all()


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_total_of_one_step_is_that_step_at_any_scale(forecaster, scale):
    step, total = (forecaster.predict([scale * wave(99)], 1, mean=True, total=t) for t in (False, True))
    np.testing.assert_allclose(total, step, rtol=1e-6)


def test_a_frame_of_totals_has_a_row_per_series_at_the_last_stamp(forecaster):
    frame = pd.DataFrame({"a": wave(30), "b": wave(30, 1)}, pd.date_range("2024-01-01", periods=30))
    options = {"quantiles": [0.975], "mean": True, "total": True}
    found = forecaster.predict_df(frame, 5, **options)
    assert list(found) == ["variate", "timestamp", "0.975", "mean"]
    assert list(found.timestamp) == [pd.Timestamp("2024-02-04")] * 2
    expected = forecaster.predict([frame.a, frame.b], 5, **options)[..., 0]
    np.testing.assert_allclose(found[["0.975", "mean"]], expected, rtol=1e-4)


@pytest.mark.parametrize("levels", [[0.001], [95], [np.nan], [], [0.5, 0.5], 0.5, ["low"]])
def test_bad_levels_are_refused(forecaster, levels):
    with pytest.raises(UserError, match="quantile"):
        forecaster.predict([wave(20)], 2, quantiles=levels)


def test_tails_follow_new_deciles_and_vanish_with_their_band():
    old = forecast_of(stats.norm(), 2).quantiles
    new = with_deciles(old, old[:, 3:-3] * torch.tensor([0.5, 0]) + 4)
    np.testing.assert_allclose(new, old * torch.tensor([0.5, 0]) + 4)


@pytest.mark.parametrize(("preset", "series", "threads"), [("nano", 64, 1), ("mini", 1, 1), ("mini", 64, 4)])
def test_threads_follow_the_work_and_are_given_back(preset, series, threads):
    with torch.device("meta"):
        model = KairosModel(KairosConfig.preset(preset))
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with threads_for(model, series, model.config.context):
            assert torch.get_num_threads() == threads
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
