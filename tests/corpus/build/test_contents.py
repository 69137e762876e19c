"""What a finished corpus holds."""

import json
import shutil
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
import pytest
import zarr

import synth
from corpus import Corpus, UserError
from corpus.audit import Audit, findings
from corpus.build.sentinels import find_sentinels
from corpus.build.statistics import describe, needs_float64
from corpus.packed import Packed
from pipelines.building import build

SINE = np.sin(np.arange(1000) / 5)


def rows(corpus, columns="*", where="true"):
    return corpus.sql(f"SELECT {columns} FROM series WHERE {where} ORDER BY dataset, item_id").to_pylist()


def test_plain_zarr_and_duckdb_read_back_every_series(save, walks, out, small_parts):
    arrays = walks(0)
    arrays[2][10:40] = np.nan
    corpus = build(out, {"datasets": [{"source": save("a", arrays), "licence": "CC0", "domain": "web"}]})
    found = duckdb.sql(
        f"""SELECT series_id, part, "offset", length, missing, start, freq
            FROM '{out}/catalog/*.parquet' ORDER BY item_id"""
    ).fetchall()
    assert len(corpus.manifest.parts) > 1
    for array, (series_id, part, offset, length, *facts) in zip(arrays, found, strict=True):
        np.testing.assert_array_equal(zarr.open_array(out / "parts" / part)[offset : offset + length], array)
        np.testing.assert_array_equal(Corpus.open(out).series(series_id), array)
        assert facts == [np.isnan(array).sum(), datetime(2020, 1, 1), "h"]
    assert (corpus.manifest.datasets[0].licence, corpus.manifest.datasets[0].domain) == ("CC0", "web")
    assert corpus.manifest.leak_status == "unchecked"


def test_a_unit_sine_on_1e9_keeps_its_values_and_tier_while_its_neighbours_stay_float32(save, walks, out):
    arrays = [1e9 + SINE, np.round(walks(0)[0].astype(np.float64), 2), 1e20 * np.sin(np.arange(1000) / 7)]
    corpus = build(out, {"datasets": [save("a", arrays)]})
    found = rows(corpus)
    np.testing.assert_array_equal(corpus.series(found[0]["series_id"]), arrays[0])
    assert [corpus.series(row["series_id"]).dtype for row in found] == [np.float64, np.float32, np.float32]
    assert found[0]["tier"] == found[2]["tier"] == 1


@pytest.mark.parametrize(
    ("values", "needed"),
    [
        (SINE, False),
        (np.round(20 + 5 * SINE, 1), False),
        (np.full(100, 0.1), False),
        (np.array([np.nan, 1e9]), False),
        (np.where(np.arange(1000) < 500, 0, 1e9) + SINE, True),
        (1e9 + 1000 * np.arange(1000) + SINE, True),
        (np.where(np.arange(1000) % 2, np.nan, 1e9 + SINE), True),
        (1e-50 * SINE, True),
        (np.append(SINE, 1e39), True),
    ],
)
def test_float64_is_chosen_only_where_float32_loses_the_signal(values, needed):
    assert needs_float64(Packed.of([values])).tolist() == [needed]


def test_statistics_count_only_observed_values():
    found = describe(Packed.of([np.array([1, 0, np.nan, 0, 5]), np.array([np.nan])]))
    assert (found["minimum"].to_pylist(), found["missing"].to_pylist()) == ([0, None], [1, 1])
    assert (found["maximum"][0].as_py(), found["zero_share"][0].as_py()) == (5, 0.5)


@pytest.mark.parametrize(
    ("values", "code", "gaps"),
    [
        ([3, -9999, 4, -9999, 5], -9999, [1, 3]),
        ([1, 2, 999.9], 999.9, [2]),
        ([9999, 1, -9999, 2, -999, -9999], -9999, [0, 2, 4, 5]),
        ([900, 999, 1100, -9999], -9999, [3]),
        ([0, 50_000, -999], -999, [2]),
        ([-1, 50_000, -999], None, []),
        ([0, 500, 999], None, []),
        ([1, 999, 2, 999], None, []),
        ([899, 899, 999], None, []),
        ([1299, 999, 1299], None, []),
        ([-9999, -9999], None, []),
        ([], None, []),
    ],
)
def test_only_codes_far_outside_the_other_values_are_sentinels(values, code, gaps):
    found = find_sentinels(Packed.of([np.array(values, np.float32)] * 2), np.array([True, False]))
    assert (found.code[0] if gaps else None, found.points.tolist()) == (code, [len(gaps), 0])
    assert np.flatnonzero(np.isnan(found.cleaned.values)).tolist() == gaps


def test_sentinels_become_gaps_unless_kept_and_either_way_a_benchmark_with_them_is_found(save, walks, out):
    own, benchmark = walks(0, 2)
    own[[5, 9]] = benchmark[::4] = -9999
    recipe = {"datasets": [save("a", [own, benchmark, 2 * benchmark])], "exclude": [save("b", [benchmark])]}
    for keep, missing in ((False, 2), (True, 0)):
        corpus = build(out, recipe | {"keep_sentinels": keep})
        first, *copies = rows(corpus)
        assert (first["sentinel"], first["sentinel_count"], first["missing"]) == (-9999, 2, missing)
        expected = own if keep else np.where(own == -9999, np.nan, own)
        np.testing.assert_array_equal(corpus.series(first["series_id"]), expected)
        assert [copy["matched"] for copy in copies] == ["b/s0", "b/s0"]
        assert ("sentinels" in [finding.kind for finding in findings(Audit(corpus))]) == keep


def test_a_build_finds_the_calendar_months_of_a_benchmark(save, walks, out):
    hours = pd.Series(walks(0, 1, 22_000)[0], pd.date_range("2020-01-01", periods=22_000, freq="h"))
    months = hours.resample("MS").sum().to_numpy()
    corpus = build(out, {"datasets": [save("a", [months])], "exclude": [save("b", [hours.to_numpy()])]})
    assert rows(corpus)[0]["leak_transform"] == "corpus is sum of each month"


def test_unscorable_series_have_null_and_a_reason_and_kept_plus_rejected_is_read(save, out):
    arrays = [SINE, np.full(50, 7.0), np.arange(3.0), np.full(50, np.nan), np.array([]), SINE]
    corpus = build(out, {"datasets": [save("a", arrays)]})
    found = rows(corpus)
    assert [row["status"] for row in found] == [
        "kept",
        "constant",
        "too_short",
        "empty",
        "empty",
        "duplicate",
    ]
    assert all(row["predictability"] is None and row["tier"] is None for row in found[1:5])
    assert not [value for row in found for value in row.values() if value != value]
    assert [part.kept_points for part in corpus.manifest.parts] == [(1000, 0, 0, 0, 0)]
    assert len(corpus.series(found[4]["series_id"])) == 0


def test_a_part_of_empty_series_is_sound(save, out):
    corpus = build(out, {"datasets": [save("a", [SINE]), save("b", [SINE[:0]])]})
    assert [row["status"] for row in rows(corpus)] == ["kept", "empty"]


def test_copies_across_parts_and_datasets_are_kept_once_in_any_order(save, walks, tmp_path, small_parts):
    a, b = walks(0), walks(1)
    a[5], b[0], b[3] = a[0], a[0], 3 * a[1] + 10
    sources = [save("a", a), save("b", b)]
    forward = build(tmp_path / "forward", {"datasets": sources})
    backward = build(tmp_path / "backward", {"datasets": sources[::-1]}, lambda f, items: map(f, items[::-1]))
    assert forward.fingerprint == backward.fingerprint
    copies = rows(forward, "dataset, item_id, matched, matched_id", "status = 'duplicate'")
    assert [tuple(row.values())[:3] for row in copies] == [
        ("a", "s5", "a/s0"),
        ("b", "s0", "a/s0"),
        ("b", "s3", "a/s1"),
    ]
    np.testing.assert_array_equal(forward.series(copies[2]["matched_id"]), a[1])


def test_a_dataset_of_weight_zero_does_not_take_the_kept_copy(save, walks, out):
    corpus = build(out, {"datasets": [save("a", walks(0, 1)), save("b", walks(0, 1))], "weights": {"a": 0}})
    assert [row["status"] for row in rows(corpus)] == ["duplicate", "kept"]


def test_a_leak_is_named_drawn_and_not_counted_as_kept(save, walks, out):
    secret, arrays = walks(9), walks(0)
    arrays[4] = 2 * secret[3][50:250] + 1
    corpus = build(out, {"datasets": [save("a", arrays)], "exclude": [save("bench", secret)]})
    (leak,) = rows(corpus, where="status <> 'kept'")
    assert (leak["item_id"], leak["status"], leak["matched"]) == ("s4", "leak", "bench/s3")
    np.testing.assert_allclose(leak["leak_values"], leak["leak_benchmark_values"], atol=1e-3)
    assert leak["leak_values"][0] == arrays[4][leak["leak_start"]]
    assert sum(corpus.manifest.parts[0].kept_series) == 5
    assert corpus.manifest.leak_status == "checked"
    assert [(b.name, b.series, b.points) for b in corpus.manifest.checked_against] == [("bench", 6, 1800)]


def test_a_benchmark_without_values_or_with_a_bad_file_never_counts_as_checked(save, walks, out):
    recipe = {"datasets": [save("a", walks(0))], "skip_bad_files": True}
    with pytest.raises(UserError, match="hollow"):
        build(out, recipe | {"exclude": [save("hollow", [np.full(9, np.nan)])]})
    save("bench/good", walks(1)).with_name("bad.parquet").write_bytes(b"PAR1 cut")
    with pytest.raises(UserError, match=r"bad\.parquet"):
        build(out, recipe | {"exclude": [out.parent / "in" / "bench"]})


def test_synthetic_series_equal_the_generators_and_record_their_parameters(out, monkeypatch):
    monkeypatch.setattr("pipelines.synthetic.BLOCK_POINTS", 3 * 200)
    corpus = build(out, {"synthetic": {"series": 8, "length": 200, "seed": 4, "families": ["composite"]}})
    draws = synth.draw("composite", 8, 200, 4)
    assert len(corpus.manifest.parts) == 3
    for i, row in enumerate(rows(corpus)):
        np.testing.assert_array_equal(corpus.series(row["series_id"]), draws.values[i])
        assert (row["origin"], row["family"], row["status"]) == ("synthetic", "composite", "kept")
        assert json.loads(row["parameters"])["period"] == pytest.approx(draws.parameters["period"][i])


def test_the_fingerprint_follows_the_content_not_the_place(save, walks, tmp_path):
    source = save("a", walks(0))
    first = build(tmp_path / "one", {"datasets": [source]}).fingerprint
    moved = shutil.copy(source, tmp_path)
    assert build(tmp_path / "two [x] 'y'", {"datasets": [moved]}).fingerprint == first
    assert Corpus.open(shutil.copytree(tmp_path / "one", tmp_path / "copy")).fingerprint == first
    changes = [{"weights": {"a": 2}}, {"tiers": {"pinned": {"a": 1}}}, {"mixture": {"dataset_power": 1}}]
    others = {build(tmp_path / "one", {"datasets": [source]} | change).fingerprint for change in changes}
    assert len(others - {first}) == 3


def test_a_collection_makes_a_dataset_of_each_subfolder(save, walks, out):
    for seed, name in enumerate(["x", "y", "m4_daily"]):
        root = save(f"all/{name}/data", walks(seed)).parents[1]
    (root / "README.md").write_text("about")
    corpus = build(out, {"datasets": [{"source": root, "collection": True, "without": ["m4_*"]}]})
    assert [dataset.name for dataset in corpus.manifest.datasets] == ["all/x", "all/y"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"weights": {"sale": 2}}, "closest: sales"),
        ({"tiers": {"pinned": {"other": 1}}}, "no dataset has that name"),
        ({"datasets": []}, "nothing to build"),
        ({"datasets": ["x/data.csv", "y/data.csv"]}, "2 datasets are named data"),
        ({"datasets": ["absent.csv"]}, "no such file"),
        ({"dataset": []}, "Extra inputs"),
    ],
)
def test_a_wrong_recipe_is_refused_before_anything_is_written(save, walks, out, extra, message):
    with pytest.raises(ValueError, match=message):
        build(out, {"datasets": [save("sales", walks(0))]} | extra)
    assert not out.exists()


def test_hourly_m4_copies_are_excluded_from_real_data(real_data, out):
    sources = [real_data / "leaky/eia_demand_2015_2017", real_data / "train/eia_demand_2018_2019"]
    corpus = build(out, {"datasets": sources, "exclude": [real_data / "gift_eval/m4_hourly"]})
    leaks = rows(corpus, "dataset", "status = 'leak'")
    assert len(leaks) >= 42
    assert {row["dataset"] for row in leaks} == {"eia_demand_2015_2017"}


def test_overfull_pieces_and_many_waves_of_verdicts_give_the_same_rows(save, walks, tmp_path, monkeypatch):
    recipe = {"datasets": [save("a", walks(0)), save("b", walks(0, 4) + walks(1, 3)), save("c", walks(1))]}
    columns = "dataset, item_id, status, matched, tier"
    whole = rows(build(tmp_path / "whole", recipe), columns)
    monkeypatch.setattr("corpus.build.plan.PART_SERIES", 2)
    monkeypatch.setattr("corpus.build.run.VERDICTS_PER_WAVE", 1)
    cut = build(tmp_path / "cut", recipe)
    assert len(cut.manifest.parts) == 10
    assert rows(cut, columns) == whole
    assert sum(row["status"] == "duplicate" for row in whole) == 7
