import numpy as np
from scipy.stats import norm

from kairos.forecasting.seasonal_naive import seasonal_naive


def test_the_last_season_repeats_and_the_band_widens_each_season():
    forecast = seasonal_naive([np.array([1.0, 5, 4, 1])], 5, season=2)[0]
    deviation = np.sqrt((3**2 + 4**2) / 2) * np.sqrt([1, 1, 2, 2, 3])
    np.testing.assert_allclose(forecast, norm.ppf(np.arange(1, 10)[:, None] / 10, [4, 1, 4, 1, 4], deviation))


def test_gaps_are_filled_forward_and_a_leading_gap_backward():
    gappy, filled = np.array([np.nan, 2, 3, np.inf, 7, np.nan]), np.array([2.0, 2, 3, 3, 7, 7])
    np.testing.assert_array_equal(*seasonal_naive([gappy, filled], 4, season=3))


def test_a_single_point_repeats_and_nothing_observed_gives_nan():
    single, empty, missing = seasonal_naive([np.array([3.0]), np.array([]), np.full(4, np.nan)], 2, season=24)
    assert (single == 3).all()
    assert np.isnan([empty, missing]).all()
