import numpy as np
import pytest

from corpus.matching import duplicate_keys
from corpus.packed import Packed


def keys(series):
    return duplicate_keys(Packed.of(list(series)))


def walks(count, length):
    values = 100 + np.random.default_rng(length).normal(size=(count, length)).cumsum(1)
    values[::2, 7] = np.nan
    return values


@pytest.mark.parametrize("length", [10, 40, 3000])
def test_float32_copies_in_other_company_have_the_same_value_key(length):
    series = [*walks(100, length), np.full(length, 0.1), np.arange(length) / 3]
    copies = keys(values.astype(np.float32) for values in series[::-1])[::-1]
    np.testing.assert_array_equal(keys(series)[:, 0], copies[:, 0])


@pytest.mark.parametrize("length", [40, 3000])
@pytest.mark.parametrize(
    ("scale", "shift", "dtype"), [(1.8, 32, np.float32), (1e20, 0, np.float32), (1, 1e6, np.float64)]
)
def test_rescaled_and_shifted_copies_share_a_key(length, scale, shift, dtype):
    series = walks(500, length)
    assert (keys(series) == keys((series * scale + shift).astype(dtype))).any(1).mean() >= 0.99


def test_signed_zeros_and_nan_payloads_do_not_matter():
    np.testing.assert_array_equal(*keys([np.array([0.0, np.nan, 1]), np.array([-0.0, -np.nan, 1])]))


def test_different_series_share_no_key():
    rng = np.random.default_rng(0)
    base, time = rng.normal(size=2048), np.arange(500)
    series = [
        *rng.normal(size=(5000, 3)),
        *rng.normal(size=(5000, 30)),
        *(np.full(n, level) for n in (0, 5, 6) for level in ([0.0, 1.0, np.nan] if n else [0.0])),
        *(np.where(time == at, height, 0.0) for at in (3, 4, 400) for height in (1, 2)),
        *(np.float32(0.1 * slope * time + 1) for slope in range(1, 50)),
        *(0.1 * slope * time + 2 for slope in range(1, 50)),
        *(np.where(time == 9, 1e9, rng.normal(size=500)) for _ in range(20)),
        *(1e9 + np.sin(time / period) for period in (3, 4)),
        *(np.full(9, 1e300 * k) for k in (1, 2)),
        base,
        base[::-1],
        np.roll(base, 1024),
        base + (np.arange(2048) == 700),
        np.where(np.arange(2048) == 700, np.nan, base),
    ]
    for column in keys(series).T:
        assert len(np.unique(column)) == len(series)
