"""Our family reads far more than its context, as means."""

import numpy as np
import pytest

from kairos import Forecaster
from kairos.config import PRESETS
from tests.kairos.tiny import SHAPE, tiny_model, wave


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster(tiny_model(**PRESETS["nano"] | SHAPE))


def test_a_forecast_reads_two_years_of_hours_and_nothing_before_its_lookback(forecaster):
    history, lookback = wave(20_000), forecaster.model.config.lookback
    changed = [history + 2 * (np.arange(20_000) < 20_000 - back) for back in (2 * 8760, lookback)]
    plain, within, before = forecaster.predict([history, *changed], 48)
    assert np.abs(within - plain).max() > 1e-3
    np.testing.assert_allclose(before, plain, atol=1e-5)


@pytest.mark.parametrize("value", [-9999, 1e20, 9.97e36])
def test_a_far_past_of_codes_or_on_another_scale_counts_as_missing(forecaster, value):
    history = wave(12_000)
    spoilt, blank = (np.r_[np.full(2400, fill), history[2400:]] for fill in (value, np.nan))
    np.testing.assert_allclose(*forecaster.predict([spoilt, blank], 60), atol=1e-4)


@pytest.mark.parametrize("horizon", [1, 50, 800])
def test_neighbours_padding_and_units_change_nothing_at_any_length(forecaster, horizon):
    histories = [wave(length, length) for length in (1, 7, 9, 95, 1000, 4097, 18_433)]
    together = forecaster.predict(histories, horizon, clamp=False)
    for found, history in zip(together, histories, strict=True):
        alone = forecaster.predict([np.r_[np.full(13, np.nan), 1e9 + 1e3 * history]], horizon, clamp=False)
        np.testing.assert_allclose((alone[0] - 1e9) / 1e3, found, atol=2e-3, rtol=1e-3)


def test_patch_sizes_cover_the_history_once_and_grow_with_age(forecaster):
    starts, stops, sizes = np.array(forecaster.patch_sizes(wave(10_000))).T
    assert (starts[0], stops[-1]) == (0, 10_000)
    np.testing.assert_array_equal(starts[1:], stops[:-1])
    assert sizes[-1] <= 96 < 24 * 96 <= sizes[0]


def test_codes_that_lie_before_the_context_are_gaps_too(forecaster):
    history, notes = 3000 + 500 * wave(9000), []
    coded, blank = (
        np.where(np.isin(np.arange(9000), np.arange(0, 4000, 50)), fill, history) for fill in (-9999, np.nan)
    )
    np.testing.assert_allclose(*forecaster.predict([coded, blank], 24, notes=notes), rtol=1e-5)
    assert "codes" in notes[0]
