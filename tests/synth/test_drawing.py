import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.ranges import MAX_PERIOD, Within

every_family = pytest.mark.parametrize("family", synth.FAMILIES)


@every_family
@pytest.mark.parametrize("length", [1, 37, 1001])
def test_a_series_is_the_same_in_any_block_and_thread(family, length):
    whole = synth.draw(family, 270, length, seed=3)
    cuts = [0, 1, 2, 5, 12, 100, 269, 270]
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda a, b: synth.draw(family, b - a, length, 3, first=a), cuts, cuts[1:]))
    assert whole.values.shape == (270, length)
    assert whole.values.dtype == np.float32
    assert np.array_equal(whole.values, np.concatenate([part.values for part in parts]))
    for name, column in whole.parameters.items():
        assert np.array_equal(column, np.concatenate([part.parameters[name] for part in parts])), name


@every_family
def test_default_series_vary_and_two_seeds_share_none(family):
    values = np.concatenate([synth.generate(family, 100, 1024, seed) for seed in (0, 1)])
    assert len(np.unique(values, axis=0)) == 200
    assert (np.ptp(values, axis=1) > 0).all()


def extreme_ranges(family, rng):
    """Each setting at one of its limits, or spanning both, or left alone."""
    ranges = {}
    for name, field in type(getattr(synth.SynthSettings().ranges, family)).model_fields.items():
        limits = [each for each in field.metadata if isinstance(each, Within)]
        if limits:
            low, high = limits[0].low, limits[0].high
            options = [low, high, high, (low, high)]
        elif name == "periods":
            options = [[1], [2, 3], [MAX_PERIOD, 24, 24, 24]]
            if family == "seasonal_arima":
                options = [[(1, 1)], [(2, 1), (1, 2)], [(MAX_PERIOD, MAX_PERIOD), (24, 2)]]
        else:
            options = [0, 1, 1] if name.endswith("probability") else []
        ranges[name] = [*options, field.default][rng.integers(len(options) + 1)]
    return ranges


@every_family
@pytest.mark.filterwarnings("error")
def test_values_and_parameters_are_finite_at_the_limits_of_every_range(family):
    rng = np.random.default_rng(0)
    for seed, length in enumerate([1, 2, 3, 50, 3000] * 6):
        ranges = extreme_ranges(family, rng)
        draws = synth.draw(family, 4, length, seed, ranges=ranges)
        assert np.isfinite(draws.values).all(), ranges
        for name, column in draws.parameters.items():
            assert column.dtype.kind != "f" or np.isfinite(column).all(), (name, ranges)


@every_family
def test_a_series_longer_than_a_block_is_finite_and_still_varies_at_its_end(family):
    values = synth.generate(family, 1, 300_000, seed=0)
    assert np.isfinite(values).all()
    assert np.ptp(values[0, -5000:]) > 0


def test_no_series_gives_empty_arrays():
    draws = synth.draw("calendar", 0, 10, 0)
    assert draws.values.shape == (0, 10)
    assert draws.parameters["period"].shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"family": "sine"}, "unknown family 'sine': choose from business, calendar, "),
        ({"count": -1}, "count must be a whole number"),
        ({"length": 0}, "length must be"),
        ({"length": 10**9}, "length must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"ranges": {"noise": (0.3, 0.1)}}, r"composite.noise: expected \[low, high\] .* got \[0.3, 0.1\]"),
        ({"ranges": {"noise": float("nan")}}, "composite.noise: expected"),
        ({"ranges": {"noise_probability": float("nan")}}, "composite.noise_probability"),
        ({"ranges": {"periods": []}}, "at least one choice"),
        ({"ranges": {"periods": [0]}}, "composite.periods.0"),
        ({"ranges": {"nosie": 0.1}}, "composite.nosie"),
    ],
)
def test_a_bad_argument_is_named_in_one_line(change, message):
    with pytest.raises(synth.SynthError, match=message) as caught:
        synth.generate(**{"family": "composite", "count": 1, "length": 8, "seed": 0} | change)
    assert "\n" not in str(caught.value)


def test_an_install_with_nowhere_to_cache_gives_the_same_series_in_another_process(tmp_path):
    package = tmp_path / "synth"
    shutil.copytree(Path(synth.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where each cache folder would go stops root too, which permissions would not.
    blocked = [package / "__pycache__", package / "families" / "__pycache__", tmp_path / "home"]
    for path in blocked:
        path.touch()
    env = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked[-1]))
    script = "import synth; print(synth.__file__); synth.generate('industrial', 5, 300, 7).tofile('out')"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True)
    assert Path(printed.strip()).parent.samefile(package)
    assert (tmp_path / "out").read_bytes() == synth.generate("industrial", 5, 300, 7).tobytes()
