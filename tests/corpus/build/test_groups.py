"""Groups and roles, from the series to the catalog and the audit."""

import json
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import synth
from corpus import Corpus, UserError
from corpus.audit import Audit, findings, report_html, summary
from corpus.build.groups import cut_between_groups
from corpus.store.verify import verify
from pipelines import synthetic
from pipelines.building import build
from tests.corpus.handmade import build_of, member, walk

HOLIDAYS = (np.arange(320) % 37 == 0).astype(np.float32)


def shop(name, seed):
    return [
        member(f"{name}/sales", walk(seed)),
        member(f"{name}/temperature", walk(100), "past"),
        member(f"{name}/holiday", HOLIDAYS, "known", categorical=True),
    ]


def column(corpus, name):
    return dict(corpus.connection.sql(f"SELECT item_id, {name} FROM series").fetchall())


def test_a_group_comes_back_whole_from_any_of_its_members(out):
    corpus = build_of(out, [member("alone", walk(0)), *shop("a", 1), *shop("b", 2)])
    ids = column(corpus, "series_id")
    for given in shop("b", 2):
        for found, wanted in zip(corpus.group(ids[given.item_id]), shop("b", 2), strict=True):
            np.testing.assert_array_equal(found.values, wanted.values)
            for name in ("item_id", "group", "role", "categorical"):
                assert getattr(found, name) == getattr(wanted, name)
    assert [(one.item_id, one.group) for one in corpus.group(ids["alone"])] == [("alone", None)]
    assert column(corpus, "group_id")["b/holiday"] == ids["b/sales"]
    assert [damage for _, damage in verify(corpus)] == [None]


def test_neighbours_of_one_name_on_different_grids_are_not_one_group(out):
    series = [replace(member(f"a/{n}", walk(n)), freq=freq) for n, freq in enumerate("hhD")]
    groups = column(build_of(out, series), "group_id")
    assert groups["a/0"] == groups["a/1"] != groups["a/2"]


def test_only_numeric_targets_are_kept_and_a_shared_covariate_serves_every_group(out):
    others = [
        member("c/temperature", walk(100)),  # a target that the covariates before it copy
        member("c/again", walk(100)),
        member("c/state", walk(5).round() % 3, categorical=True),
        member("c/off", np.zeros(300), "known"),
        member("c/broken", np.full(300, np.nan), "past"),
    ]
    corpus = build_of(out, shop("a", 1), shop("b", 2), others)
    expected = {f"{s}/{name}": "covariate" for s in "ab" for name in ("temperature", "holiday")}
    expected |= dict.fromkeys(["a/sales", "b/sales", "c/temperature"], "kept")
    expected |= {"c/again": "duplicate", "c/state": "covariate", "c/off": "constant", "c/broken": "empty"}
    assert column(corpus, "status") == expected
    assert {name for name, tier in column(corpus, "tier").items() if tier} == {
        name for name, status in expected.items() if status in ("kept", "duplicate")
    }


def test_a_covariate_that_copies_a_benchmark_is_a_leak(out, save):
    series = [*shop("a", 1), member("a/disguised", 3 * walk(7) + 5, "known")]
    statuses = column(build_of(out, series, exclude=[save("bench", [walk(7)])]), "status")
    assert [statuses[one.item_id] for one in series] == ["kept", "covariate", "covariate", "leak"]


def test_one_member_that_needs_float64_takes_its_group_along(out):
    odometer = member("b/odometer", 1e9 + walk(3).astype(float), "past")
    corpus = build_of(out, [*shop("a", 1), *shop("b", 2), odometer, *shop("c", 4)])
    ids = column(corpus, "series_id")
    found = {name: [one.values for one in corpus.group(ids[f"{name}/sales"])] for name in "abc"}
    assert [[one.dtype for one in found[name]] for name in "abc"] == [["f4"] * 3, ["f8"] * 4, ["f4"] * 3]
    np.testing.assert_array_equal(found["b"][3], odometer.values)


@pytest.mark.parametrize("seed", range(20))
def test_batches_are_bounded_and_cut_only_a_group_of_twice_the_limit(seed):
    random, notes = np.random.default_rng(seed), []
    sizes = random.choice([1, 2, 5, 12, 30], 12)
    series = [
        member(f"{group}/{n}" if size > 1 else "alone", np.zeros(10))
        for group, size in enumerate(sizes)
        for n in range(size)
    ]
    batches = list(cut_between_groups(series, 100, 1000, notes))
    assert [one for batch in batches for one in batch] == series
    for batch in batches:
        assert len(batch) <= (20 if len({one.group for one in batch}) == 1 and batch[0].group else 10)
    runs = [name for batch in batches for name, _ in groupby(one.group for one in batch) if name]
    assert {name for name in runs if runs.count(name) > 1} == {str(n) for n in np.flatnonzero(sizes > 20)}
    assert bool(notes) == (sizes > 20).any()


def test_the_audit_shows_groups_and_roles_and_counts_no_covariate_as_rejected(out):
    audit = Audit(build_of(out, [member("alone", walk(0)), *shop("a", 1), *shop("b", 2), *shop("c", 2)]))
    query = "SELECT group_name, members, targets, past, known, categorical, rejected FROM groups ORDER BY 1"
    assert audit.connection.sql(query).fetchall() == [
        ("a", 3, 1, 1, 1, 1, 0),
        ("b", 3, 1, 1, 1, 1, 0),
        ("c", 3, 0, 1, 1, 1, 1),
    ]
    assert [row["item_id"] for row in audit.rows("FROM rejections")] == ["c/sales"]
    assert "rejected" not in [finding.kind for finding in findings(audit)]
    assert "6 as covariates, 1 duplicate" in summary(audit)
    assert "3 with 2 kept targets, 3 known and 3 past covariates (3 categorical)" in summary(audit)
    assert "Known covariates" in report_html(audit)


def test_generated_groups_are_stored_as_they_were_drawn(out, monkeypatch):
    monkeypatch.setattr("pipelines.synthetic.BLOCK_POINTS", 2000)
    corpus = build(out, {"synthetic": {"groups": 5, "length": 200, "seed": 3}})
    query = "SELECT series_id, parameters FROM series WHERE series_id = group_id ORDER BY group_name"
    firsts = corpus.connection.sql(query).fetchall()
    assert len(corpus.parts) > 1
    for (series_id, parameters), drawn in zip(firsts, synth.generate_groups(5, 200, 3), strict=True):
        members = corpus.group(series_id)
        np.testing.assert_array_equal([one.values for one in members], drawn.values)
        assert tuple(one.role for one in members) == drawn.roles
        assert [one.categorical for one in members] == drawn.categorical.tolist()
        assert json.loads(parameters) == drawn.parameters


def test_a_corpus_of_format_1_holds_lone_targets_and_compares_with_a_new_one(out, tmp_path):
    stored = Path(__file__).parents[2] / "golden" / "format_1"
    old = Corpus.open(shutil.copytree(stored / "corpus", out))
    assert old.connection.sql("SELECT DISTINCT group_id, role, categorical FROM series").fetchall() == [
        (None, "target", False)
    ]
    (alone,) = old.group(column(old, "series_id")["shop_0"])
    assert (alone.group, alone.role, alone.categorical) == (None, "target", False)
    np.testing.assert_allclose(alone.values, pd.read_csv(stored / "sources" / "shops.csv")["shop_0"], 1e-6)
    new = build(tmp_path / "new", {"datasets": [stored / "sources" / "shops.csv"]})
    changes = Audit(new, old=old).rows("SELECT DISTINCT dataset, change FROM changes ORDER BY 1")
    assert changes == [{"dataset": name, "change": "removed"} for name in ("meters", "synthetic")]


def test_the_fingerprint_covers_the_count_of_covariates(out):
    build_of(out, shop("a", 1))
    manifest = out / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"covariates":2', '"covariates":0'))
    with pytest.raises(UserError, match="edited"):
        Corpus.open(out)


def test_exported_groups_build_into_the_same_groups(out, tmp_path):
    synthetic.export(str(tmp_path / "export"), synth.SynthSettings(series=3, groups=30, length=200))
    corpus = build(out, {"datasets": [tmp_path / "export"]})

    def contents(members):
        return sorted(
            (role, bool(flag), np.nan_to_num(values, nan=-7).tolist()) for role, flag, values in members
        )

    firsts = corpus.sql("SELECT series_id FROM series WHERE series_id = group_id")[0].to_pylist()
    found = [contents((one.role, one.categorical, one.values) for one in corpus.group(n)) for n in firsts]
    drawn = [
        contents(zip(g.roles, g.categorical, g.values, strict=True)) for g in synth.generate_groups(30, 200)
    ]
    assert sorted(found) == sorted(drawn)
    assert list(column(corpus, "group_id").values()).count(None) == 3


def test_a_long_tables_roles_reach_the_catalog_and_a_benchmarks_covariate_is_kept_out(out, tmp_path):
    def table(name, ids, seed):
        frames = [
            pd.DataFrame({"id": one, "time": pd.date_range("2024", periods=300), "y": walk(seed + n)})
            for n, one in enumerate(ids)
        ]
        more = {"wind": np.tile(walk(50), len(ids)), "heat": np.tile(walk(seed + 60), len(ids))}
        more["event"] = np.resize(["none", "none", "fair"], 300 * len(ids))
        pd.concat(frames).assign(**more).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    source = {"source": table("shops.csv", "ab", 0), "options": {"known_columns": ["event"]}}
    corpus = build(out, {"datasets": [source], "exclude": [table("bench.csv", "c", 10)]})
    query = "SELECT role, categorical, status, count(DISTINCT group_id) FROM series GROUP BY ALL ORDER BY ALL"
    assert corpus.connection.sql(query).fetchall() == [
        ("known", True, "covariate", 2),
        ("past", False, "covariate", 2),
        ("past", False, "leak", 2),
        ("target", False, "kept", 2),
    ]
