import numpy as np
import pandas as pd
import pytest

from pipelines.cli import main
from pipelines.evaluation import tslib


def write_table(path, length):
    walk = np.random.default_rng(0).normal(size=(length, 2)).cumsum(0) * [1, 50] + [0, 1000]
    frame = pd.DataFrame(walk, pd.date_range("2020", periods=length, freq="h", name="date"), ["a", "OT"])
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path)
    return walk


@pytest.mark.parametrize(
    ("file", "task", "length", "borders", "season", "stride"),
    [
        ("ETT-small/ETTh1.csv", "ETTh1/96", 15_000, (8640, 11_520, 14_400), 24, 50),
        ("weather.csv.gz", "Weather/96", 1003, (702, 803, 1003), 144, 1),
    ],
)
def test_scores_are_errors_on_data_standardised_by_the_training_split(
    tmp_path, file, task, length, borders, season, stride
):
    values, (train, test, end) = write_table(tmp_path / "data" / file, length), borders
    options = ["--tasks", task, "--stride", str(stride), "--out", str(tmp_path / "s.csv")]
    assert main(["evaluate", "seasonal-naive", "--tslib", str(tmp_path / "data"), *options]) == 0
    standard = (values - values[:train].mean(0)) / values[:train].std(0)
    errors = np.array(
        [
            standard[origin + k] - standard[origin - season + k % season]
            for origin in range(test, end - 95, stride)
            for k in range(96)
        ]
    )
    found = pd.read_csv(tmp_path / "s.csv").iloc[0]
    assert pytest.approx((np.mean(errors**2), np.mean(abs(errors)))) == (found.MSE, found.MAE)


def test_a_file_shorter_than_its_splits_is_refused(tmp_path, capsys):
    write_table(tmp_path / "ETTh2.csv", 500)
    assert main(["evaluate", "seasonal-naive", "--tslib", str(tmp_path)]) == 1
    assert "only 500 points" in capsys.readouterr().err


def test_the_public_data_gives_all_27_tasks_and_tslibs_window_count(real_data):
    tasks = tslib.find_tasks([str(real_data / "tslib"), str(real_data / "gift_eval")], stride=1)
    assert len(tasks) == tslib.TASK_COUNT
    assert sum(1 for _ in tasks[0].windows()) == 7 * 2785
