from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus import UserError
from corpus.sampling.covariates import choose_covariates
from corpus.sampling.mixture import MixtureSettings, mixture_of
from corpus.sampling.sampler import Sampler
from corpus.sampling.windows import Framing, read_windows
from pipelines.building import build


def write(path, series):
    rows = [
        {"item_id": str(i), "start": "2020-01-01", "freq": "h", "target": s} for i, s in enumerate(series)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)
    return str(path)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Tiers are pinned, so that shares can be worked out by hand: 40,000 points, and 90,000 once capped."""
    folder, random = tmp_path_factory.mktemp("sampler"), np.random.default_rng(0)
    small = write(folder / "small.parquet", [random.normal(size=400) for _ in range(100)])
    large = write(folder / "large.parquet", [random.normal(size=n) for n in (10_000, 14_464, 300_000)])
    tiers, synthetic = {"pinned": {"small": 1, "large": 4}}, {"series": 40, "length": 600}
    mixture = {"dataset_cap": 1, "tier_weights": [1, 1, 1, 0.5, 1]}
    recipe = {"datasets": [small, large], "synthetic": synthetic, "tiers": tiers, "mixture": mixture}
    return build(folder / "corpus", recipe)


def drawn(sampler, rounds):
    """(dataset, series' start) of each window."""
    for number in range(rounds):
        visits = sampler.visits(number, range(sampler.batch_size))
        for part, starts in zip(visits.part, visits.start.tolist(), strict=True):
            yield from ((sampler.corpus.manifest.parts[part].dataset, start) for start in starts)


def test_shares_are_tempered_by_size_and_weighted_by_tier_and_empty_tiers_get_none(corpus):
    small, large = 200 * 1, 300 * 0.5
    expected = [0.8 * small / (small + large), 0, 0, 0.8 * large / (small + large), 0, 0.2]
    assert list(mixture_of(corpus.manifest).strata().values()) == pytest.approx(expected)


def test_a_cap_limits_a_dataset_and_a_long_series(corpus):
    flat = {"tier_weights": [1] * 5, "synthetic_share": 0, "dataset_power": 1}
    capped = mixture_of(corpus.manifest, MixtureSettings(**flat, dataset_cap=0.5))
    assert capped.strata()["tier_4"] == pytest.approx(65_000 / 105_000)
    short = mixture_of(corpus.manifest, MixtureSettings(**flat, dataset_cap=1))
    assert short.strata()["tier_4"] == pytest.approx(90_000 / 130_000)


def test_100000_draws_match_the_declared_mix_down_to_the_series(corpus):
    counts = Counter(drawn(Sampler(corpus, 64, 0), 13))
    total = counts.total()
    assert total > 100_000
    assert sum(n for (name, _), n in counts.items() if name == "synthetic") / total == pytest.approx(
        0.2, abs=2e-3
    )
    large = [counts["large", start] / total for start in (0, 10_000, 24_464)]
    assert large == pytest.approx(0.8 * 150 / 350 * np.array([10_000, 14_464, 65_536]) / 90_000, abs=0.01)


@pytest.mark.parametrize("size", [1, 7, 64])
def test_every_batch_is_full_and_within_one_slot_of_each_quota(corpus, size):
    sampler = Sampler(corpus, size, 3)
    visits, quota = sampler.visits(5, range(size)), size * np.array([*sampler.mixture.strata().values()])
    for step in range(sampler.steps_per_round):
        rows = np.nonzero(visits.step == step)[0]
        assert sorted(visits.slot[rows]) == list(range(size))
        assert np.abs(np.bincount(visits.stratum[rows], minlength=6) - quota).max() < 1


@pytest.mark.parametrize("held_out", [(), ("large",)])
def test_validation_series_are_never_trained_on(corpus, held_out):
    training = set(drawn(Sampler(corpus, 64, 0, held_out=held_out), 4))
    validation = set(drawn(Sampler(corpus, 64, 0, held_out=held_out, validation=True), 1))
    assert len(validation) == 3
    assert not training & validation


def test_an_unknown_dataset_or_nothing_to_draw_is_refused(corpus):
    with pytest.raises(UserError, match="no dataset named 'tiny'"):
        Sampler(corpus, 4, 0, held_out=["tiny"])
    with pytest.raises(UserError, match="no kept series"):
        Sampler(corpus, 4, 0, held_out=["small", "large", "synthetic"])


def test_windows_equal_a_point_by_point_reading_of_their_series(corpus):
    sampler = Sampler(corpus, 4, 0)
    visits, random = sampler.visits(0, range(4))[:12], np.random.default_rng(0)
    before, after, stride, pooled = (
        random.choice(options, visits.step.shape) for options in ([5, 300], [2, 90], [1, 3, -1, -2], [0, 1])
    )
    covariates = choose_covariates(sampler, visits, 0, 0)
    windows, _ = read_windows(corpus, visits, Framing(before, after, stride, pooled), covariates)
    for window, at in zip(windows, np.ndindex(visits.step.shape), strict=True):
        part, start, size = corpus.manifest.parts[visits.part[at[0]]], visits.start[at], abs(stride[at])
        series, expected = (
            corpus.store.read([(part, start, visits.stop[at])])[0],
            np.full(before[at] + after[at], np.nan),
        )
        for time in range(-before[at], after[at]):
            first = visits.origin[at] - start + size * (time if stride[at] > 0 else -1 - time)
            if 0 <= first <= len(series) - size:
                expected[before[at] + time] = series[first : first + (size if pooled[at] else 1)].mean(
                    dtype=float
                )
        np.testing.assert_allclose(window, expected, rtol=1e-9, atol=1e-12)
