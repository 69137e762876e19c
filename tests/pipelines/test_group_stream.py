"""Windows with covariates: aligned, blind to the future, and the same on any number of workers."""

import numpy as np
import pandas as pd
import pytest
import torch

from corpus import Corpus
from corpus.sampling.covariates import choose_covariates
from corpus.sampling.windows import Framing, read_windows
from kairos import KairosConfig
from pipelines.building import build
from pipelines.training.ray_stream import ray_batches
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream
from synth.augment import AugmentSettings
from tests.corpus.handmade import build_of, member, walk

ALWAYS = dict.fromkeys(["sign_flip", "amplitude_modulation", "censoring", "spikes", "mixup"], 0.9)
ALWAYS |= {"downsample": 0.6, "time_reversal": 0.5, "missing_spans": 0.5}
LENGTH = 2000


def stream_of(corpus, augment=ALWAYS, covariates=True, size=6, validation=False, **settings):
    recipe = Recipe(
        model=KairosConfig.preset("nano", covariates=covariates),
        train={"batch_size": size, "steps": 64},
        stream={"shapes": [(64, 16), (192, 48)], "covariate_slots": 4, "windows_per_visit": 2} | settings,
        augment=augment,
    )
    return Stream(corpus, recipe, validation)


def steps_of(stream, rounds=1):
    return [step for number in range(rounds) for step in stream.round(number, stream.slots(0, 1))]


def shop(name, seed):
    return [
        member(f"{name}/sales", walk(seed, LENGTH)),
        member(f"{name}/visits", walk(seed + 100, LENGTH), "past"),
        member(f"{name}/returns", walk(seed + 200, LENGTH)),
        member(f"{name}/price", walk(seed + 300, LENGTH + 30), "known"),
        member(f"{name}/event", np.arange(LENGTH) % 5 * 2.0, "known", categorical=True),
    ]


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    series = [*shop("a", 1), member("alone", walk(0, LENGTH)), *shop("b", 2)]
    return build_of(tmp_path_factory.mktemp("shops") / "corpus", series)


def test_covariates_equal_a_point_by_point_reading_at_the_windows_own_stamps(shops):
    sampler, random = stream_of(shops).sampler, np.random.default_rng(0)
    visits = sampler.visits(0, range(6))[:20]
    options = [5, 700], [2, 90], [1, 3, -1, -2], [0, 1]
    framing = Framing(*(random.choice(some, visits.step.shape) for some in options))
    covariates = choose_covariates(sampler, visits, 4, 0)
    members = read_windows(shops, visits, framing, covariates)[1]
    rows = {row["offset"]: row for row in shops.sql("FROM series").to_pylist()}
    assert len(members) > 50
    for visit, window, offset, found in zip(
        covariates.visit, covariates.window, covariates.offset, members, strict=True
    ):
        at, row = (visit, window), rows[offset]
        assert row["group_id"] == rows[visits.start[at]]["group_id"]
        assert offset != visits.start[at]
        series, size = shops.series(row["series_id"]), abs(framing.stride[at])
        expected = np.full(framing.before[at] + framing.after[at], np.nan)
        for time in range(-framing.before[at], framing.after[at] if row["role"] == "known" else 0):
            first = (
                visits.origin[at] - visits.start[at] + size * (time if framing.stride[at] > 0 else -1 - time)
            )
            if 0 <= first <= LENGTH - size:
                count = size if framing.pooled[at] and not row["categorical"] else 1
                expected[framing.before[at] + time] = series[first : first + count].mean(dtype=float)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_under_every_augmentation_members_stay_aligned_and_categories_valid(tmp_path):
    values = walk(0, LENGTH)
    series = [
        member("a/target", values),
        member("a/known", 1e9 + 3 * values.astype(float), "known"),
        member("a/past", -values, "past"),
        member("a/code", np.arange(LENGTH) % 7 * 2.0, "known", categorical=True),
    ]
    for step in steps_of(stream_of(build_of(tmp_path / "corpus", series))):
        assert sorted(step.covariates) == list(range(6))
        for row, ((known, past, code), categorical) in step.covariates.items():
            target = step.values[row]
            assert categorical.tolist() == [False, False, True]
            for other in (known, -past):
                both = ~np.isnan(target + other)
                assert np.corrcoef(target[both], other[both])[0, 1] > 0.99999
            assert np.isnan(past[step.context :]).all()
            assert np.array_equal(np.isnan(known[step.context :]), np.isnan(target[step.context :]))
            assert set(code[~np.isnan(known)]) <= set(range(0, 14, 2))


@pytest.mark.parametrize("role", ["target", "past", "known"])
def test_only_a_known_members_future_reaches_the_model(shops, monkeypatch, role):
    """For one window at a time, every member of that role is rewritten from the window's origin on."""
    stream, (part,) = stream_of(shops), shops.manifest.parts
    stored = shops.store.read([(part, 0, part.points)])[0]
    visits, before = stream.sampler.visits(0, range(1)), stream.round(0, range(1))
    rows = shops.connection.execute('SELECT "offset", length FROM series WHERE role = ?', [role]).fetchall()
    same, same_target = [], []
    for at in np.ndindex(visits.step.shape):
        was = before[visits.step[at]]
        if not was.covariates:
            continue
        changed = stored.copy()
        for offset, length in rows:
            future = changed[offset + visits.origin[at] - visits.start[at] : offset + length]
            future[:] = np.where(np.arange(len(future)) % 9 == 8, np.nan, 1000 + 50 * future)
        monkeypatch.setattr(shops.store, "read", lambda ranges, x=changed: [x[a:b] for _, a, b in ranges])
        now = stream.round(0, range(1))[visits.step[at]]
        shown = (was.history, now.history), (was.covariates[0][0], now.covariates[0][0])
        same.append(all(np.array_equal(*pair, equal_nan=True) for pair in shown))
        same_target.append(np.array_equal(was.target, now.target, equal_nan=True))
    assert len(same) > 15
    assert same == [role != "known"] * len(same)
    assert same_target == [role != "target"] * len(same)


@pytest.mark.parametrize("ranks", [2, 3, 6])
def test_any_split_over_workers_gives_the_same_group_windows_from_any_step(shops, ranks):
    whole = steps_of(stream_of(shops, covariate_slots=2), rounds=2)
    for number in (0, 17, 40):
        streams = [stream_of(Corpus.open(shops.path), covariate_slots=2) for _ in range(ranks)]
        found = {}
        for rank, stream in enumerate(streams):
            slots = stream.slots(rank, ranks)
            step = stream.round(number // stream.steps_per_round, slots)[number % stream.steps_per_round]
            np.testing.assert_array_equal(step.values, whole[number].values[slots])
            found |= {slots[row]: members for row, members in step.covariates.items()}
        assert found
        np.testing.assert_equal(found, whole[number].covariates)


@pytest.mark.ray
def test_ray_data_delivers_the_same_group_windows_from_any_step(shops, ray_instance):
    stream = stream_of(shops)
    wanted = [step for number in range(2) for step in stream.prepared(number, range(2, 5))][27:]
    assert any(step.views for step in wanted[5:])  # the readers fit the covariates
    for found, step in zip(ray_batches(stream, range(2, 5), 27, readers=2), wanted, strict=True):
        np.testing.assert_equal((found.history, found.target), (step.history, step.target))
        torch.testing.assert_close(found.views, step.views, atol=0, rtol=0, equal_nan=True)


def test_windows_without_covariates_are_those_of_a_model_that_takes_none(shops):
    augment, lone = ALWAYS | {"mixup": 0}, 0  # a partner with covariates is never reversed
    without, with_them = (steps_of(stream_of(shops, augment, covariates)) for covariates in (False, True))
    for plain, step in zip(without, with_them, strict=True):
        rows = np.setdiff1d(range(6), list(step.covariates))
        assert not plain.covariates
        np.testing.assert_array_equal(plain.values[rows], step.values[rows])
        lone += len(rows)
    assert lone > 10


def covariate_names(corpus, stream, chance=0.0, rounds=2):
    """(the window's series, the names of its covariates) for each window."""
    names = dict(corpus.connection.sql('SELECT "offset", item_id FROM series').fetchall())
    for number in range(rounds):
        visits = stream.sampler.visits(number, stream.slots(0, 1))
        covariates = choose_covariates(stream.sampler, visits, stream.covariate_slots, chance)
        for visit, window in np.ndindex(visits.step.shape):
            own = covariates.offset[(covariates.visit == visit) & (covariates.window == window)]
            yield names[visits.start[visit, window]], [names[offset] for offset in own]


def test_leaks_and_constants_are_no_covariates_but_duplicates_are(tmp_path):
    pd.DataFrame({"x": walk(7)}, pd.date_range("2020", periods=300, name="t")).to_csv(tmp_path / "bench.csv")
    series = [
        member("first", walk(2)),
        member("a/sales", walk(1)),
        member("a/duplicate", walk(2)),
        member("a/price", walk(3), "known"),
        member("a/leaked covariate", 2 * walk(7), "known"),
        member("a/leaked target", walk(7)),
        member("a/off", np.ones(300), "past"),
        member("a/ends early", walk(4, 200), "past"),
    ]
    corpus = build_of(tmp_path / "corpus", series, exclude=[tmp_path / "bench.csv"])
    found = {(name, *others) for name, others in covariate_names(corpus, stream_of(corpus))}
    assert found == {("first",), ("a/sales", "a/price", "a/duplicate")}


def test_a_wide_table_gives_neighbours_by_chance_and_never_a_held_out_one(tmp_path):
    columns = [member(f"t/{n}", walk(n, 100)) for n in range(1000)]
    corpus = build_of(tmp_path / "corpus", columns, tiers={"pinned": {"handmade": 1}})
    found = list(covariate_names(corpus, stream_of(corpus, size=64), chance=0.25, rounds=1))
    assert np.mean([bool(others) for _, others in found]) == pytest.approx(0.25, abs=0.05)
    for name, others in found:
        numbers = np.array([int(other[2:]) for other in others], int)
        assert len(set(others)) in (0, 4)
        assert (abs(numbers - int(name[2:])) <= 5).all()
        assert (numbers % 32 != 31).all()


def test_of_too_many_covariates_each_gets_its_turn(tmp_path):
    series = [member("a/y", walk(0)), *(member(f"a/{n}", walk(n), "known") for n in range(1, 11))]
    corpus = build_of(tmp_path / "corpus", series)
    chosen = [others for _, others in covariate_names(corpus, stream_of(corpus))]
    assert {len(set(others)) for others in chosen} == {4}
    assert set().union(*chosen) == {one.item_id for one in series[1:]}


def test_a_visit_to_a_group_costs_one_request_on_s3(bucket):
    corpus = build_of(f"{bucket}/corpus", [one for n in range(20) for one in shop(f"s{n}", n)])
    stream = stream_of(corpus, AugmentSettings.none(), size=1)
    steps = steps_of(stream)
    assert all(step.covariates for step in steps)
    assert (
        corpus.store.requests <= 1 + len(steps) // 2
    )  # the shard's index, and a visit for every two windows


def test_generated_groups_get_their_share_whatever_their_length(tmp_path):
    corpus = build(
        tmp_path / "corpus",
        {"synthetic": {"series": 8, "groups": 12, "length": 600, "families": ["composite"]}},
    )
    stream = stream_of(corpus, size=40)
    assert np.mean([len(step.covariates) for step in steps_of(stream)]) == pytest.approx(0.1 * 40, abs=1)
    number = next(n for n, part in enumerate(corpus.manifest.parts) if part.covariates)
    visits = [stream.sampler.visits(n, range(40)) for n in range(30)]
    counts = np.unique(np.concatenate([v.start[v.part == number] for v in visits]), return_counts=True)[1]
    assert len(counts) == sum(corpus.manifest.parts[number].kept_series)
    assert counts.max() < 1.4 * counts.min()
    assert number not in stream_of(corpus, covariates=False).sampler.visits(0, range(6)).part
