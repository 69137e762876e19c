"""What the rules propose. The network here has random weights, so what holds is the adjustments' doing."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from corpus.build.sentinels import find_sentinels
from corpus.packed import Packed
from kairos import QUANTILES, Covariates, Forecaster
from kairos.forecasting.adjusting.adjust import adjusted, likeliest
from kairos.forecasting.adjusting.variants import Variant
from kairos.forecasting.distribution import mixture
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from tests.kairos.tiny import tiny_model

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # of earlier tests' files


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


def variants(history, *rows, categorical=False):
    covariates = (np.array(rows, float), np.full(len(rows), categorical)) if rows else None
    return adjusted([Variant(0, np.array(history, float), np.arange(20), covariates)], 2048)[0]


@pytest.mark.parametrize("place", [0, 400, -2, -1])
@pytest.mark.parametrize("level", [1, 300])
def test_a_bad_value_is_forecast_as_a_gap(forecaster, place, level):
    histories = [with_value(level * seasonal(), place, bad) for bad in (np.nan, -9999, 1e6, 9.97e36)]
    gap, *others = forecaster.predict(histories, 24, quantiles=[0.01, 0.5])
    np.testing.assert_allclose(others, [gap] * 3, atol=1e-3 * level)


@pytest.mark.parametrize(
    ("history", "gaps"),
    [
        (with_value(with_value(seasonal(), [5, 6, 500], -999), [80, -1], 9.96921e36), [5, 6, 80, 500, 999]),
        (with_value(seasonal(), [7, 90], 999.9), [7, 90]),
        (with_value(seasonal(), 7, 999), [7]),
        (with_value(seasonal(), [7, 90], 999), []),
        (with_value(seasonal(), [7, 90, 500], 9999), [7, 90, 500]),
        (with_value(seasonal(), [7, 107, 207], 9999), []),
        (with_value(seasonal(), slice(-50, None), 9999), []),
        (np.r_[[12000.0] * 200, [32767] * 120], []),
        (np.r_[[-40.0] * 200, [-99] * 120], []),
        (np.r_[[899.0] * 200, [999] * 120], []),
        (np.r_[[99.9] * 200, [999] * 120], []),
        (np.r_[[99.9] * 200, [999.9] * 120], []),
        (np.r_[[-899.0] * 200, [-999] * 120], []),
        (np.resize([2000] * 8 + [1.5] * 16, 720), []),
        (with_value(seasonal(), [80, 500, 900], [1e5, 2e5, 1.5e5]), []),
    ],
)
def test_the_build_and_the_forecaster_remove_codes_and_no_value_that_recurs(history, gaps):
    before = history.copy()
    built = find_sentinels(Packed.of([history.astype(np.float32)]), np.array([True])).cleaned.values
    for cleaned in (built, *(variant.history for variant in variants(history) if variant.weight)):
        assert np.flatnonzero(np.isnan(cleaned)).tolist() == gaps
    np.testing.assert_array_equal(history, before)


def test_a_bad_value_beside_covariates_is_a_gap_and_the_only_holiday_is_not(forecaster):
    driver = np.random.default_rng(0).normal(size=520)
    history, holiday = 50 + driver[:500] + 0.02 * seasonal(500), np.arange(520) % 300 == 210
    histories = [with_value(history, 333, bad) for bad in (np.nan, -9999, 500)]
    gap, *others = forecaster.predict(histories, 20, covariates=[Covariates(np.stack([driver, holiday]))] * 3)
    np.testing.assert_allclose(others, [gap] * 2, atol=1e-3)
    promoted, label = with_value(history, 210, 500), with_value(np.arange(520.0) % 3, 210, 1.5)
    assert np.isnan(likeliest(variants(promoted, driver)).history[210])
    assert len(variants(promoted, driver, holiday)) == len(variants(promoted, label, categorical=True)) == 1


def test_a_jump_that_a_known_covariate_made_too_is_left_to_the_regression():
    promotion = np.arange(1020) >= 990
    history = seasonal() + 40 * promotion[:1000]
    assert [len(variants(history, row)) for row in (promotion, np.roll(promotion, 9))] == [1, 3]


@pytest.mark.parametrize("length", [30, 100, 1000])
def test_noise_walks_rain_and_rare_demand_are_left_alone(length):
    random, taken = np.random.default_rng(length), 0
    for _ in range(50):
        noise, rare = random.normal(size=length), random.random(length) < 0.1
        rain, demand = rare * random.gamma(0.6, 9, length), rare * random.integers(1, 40, length) * 1.0
        taken += sum(1 - variants(history)[0].weight for history in (noise, noise.cumsum(), rain, demand))
    assert taken < 1


@pytest.mark.parametrize(("period", "age", "rise"), [(24, 24, 30), (7, 10, -60), (96, 48, 50)])
def test_earlier_points_are_moved_to_a_new_level(period, age, rise):
    history = seasonal(period=period)
    found = likeliest(variants(history + rise * (np.arange(1000) >= 1000 - age)))
    np.testing.assert_allclose(found.history, history + rise, atol=1)


@pytest.mark.parametrize("noise", [0, 1, 500])
def test_a_far_level_long_ago_is_forgotten(forecaster, noise):
    old = np.random.default_rng(0).normal(10_000, noise, 700)
    whole, recent = forecaster.predict([np.r_[old, seasonal(500)], seasonal(500)], 24)
    np.testing.assert_allclose(whole, recent, atol=1e-3)


CURVES = {
    "line": (lambda t: 3 - 2 * t, 1000),
    "line with an offset": (lambda t: 1e9 + t, 120),
    "sine": (lambda t: np.sin(2 * np.pi * t / 100), 600),
    "sine and slope": (lambda t: np.sin(2 * np.pi * t / 151.3) + t / 400, 1000),
}


@pytest.mark.parametrize(("curve", "length"), CURVES.values(), ids=CURVES)
def test_an_exact_curve_is_continued(forecaster, curve, length):
    history, future = np.split(curve(np.arange(length * 3 // 2, dtype=float)), [length])
    forecast = forecaster.predict([history], len(future))[0]
    np.testing.assert_allclose(forecast, [future] * 9, atol=0.01 * np.ptp(future))


def test_growth_that_may_bend_is_no_curve():
    time = np.arange(200.0)
    for history in (np.exp(time / 50), 1 / (1 + np.exp(5 - time / 40)), time**1.2):
        assert len(variants(history)) == 1


def test_only_regular_peaks_are_continued():
    usual = seasonal(156, 7) / 5
    regular = likeliest(variants(with_value(usual, [10, 62, 114], 5000)))
    assert np.flatnonzero(regular.added > 4000).tolist() == [10]
    assert np.flatnonzero(
        likeliest(variants(with_value(usual, [9, 61, 114], 5000))).added > 4000
    ).tolist() == [10]
    assert len(variants(with_value(usual, [10, 62, 114], 5000), np.arange(176) % 52 == 10)) == 1
    for places in ([10, 60, 114], [10, 62], [10, 40, 70]):  # the last has stopped
        assert len(variants(with_value(usual, places, 5000))) == 1


def test_a_final_gap_is_forecast_through_without_changing_its_neighbours(forecaster):
    history, other = seasonal(), seasonal(800, seed=1)
    late, neighbour = forecaster.predict([np.r_[history, np.full(326, np.nan)], other], 10)
    np.testing.assert_allclose(late, forecaster.predict([history], 346)[0, :, 326:336], atol=1e-3)
    np.testing.assert_allclose(neighbour, forecaster.predict([other], 10)[0], atol=1e-3)


def test_dense_gaps_are_bridged_and_a_long_one_is_not():
    history = with_value(with_value(seasonal(1001), slice(1, None, 2), np.nan), slice(101, 200), np.nan)
    bridged = likeliest(variants(history)).history
    assert np.flatnonzero(np.isnan(bridged)).tolist() == list(range(101, 200))
    assert np.nanmean(np.abs(bridged - seasonal(1001))) < 0.4


def test_a_mixture_has_the_quantiles_of_draws_from_its_parts_away_from_where_they_meet():
    normal = torch.special.ndtri(torch.tensor(QUANTILES, dtype=torch.float64))[:, None]
    parts, random = torch.stack([100 + normal, normal]), np.random.default_rng(0)
    for share in (0.01, 0.45, 0.99):
        draws = random.normal(size=100_000) + 100 * (random.random(100_000) < share)
        found = mixture(parts, torch.tensor([share, 1 - share]).double()[:, None, None], QUANTILES)[:, 0]
        np.testing.assert_allclose(found[[0, 1, 7, 8]], np.quantile(draws, [0.1, 0.2, 0.8, 0.9]), atol=4)


def test_notes_say_what_was_done_to_how_many_and_adjusting_can_be_turned_off(forecaster):
    histories, notes = [seasonal(), *(with_value(seasonal(), -9, bad) for bad in (-9999, -999, 1e6))], []
    found = forecaster.predict(histories, 5, notes=notes, ids="abcd")
    assert notes == [
        "codes such as -9999 were read as gaps: 2 series (b, c)",
        "a lone far point was taken for a possible fault: 1 series (d)",
    ]
    plain = Forecaster(tiny_model(summary=True, covariates=True, rollout="extend")).predict(histories, 5)
    np.testing.assert_array_equal(forecaster.predict(histories, 5, adjust=False, notes=notes), plain)
    assert len(notes) == 2
    assert np.abs(found - plain)[1:].max((1, 2)).min() > 5


def test_training_sees_a_history_as_a_forecast_does():
    def loss(history, promotion, adjustments=True):
        flags = with_value(np.zeros(220), promotion, 1)[None], np.zeros(1, bool)
        windows = SimpleNamespace(
            history=history[None], target=seasonal(20)[None], sources={}, covariates={0: flags}, names={}
        )
        model = tiny_model(adjustments=adjustments, covariates=True)
        return Trainer(model, TrainSettings(batch_size=1)).validate([windows])

    spike, gap = (with_value(seasonal(200), 150, value) for value in (1e4, np.nan))
    assert loss(spike, 20) == loss(gap, 20) != loss(spike, 20, adjustments=False)
    assert loss(spike, 150) == loss(spike, 150, adjustments=False) != loss(gap, 150)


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
