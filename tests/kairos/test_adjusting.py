"""The network here has random weights, so what holds is the adjustments' doing."""

import numpy as np
import pytest
from scipy.signal import lfilter

from kairos import Covariates, Forecaster
from kairos.forecasting.adjusting.adjustment import Adjustment
from kairos.forecasting.adjusting.faults import without_faults
from kairos.forecasting.adjusting.walks import walk_deviation
from tests.kairos.tiny import tiny_model

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster(tiny_model(adjustments=True, summary=True, covariates=True, rollout="extend"))


def seasonal(length=1000, period=24, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.5, length)
    return 20 + 5 * np.sin(2 * np.pi * np.arange(length) / period) + noise


def with_value(history, place, value):
    history = history.copy()
    history[place] = value
    return history


@pytest.mark.parametrize("place", [0, 400, -2, -1])
@pytest.mark.parametrize("level", [1, 300])
def test_a_bad_value_is_forecast_as_a_gap(forecaster, place, level):
    histories = [with_value(level * seasonal(), place, bad) for bad in (np.nan, -9999, 1e6, 9.97e36)]
    gap, *others = forecaster.predict(histories, 24, quantiles=[0.01, 0.5])
    np.testing.assert_allclose(others, [gap] * 3, atol=1e-3 * level)


def test_repeated_and_mixed_codes_are_gaps_and_the_input_is_kept():
    history = with_value(with_value(seasonal(), [5, 6, 7, 500], -999), [80, -1], 9.97e36)
    assert np.flatnonzero(np.isnan(without_faults(history, 2048))).tolist() == [5, 6, 7, 80, 500, 999]
    assert np.isfinite(history).all()


def test_a_few_enormous_points_are_gaps_and_recurring_spikes_are_not():
    few = with_value(seasonal(), [80, 500, 900], [1e4, 2e4, -5e3])
    assert np.flatnonzero(np.isnan(without_faults(few, 2048))).tolist() == [80, 500, 900]
    for spiky in (with_value(seasonal(), [80, 500], 200), with_value(seasonal(), slice(9, None, 99), 1e4)):
        np.testing.assert_array_equal(without_faults(spiky, 2048), spiky)


def test_a_bad_value_beside_covariates_is_a_gap_and_the_only_holiday_is_not(forecaster):
    driver = np.random.default_rng(0).normal(size=520)
    history, holiday = 50 + driver[:500] + 0.02 * seasonal(500), np.arange(520) % 300 == 210
    histories = [with_value(history, 333, bad) for bad in (np.nan, -9999, 500)]
    gap, *others = forecaster.predict(histories, 20, covariates=[Covariates(np.stack([driver, holiday]))] * 3)
    np.testing.assert_allclose(others, [gap] * 2, atol=1e-3)
    closed = with_value(history, 210, 0)
    assert np.isnan(without_faults(closed, 2048, driver[None])[210])
    assert without_faults(closed, 2048, np.stack([driver, holiday]))[210] == 0


@pytest.mark.parametrize("length", [30, 100, 1000])
def test_noise_walks_rain_and_rare_demand_are_left_alone(length):
    random, changed = np.random.default_rng(length), 0
    for _ in range(50):
        noise, rare = random.normal(size=length), random.random(length) < 0.1
        rain, demand = rare * random.gamma(0.6, 9, length), rare * random.integers(1, 40, length) * 1.0
        for history in (noise, noise.cumsum(), rain, demand):
            changed += not np.array_equal(Adjustment.of(without_faults(history, 2048)).history, history)
    assert changed <= 2


@pytest.mark.parametrize(("period", "age", "rise"), [(24, 24, 30), (7, 10, -60), (96, 48, 500)])
def test_earlier_points_are_moved_to_a_new_level(period, age, rise):
    history = seasonal(period=period)
    adjustment = Adjustment.of(history + rise * (np.arange(1000) >= 1000 - age))
    assert (adjustment.shift.age, adjustment.shift.size) == (age, pytest.approx(rise, abs=1))


def test_the_band_holds_the_old_level_only_while_the_new_one_is_young(forecaster):
    noise = np.random.default_rng(0).normal(size=200)
    young, old = forecaster.predict([np.r_[[100] * (200 - age), [50] * age] + noise for age in (3, 40)], 20)
    np.testing.assert_allclose([young[0], young[4], old[0], old[4], old[8]], 50, atol=5)
    np.testing.assert_allclose(young[8], 100, atol=5)


@pytest.mark.parametrize("noise", [0, 1, 500])
def test_a_far_level_long_ago_is_forgotten(forecaster, noise):
    old = np.random.default_rng(0).normal(10_000, noise, 700)
    whole, recent = forecaster.predict([np.r_[old, seasonal(500)], seasonal(500)], 24)
    np.testing.assert_allclose(whole, recent, atol=1e-3)


CURVES = {
    "line": (lambda t: 3 - 2 * t, 1000),
    "short line": (lambda t: 1e9 + t, 12),
    "decay": (lambda t: 1000 * np.exp(-t / 80), 300),
    "sine": (lambda t: np.sin(2 * np.pi * t / 100), 600),
    "sine and slope": (lambda t: np.sin(2 * np.pi * t / 151.3) + t / 400, 1000),
}


@pytest.mark.parametrize(("curve", "length"), CURVES.values(), ids=CURVES)
def test_an_exact_curve_is_continued(forecaster, curve, length):
    history, future = np.split(curve(np.arange(length * 3 // 2, dtype=float)), [length])
    forecast = forecaster.predict([history], len(future))[0]
    np.testing.assert_allclose(forecast, [future] * 9, atol=0.01 * np.ptp(future))


def test_a_final_gap_is_forecast_through_without_changing_its_neighbours(forecaster):
    history, other = seasonal(), seasonal(800, seed=1)
    late, neighbour = forecaster.predict([np.r_[history, np.full(300, np.nan)], other], 10)
    np.testing.assert_allclose(late, forecaster.predict([history], 310)[0, :, 300:], atol=1e-3)
    np.testing.assert_allclose(neighbour, forecaster.predict([other], 10)[0], atol=1e-3)


@pytest.mark.parametrize(("length", "horizon"), [(50, 96), (1000, 300)])
def test_a_random_walks_band_grows_as_its_spread_does(forecaster, length, horizon):
    walks = 7 * np.random.default_rng(0).normal(size=(20, length)).cumsum(1) - 1000
    low, high = forecaster.predict(walks, horizon, quantiles=[0.1, 0.9]).transpose(1, 0, 2)
    assert (np.median(high - low, axis=0) > 0.8 * 2.56 * 7 * np.arange(1, horizon + 1) ** 0.5).all()


def test_only_a_walk_passes_for_one():
    noise = np.random.default_rng(0).normal(size=2000)
    assert walk_deviation(3 * noise.cumsum()) == pytest.approx(3, rel=0.1)
    returning, jumping = lfilter([1], [1, -0.9], noise), (noise * (np.abs(noise) > 2)).cumsum()
    for other in (noise, returning, jumping, (noise + 0.5).cumsum(), noise.cumsum() + seasonal(2000)):
        assert walk_deviation(other) is None


def test_dense_gaps_are_bridged_and_a_long_one_is_not():
    history = with_value(with_value(seasonal(1001), slice(1, None, 2), np.nan), slice(101, 200), np.nan)
    adjustment = Adjustment.of(history)
    assert np.flatnonzero(np.isnan(adjustment.history)).tolist() == list(range(101, 200))
    assert np.nanmean(np.abs(adjustment.history - seasonal(1001))) < 0.4


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_short_flat_and_odd_histories_give_sorted_finite_outputs(forecaster, scale):
    step, nan = np.r_[np.zeros(50), np.ones(50)], np.nan
    histories = [
        [1],
        [1, nan, nan],
        [1, 2],
        np.ones(200),
        step,
        step[:53],
        np.eye(99)[98],
        2.0 ** np.arange(99),
    ]
    found = forecaster.predict([scale * np.array(x) for x in histories], 140, quantiles=[0.01, 0.5, 0.99])
    totals = forecaster.predict([scale * np.array(x) for x in histories], 140, mean=True, total=True)
    assert np.isfinite(found).all()
    assert np.isfinite(totals).all()
    assert (np.diff(found, axis=1) >= 0).all()
