"""Each family against the statistics that it claims, with its other parts turned off."""

import numpy as np
import pytest
from scipy import signal, stats

import synth
from synth.dice import Dice
from synth.families.seasonal_arima import SeasonalArimaRanges, _seasonal_arma
from synth.processes import arma, long_memory, revert

TINY = 1e-6


def draw(family, count, length, off="", **ranges):
    ranges |= {f"{name}_probability": 0 for name in off.split()}
    draws = synth.draw(family, count, length, seed=0, ranges=ranges)
    return draws.values.astype(np.float64), draws.parameters


def autocorrelation(values, lag):
    centred = values - values.mean(axis=1, keepdims=True)
    return (centred[:, lag:] * centred[:, :-lag]).mean() / centred.var()


def shortest_period(series):
    return next(lag for lag in range(1, len(series)) if np.allclose(series[lag:], series[:-lag], atol=1e-4))


def test_arma_equals_scipys_filter():
    shocks = np.random.default_rng(0).normal(size=(2, 300)).astype(np.float32)
    expected = signal.lfilter([1, 0.4], np.poly([0.9, -0.5]), shocks)
    np.testing.assert_allclose(arma(shocks, 0.9, -0.5, 0.4), expected, atol=1e-5)


def test_reverting_noise_is_stationary_from_its_first_point():
    values = revert(Dice(0, "", np.arange(8000)).noise("x", 30), np.full((8000, 1), 10, np.float32))
    np.testing.assert_allclose(values.var(axis=0), 1, atol=0.06)
    assert (values[:, 0] * values[:, 10]).mean() == pytest.approx(np.exp(-1), abs=0.04)


@pytest.mark.parametrize("shape", ["smooth", "spiky", "plateau", "arch"])
def test_a_composite_cycle_spans_0_to_1_at_its_recorded_period(shape):
    values, drawn = draw("composite", 20, 800, "second trend noise", shapes=shape, seasonal_probability=1)
    assert [shortest_period(series) for series in values] == drawn["period"].tolist()
    np.testing.assert_allclose(values.min(axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(values.max(axis=1), 1, atol=1e-6)


def test_a_second_seasonality_repeats_weekly():
    values, _ = draw(
        "composite", 9, 600, "trend noise", periods=24, seasonal_probability=1, second_probability=1
    )
    assert {shortest_period(series) for series in values} == {168}


def test_composite_noise_has_its_recorded_deviation():
    values, drawn = draw("composite", 20, 4096, "second trend", periods=24, seasonal_probability=1)
    np.testing.assert_allclose(
        (values[:, 24:] - values[:, :-24]).std(axis=1), 2**0.5 * drawn["noise"], rtol=0.06
    )


def test_composite_trends_are_lines_exponentials_and_integrated_arma():
    values, drawn = draw("composite", 60, 4096, "seasonal noise")
    np.testing.assert_allclose(values.std(axis=1), drawn["trend_size"], rtol=1e-3)
    assert set(drawn["trend"]) == {"linear", "exponential", "arima"}
    x = np.arange(4096) / 4096
    for i, series in enumerate(values):
        if drawn["trend"][i] == "arima":
            ar, ma = drawn["ar"][i], drawn["ma"][i]
            expected = (1 + ar * ma) * (ar + ma) / (1 + 2 * ar * ma + ma**2)
            assert autocorrelation(np.diff(series)[None], 1) == pytest.approx(expected, abs=0.06)
        else:
            curve = x if drawn["trend"][i] == "linear" else np.exp(drawn["exponent"][i] * x)
            assert abs(np.corrcoef(series, curve)[0, 1]) > 0.99999


def test_industrial_pulses_are_trapezoids_of_their_recorded_size():
    values, drawn = draw("industrial", 40, 1300, "noise")
    assert 0 < drawn["down"].sum() < 40
    for i, series in enumerate(values):
        assert shortest_period(series) == drawn["period"][i]
        height = -drawn["height"][i] if drawn["down"][i] else drawn["height"][i]
        pulse = np.roll((series[: drawn["period"][i]] - drawn["baseline"][i]) / height, drawn["phase"][i])
        assert np.array_equal(np.flatnonzero(pulse > 1e-4), np.arange(drawn["width"][i]))
        assert pulse.max() == pytest.approx(1, abs=1e-5)
        bends = np.diff(np.r_[0, pulse[: drawn["width"][i] + 1]], 2)
        assert bends.max() < 1e-4
        assert (bends < -1e-4).sum() <= 2


def test_industrial_noise_is_relative_to_the_pulse():
    noisy, drawn = draw("industrial", 20, 4096)
    clean, _ = draw("industrial", 20, 4096, "noise")
    np.testing.assert_allclose((noisy - clean).std(axis=1), drawn["noise"] * drawn["height"], rtol=0.05)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("kind", ["periodic", "periodic*rbf", "rbf", "matern", "constant"])
def test_gaussian_process_covariance_is_the_exact_kernel(kind, linear):
    ranges = {"terms": 1, "kernels": kind, "periods": 7, "smoothness": 0.8, "weight": 1, "noise": 0.5}
    ranges |= {"scale": 0.2, "periodic_scale": 0.2, "linear_probability": linear, "noise_probability": 1}
    values, drawn = draw("gaussian_process", 3000, 30, **ranges)
    lag = abs(np.subtract.outer(np.arange(30), np.arange(30)))
    periodic, rbf = np.exp(-2 * np.sin(np.pi * lag / 7) ** 2 / 0.8**2), np.exp(-0.5 * (lag / 6) ** 2)
    exact = {"periodic": periodic, "periodic*rbf": periodic * rbf, "rbf": rbf, "matern": np.exp(-lag / 6)}
    lines = np.ones((3000, 30))
    if linear or kind == "constant":
        lines = 2 * (np.arange(30) / 30 - drawn["term1_origin"][:, None])
    exact = exact.get(kind, 1) * lines[:, :, None] * lines[:, None, :] + 0.25 * np.eye(30)
    # Whitened by its own exact covariance, every draw must be white noise.
    white = np.linalg.solve(np.linalg.cholesky(exact), values[..., None])[..., 0]
    np.testing.assert_allclose(white.T @ white / 3000, np.eye(30), atol=0.1)
    assert white.var() == pytest.approx(1, abs=0.02)
    assert abs(stats.kurtosis(white.ravel())) < 0.07


@pytest.mark.parametrize("kind", ["periodic", "periodic*rbf"])
def test_long_gaussian_processes_follow_their_kernel_at_every_lag(kind):
    ranges = {
        "terms": 1,
        "kernels": kind,
        "periods": 96,
        "smoothness": 0.4,
        "periodic_scale": 0.2,
        "weight": 1,
    }
    values, _ = draw("gaussian_process", 1000, 1024, "linear noise", **ranges)
    lags = np.arange(1000)
    exact = np.exp(-2 * np.sin(np.pi * lags / 96) ** 2 / 0.4**2)
    if kind == "periodic*rbf":
        exact *= np.exp(-0.5 * (lags / 204.8) ** 2)
    measured = [(values[:, lag : lag + 24] * values[:, :24]).mean() for lag in lags]
    np.testing.assert_allclose(measured, exact, atol=0.07)


def test_gaussian_process_terms_are_independent_and_add():
    values, _ = draw(
        "gaussian_process", 1000, 40, "linear noise", terms=3, kernels="matern", weight=1, scale=0.02
    )
    assert values.var() == pytest.approx(3, rel=0.04)


def test_the_recorded_seasonal_arma_polynomials_whiten_the_series():
    dice, period = Dice(0, "", np.arange(12)), np.full((12, 1), 12)
    ranges = SeasonalArimaRanges(seasonal_memory=(3, 30), seasonal_ratio=(1, 2))
    values = _seasonal_arma(dice, "", 20_000, ranges, period, np.full((12, 1), 2.0))
    shocks = dice.noise("shocks", 20_000)
    for i, series in enumerate(values):
        drawn = {name: column[i] for name, column in dice.parameters.items()}
        ar = np.convolve(
            np.poly([drawn["root"], drawn["second_root"]]), [1, *[0] * 11, -drawn["seasonal_ar"]]
        )
        ma = np.convolve([1, drawn["ma"]], [1, *[0] * 11, drawn["seasonal_ma"]])
        assert np.corrcoef(signal.lfilter(ar, ma, series)[5000:], shocks[i, 5000:])[0, 1] > 0.9999


def test_seasonal_arima_is_as_seasonal_and_as_smooth_in_its_first_cycle_as_later():
    ranges = {"periods": [(24, 1)], "depth": TINY, "memory": 0.1, "seasonal_memory": 500, "seasonal_ratio": 3}
    values, _ = draw("seasonal_arima", 1000, 960, "noise integrated", offset=0, **ranges)
    assert autocorrelation(values, 24) == pytest.approx(0.9, abs=0.04)  # ratio^2 / (1 + ratio^2)
    assert values[:, :24].var() == pytest.approx(values[:, -24:].var(), rel=0.08)
    jumps = np.diff(values).std(axis=0)
    assert jumps[23] == pytest.approx(jumps.mean(), rel=0.12)


def test_the_envelope_repeats_at_the_outer_period():
    values, _ = draw("seasonal_arima", 50, 4096, "integrated", periods=[(24, 168)], depth=0.4, offset=5)
    assert autocorrelation(values, 168) > autocorrelation(values, 72) + 0.4


def test_seasonal_arima_noise_grows_with_the_level():
    ranges = {"depth": TINY, "offset": 0, "coupling": 0.5, "noise": 0.2, "noise_probability": 1}
    noisy, _ = draw("seasonal_arima", 20, 2000, "heavy_tail", **ranges)
    clean, _ = draw("seasonal_arima", 20, 2000, "noise", **ranges)
    assert ((noisy - clean) / np.exp(0.5 * clean)).std() == pytest.approx(0.2, rel=0.02)


FLAT_RATE = {"seasonality": TINY, "drift": TINY, "dispersion": TINY}


@pytest.mark.parametrize("rate", [0.3, 8, 29, 31, 5000])
def test_counts_at_a_flat_rate_are_poisson(rate):
    values, _ = draw("intermittent", 50, 4000, "demand outage", rate=rate, **FLAT_RATE)
    counts, frequencies = np.unique(values, return_counts=True)
    assert np.array_equal(counts, counts.round())
    np.testing.assert_allclose(
        frequencies.cumsum() / values.size, stats.poisson.cdf(counts, rate), atol=0.004
    )


def test_dispersion_widens_counts_and_keeps_their_mean():
    values, _ = draw("intermittent", 50, 4000, "demand outage", rate=10, **FLAT_RATE | {"dispersion": 0.5})
    assert values.mean() == pytest.approx(10, rel=0.01)
    assert values.var() == pytest.approx(10 + 100 * np.expm1(0.25), rel=0.03)


def test_demand_has_its_recorded_share_of_zeros_and_size():
    values, drawn = draw("intermittent", 30, 8000, "outage", demand_probability=1, **FLAT_RATE)
    np.testing.assert_allclose((values == 0).mean(axis=1), drawn["zero_share"], atol=0.02)
    np.testing.assert_allclose(values.sum(axis=1) / (values > 0).sum(axis=1), 1 + drawn["size"], rtol=0.1)


def test_outages_are_long_runs_of_zeros():
    values, _ = draw("intermittent", 100, 4096, "demand", rate=100, outage_probability=1, **FLAT_RATE)
    assert (values == 0).mean() == pytest.approx(1 / 7, abs=0.03)
    assert autocorrelation(1.0 * (values == 0), 1) > 0.98


@pytest.mark.parametrize(("kind", "differences"), [("shifts", 1), ("trend_breaks", 2)])
def test_levels_and_slopes_change_once_in_their_duration(kind, differences):
    values, _ = draw("regimes", 100, 1000, "seasonal burst", kinds=kind, duration=50, noise=TINY)
    assert (abs(np.diff(values, differences)) > 5e-5).mean() == pytest.approx(1 / 50, rel=0.08)


def test_a_switching_series_returns_to_its_few_states():
    values, drawn = draw("regimes", 20, 4096, "seasonal burst", kinds="switching", duration=30, noise=TINY)
    assert np.array_equal(1 + (np.diff(np.sort(values)) > 1e-4).sum(axis=1), drawn["states"])


def test_random_walks_have_uncorrelated_steps_of_clustered_size():
    ranges = {"kinds": "random_walk", "noise": TINY, "volatility": 0.7, "duration": 100}
    moves = np.diff(draw("regimes", 30, 4096, "seasonal burst heavy_tail", **ranges)[0])
    assert abs(autocorrelation(moves, 1)) < 0.03
    assert autocorrelation(abs(moves), 5) > 0.2


def test_bursts_add_their_height_times_their_memory_once_in_a_gap():
    ranges = {"kinds": "steady", "noise": TINY, "burst": 2, "burst_gap": 100, "burst_memory": 5}
    values, _ = draw("regimes", 100, 4096, "seasonal", **ranges)
    assert values.mean() == pytest.approx(2 / 100 / (1 - np.exp(-1 / 5)), rel=0.07)
    assert values.min() > -1e-3


@pytest.mark.parametrize("length", [20, 128, 4096])
def test_growth_and_its_walk_have_their_size_at_any_length(length):
    ranges = {"curves": "exponential", "growth": 1, "walk": 0.2, "drift": TINY, "noise": TINY, "periods": 1}
    values, _ = draw("growth", 500, length, "decline recession heavy_tail", **ranges)
    assert values.min() > 0
    growth = np.log(values[:, -1] / values[:, 0])
    assert growth.mean() == pytest.approx(1 - 1 / length, abs=0.03)
    assert growth.std() == pytest.approx(0.2, rel=0.15)


def test_growth_curves_have_their_shapes():
    values, drawn = draw("growth", 70, 50, "decline recession", walk=TINY, drift=TINY, noise=TINY, periods=1)
    assert len(set(drawn["curve"])) == 5
    for series, curve in zip(values, drawn["curve"], strict=True):
        slopes = np.diff(series)
        steepest = slopes.argmax()
        assert {
            "linear": np.allclose(slopes, slopes.mean(), rtol=0.01),
            "exponential": np.allclose(slopes / series[1:], slopes[0] / series[1], rtol=0.01),
            "logistic": 10 < steepest < 42 and slopes.min() > -1e-5 * series.max(),
            "damped": steepest == 0 and slopes[-1] < slopes[0] / 5,
            "rise_and_fall": 10 < series.argmax() < 42,
        }[curve]


QUIET = "night_zero trend shift wander spike heavy_tail"
STILL = dict.fromkeys(["day_variation", "yearly", "weather", "noise"], TINY) | {
    "shape_variation": 0,
    "holidays": 0,
}


@pytest.mark.parametrize("period", [24, 96, 288])
@pytest.mark.parametrize("weekly", [False, True])
def test_calendar_series_repeat_daily_or_weekly(period, weekly):
    values, _ = draw("calendar", 5, 16 * period, QUIET, periods=period, weekly_probability=weekly, **STILL)
    assert {shortest_period(series) for series in values} == {7 * period if weekly else period}


def test_sundays_have_the_weekend_level():
    values, drawn = draw(
        "calendar", 300, 7, QUIET, periods=1, weekly_probability=1, weekend_level=0.3, **STILL
    )
    weeks = np.array([np.roll(*each) for each in zip(values, drawn["phase"], strict=True)])
    activity = (weeks - drawn["base"][:, None]).mean(axis=0)
    np.testing.assert_allclose(activity[[0, 1, 2, 3, 4, 6]], [1, 1, 1, 1, 1, 0.3], rtol=0.03)


def test_night_zeros_are_exact_whatever_the_noise():
    values, drawn = draw("calendar", 50, 2400, periods=24, shapes="arch", night_zero_probability=1)
    hours = (np.arange(2400) + drawn["phase"][:, None]) % 24
    assert values.min() == 0
    assert not values[(hours < 3) | (hours > 21)].any()
    assert (values[hours == 12] > 0).mean() > 0.97


def test_default_calendar_series_range_from_clockwork_to_barely_seasonal():
    values, _ = draw("calendar", 300, 2048, periods=24)
    weekly = [autocorrelation(series[None], 168) for series in values]
    assert np.quantile(weekly, 0.05) < 0.4
    assert np.quantile(weekly, 0.95) > 0.95


def test_long_memory_has_variance_1_and_decays_more_slowly_than_any_one_ar1():
    one = np.ones((600, 1), np.float32)
    values = long_memory(Dice(0, "", np.arange(600)), "x", one, 1000 * one, 0 * one, 400)
    near, far = ((values[:, lag:] * values[:, :-lag]).mean() for lag in (10, 100))
    assert values.var() == pytest.approx(1, abs=0.08)
    assert far > 10 * near**10


@pytest.mark.parametrize(("frequency", "period"), [("h", 24), ("15min", 96), ("D", 365), ("M", 12)])
def test_temperature_repeats_with_the_day_or_else_the_year(frequency, period):
    values, drawn = draw("weather", 20, 10 * period + 500, kinds="temperature", frequencies=frequency)
    changes = values[:, period // 4 :] - values[:, : -(period // 4)]
    assert set(drawn["period"]) == {period}
    assert autocorrelation(changes, period) > 0.4
    assert autocorrelation(changes, period // 2) < -0.3


def test_the_sun_sets_and_most_hours_are_dry():
    sunshine, rain = (
        draw("weather", 20, 8766, kinds=kind, frequencies="h")[0] for kind in ("sunshine", "rain")
    )
    assert (sunshine == 0).mean() == pytest.approx(0.5, abs=0.03)
    assert 0.65 < (rain == 0).mean() < 0.95


def test_a_job_shows_at_its_interval_and_only_if_it_is_asked_for():
    def at_the_interval(chance):
        values, _ = draw(
            "telemetry", 60, 1500, "odd burst", periods=1, job_periods=37, job_probability=chance
        )
        return autocorrelation(stats.zscore(np.diff(values), axis=1), 37)

    assert at_the_interval(1) > 0.4
    assert abs(at_the_interval(0)) < 0.05


def test_a_year_of_weeks_slips_by_a_week_in_five_and_a_half_years():
    quiet = {"wander": TINY, "noise": TINY, "yearly_probability": 1}
    values, _ = draw("business", 30, 3000, "trend count promotion", frequencies="W", **quiet)
    changes = stats.zscore(np.diff(np.log(values)), axis=1)
    assert max(range(560, 590), key=lambda lag: autocorrelation(changes, lag)) == round(11 * 365.25 / 7)


def test_counted_sales_are_whole_numbers_with_a_weekly_pattern():
    values, _ = draw("sales", 40, 700, frequencies="D", count_probability=1, rate=50)
    assert (values == values.round()).all()
    assert autocorrelation(stats.zscore(np.diff(values), axis=1), 7) > 0.2


def test_a_walks_changes_grow_with_the_root_of_the_lag_and_it_spans_its_growth():
    values, drawn = draw("walks", 100, 4000, "seasonal noise", drift=TINY)
    logs = np.log(values)
    near, far = (((logs[:, lag:] - logs[:, :-lag]) ** 2).mean(1) for lag in (25, 100))
    assert np.median(far / near) == pytest.approx(4, rel=0.1)
    np.testing.assert_allclose(np.ptp(logs, axis=1), drawn["growth"], rtol=1e-3)
