import json
import re
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from corpus.series import Series
from kairos import QUANTILES, Forecaster, KairosConfig, KairosModel
from kairos.training.step import Trainer
from pipelines.cli import main
from pipelines.finetuning import sample, windows
from pipelines.finetuning.scores import Estimate, Scores
from pipelines.finetuning.tuning import first_within_noise
from pipelines.finetuning.windows import TrainingWindows

GOLDEN = Path(__file__).parents[2] / "golden" / "format_1"
NORMAL = np.quantile(np.random.default_rng(0).normal(size=400_000), QUANTILES)


def write_wide(path, values):
    stamps = pd.date_range("2024-01-01", periods=values.shape[1], name="date")
    pd.DataFrame(values.T, stamps).add_prefix("shop").to_csv(path)
    return path


@pytest.fixture
def sales(tmp_path):
    return write_wide(tmp_path / "sales.csv", np.random.default_rng(0).lognormal(0, 1.5, (6, 150)))


def finetune(model, file, out, *options, horizon=5, steps=6):
    arguments = [model, file, "--out", out, "--horizon", horizon, "--steps", steps, *options]
    return main(["finetune", *map(str, arguments)])


def table_row(text, label):
    return re.search(rf"^{label} +(.*)$", text, re.MULTILINE)[1].split()


@pytest.fixture
def batches(monkeypatch):
    seen, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, n, batch: seen.append(batch) or step(self, n, batch))
    return seen


def test_a_poor_model_improves_and_a_backtest_reproduces_both_scores(make_model, sales, tmp_path, capsys):
    start, out = make_model(provenance={"datasets": ["earlier"]}), tmp_path / "tuned"
    assert finetune(start, sales, out, "--windows", 4, "--learning-rate", 0.02, steps=30) == 0
    printed = capsys.readouterr().out
    assert "weights: tuned" in printed
    assert (out / "finetune.txt").read_text() == printed

    backtest = ["--backtest", str(sales), "--horizon", "5", "--windows", "4"]
    assert main(["evaluate", str(out), "--compare", str(start), *backtest]) == 0
    report = capsys.readouterr()
    for label, name in (("starting model", "tiny"), ("model written", "tuned")):
        mase, crps, _, _, coverage, _ = table_row(report.out, name)
        assert table_row(printed, label) == [mase, crps, coverage]
    assert float(table_row(report.out, "tuned")[1]) < 0.95 * float(table_row(report.out, "tiny")[1])
    assert "tuned was trained on a dataset named 'sales'" in report.err
    assert Forecaster.load(out).provenance["init"] == {"datasets": ["earlier"]}


def test_nano_is_tuned_without_faults_and_keeps_its_encoder(tmp_path, capsys, batches):
    torch.manual_seed(0)
    start = Forecaster(KairosModel(KairosConfig.preset("nano", width=16, feed_forward=16)))
    start.save(tmp_path / "start")
    values = np.random.default_rng(0).lognormal(0, 1, (8, 120))
    values[:, 50] = -9999
    file = write_wide(tmp_path / "faulty.csv", values)
    assert finetune(tmp_path / "start", file, tmp_path / "out", "--learning-rate", 0.02, steps=18) == 0
    assert "weights: tuned" in capsys.readouterr().out
    assert min(np.nanmin(np.c_[batch.history, batch.target]) for batch in batches) > 0

    tuned = Forecaster.load(tmp_path / "out")
    before, after = (dict(each.model.named_parameters()) for each in (start, tuned))
    moved = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert {"decoder", "head", "anchoring", "tails"} <= moved
    assert not {"tokenizer", "drope", "encoder", "encoder_norm"} & moved
    np.testing.assert_array_equal(tuned.predict(values, 5), tuned.predict(values, 5, flip=False))
    totals = tuned.predict(values, 5, quantiles=[0.01, 0.99], mean=True, total=True)
    assert (totals[:, 0] < totals[:, 2]).all()
    assert (totals[:, 2] < totals[:, 1]).all()


def test_narrow_bands_are_widened_in_the_model_that_is_written(make_model, tmp_path, capsys):
    values = np.random.default_rng(0).normal(size=(8, 400))
    values[:, -60:] *= 1.6  # only in the held-back period, so tuning cannot learn it
    file, start = write_wide(tmp_path / "wilder.csv", values), make_model()
    assert finetune(start, file, tmp_path / "out", "--learning-rate", 1e-9, "--no-flip", steps=1) == 0
    printed = capsys.readouterr().out
    before, after = (float(table_row(printed, row)[2][:-1]) for row in ("starting model", "model written"))
    assert before < 72
    assert 76 < after <= 80
    assert Forecaster.load(tmp_path / "out").model.config.band_scale > 1.2


def test_of_many_series_every_held_back_period_is_scored_and_none_is_trained_on():
    targets = [[Series(str(n), None, None, np.arange(1000.0 - n % 7))] for n in range(900)]
    training, held_back = windows.split(targets, 10, KairosConfig(), seed=0)
    assert len(held_back.actual) == windows.SCORED_WINDOWS
    assert set(held_back.periods) == set(range(12))
    assert all(window.history[-1] + 1 == window.target[0] for window in held_back)
    trained = {target.item_id: target.values[-1] for (target,) in training.targets}
    assert all(trained[target.item_id] < origin for (target,), origin in held_back.places)


@pytest.mark.parametrize("name", ["anchored_model", "paper_model"])
def test_a_released_model_keeps_its_weights_when_tuning_wrecks_them(name, sales, tmp_path, capsys):
    assert finetune(GOLDEN / name, sales, tmp_path / "out", "--learning-rate", 30) == 0
    assert "no clear gain" in capsys.readouterr().out
    assert Forecaster.load(tmp_path / "out").digest == Forecaster.load(GOLDEN / name).digest


def test_tuning_stops_after_two_checks_without_a_new_best(make_model, sales, tmp_path, batches):
    assert finetune(make_model(), sales, tmp_path / "out", "--learning-rate", 1e-30, steps=12) == 0
    assert len(batches) == 6


def test_training_sees_no_held_back_value_and_only_the_future_of_known_covariates(
    make_model, tmp_path, batches, given
):
    step = np.arange(60.0)
    columns = {"date": pd.date_range("2024-01-01", periods=60), "sales": step, "price": 100 + step}
    pd.DataFrame(columns | {"visits": 200 + step}).to_csv(tmp_path / "shop.csv", index=False)
    roles = "--target", "sales", "--known", "price", "--holidays", "DE"
    assert finetune(make_model(covariates=True), tmp_path / "shop.csv", tmp_path / "out", *roles) == 0

    assert max(np.nanmax(batch.target) for batch in batches) == 44  # three horizons are held back
    assert all(batch.covariates for batch in batches)
    for batch in batches:
        for row, (values, _) in batch.covariates.items():
            price, visits, _ = values[np.argsort(-np.nanmax(values, 1))][[1, 0, 2]]
            np.testing.assert_array_equal(price, 100 + np.r_[batch.history[row], batch.target[row]])
            np.testing.assert_array_equal(visits, 200 + np.r_[batch.history[row], np.nan * batch.target[row]])
    assert {len(history) for history, _ in given} == {45, 50, 55}
    assert all(np.isfinite(beside.values[:, -1]).sum() == 2 for _, beside in given)


def test_covariates_are_refused_for_a_model_without_them(make_model, sales, tmp_path, capsys):
    assert finetune(make_model(), sales, tmp_path / "out", "--holidays", "DE") == 1
    assert "cannot use covariates" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "options"),
    [(np.arange(20.0), ()), (np.arange(3.0), ()), (np.arange(90.0), ("--windows", 2))],
)
def test_too_little_data_is_refused(values, options, make_model, tmp_path, capsys):
    file = write_wide(tmp_path / "short.csv", values[None])
    assert finetune(make_model(), file, tmp_path / "out", *options) == 1
    assert "too little data to fine-tune" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("horizon", [1, 140])  # the second is more than the model's reach
def test_constant_empty_short_and_huge_series_do_no_harm(horizon, make_model, tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 400))
    values[0], values[1], values[2, :-3], values[3, ::2] = 7, 0, np.nan, np.nan
    values[4] *= 1e60
    file = write_wide(tmp_path / "odd.csv", values)
    assert finetune(make_model(), file, tmp_path / "out", "--windows", 1, horizon=horizon, steps=2) == 0
    assert np.isfinite(Forecaster.load(tmp_path / "out").predict(values, horizon)).all()


def test_only_its_own_result_is_replaced_and_only_when_asked(make_model, sales, tmp_path, capsys):
    start, other, out = make_model(), make_model("other"), tmp_path / "out"
    assert finetune(start, sales, out, steps=1) == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert finetune(start, sales, out) == 1
    assert "pass --overwrite" in capsys.readouterr().err
    for taken in (start, other, sales, tmp_path):
        assert finetune(start, sales, taken, "--overwrite") == 1
    assert finetune(out, sales, out, "--overwrite") == 1
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert finetune(start, sales, out, "--overwrite", steps=2) == 0
    assert json.loads((out / "config.json").read_text())["provenance"]["finetune"]["train"]["steps"] == 2


def test_another_process_writes_the_same_model_without_ray(make_model, sales, tmp_path):
    start = make_model()
    assert finetune(start, sales, tmp_path / "first", "--learning-rate", 0.02) == 0
    arguments = [
        start,
        sales,
        "--out",
        tmp_path / "second",
        "--horizon=5",
        "--steps=6",
        "--learning-rate=0.02",
    ]
    program = "import sys; from pipelines.cli import main; sys.exit(main() or 'ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, "finetune", *arguments], check=True)
    digests = [Forecaster.load(path).digest for path in (start, tmp_path / "first", tmp_path / "second")]
    assert digests[0] != digests[1] == digests[2]


@pytest.mark.parametrize("width", [1, 100])
def test_the_sample_is_bounded_even_over_the_file_and_holds_no_piece(width, monkeypatch):
    monkeypatch.setattr(sample, "MOST_POINTS", 10_000)
    monkeypatch.setattr(sample, "LATEST_POINTS", 50)
    pieces = []

    def groups():
        for first in range(0, 2000, width):
            piece = np.tile(np.arange(80.0), (width, 1)).copy()
            pieces.append(weakref.ref(piece))
            yield [Series(str(first + row), None, None, piece[row]) for row in range(width)]

    drawn = sample.sample_targets(groups(), covariates=True, horizon=2, seed=0)
    assert (len(drawn.targets), drawn.in_file) == (200, 2000)
    assert all(target.values.tolist() == list(range(30, 80)) for (target,) in drawn.targets)
    assert np.bincount([int(target.item_id) // 500 for (target,) in drawn.targets]).min() > 30
    assert not any(piece() is not None for piece in pieces)


def scores_of(actual, width=1.0, shift=0.0):
    """A normal forecast of [series, periods, horizon]."""
    series, periods = np.indices(actual.shape[:2]).reshape(2, -1)
    actual = actual.reshape(len(series), -1)
    held_back = SimpleNamespace(actual=actual, scales=np.ones(len(actual)), series=series, periods=periods)
    return Scores(
        held_back, np.broadcast_to(shift + width * NORMAL[:, None], (len(actual), 9, actual.shape[1]))
    )


@pytest.mark.parametrize("width", [0.7, 1.5])
def test_the_band_factor_undoes_a_wrong_width(width):
    actual = np.random.default_rng(0).normal(size=(10, 10, 200))
    assert scores_of(actual, width).band_factor() * width == pytest.approx(1, abs=0.03)


def test_what_one_period_does_to_all_series_counts_as_noise():
    random = np.random.default_rng(0)
    calm = random.normal(size=(40, 4, 30))
    shifted, wild = calm + np.array([3, 0, 0, 0])[:, None], calm * np.array([3, 0.9, 0.8, 0.9])[:, None]
    gain = scores_of(shifted, shift=0.3).gain(scores_of(shifted))
    assert 0.02 < gain.value < gain.noise * 2
    steady = scores_of(calm + 0.75, shift=0.3).gain(scores_of(calm + 0.75))
    assert steady.value > 5 * steady.noise
    assert scores_of(wild).metrics()["coverage"] < 0.76
    assert scores_of(wild).band_factor() == 1


@pytest.mark.parametrize(("noise", "chosen"), [(0.5, 2), (1.5, 1), (4, 0)])
def test_weights_move_further_only_for_a_gain_beyond_the_noise(noise, chosen):
    assert first_within_noise([Estimate(gain, noise) for gain in (6, 8, 9)]) == chosen


def test_windows_are_cut_on_the_clock_that_a_forecast_would_use():
    hours = pd.date_range("2024-03-01", "2024-05-01", freq="h", tz="Europe/Berlin")
    values = 100.0 * np.isin(hours.hour, range(8, 17)) + np.random.default_rng(0).normal(size=len(hours))
    series = Series("office", hours[0].to_pydatetime(), "h", values)
    batch = TrainingWindows([[series]], 48, 24, KairosConfig.preset("nano")).draw(
        16, np.random.default_rng(0)
    )
    assert np.nanmax(np.abs(batch.history[:, 24:] - batch.history[:, :-24])) < 10
