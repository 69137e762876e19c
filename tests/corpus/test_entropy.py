import numpy as np
import pytest
import scipy.signal
import scipy.stats

from corpus.entropy import spectral_entropy, window_entropies
from corpus.packed import Packed


def by_scipy(values):
    width = min(len(values), 128)
    options = {"window": "hann", "nperseg": width, "noverlap": 0, "return_onesided": False}
    power = scipy.signal.spectrogram(values.astype(np.float64), **options)[2][1 : width // 2 + 1]
    return scipy.stats.entropy(power, base=len(power))


def entropy(values):
    return spectral_entropy(Packed.of([values]))[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_series_of_mixed_lengths_agree_with_scipy(dtype):
    rng = np.random.default_rng(0)
    lengths = [4, 5, 16, 127, 128, 129, 1000, 16, 70_000]
    series = [(rng.normal(size=n).cumsum() + rng.normal(size=n)).astype(dtype) for n in lengths]
    expected = [by_scipy(values).mean() for values in series]
    np.testing.assert_allclose(spectral_entropy(Packed.of(series)), expected, atol=1e-5)
    for values in series:
        np.testing.assert_allclose(window_entropies(values), by_scipy(values), atol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e20, 0), (1e-20, 0), (1e200, 0), (1, 1e9)])
def test_scale_and_offset_change_nothing(scale, offset):
    sine = np.sin(np.arange(1000) / 3)
    assert entropy(sine * scale + offset) == pytest.approx(by_scipy(sine).mean(), abs=1e-5)


def test_gaps_are_bridged_and_mostly_missing_or_flat_windows_are_left_out():
    values = np.random.default_rng(1).normal(size=512)
    values[[0, 5, 6, 127]] = values[128:200] = np.nan
    values[256:384] = 0.1
    seen = np.flatnonzero(~np.isnan(values[:128]))
    expected = [
        by_scipy(np.interp(range(128), seen, values[seen]))[0],
        np.nan,
        np.nan,
        by_scipy(values[384:])[0],
    ]
    np.testing.assert_allclose(window_entropies(values), expected, atol=1e-5)
    assert entropy(values) == pytest.approx(np.nanmean(expected), abs=1e-5)


def test_a_series_without_a_usable_window_is_scored_on_its_observed_points():
    values = np.full(900, np.nan)
    values[::3] = np.random.default_rng(2).normal(size=300)
    assert entropy(values) == pytest.approx(by_scipy(values[::3]).mean(), abs=1e-5)


def test_flat_series_score_zero_and_those_under_four_points_have_no_entropy():
    series = [np.full(300, 0.1), np.zeros(9), np.empty(0), np.arange(3.0), np.full(200, np.nan)]
    np.testing.assert_array_equal(spectral_entropy(Packed.of(series)), [0, 0, np.nan, np.nan, np.nan])
