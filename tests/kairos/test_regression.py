"""The closed-form fits, on series whose true effects are known."""

import numpy as np
import pytest

from kairos.regression.closures import find_closures
from kairos.regression.columns import Column
from kairos.regression.effects import Design, fit_effect
from kairos.regression.ridge import fit_ridge
from kairos.regression.terms import Term, delayed, smoothed
from kairos.regression.views import METHODS, find_views
from kairos.regression.whitening import Filter, autocorrelation, best_whitening, filled

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # of earlier tests' files
HORIZON = 28
ADDITIVE = [not method.logarithmic for method in METHODS]


def red(random, length, root=0.8):
    """An AR(1) of deviation 1."""
    values = random.normal(size=length)
    for time in range(1, length):
        values[time] = root * values[time - 1] + (1 - root**2) ** 0.5 * values[time]
    return values


def background(random, length):
    return (
        np.resize(random.normal(size=7), length)
        + 0.2 * red(random, length)
        + 0.1 * random.normal(size=length)
    )


def views_of(target, *rows, categorical=()):
    """The views, and the deviation that they are in units of."""
    history, flags = target[:-HORIZON], np.isin(range(len(rows)), categorical)
    deviation = np.nanstd(history)
    return find_views(
        (history - np.nanmean(history)) / deviation, np.array(rows, float), flags, [7], []
    ), deviation


def missed(effect, target, *rows, steps=HORIZON, **options):
    """The share of the true effect's deviation over the horizon that the worse additive view misses."""
    views, deviation = views_of(target, *rows, **options)
    truth = effect[-HORIZON:][:steps]
    return ((views.effects[ADDITIVE, :steps] * deviation - truth).std(1) / truth.std()).max()


def closed_levels(history, rows, categorical):
    columns = [Column(row, flag, ()) for row, flag in zip(rows, categorical, strict=True)]
    return find_closures(history, columns, rows.shape[1] - len(history)).levels


def test_the_plain_filter_subtracts_the_mean_of_each_phase_in_each_block():
    random = np.random.default_rng(0)
    series, observed = random.normal(size=78), random.random(78) > 0.3
    cells = np.array([((time + 2) // 20, (time + 2) % 5) for time in range(78)])  # blocks end with the series
    expected = [
        seen * (value - series[observed & (cells == cell).all(1)].mean()) if seen else 0
        for value, seen, cell in zip(series, observed, cells, strict=True)
    ]
    np.testing.assert_allclose(Filter(observed, 5, 4, 1)(series), expected, atol=1e-6)


def test_whitening_finds_the_season_and_leaves_white_noise():
    random = np.random.default_rng(1)
    series = np.resize(random.normal(size=24), 3000) + red(random, 3000, 0.9)
    whiten = best_whitening(series, np.ones(3000, bool), [5, 24, 168])
    assert whiten.period == 24
    assert whiten.root == pytest.approx(0.9, abs=0.04)
    assert abs(autocorrelation(whiten(series))) < 0.06


def test_whitening_is_the_product_of_its_matrices():
    random = np.random.default_rng(1)
    series = red(random, 240, 0.3) + np.repeat(random.normal(size=10), 24)
    whiten, unit = Filter.whitening(series, np.ones(240, bool), 1, 0.5), np.eye(240)
    root, *parts = whiten._strengths
    assert min(root, *parts) > 0.05
    matrix = unit - root * np.eye(240, k=-1)
    matrix[0, 0] = (1 - root**2) ** 0.5
    for span, part in zip((6, 24), parts, strict=True):
        matrix = (unit - part * np.kron(np.eye(240 // span), np.full((span, span), 1 / span))) @ matrix
    np.testing.assert_allclose(whiten(series), matrix @ (series - series.mean()), atol=1e-5)


def test_averages_are_two_moving_means_in_a_row():
    values = np.random.default_rng(0).normal(size=100)
    for span, found in zip((2, 5, 12), smoothed(values, (2, 5, 12)), strict=True):
        kernel = np.convolve(np.full(span, 1 / span), np.full((span + 1) // 2, 1 / ((span + 1) // 2)))
        np.testing.assert_allclose(found[len(kernel) - 1 :], np.convolve(values, kernel, "valid"), atol=1e-6)


def test_gaps_are_filled_from_the_season():
    series = np.resize([1.0, 5, 2, 9], 400)
    gappy = np.where(np.isin(np.arange(400) // 10, (0, 17, 39)), np.nan, series)
    np.testing.assert_allclose(filled(gappy, 4), series, atol=0.1)


def test_strong_terms_get_least_squares_despite_outliers_and_idle_terms_are_dropped():
    random = np.random.default_rng(2)
    plain = Filter(np.ones(600, bool), 1, 1, 600)
    features = plain(random.normal(size=(8, 600)))
    clean = plain(np.array([0.5, -0.3, 0.7]) @ features[:3] + 0.1 * random.normal(size=600))
    ridge = fit_ridge(
        features,
        clean + 5 * (np.arange(600) % 100 == 0).astype("f"),
        np.array([0, 1, 3, 4, 8]),
        np.full(4, 2.0),
        plain,
    )
    np.testing.assert_allclose(ridge.coefficients[:3], np.linalg.lstsq(features[:3].T, clean)[0], atol=0.015)
    assert not ridge.coefficients[3:].any()
    np.testing.assert_allclose(
        (ridge.root.T @ ridge.root)[:3, :3], np.linalg.inv(features[:3] @ features[:3].T), atol=2e-5
    )


@pytest.mark.parametrize(
    "response",
    [lambda x: -x, lambda x: np.tanh(2 * x), np.abs, lambda x: delayed(x, 9), lambda x: delayed(x, -1)],
    ids=["linear", "saturating", "U-shaped", "lagged", "a step early"],
)
def test_a_drivers_effect_is_recovered_beside_noise_and_gaps(response):
    random = np.random.default_rng(3)
    driver = red(random, 900, 0.6)
    target = background(random, 900) + response(driver)
    recorded = np.where((np.arange(900) % 50 == 3), np.nan, driver)
    target[200:230] = np.nan
    assert missed(response(driver), target, *random.normal(size=(3, 900)), recorded, steps=HORIZON - 1) < 0.25


def test_a_past_covariate_gives_its_effect_for_as_long_as_it_leads():
    random = np.random.default_rng(4)
    driver = red(random, 600, 0.5)
    target, past = background(random, 600) + delayed(driver, 10), np.r_[driver[:-HORIZON], [np.nan] * HORIZON]
    assert missed(delayed(driver, 10), target, past, steps=9) < 0.2
    assert (views_of(target, past)[0].unknown > 0).tolist() == [[False] * 10 + [True] * 18] * len(METHODS)


def test_a_past_covariate_that_only_moves_with_the_target_is_ignored():
    random = np.random.default_rng(5)
    target = background(random, 600)
    assert (
        views_of(target, np.r_[target[:-HORIZON] + 0.05 * random.normal(size=572), [np.nan] * HORIZON])[0]
        is None
    )


def test_the_logarithmic_view_follows_an_effect_that_multiplies():
    random = np.random.default_rng(6)
    promotion = random.random(700) < 0.3
    target = np.exp(0.2 * background(random, 700) + 0.5 * promotion)
    views, _ = views_of(target, promotion)
    for left in views.histories:
        assert abs(np.corrcoef(left, promotion[:-HORIZON])[0, 1]) < 0.1
    assert np.corrcoef(views.effects[-1], promotion[-HORIZON:])[0, 1] > 0.95


def test_each_category_has_its_effect_and_an_unseen_holiday_gets_the_others():
    random = np.random.default_rng(7)
    codes = np.where(np.arange(800) % 11 == 0, random.integers(3, size=800), np.nan)
    codes[-5] = 99
    effect = np.select([codes == 0, codes == 1, codes == 2, codes == 99], [-1, -2, -3, -2.0])
    target = background(random, 800) + effect
    assert missed(effect, target, codes, categorical=[0]) < 0.4
    assert np.flatnonzero(views_of(target, codes, categorical=[0])[0].unknown[0]).tolist() == [HORIZON - 5]


def test_one_cause_is_found_among_more_covariates_than_points():
    random = np.random.default_rng(8)
    rows = random.normal(size=(200, 120))
    assert missed(rows[77], background(random, 120) + rows[77], *rows) < 0.3


@pytest.mark.parametrize(("make", "most"), [(lambda noise: noise, 4), (lambda noise: noise.cumsum(1), 8)])
def test_noise_and_unrelated_walks_are_mostly_turned_away(make, most):
    found = 0
    for random in map(np.random.default_rng, range(20)):
        target = background(random, 300) + 0.1 * random.normal(size=300).cumsum()
        found += views_of(target, *make(random.normal(size=(5, 300))))[0] is not None
    assert found <= most


def test_a_closure_is_the_flag_and_not_the_weekday_that_usually_goes_with_it():
    random = np.random.default_rng(9)
    weekday = np.arange(220) % 7
    is_open = (weekday != 6) & (random.random(220) > 0.05)
    is_open[[209, 210]] = True, False  # an open Sunday, and a closed Monday
    history = (is_open * (5 + random.random(220)))[:200]
    levels = closed_levels(history, np.array([weekday, is_open], float), np.array([True, False]))
    np.testing.assert_array_equal(levels, np.where(is_open, np.nan, 0))


def test_two_closed_categories_of_equal_size_are_both_found():
    state = np.arange(120.0) % 12
    levels = closed_levels(((state > 1) * (1 + state))[:96], state[None], np.array([True]))
    np.testing.assert_array_equal(levels == 0, state <= 1)


def test_a_kept_term_with_a_feature_that_the_filter_removes_is_fitted():
    random = np.random.default_rng(0)
    plain = Filter(np.ones(200, bool), 1, 1, 200)
    features = np.r_[random.normal(size=(1, 228)), np.zeros((1, 228))].astype(np.float32)
    design = Design.of([[Term(list(features), True)]])
    effect = fit_effect(design, features[0, :200], np.ones(200, bool), plain, np.ones(200, np.float32), 1)
    np.testing.assert_allclose(effect.coefficients, [1, 0], atol=0.01)
    assert np.isfinite(effect.standard_error).all()


def test_the_zeros_of_intermittent_demand_are_no_closure():
    for random in map(np.random.default_rng, range(20)):
        history, flags = (
            random.poisson(0.3, 300).astype(float),
            (random.random((3, 320)) < 0.03).astype(float),
        )
        assert np.isnan(closed_levels(history, flags, np.zeros(3, bool))).all()
