import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.packed import Packed
from corpus.predictability import score
from corpus.tiers import assign_tiers

seeded = settings(deadline=None, derandomize=True, database=None)
lengths = st.integers(16, 200) | st.integers(200, 30_000)
units = st.sampled_from([(1, 0), (1e20, 0), (1e-20, 0), (1, 1e9), (-3, 7)])


def tiers(*series):
    return assign_tiers(score(Packed.of(series)).predictability)


@seeded
@given(lengths, st.floats(2.1, 5000), st.floats(0, 6), units)
def test_a_clean_sine_is_tier_1(length, period, phase, unit):
    sine = np.sin(2 * np.pi * np.arange(length) / min(period, 2 * length) + phase)
    assert tiers(sine * unit[0] + unit[1]) == 1


@seeded
@given(st.integers(2, 20_000), st.floats(3, 12), st.floats(0, 0.9), st.floats(0, 1), units)
def test_a_clean_pulse_train_of_any_period_is_tier_1_or_2(period, cycles, duty, phase, unit):
    time = np.arange(max(int(period * cycles), 16)) + int(phase * period)
    pulses = time % period < max(1, int(duty * period))
    assert tiers(pulses * float(unit[0]) + unit[1]) <= 2


@pytest.mark.parametrize("length", [16, 30, 127, 129, 1000, 10_000])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e20, 0), (1, 1e9)])
def test_noise_is_tier_5_and_a_random_walk_3_or_worse(length, scale, offset):
    noise = np.random.default_rng(length).normal(size=(200, length))
    flukes = 2 if length < 100 else 0  # a handful of random points can spell a pattern
    assert np.sum(tiers(*noise * scale + offset) != 5) <= flukes
    assert np.sum(tiers(*noise.cumsum(1) * scale + offset) < 3) <= flukes


def test_the_score_approaches_its_formula_on_an_autoregression():
    # x[t] = 0.5 x[t-1] + e: the predictor's error is 1, and the mean's and the last value's are both 4/3.
    noise = np.random.default_rng(0).normal(size=(200, 1200))
    for t in range(1, noise.shape[1]):
        noise[:, t] += 0.5 * noise[:, t - 1]
    scores = score(Packed.of(list(noise)))
    skill = scores.predictability ** (1 / (0.5 + scores.entropy))
    assert skill.mean() == pytest.approx(1 - np.sqrt(3 / 4), abs=0.02)


def test_more_noise_scores_lower():
    rng = np.random.default_rng(0)
    cycle = np.tile(rng.normal(size=24), 100)
    scores = score(Packed.of([cycle + rng.normal(0, noise, 2400) for noise in (0, 0.1, 0.5, 1, 2, 10)]))
    assert np.all(np.diff(scores.predictability) < 0)


def test_what_cannot_be_scored_has_a_reason_and_its_neighbours_are_unchanged():
    walk = np.random.default_rng(0).normal(size=300).cumsum() + 5 * np.sin(np.arange(300))
    scores = score(Packed.of([np.empty(0), np.full(9, np.nan), np.arange(7.0), np.full(50, 0.1), walk]))
    assert scores.reason == ["empty", "empty", "too_short", "constant", None]
    assert np.isnan(scores.predictability).tolist() == [True] * 4 + [False]
    assert scores.missing.tolist() == [1, 1, 0, 0, 0]
    assert scores.predictability[4] == score(Packed.of([walk])).predictability[0]
    assert len(score(Packed.of([])).entropy) == 0


def test_intermittent_demand_night_zeros_and_a_lone_spike_are_scored():
    rng = np.random.default_rng(0)
    solar = np.maximum(np.sin(2 * np.pi * np.arange(2400) / 24), 0) * np.repeat(rng.uniform(0.6, 1, 100), 24)
    spike = np.r_[np.zeros(500), 1e5]
    assert tiers(solar, rng.poisson(0.05, 1000).astype(float), spike).tolist() == [1, 5, 5]


@pytest.mark.parametrize("keep", [lambda t: t % 11 > 0, lambda t: t % 2 == 0, lambda t: t > 4900])
def test_gaps_leave_a_sine_in_tier_1_and_noise_in_tier_5(keep):
    time = np.arange(5000)
    series = np.where(keep(time), [np.sin(time / 4), np.random.default_rng(0).normal(size=5000)], np.nan)
    assert tiers(*series).tolist() == [1, 5]


def test_a_long_series_needs_a_fraction_of_its_own_memory():
    packed = Packed.of([np.random.default_rng(0).random(5_000_000, np.float32)])
    score(Packed.of([packed[0][:500]]))
    tracemalloc.start()
    score(packed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < packed.values.nbytes / 4


def test_import_works_with_nowhere_to_cache():
    # This locator accepts only modules inside a zip file, so numba finds no place for a cache.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    code = "import corpus.matching, corpus.predictability as p; assert p._known.stats.cache_path is None"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
