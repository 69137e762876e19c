import numpy as np
import pytest
from scipy import stats

from synth.dice import Dice


def dice(count=200, seed=0, family="composite"):
    return Dice(seed, family, np.arange(count))


def test_uniforms_are_uniform_and_never_0_or_1():
    values = dice().uniforms("x", 2000)
    assert 0 < values.min() < values.max() < 1
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.001


def test_noise_is_standard_normal_into_its_tails():
    values = dice(1000).noise("x", 4000)
    assert stats.kstest(values[:100].ravel(), "norm").pvalue > 0.001
    assert values.std() == pytest.approx(1, abs=0.002)
    assert (abs(values) > 4).mean() == pytest.approx(2 * stats.norm.sf(4), rel=0.25)


def test_degrees_give_students_t_of_variance_1_in_their_rows_only():
    degrees = np.array([[4], [0]], np.float32)
    heavy, light = dice(2).noise("x", 100_000, degrees)
    assert stats.kstest(heavy, stats.t(4, scale=0.5**0.5).cdf).pvalue > 0.001
    assert np.array_equal(light, dice(2).noise("x", 100_000)[1])


def test_neighbouring_seeds_series_names_and_positions_are_uncorrelated():
    base = dice().noise("x", 501)
    others = [dice(seed=1).noise("x", 501), dice(family="growth").noise("x", 501), dice().noise("y", 501)]
    others += [np.roll(base, 1, axis=0), np.roll(base, 1, axis=1), dice().uniforms("x", 501)]
    for other in others:
        assert abs(np.corrcoef(base.ravel(), other.ravel())[0, 1]) < 0.015


def test_parameters_follow_their_distributions():
    rolls = dice(20_000)
    logs = np.log10(rolls.log_uniform("a", (0.01, 10))[:, 0])
    assert stats.kstest(logs, stats.uniform(-2, 3).cdf).pvalue > 0.001
    assert (rolls.sometimes("b", 0.3, (1, 2)) > 0).mean() == pytest.approx(0.3, abs=0.015)
    assert (rolls.choice("c", (7, 7, 24)) == 7).mean() == pytest.approx(2 / 3, abs=0.015)
    assert sorted(rolls.parameters) == ["a", "b", "c"]
