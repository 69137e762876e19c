import numpy as np
import pytest

from synth.augment import PURPOSES, AugmentSettings, distort, resampling

KEYS = np.random.default_rng(0).integers(2**64, size=600, dtype=np.uint64)
WINDOWS = np.random.default_rng(1).normal(5, 1, (600, 300))
WINDOWS[:, :20] = np.nan
IN_PLACE = [name for name in PURPOSES if name not in ("downsample", "time_reversal")]


def only(**chances):
    return AugmentSettings.none().model_copy(update=chances)


def distorted(settings, rows=slice(None)):
    windows = WINDOWS[rows].copy()
    distort(windows, KEYS[rows], np.arange(len(windows)) ^ 1, 250, settings)
    return windows


def test_with_every_switch_off_nothing_changes():
    np.testing.assert_array_equal(distorted(only()), WINDOWS)
    assert (resampling(KEYS, np.full(600, 9999), only())[0] == 1).all()


@pytest.mark.parametrize("name", IN_PLACE)
def test_each_changes_its_share_of_windows_and_invents_no_history(name):
    windows = distorted(only(**{name: 0.3}))
    changed = (windows[:, 20:] != WINDOWS[:, 20:]).any(1)
    assert changed.mean() == pytest.approx(0.3, abs=0.06)
    assert np.isnan(windows[:, :20]).all()
    assert np.isfinite(windows[:, 250:]).all()


def test_a_window_depends_on_its_key_not_on_its_row():
    everything = AugmentSettings(**dict.fromkeys(PURPOSES, 0.5))
    np.testing.assert_array_equal(distorted(everything)[100:140], distorted(everything, slice(100, 140)))


def test_each_does_what_its_name_says():
    plain = WINDOWS[:, 20:]
    after = {name: distorted(only(**{name: 1}))[:, 20:] for name in IN_PLACE}
    np.testing.assert_array_equal(after["sign_flip"], -plain)
    low, high = after["censoring"].min(1)[:, None], after["censoring"].max(1)[:, None]
    np.testing.assert_array_equal(after["censoring"], plain.clip(low, high))
    assert set((after["spikes"] != plain).sum(1)) == {1, 2, 3, 4, 5}
    assert ((after["missing_spans"] == plain) | np.isnan(after["missing_spans"])).all()
    assert np.corrcoef((after["mixup"] - plain)[0], plain[1])[0, 1] == pytest.approx(1)
    floor = plain.min(1)[:, None] - 1e-12
    envelope = ((after["amplitude_modulation"] - floor) / (plain - floor))[plain > floor + 0.01]
    assert 0.5 <= envelope.min() < 0.55 < 1.45 < envelope.max() <= 1.5


def test_only_long_series_are_downsampled_or_reversed():
    settings = only(downsample=1, time_reversal=0.5)
    assert (resampling(KEYS, np.full(600, 100), settings)[0] == 1).all()
    stride, pooled = resampling(KEYS, np.full(600, 9999), settings)
    assert set(np.abs(stride)) == set(settings.downsample_factors)
    assert [(stride < 0).mean(), pooled.mean()] == pytest.approx([0.5, 0.5], abs=0.07)
