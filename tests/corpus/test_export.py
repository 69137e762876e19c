"""Exports, read back by pyarrow and DuckDB and compared with the rows that were built from."""

import json
from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from corpus import Corpus, UserError, read_series
from corpus.export import plan_export, run_export
from pipelines.building import build
from pipelines.cli import main

WALKS = np.random.default_rng(0).normal(size=(9, 200)).cumsum(axis=1).astype(np.float32)
WALKS[0, 7] = np.nan
A, B, C, D, LEAK, LEAKED_COVARIATE, PRICE, WEATHER, WIND = WALKS.tolist()
AHEAD, HOLIDAY = [*PRICE, 1.0, 2.0], (np.arange(200) % 7 == 0).astype(float).tolist()
FINE = (1e9 + np.sin(np.arange(200))).tolist()
START = datetime(1650, 1, 1)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    tables = {
        "alone": {"item_id": ["a", "leak", "copy", "flat"], "target": [A, LEAK, A, [1.0] * 200]},
        "fine": {"item_id": ["fine"], "target": [FINE]},
        "groups": {
            "item_id": ["shop", "gone", "farm"],
            "start": [START] * 3,
            "freq": ["D"] * 3,
            "target": [[B, A, LEAK, C], [LEAK], [D]],
            "feat_dynamic_real": [[AHEAD], [WIND], []],
            "feat_dynamic_cat": [[HOLIDAY], [], []],
            "past_feat_dynamic_real": [[LEAKED_COVARIATE], [], [WEATHER, WIND]],
        },
        "benchmark": {"target": [LEAK, LEAKED_COVARIATE]},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    *sources, benchmark = (folder / f"{name}.parquet" for name in tables)
    datasets = [{"source": source, "licence": "CC0"} for source in sources]
    return build(folder / "corpus", {"datasets": datasets, "exclude": [benchmark]})


def rows(folder, form="parquet"):
    return {row["item_id"]: row for row in ds.dataset(folder, format=form).to_table().to_pylist()}


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("form", ["parquet", "arrow"])
@pytest.mark.parametrize("batch_points", [1, 2**20])
def test_kept_series_come_with_their_groups_and_no_leak_or_duplicate_does(
    corpus, tmp_path, monkeypatch, form, batch_points
):
    monkeypatch.setattr("corpus.export.BATCH_POINTS", batch_points)
    run_export(str(tmp_path), plan_export(corpus, format=form))
    found = rows(tmp_path, form)
    targets = {"a": A, "fine": FINE, "shop/0": B, "shop/3": C, "farm/0": D}
    np.testing.assert_equal({name: row["target"] for name, row in found.items()}, targets)
    features = {
        name: {column: values for column, values in row.items() if "feat" in column and values is not None}
        for name, row in found.items()
    }
    shop = {"feat_dynamic_real": [AHEAD], "feat_dynamic_cat": [HOLIDAY]}
    farm = {"past_feat_dynamic_real": [WEATHER, WIND]}
    assert features == {"a": {}, "fine": {}, "shop/0": shop, "shop/3": shop, "farm/0": farm}
    assert found["shop/0"]["group_id"] == found["shop/3"]["group_id"] != found["farm/0"]["group_id"]
    assert (found["farm/0"]["start"], found["farm/0"]["freq"]) == (START, "D")
    assert (found["a"]["start"], found["a"]["freq"], found["a"]["group_id"]) == (
        datetime(2000, 1, 1),
        None,
        None,
    )
    np.testing.assert_equal([series.values for series in read_series(tmp_path)], list(targets.values()))


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("dataset = 'alone'", ["a"]),
        ("item_id LIKE 'shop%'", ["shop/0", "shop/3"]),
        ("status <> 'kept' OR item_id = 'farm/0'", ["farm/0"]),
    ],
)
def test_a_condition_narrows_the_kept_series_and_cannot_widen_them(corpus, tmp_path, where, items):
    run_export(str(tmp_path), plan_export(corpus, where))
    found = duckdb.sql(f"SELECT item_id, typeof(target) FROM '{tmp_path}/*.parquet'").fetchall()
    assert found == [(item, "FLOAT[]") for item in items]
    assert list(json.loads((tmp_path / ".export.json").read_text())["licences"].values()) == ["CC0"]


def test_repeated_covariates_count_towards_the_size_of_a_batch(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("corpus.export.BATCH_POINTS", 500)
    run_export(str(tmp_path), plan_export(corpus, "item_id LIKE 'shop%'"))
    assert [pq.read_metadata(path).num_row_groups for path in tmp_path.glob("*.parquet")] == [2]


def test_an_interrupted_export_continues_to_the_same_files_and_another_is_refused(corpus, tmp_path):
    def interrupted(function, items):
        yield function(items[1])
        raise KeyboardInterrupt

    out, clean, export = tmp_path / "out", tmp_path / "clean", plan_export(corpus)
    with pytest.raises(KeyboardInterrupt):
        run_export(str(out), export, interrupted)
    assert (run_export(str(out), export), run_export(str(clean), export)) == (1, 0)
    for other in ({"where": "tier > 0"}, {"format": "arrow"}, {"float32": True}):
        with pytest.raises(UserError, match="another output"):
            run_export(str(out), plan_export(corpus, **other))
    assert files(out) == files(clean)


def test_a_damaged_part_stops_the_export_and_leaves_no_file(tmp_path):
    built = build(tmp_path / "corpus", {"synthetic": {"series": 2, "length": 64, "families": ["composite"]}})
    next((tmp_path / "corpus").glob("parts/*/c/0")).write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        run_export(str(tmp_path / "out"), plan_export(built))
    assert not list((tmp_path / "out").glob("data*"))


def test_an_export_to_object_storage_resumes(corpus, bucket):
    assert [run_export(f"{bucket}/out", plan_export(corpus)) for _ in range(2)] == [0, 3]
    assert len(list(read_series(f"{bucket}/out"))) == 5


def test_a_corpus_of_format_1_is_exported(tmp_path, request):
    old = Corpus.open(request.config.rootpath / "tests/golden/format_1/corpus")
    run_export(str(tmp_path), plan_export(old))
    found = pq.read_table(tmp_path).to_pylist()
    assert len(found) == len(old.sql("FROM series WHERE status = 'kept'"))
    np.testing.assert_equal([row["target"] for row in found], [old.series(row["series_id"]) for row in found])


@pytest.mark.ray
def test_the_command_writes_the_same_files_on_ray_as_without(corpus, tmp_path, ray_instance, capsys):
    for name, options in (("ray", []), ("ray", []), ("local", ["--no-ray"])):
        assert (
            main(["export", corpus.path, "--out", str(tmp_path / name), "--where", "tier > 0", *options]) == 0
        )
    assert files(tmp_path / "ray") == files(tmp_path / "local")
    assert "0 written, 3 reused" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("out", "where", "message"),
    [
        ("out", "status = 'leak'", "selects no kept series"),
        ("out", "colour = 1", "colour"),
        ("{corpus}/out", "true", "inside it"),
        (".", "true", "holds other files"),
    ],
)
def test_a_wrong_command_is_refused_before_ray_starts(
    corpus, tmp_path, monkeypatch, capsys, out, where, message
):
    monkeypatch.setattr("pipelines.cluster.connect", lambda: pytest.fail("Ray was started"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    assert main(["export", corpus.path, "--out", out.format(corpus=corpus.path), "--where", where]) == 1
    assert message in capsys.readouterr().err
    assert list(files(tmp_path)) == ["notes.txt"]
