import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kairos import Forecaster
from pipelines.cli import main
from pipelines.evaluation import gift_eval
from pipelines.evaluation.benchmark import BenchmarkTask, file_digest

HEADER = (
    "dataset,model,eval_metrics/MSE[mean],eval_metrics/MSE[0.5],eval_metrics/MAE[0.5],eval_metrics/MASE[0.5],"
    "eval_metrics/MAPE[0.5],eval_metrics/sMAPE[0.5],eval_metrics/MSIS,eval_metrics/RMSE[mean],"
    "eval_metrics/NRMSE[mean],eval_metrics/ND[0.5],eval_metrics/mean_weighted_sum_quantile_loss,"
    "domain,num_variates"
)
MASE, CRPS = "eval_metrics/MASE[0.5]", "eval_metrics/mean_weighted_sum_quantile_loss"


def rows(shape, seed=0):
    values = np.random.default_rng(seed).gamma(5, size=shape).astype(np.float32)
    return pa.table({"item_id": [f"s{i}" for i in range(shape[0])], "target": values.tolist()})


def write_parquet(folder, table):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, folder / "data.parquet")


def write_shards(folder, table):
    folder.mkdir(parents=True)
    for name, part in {
        "data-00000-of-00002": table[:1],
        "data-00001-of-00002": table[1:],
        "cache-1": table,
    }.items():
        with pa.ipc.new_stream(str(folder / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(part)


@pytest.fixture
def benchmark(tmp_path):
    write_parquet(tmp_path / "gift/car_parts/M", rows((3, 40)))
    write_parquet(tmp_path / "gift/saugeen/W", rows((2, 200)))
    write_parquet(tmp_path / "gift/ett1/D", rows((2, 7, 100)))
    return tmp_path / "gift"


@pytest.fixture
def tasks_run(monkeypatch):
    names, run = [], BenchmarkTask.run
    monkeypatch.setattr(
        BenchmarkTask, "run", lambda task, models: names.append(task.name) or run(task, models)
    )
    return names


def evaluate(model, benchmark, *options):
    return main(["evaluate", str(model), "--gift-eval", str(benchmark), *map(str, options)])


def test_there_are_55_short_21_medium_and_21_long_tasks():
    assert Counter(task.term for task in gift_eval.TASKS) == {"short": 55, "medium": 21, "long": 21}


def test_task_names_are_the_published_ones(real_data):
    assert {task.name for task in gift_eval.TASKS} == set(
        pd.read_csv(real_data / "gift_eval_published.csv").task
    )


def test_seasonal_naive_matches_both_published_figures_on_all_51_tasks(real_data, tmp_path, capsys):
    out, published = tmp_path / "naive.csv", real_data / "gift_eval_published.csv"
    assert evaluate("seasonal-naive", real_data / "gift_eval", "--out", out, "--published", published) == 0
    expected = pd.read_csv(real_data / "gift_eval_tasks.csv", index_col="task")
    found = pd.read_csv(out, index_col="dataset").loc[expected.index]
    np.testing.assert_allclose(found[MASE], expected.published_seasonal_naive_MASE, rtol=1e-3)
    np.testing.assert_allclose(found[CRPS], expected.published_seasonal_naive_CRPS, rtol=1e-3)
    assert list(found.domain) == list(expected.domain)
    assert list(found.num_variates) == list(expected.n_variates)
    printed = " ".join(capsys.readouterr().out.split())
    assert "51 of 97 tasks" in printed
    assert "chronos-2 0.652 0.443" in printed


def test_the_official_layout_gives_the_same_leaderboard_file_as_parquet(benchmark, tmp_path):
    write_shards(tmp_path / "official/car_parts_with_missing", rows((3, 40)))
    write_shards(tmp_path / "official/saugeenday/W", rows((2, 200)))
    write_shards(tmp_path / "official/ett1/D", rows((2, 7, 100)))
    assert evaluate("seasonal-naive", benchmark, "--out", tmp_path / "a.csv") == 0
    assert evaluate("seasonal-naive", tmp_path / "official", "--out", tmp_path / "b.csv") == 0
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines == (tmp_path / "b.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == (HEADER, 4)


def test_a_download_that_lacks_a_shard_is_refused(tmp_path, capsys):
    write_shards(tmp_path / "hospital", rows((3, 40)))
    (tmp_path / "hospital/data-00000-of-00002.arrow").unlink()
    assert evaluate("seasonal-naive", tmp_path) == 1
    assert "1 of its 2 files" in capsys.readouterr().err


def test_a_stopped_run_resumes_and_changed_data_is_scored_again(benchmark, tmp_path, tasks_run, capsys):
    out, last = tmp_path / "scores.csv", benchmark / "saugeen/W"
    (last / "data.parquet").write_bytes(b"cut short")
    assert evaluate("seasonal-naive", benchmark, "--out", out) == 1
    assert "saugeen/W/data.parquet" in capsys.readouterr().err
    assert not out.exists()
    write_parquet(last, rows((2, 200)))
    write_parquet(benchmark / "ett1/D", rows((2, 7, 100), seed=1))
    tasks_run.clear()
    assert evaluate("seasonal-naive", benchmark, "--out", out) == 0
    assert evaluate("seasonal-naive", benchmark, "--out", out) == 0
    assert tasks_run == ["ett1/D/short", "saugeen/W/short"]


def test_other_options_or_weights_reuse_nothing_and_need_overwrite(
    benchmark, tmp_path, tasks_run, make_model
):
    out, model = tmp_path / "scores.csv", make_model("a")
    assert evaluate(model, benchmark, "--out", out) == 0
    seen = [out.read_text()]
    assert evaluate(model, benchmark, "--out", out, "--no-flip") == 1
    assert (len(tasks_run), out.read_text()) == (3, seen[0])
    for arguments in (
        (model, benchmark, "--no-flip"),
        (model, benchmark, "--intervention", "uniform-routing"),
        (make_model("b", seed=1), benchmark, "--name", "a"),
    ):
        assert evaluate(*arguments, "--out", out, "--overwrite") == 0
        seen.append(out.read_text())
    assert len(set(seen)) == 4


def test_a_model_is_scored_on_the_windows_at_the_end_of_each_series(benchmark, tmp_path, make_model):
    model = make_model()
    assert evaluate(model, benchmark, "--out", tmp_path / "s.csv", "--tasks", "saugeen/*") == 0
    ratios = []
    for values in np.array(rows((2, 200))["target"].to_pylist()):
        for origin in (176, 184, 192):
            median = Forecaster.load(model).predict([values[:origin]], 8)[0, 4]
            ratios.append(abs(values[origin : origin + 8] - median) / abs(np.diff(values[:origin])).mean())
    assert pd.read_csv(tmp_path / "s.csv")[MASE].item() == pytest.approx(np.mean(ratios), rel=1e-4)


def test_the_leak_verdict_follows_the_content_of_files_and_every_ancestor(benchmark, make_model, capsys):
    digests = [file_digest(str(path)) for path in benchmark.rglob("*.parquet")]
    moved = shutil.move(benchmark, benchmark.with_name("moved"))
    checked = {"leak_check": {"status": "checked", "files": digests}}
    verdicts = [
        (checked, "leaks: checked"),
        ({"leak_check": {"status": "checked", "files": digests[:1]}}, "1 of 3 tasks"),
        ({"leak_check": {"status": "checked", "files": ["another benchmark"]}}, "UNCHECKED"),
        (checked | {"init": {}}, "UNCHECKED"),
        ({}, "UNCHECKED"),
        ({"generated_only": True}, "generated series alone"),
        ({"init": {"generated_only": True}}, "UNCHECKED"),
        (checked | {"init": {"generated_only": True}}, "leaks: checked"),
    ]
    for index, (provenance, words) in enumerate(verdicts):
        assert evaluate(make_model(f"m{index}", provenance=provenance), moved) == 0
        assert words in capsys.readouterr().out


def test_published_models_are_compared_on_the_same_tasks_only(benchmark, tmp_path, capsys):
    assert evaluate("seasonal-naive", benchmark, "--out", tmp_path / "naive.csv") == 0
    naive = pd.read_csv(tmp_path / "naive.csv")
    half = naive.assign(model="half", **{MASE: naive[MASE] / 2, CRPS: naive[CRPS] / 4})
    elsewhere = half[:1].assign(dataset="solar/H/short", **{MASE: 99.0})
    pd.concat([half, elsewhere, naive[:2].assign(model="partial")]).to_csv(tmp_path / "others.csv")
    assert evaluate("seasonal-naive", benchmark, "--published", tmp_path / "others.csv") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "half 0.500 0.250" in printed
    assert "lack of a task: 'partial'" in printed


def test_a_comparison_counts_wins_by_dataset_against_models_and_published_scores(
    benchmark, tmp_path, make_model, capsys
):
    model = make_model()
    assert evaluate(model, benchmark, "--out", tmp_path / "own.csv") == 0
    own = pd.read_csv(tmp_path / "own.csv")
    other = own.assign(model="other", **{MASE: own[MASE] * [2, 4, 0.8], CRPS: own[CRPS] * 2})
    pd.concat([other, other[:2].assign(model="partial")]).to_csv(tmp_path / "others.csv")
    published = ("--published", tmp_path / "others.csv")
    assert evaluate(model, benchmark, *published, "--compare", "other") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "car_parts 0.500 0.500 ett1 0.250 0.500 saugeen 1.250 0.500" in printed
    assert "other by MASE 2 1 0 1.0000 0.5000 other by CRPS 3 0 0 0.2500 0.2500" in printed
    assert evaluate("seasonal-naive", benchmark, "--compare", model, "seasonal-naive") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "Holm" in printed
    assert "seasonal-naive by MASE 0 0 3 1.0000 1.0000" in printed
    assert evaluate(model, benchmark, *published, "--compare", "partial") == 1
    assert "no published score on 'saugeen/W/short'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("provenance", "kind", "leakage"), [({"generated_only": True}, "zero-shot", "No"), ({}, "pretrained", "")]
)
def test_a_submissions_config_claims_only_what_is_known(
    benchmark, tmp_path, make_model, provenance, kind, leakage
):
    assert evaluate(make_model(provenance=provenance), benchmark, "--out", tmp_path / "all_results.csv") == 0
    config = json.loads((tmp_path / "all_results.csv.details/config.json").read_text())
    assert (config["model"], config["model_type"], config["testdata_leakage"]) == ("tiny", kind, leakage)


@pytest.mark.ray
def test_ray_workers_give_the_scores_of_one_process(benchmark, tmp_path, make_model, ray_instance, tasks_run):
    model = make_model()
    assert evaluate(model, benchmark, "--out", tmp_path / "ray.csv", "--workers", 1) == 0
    assert tasks_run == []
    assert evaluate(model, benchmark, "--out", tmp_path / "here.csv") == 0
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "ray.csv"), pd.read_csv(tmp_path / "here.csv"), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--tasks", "nothing/*"], "no task matches"),
        (["--stride", "4"], "--stride goes with --tslib"),
        (["--published", "absent.csv"], "absent.csv"),
        (["--out", "scores.txt"], "must end in .csv"),
        (["--intervention", "uniform-routing"], "needs a trained model"),
    ],
)
def test_bad_options_get_one_line(benchmark, capsys, options, words):
    assert evaluate("seasonal-naive", benchmark, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
