import hashlib
from statistics import NormalDist

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pipelines.cli import main

LEVELS = np.arange(1, 10) / 10
SHOPS = {
    "dataset_path": "autogluon/fev_datasets",
    "dataset_config": "shops_1D",
    "horizon": 5,
    "num_windows": 3,
    "seasonality": 7,
    "eval_metric": "SQL",
    "extra_metrics": ["MASE", {"name": "WAPE", "epsilon": 1.0}],
    "quantile_levels": LEVELS.tolist(),
    "target": ["sales", "returns"],
    "known_dynamic_columns": ["price", "event"],
    "past_dynamic_columns": ["visits"],
    "static_columns": ["city"],
}


@pytest.fixture
def shops():
    """Three that end together and differ in length; one has gaps, and one never returns anything."""
    rng, rows = np.random.default_rng(0), []
    for name, length in [("b", 60), ("a", 45), ("new", 16)]:
        row = {
            "id": name,
            "timestamp": pd.date_range(end="2024-03-31", periods=length).to_numpy(),
            "city": "x",
        }
        row |= {column: rng.uniform(1, 9, length) for column in ("sales", "returns", "price", "visits")}
        rows.append(row | {"event": rng.choice(["fair", "match", None], length).tolist()})
    rows[0]["sales"][[3, 40, 52, 58]] = np.nan
    rows[1]["returns"][:] = 0
    return rows


def write(folder, rows, *tasks, place="shops_1D/data.parquet"):
    (folder / place).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / place)
    (folder / "tasks.yaml").write_text(yaml.safe_dump({"tasks": list(tasks or [SHOPS])}))
    return folder


def evaluate(model, folder, *options):
    return main(list(map(str, ["evaluate", model, "--fev", folder, *options])))


def scores(model, folder, *options):
    assert evaluate(model, folder, "--out", folder.parent / "s.csv", "--overwrite", *options) == 0
    return pd.read_csv(folder.parent / "s.csv", index_col="task")


def naive_quantiles(history, horizon):
    filled = pd.Series(history).ffill().bfill().to_numpy()
    lag = 7 if len(filled) > 7 else 1
    sigma = np.sqrt(np.mean((filled[lag:] - filled[:-lag]) ** 2)) if len(filled) > 1 else 0
    return [
        [
            filled[k % lag - lag] + NormalDist().inv_cdf(q) * sigma * (k // lag + 1) ** 0.5
            for k in range(horizon)
        ]
        for q in LEVELS
    ]


def literal_sql(windows, season=7):
    """`windows` holds, for each cutoff and target, the (history, future) of each series."""
    means = []
    for pairs in windows:
        losses = []
        for history, future in pairs:
            scale = pd.Series(history).diff(season).abs().mean()
            for level, line in zip(LEVELS, naive_quantiles(history, len(future)), strict=True):
                for actual, quantile in zip(future, line, strict=True):
                    if scale > 0 and not np.isnan(actual):
                        losses.append(2 * abs((actual - quantile) * ((actual <= quantile) - level)) / scale)
        means.append(np.mean(losses))
    return np.mean(means)


@pytest.mark.parametrize(
    ("fields", "ends", "shortest", "longest"),
    [
        ({}, [15, 10, 5], 1, 99),
        ({"window_step_size": 2, "min_context_length": 10}, [9, 7, 5], 10, 99),
        ({"initial_cutoff": -20, "max_context_length": 12}, [20, 15, 10], 1, 12),
        ({"initial_cutoff": "2024-03-11"}, [20, 15, 10], 1, 99),
        ({"cutoff": "2024-03-11", "rolling_step_size": "W-FRI", "lead_time": 1}, [20, 16, 9], 1, 99),
        ({"seasonality": 1}, [15, 10, 5], 1, 99),
    ],
)
def test_windows_and_scores_follow_the_tasks_fields(tmp_path, shops, fields, ends, shortest, longest):
    windows = [
        [
            (row[name][:-end][-longest:], row[name][-end:][:5])
            for row in shops
            if len(row[name]) - end >= shortest
        ]
        for end in ends
        for name in ("sales", "returns")
    ]
    found = scores("seasonal-naive", write(tmp_path / "fev", shops, SHOPS | fields))
    assert found.SQL["shops_1D"] == pytest.approx(literal_sql(windows, fields.get("seasonality", 7)))


def test_columns_become_lone_series_and_a_positive_cutoff_counts_from_the_start(tmp_path, shops):
    task = {"dataset_path": "shops_1D/*.parquet", "horizon": 5, "initial_cutoff": 30, "seasonality": 7}
    task |= {"generate_univariate_targets_from": ["sales", "price"], "task_name": "apart"}
    pairs = [(row[name][:30], row[name][30:35]) for row in shops[:2] for name in ("sales", "price")]
    found = scores("seasonal-naive", write(tmp_path / "fev", shops, task))
    assert found.SQL["apart"] == pytest.approx(literal_sql([pairs]))


def test_the_hubs_folders_and_a_long_table_score_as_a_mirror_does(tmp_path, shops):
    expected = scores("seasonal-naive", write(tmp_path / "mirror", shops))
    hub = write(tmp_path / "hub", shops, place="shops/1D/train-00000-of-00001.parquet")
    pd.testing.assert_frame_equal(scores("seasonal-naive", hub), expected)
    long = write(tmp_path / "long", shops)
    pd.concat(map(pd.DataFrame, shops)).sample(frac=1, random_state=0).to_parquet(
        long / "shops_1D/data.parquet"
    )
    pd.testing.assert_frame_equal(scores("seasonal-naive", long), expected)


def test_a_model_is_given_the_known_future_and_no_other(tmp_path, shops, make_model, given):
    model, task = make_model(covariates=True), SHOPS | {"num_windows": 1}
    assert evaluate(model, write(tmp_path / "fev", shops, task)) == 0
    (history, covariates), first = given[0], shops[0]
    np.testing.assert_array_equal(history, first["sales"][:-5])
    returns, price, event, visits = covariates.values
    np.testing.assert_array_equal(price, first["price"])
    np.testing.assert_array_equal(
        [returns, visits], [[*first[c][:-5], *[np.nan] * 5] for c in ("returns", "visits")]
    )
    np.testing.assert_array_equal(np.nan_to_num(event, nan=-1), pd.Series(first["event"]).factorize()[0])
    assert covariates.categorical.tolist() == [False, False, True, False]

    before = given.copy()
    given.clear()
    for row in shops:
        for column in ("sales", "returns", "visits"):
            row[column][-5:] += 100
    assert evaluate(model, write(tmp_path / "fev", shops, task)) == 0
    assert len(given) == 6
    np.testing.assert_equal([(h, c.values) for h, c in given], [(h, c.values) for h, c in before])


def test_covariates_are_left_out_on_request_or_of_need_and_the_report_says_so(
    tmp_path, shops, make_model, given, capsys
):
    folder = write(tmp_path / "fev", shops)
    assert not scores(make_model("old"), folder).covariates_used.item()
    assert "NOT USED, the model cannot take them" in capsys.readouterr().out
    model = make_model(covariates=True)
    assert not scores(model, folder, "--no-covariates").covariates_used.item()
    assert "NOT USED, as --no-covariates asks" in capsys.readouterr().out
    assert {covariates for _, covariates in given} == {None}
    assert scores(model, folder).covariates_used.item()
    assert "reusing" not in capsys.readouterr().err


def test_a_rerun_repeats_only_the_tasks_that_changed(tmp_path, shops, capsys):
    other = SHOPS | {"task_name": "other"}
    scores("seasonal-naive", write(tmp_path / "fev", shops, SHOPS, other))
    found = scores("seasonal-naive", write(tmp_path / "fev", shops, SHOPS, other | {"num_windows": 2}))
    assert "reusing 1 of 2" in capsys.readouterr().err
    assert found.SQL["other"] != found.SQL["shops_1D"]


def test_skill_and_win_rate_stand_beside_published_models_on_the_same_tasks(tmp_path, shops, capsys):
    lone = {"dataset_path": "", "dataset_config": "shops_1D", "task_name": "lone", "target": "sales"}
    folder = write(tmp_path / "fev", shops, SHOPS, lone, SHOPS | {"dataset_config": "absent"})
    naive = scores("seasonal-naive", folder).SQL
    ratios = {"good": [0.5, 0.125], "uneven": [0.0001, 4], "partial": [0.1]}
    rows = [
        (t, name, r * naive[t], 1) for name in ratios for t, r in zip(naive.index, ratios[name], strict=False)
    ]
    pd.DataFrame(rows, columns=["task_name", "model_name", "SQL", "MASE"]).to_csv(tmp_path / "p.csv")
    capsys.readouterr()
    assert evaluate("seasonal-naive", folder, "--published", tmp_path / "p.csv") == 0
    printed = capsys.readouterr().out
    table = {line.split()[0]: line.split()[-4:] for line in printed.splitlines() if line}
    assert [(table[name][0], *table[name][2:]) for name in ("good", "uneven", "seasonal-naive")] == [
        ("75.0", "75.0%", "50.0"),
        ("80.0", "50.0%", "99.0"),  # the ratio 0.0001 counts as 0.01
        ("0.0", "25.0%", "0.0"),
    ]
    assert "lack of a task: 'partial'" in printed
    assert "lack of their data: 'absent'" in printed


def test_the_leak_status_knows_the_files_by_content(tmp_path, shops, make_model, capsys):
    folder = write(tmp_path / "fev", shops)
    digest = hashlib.sha256((folder / "shops_1D/data.parquet").read_bytes()).hexdigest()
    for files, verdict in [([digest], "leaks: checked"), (["0" * 64], "leaks: UNCHECKED")]:
        assert evaluate(make_model(files[0], provenance={"leak_check": {"files": files}}), folder) == 0
        assert verdict in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"horizn": 3}, "task 1, horizn: Extra inputs"),
        ({"quantile_levels": [0.25, 0.75]}, "quantile_levels must be"),
        ({"eval_metric": {"name": "SQL", "epsilon": 1}}, "without an epsilon"),
        ({"initial_cutoff": -5}, "must be -15 or less"),
        ({"window_step_size": "D"}, "after a date cutoff"),
        ({"known_dynamic_columns": ["wind"]}, "no column 'wind'"),
        ({"target": "event"}, "'event' is text"),
        ({"timestamp_column": "when"}, "when"),
        ({"dataset_config": "elsewhere"}, "no task's data is in"),
        ({"horizon": 70}, "no series is longer"),
    ],
)
def test_a_task_that_cannot_be_scored_as_defined_is_refused(tmp_path, shops, capsys, fields, message):
    assert evaluate("seasonal-naive", write(tmp_path / "fev", shops, SHOPS | fields)) == 1
    assert message in capsys.readouterr().err


def test_a_download_that_lacks_its_tasks_or_a_shard_is_refused(tmp_path, shops, capsys):
    assert evaluate("seasonal-naive", tmp_path) == 1
    assert "is benchmarks/fev_bench/tasks.yaml" in capsys.readouterr().err
    assert (
        evaluate("seasonal-naive", write(tmp_path, shops, place="shops/1D/train-00000-of-00002.parquet")) == 1
    )
    assert "1 of its 2 files" in capsys.readouterr().err


@pytest.mark.ray
def test_ray_prints_what_one_process_prints(tmp_path, shops, make_model, ray_instance, capsys):
    model, folder = make_model(covariates=True), write(tmp_path / "fev", shops)
    assert evaluate(model, folder, "--workers", 1) == 0
    on_ray = capsys.readouterr().out
    assert evaluate(model, folder) == 0
    assert capsys.readouterr().out == on_ray


def test_seasonal_naive_matches_the_published_scores(real_data, tmp_path):
    assert evaluate("seasonal-naive", real_data / "fev", "--out", tmp_path / "s.csv") == 0
    found = pd.read_csv(tmp_path / "s.csv", index_col="task")
    published = pd.read_csv(real_data / "fev_tasks.csv", index_col="task")
    assert sorted(found.index) == sorted(published.index)
    for metric in ("SQL", "MASE"):
        assert found[metric].to_dict() == pytest.approx(
            published[f"published_seasonal_naive_{metric}"].to_dict(), rel=0.003
        )
