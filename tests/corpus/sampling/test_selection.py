from collections import Counter

import numpy as np
import pytest

from corpus import Corpus, UserError
from corpus.sampling.ends import end_windows, parts_by_source
from corpus.sampling.mixture import RunMixture, mixture_of
from corpus.sampling.sampler import Sampler
from corpus.sampling.selection import select
from corpus.sampling.sources import families, source_shares
from corpus.store.catalog import read_catalog
from tests.corpus.audit.conftest import write_corpus
from tests.corpus.handmade import build_of, walk
from tests.corpus.handmade import member as series


def random_rows(random, count):
    return [
        {
            "length": int(random.integers(20, 400)),
            "missing": int(random.integers(10)),
            "tier": int(random.integers(1, 4)),
            "freq": random.choice(["h", "60min", "W-SUN", "W-FRI", None]),
            "entropy": random.random(),
            "status": random.choice(["kept", "kept", "kept", "duplicate", "leak"]),
        }
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    return {"a": random_rows(random, 101), "b": random_rows(random, 35), "c": random_rows(random, 6)}


@pytest.fixture(scope="module")
def corpus(rows, tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("selection"), rows, about={"b": {"domain": "energy"}})


def draws(corpus, settings, rounds=4):
    """How often each (dataset, offset) is drawn."""
    sampler, counts = Sampler(corpus, 64, 0, settings, selection=select(corpus, settings)), Counter()
    for visits in (sampler.visits(number, range(64)) for number in range(rounds)):
        for part, starts in zip(visits.part, visits.start.tolist(), strict=True):
            counts.update((corpus.manifest.parts[part].dataset, start) for start in starts)
    return counts


@pytest.mark.parametrize(
    "where",
    [
        "entropy < 0.4",
        "freq <> 'h' -- a NULL is not selected",
        "dataset <> 'b' AND tier < 3",
        "dataset IN (SELECT dataset FROM datasets WHERE domain = 'energy')",
        "series.length > (SELECT median(length) FROM series)",
        "COLUMNS('^(len|miss)') > 4",
        "item_id = 's31' OR status = 'leak'",
    ],
)
def test_the_selection_is_the_kept_rows_of_the_same_query(corpus, where):
    selection, found = select(corpus, RunMixture(where=where)), []
    for number, part in enumerate(corpus.manifest.parts):
        catalog = read_catalog(corpus.folder, part)
        found += catalog["series_id"].filter(selection.rows(number, catalog)).to_pylist()
    expected = corpus.sql(f"SELECT series_id FROM series WHERE status = 'kept' AND ({where}\n)")
    assert sorted(found) == sorted(expected["series_id"].to_pylist())
    assert selection.series == len(found)


def test_a_selection_is_drawn_as_a_corpus_of_those_series_would_be(corpus, rows, tmp_path):
    rejected = {
        name: [row if row["entropy"] < 0.6 else row | {"status": "constant"} for row in own]
        for name, own in rows.items()
    }
    assert draws(corpus, RunMixture(where="entropy < 0.6")) == draws(
        write_corpus(tmp_path, rejected), RunMixture()
    )


def test_weights_multiply_the_chance_of_each_series(corpus):
    settings = RunMixture(dataset_weights={"b": 3, "c": 0.5}, frequency_weights={"H": 4, "W": 0.25})
    plain, weighted = draws(corpus, RunMixture(), 12), draws(corpus, settings, 12)
    expected, found = Counter(), Counter()
    for row in corpus.sql('SELECT dataset, "offset", freq FROM series').to_pylist():
        factor = {"b": 3, "c": 0.5}.get(row["dataset"], 1)
        factor *= {"h": 4, "60min": 4, "W-SUN": 0.25, "W-FRI": 0.25, None: 1}[row["freq"]]
        expected[row["dataset"], row["freq"]] += plain[row["dataset"], row["offset"]] * factor
        found[row["dataset"], row["freq"]] += weighted[row["dataset"], row["offset"]]
    shares = {key: count / found.total() for key, count in found.items()}
    assert shares == pytest.approx({key: n / expected.total() for key, n in expected.items()}, abs=0.01)

    selection = select(corpus, settings)
    declared = selection.frequency_shares(mixture_of(corpus.manifest, settings, (), selection.census))
    drawn = {freq: sum(share for key, share in shares.items() if key[1] == freq) for freq in declared}
    assert declared == pytest.approx(drawn, abs=0.01)


def test_a_frequency_of_weight_zero_is_never_drawn(corpus):
    hourly = corpus.sql("""SELECT dataset, "offset" FROM series WHERE freq IN ('h', '60min')""").to_pylist()
    drawn = draws(corpus, RunMixture(frequency_weights={"h": 0}))
    assert not drawn.keys() & {(row["dataset"], row["offset"]) for row in hourly}


def test_family_weights_divide_the_synthetic_share(tmp_path):
    parts = {"a": [{}], **{f"made{n}": [{"family": name}] * 2 for n, name in enumerate(["x", "y", "z"])}}
    corpus = write_corpus(tmp_path, parts, about={name: {"origin": "synthetic"} for name in list(parts)[1:]})
    settings = RunMixture(family_weights={"x": 3, "z": 0})
    shares = source_shares(corpus, mixture_of(corpus.manifest, settings, (), select(corpus, settings).census))
    assert shares == pytest.approx({"a": 0.8, "made0/x": 0.15, "made1/y": 0.05})
    assert select(corpus, RunMixture(where="family = 'y'")).series == 2

    # As parts of one dataset, in runs of any length.
    order = [0, *[1] * 5, 2, *[3] * 9]
    listed = [corpus.manifest.parts[n].model_copy(update={"dataset": "made0"} if n else {}) for n in order]
    joined = Corpus(corpus.folder, corpus.manifest.model_copy(update={"parts": listed}))
    assert families(joined) == [[None, "x", "y", "z"][n] for n in order]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "lenght > 5"}, "lenght"),
        ({"where": "true) OR (true"}, "not one SQL condition"),
        ({"where": "true; DROP VIEW series"}, "not one SQL condition"),
        ({"where": ""}, "not one SQL condition"),
        ({"where": "length < 0"}, "selects no kept series"),
        ({"where": "dataset = 'd'"}, "selects no kept series"),
        ({"where": "random() < 0.5"}, "other series each time"),
        ({"dataset_weights": {"aa": 2}}, "dataset 'aa'.*closest: a"),
        ({"family_weights": {"growth": 2}}, "family 'growth'"),
        ({"frequency_weights": {"D": 2}}, "frequency 'D'"),
        ({"frequency_weights": {"h": 2, "H": 3}}, "are the same"),
    ],
)
def test_a_mistake_is_named(corpus, settings, message):
    with pytest.raises(UserError, match=message):
        select(corpus, RunMixture(**settings))


def test_a_damaged_catalog_stops_the_selection_by_name(rows, tmp_path):
    corpus = write_corpus(tmp_path, rows)
    next((tmp_path / "catalog").glob(f"{corpus.manifest.parts[2].id}*")).write_bytes(b"")
    with pytest.raises(UserError, match=r"^part \w+ of c .* is damaged"):
        select(corpus, RunMixture(where="length > 0"))


def test_a_target_that_is_not_selected_is_no_covariate(tmp_path):
    members = [series("g/one", walk(1)), series("g/bad", walk(2)), series("g/price", walk(3), "known")]
    corpus, settings = build_of(tmp_path, members), RunMixture(where="item_id <> 'g/bad'")
    sampler = Sampler(corpus, 4, 0, with_members=True, selection=select(corpus, settings))
    usable = corpus.sql("""SELECT "offset" FROM series WHERE item_id <> 'g/bad' ORDER BY 1""")
    assert sampler.indexes_of([0])[0].members.offset.tolist() == usable["offset"].to_pylist()


def test_each_sources_windows_forecast_only_points_that_training_never_reaches(tmp_path):
    lengths = [15, 100, 1000, 40_000]
    walks = [walk(seed, length) for seed, length in enumerate(lengths)]
    corpus = build_of(tmp_path, [series(str(seed), values) for seed, values in enumerate(walks)])
    visits = Sampler(corpus, 64, 0, without_ends=True).visits(0, range(64))
    assert set((visits.stop - visits.start).flat) == {15, 94, 938, 38_976}

    [(source, windows)] = end_windows(corpus, parts_by_source(corpus), 30, 50, 8)
    assert (source, windows.shape) == ("handmade", (30, 58))
    ends = np.concatenate([walks[1][94:], walks[2][938:], walks[3][38_976:]])
    assert np.isin(windows[:, 50:][~np.isnan(windows[:, 50:])], ends).all()
    assert not np.isnan(windows[:, :56]).any()
