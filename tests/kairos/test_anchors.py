import numpy as np
import pytest

from kairos import Forecaster
from kairos.seasonal.anchors import find_anchors
from kairos.seasonal.periods import BANDS, calendar_marks, find_periods
from tests.kairos.tiny import ends_of, left_padded, tiny_model, wave


def found(*histories):
    batch = left_padded(histories)
    values, observed = batch.nan_to_num(), ~batch.isnan()
    periods = find_periods(values, observed, 4224, calendar_marks())
    return periods, find_anchors(values, observed, periods, ends_of(batch), 4, 48)


def band_of(period):
    return next(band for band, (low, high) in enumerate(BANDS) if low <= period < high)


@pytest.mark.parametrize("period", [7, 13, 24, 37, 96, 201, 288, 777, 1440])
def test_a_period_on_or_off_the_calendar_is_found_under_a_trend_noise_and_gaps(period):
    random = np.random.default_rng(period)
    history = np.resize(random.normal(size=period), 4000) + np.linspace(0, 5, 4000)
    history += 0.3 * random.normal(size=4000)
    history[1000:1100] = np.nan
    assert found(history)[0].length[0, band_of(period)] == period


def test_a_repeating_history_is_continued_exactly_even_across_a_gap():
    series = np.resize(np.random.default_rng(0).normal(size=37), 500 + 192)
    history = series[:500].copy()
    history[440:450] = np.nan
    anchors, band = found(history)[1], band_of(37)
    for kind in range(3):
        np.testing.assert_allclose(anchors.paths[0, :, 3 * band + kind].flatten(), series[500:], atol=1e-3)
    assert anchors.spread[0, :, band].max() < 1e-3


def test_a_band_is_usable_only_if_its_period_fits_the_history_whatever_the_padding():
    periods, _ = found(wave(1), wave(21), wave(22), wave(4000))
    assert periods.usable.sum(1).tolist() == [1, 2, 3, 6]


@pytest.mark.parametrize("context", [128, 2048])
def test_forecasts_ignore_neighbours_scale_and_later_steps(context):
    forecaster = Forecaster(tiny_model(seasonal_anchors=True, context=context))
    histories = [wave(n, n) for n in (2, 3, 9, 100, 129, 700, 3000)] + [np.arange(300.0), np.ones(50)]
    together = forecaster.predict(histories, 128, clamp=False)
    for history, forecast in zip(histories, together, strict=True):
        univariate = (forecaster.predict([1e6 * history + 5e6], 40, clamp=False)[0] - 5e6) / 1e6
        np.testing.assert_allclose(univariate, forecast[:, :40], atol=2e-3 * np.std(history) + 1e-9)
