import pickle

import numpy as np
import pandas as pd
import pytest

from corpus.matching import LeakIndex
from corpus.matching.months import month_starts
from corpus.packed import Packed
from corpus.readers import read_series
from corpus.series import Series


def load_like(seed, length=6000):
    rng = np.random.default_rng(seed)
    return 500 + 30 * np.sin(2 * np.pi * np.arange(length) / 24) + 4 * rng.normal(size=length).cumsum()


def solar(seed):
    clouds = np.random.default_rng(seed).uniform(0.5, 1, 2400)
    return np.maximum(np.sin(2 * np.pi * np.arange(2400) / 24), 0) * clouds


def resample(values, factor, how, phase):
    groups = values[phase:][: (len(values) - phase) // factor * factor].reshape(-1, factor)
    return groups[:, 0] if how == "stride" else getattr(groups, how)(1)


def find(benchmark, *series):
    return LeakIndex.build(benchmark.items()).match(Packed.of(series))


ORIGINAL = load_like(0)
BENCHMARK = {"other": load_like(1), "original": ORIGINAL, "solar": solar(0)}


@pytest.mark.parametrize(
    ("copy", "transform"),
    [
        (ORIGINAL, "exact"),
        (ORIGINAL.astype(np.float32), "exact"),
        (ORIGINAL[1234:1300], "cropped"),
        (np.r_[load_like(2, 300_000), ORIGINAL, load_like(3)], "embedded"),
        (ORIGINAL * 1e20, "rescaled"),
        (ORIGINAL + 1e9, "shifted"),
        (900 - ORIGINAL, "rescaled, shifted"),
        (ORIGINAL.round(), "rounded"),
        (np.where(np.random.default_rng(0).random(6000) < 0.1, np.nan, ORIGINAL), "exact"),
    ],
)
def test_a_disguised_copy_is_named_with_its_disguise(copy, transform):
    (match,) = find(BENCHMARK, load_like(4).astype(copy.dtype), copy)
    assert (match.series, match.benchmark, match.transform) == (1, "original", transform)


def lose(values, lost):
    return pd.Series(np.where(lost, np.nan, values))


SALES = np.random.default_rng(5).lognormal(1, 1, 400)
SALES[::9] = 0
GROWTH = np.exp(np.random.default_rng(6).normal(0, 1.5, 400))
DAYS, A_FIFTH = np.arange(400), np.random.default_rng(7).random(400) < 0.2


@pytest.mark.parametrize(
    ("original", "copy", "transform"),
    [
        *((SALES, SALES[(DAYS + phase) % 7 < 5], "weekends dropped") for phase in range(7)),
        (SALES, SALES.cumsum(), "running total"),
        (lose(SALES, DAYS % 30 == 3).to_numpy(), lose(SALES, DAYS % 30 == 3).cumsum(), "running total"),
        (SALES, np.diff(SALES), "differences"),
        (SALES, 3 * np.diff(SALES[100:300]), "cropped, differences, rescaled"),
        (GROWTH, pd.Series(GROWTH).pct_change(), "relative changes"),
        (GROWTH, np.diff(np.log(GROWTH)), "differences of logarithms"),
        (GROWTH, np.log10(GROWTH), "logarithm"),
        (SALES, np.log1p(SALES), "logarithm of 1 + x"),
        (SALES - 7, np.log1p(SALES), "logarithm of 1 + x - minimum"),
        (SALES, SALES[::-1], "newest first"),
    ],
)
def test_a_rewritten_copy_is_named_and_drawn_over_its_original(original, copy, transform):
    index, copy = LeakIndex.build([*BENCHMARK.items(), ("rewritten", original)]), np.array(copy)
    (match,) = index.match(Packed.of([copy]))
    assert (match.benchmark, match.transform) == ("rewritten", transform)
    assert match.stop - match.start >= len(copy) - 2
    ours, theirs = index.overlay(match, copy)
    both = ~np.isnan(ours + theirs)
    assert both.sum() > 150
    np.testing.assert_allclose(ours[both], theirs[both], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("fill", ["interpolate", "ffill", "bfill"])
@pytest.mark.parametrize("lost", [A_FIFTH, DAYS % 5 == 2, DAYS % 7 >= 5])
def test_patched_copies_are_found_among_their_like_and_strangers_are_not(lost, fill):
    rng = np.random.default_rng(0)
    series = [*rng.normal(size=(40, 400)).cumsum(1), *rng.poisson(3, (40, 400)).astype(float)]
    patched = [-2 * getattr(lose(x, lost), fill)().to_numpy() + 5 for x in series]
    matches = find({str(i): series[i] for i in range(0, 80, 2)}, *patched)
    assert all(match.benchmark == str(match.series) for match in matches)
    assert len(matches) >= 38


@pytest.mark.parametrize(("freq", "points"), [("D", 1000), ("B", 700), ("h", 24_000)])
@pytest.mark.parametrize("how", ["sum", "mean", "last"])
def test_calendar_months_of_a_series_with_stamps_are_found(freq, points, how):
    stamps = pd.date_range("2019-03-12", periods=points, freq=freq)
    fine = Series("fine", stamps[0].to_pydatetime(), freq, load_like(0, points))
    index = LeakIndex.build([("fine", fine.values, month_starts(fine))])
    (match,) = index.match(Packed.of([pd.Series(fine.values, stamps).resample("MS").agg(how).to_numpy()]))
    assert (len(index), match.benchmark, match.transform) == (1, "fine", f"corpus is {how} of each month")


def test_a_match_gives_the_stretches_the_scale_and_the_shift():
    (match,) = find(BENCHMARK, np.r_[load_like(2, 77), 3 * ORIGINAL[1000:1500] - 40, load_like(3)])
    assert (match.start, match.stop, match.benchmark_start, match.benchmark_stop) == (77, 577, 1000, 1500)
    assert (match.scale, match.shift) == pytest.approx((3, -40), rel=1e-4)


@pytest.mark.parametrize("how", ["sum", "mean", "stride"])
@pytest.mark.parametrize("factor", [2, 7, 24, 96])
def test_resampled_copies_are_found_in_both_directions_at_every_phase(factor, how):
    fine = load_like(0, 150 * factor)
    words = f"1 point in {factor}" if how == "stride" else f"{how} of {factor}"
    for phase in range(0, factor, 1 + factor // 12):
        coarse = resample(fine, factor, how, phase)
        for side, benchmark, copy in (("corpus", fine, coarse), ("benchmark", coarse, fine)):
            index = LeakIndex.build([("original", benchmark)])
            (match,) = index.match(Packed.of([copy]))
            assert match.transform == f"{side} is {words}"
            ours, theirs = index.overlay(match, copy, points=100)
            assert 50 <= len(ours) <= 100
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("average", [np.mean, np.nanmean])
def test_a_resampled_gappy_series_is_found_whether_gaps_spread_or_are_skipped(average):
    fine = np.where(np.arange(6000) % 29 == 0, np.nan, ORIGINAL)
    coarse = average(fine.reshape(-1, 4), axis=1)
    assert len(find({"fine": fine}, coarse)) == len(find({"coarse": coarse}, fine)) == 1


def test_crops_of_steps_and_of_sparse_counts_are_found_among_their_like():
    rng = np.random.default_rng(0)
    series = [*rng.poisson(0.1, (200, 1000)).astype(float), *np.repeat(rng.normal(size=(20, 200)), 24, 1)]
    matches = find({str(i): x for i, x in enumerate(series)}, *(x[100:-100] * 2 for x in series))
    assert [match.benchmark for match in matches] == [str(i) for i in range(220)]


def test_a_whole_copy_of_a_series_too_sparse_to_align_is_found():
    parts = np.zeros(51)
    parts[[4, 20, 43]] = 1, 2, 1
    (match,) = find({"other": ORIGINAL, "parts": parts}, np.roll(parts, 1), parts)
    assert (match.series, match.benchmark, match.transform, match.stop) == (1, "parts", "exact", 51)


def test_strangers_that_share_zeros_flat_runs_lines_or_cycles_are_kept():
    def strangers(seed):
        rng, time = np.random.default_rng(seed), np.arange(1000)
        week = np.resize(np.random.default_rng(99).normal(size=168), 1000)
        return [
            solar(seed),
            np.zeros(500),
            np.arange(300) * 0.1,
            np.r_[rng.normal(size=100), np.full(800, 3.0), rng.normal(size=100)],
            np.r_[rng.normal(size=100), np.linspace(0, 50, 800), rng.normal(size=100)],
            np.r_[np.zeros(400), rng.normal(size=40)],
            (time % 24 < 8) + rng.normal(0, 0.01, 1000),
            week + rng.normal(0, 0.02, 1000),
            rng.poisson(0.05, 1000).astype(float),
            rng.poisson(0.5, 51).astype(float),
        ]

    benchmark = {f"{seed}/{i}": x for seed in range(30) for i, x in enumerate(strangers(seed))}
    assert find(benchmark, *(x for seed in range(30, 60) for x in strangers(seed))) == []


def test_empty_missing_and_tiny_series_on_either_side_match_nothing():
    odd = [np.empty(0), np.full(100, np.nan), np.ones(1), np.arange(17.0)]
    assert find({str(i): x for i, x in enumerate([*odd, np.full(70, np.inf)])}, *odd, ORIGINAL) == []
    assert find({}, ORIGINAL) == find(BENCHMARK) == []


def test_an_index_works_from_read_only_shared_buffers_and_its_fingerprint_follows_the_content():
    index, buffers = LeakIndex.build(BENCHMARK.items()), []
    header = pickle.dumps(index, protocol=5, buffer_callback=buffers.append)
    shipped = pickle.loads(header, buffers=[bytes(buffer) for buffer in buffers])
    assert len(header) < 3000
    assert [match.benchmark for match in shipped.match(Packed.of([solar(0)]))] == ["solar"]
    assert index.fingerprint == LeakIndex.build(BENCHMARK.items()).fingerprint
    assert index.fingerprint != LeakIndex.build((BENCHMARK | {"solar": solar(1)}).items()).fingerprint


@pytest.fixture(scope="module")
def gift_eval(real_data):
    tasks = sorted((real_data / "gift_eval").glob("*/*"))
    return LeakIndex.build((task.parent.name, s.values) for task in tasks for s in read_series(str(task)))


@pytest.mark.parametrize(
    ("dataset", "source", "copies"),
    [("leaky/eia_demand_2015_2017", "m4_hourly", 42), ("leaky/global_economy", "m4_yearly", 37)],
)
def test_the_m4_copies_in_public_datasets_are_found(real_data, gift_eval, dataset, source, copies):
    matches = gift_eval.match(Packed.of([s.values for s in read_series(str(real_data / dataset))]))
    assert {match.benchmark for match in matches} == {source}
    assert len(matches) >= copies


def test_later_years_of_the_same_grids_are_left_alone(real_data, gift_eval):
    later = read_series(str(real_data / "train" / "eia_demand_2018_2019"))
    assert gift_eval.match(Packed.of([series.values for series in later])) == []
