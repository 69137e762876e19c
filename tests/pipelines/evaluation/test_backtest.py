import numpy as np
import pandas as pd
import pytest

from corpus.errors import UserError
from corpus.readers import read_series
from kairos import Forecaster
from pipelines.cli import main
from pipelines.evaluation.scoring import aggregate, score_last_points


@pytest.fixture
def sales(tmp_path):
    values = np.random.default_rng(0).integers(1, 99, (60, 2)).astype(float)
    frame = pd.DataFrame(values, pd.date_range("2019", periods=60, freq="MS", name="month"), ["a", "=b"])
    frame.assign(late=[*[np.nan] * 58, 1, 2]).to_csv(tmp_path / "sales.csv")
    return frame


def backtest(model, tmp_path, *options):
    arguments = ["evaluate", model, "--backtest", tmp_path / "sales.csv", "--horizon", 6, *options]
    return main(list(map(str, arguments)))


def test_two_models_and_the_baseline_are_scored_on_the_same_windows(sales, tmp_path, make_model, capsys):
    tuned, base = make_model("tuned", seed=1), make_model("base")
    assert backtest(tuned, tmp_path, "--compare", base, "--windows", 2, "--out", tmp_path / "s.csv") == 0
    found = pd.read_csv(tmp_path / "s.csv", index_col=["item_id", "model"])
    values = sales.a.to_numpy()
    actual = values[48:].reshape(2, 6)
    scales = np.array([[abs(values[12:end] - values[: end - 12]).mean()] for end in (48, 54)])
    for model in (tuned, base):
        low, median, high = Forecaster.load(model).predict([values[:48], values[:54]], 6).swapaxes(0, 1)[::4]
        expected = (abs(actual - median) / scales).mean(), ((low <= actual) & (actual <= high)).mean()
        assert tuple(found.loc["a", model.name][["MASE", "coverage"]]) == pytest.approx(expected, rel=1e-4)
    assert found.MAE["a", "seasonal-naive"] == pytest.approx(abs(values[48:] - values[36:48]).mean())
    crps, printed = found.CRPS.unstack(), " ".join(capsys.readouterr().out.split())
    assert list(crps.index) == ["'=b", "a"]
    assert f"tuned has a lower CRPS than base on {(crps.tuned < crps.base).sum()} of 2 series" in printed
    assert f"tuned {found.MASE[:, 'tuned'].mean():.3f}" in printed
    assert "windows: 'late'" in printed


def test_the_saved_history_lacks_exactly_the_scored_points(sales, tmp_path):
    assert backtest("seasonal-naive", tmp_path, "--save-history", tmp_path / "history.parquet") == 0
    first = next(read_series(tmp_path / "history.parquet"))
    assert (first.item_id, first.freq, first.start) == ("a", "MS", sales.index[0])
    np.testing.assert_array_equal(first.values, sales.a[:-18])


def test_a_model_trained_on_the_file_under_test_draws_a_warning(sales, tmp_path, make_model, capsys):
    assert backtest(make_model("fair", provenance={"datasets": ["history"]}), tmp_path) == 0
    assert "warning" not in capsys.readouterr().err
    assert backtest(make_model("unfair", provenance={"init": {"datasets": ["sales"]}}), tmp_path) == 0
    assert "unfair was trained on a dataset named 'sales'" in capsys.readouterr().err


def test_a_horizon_longer_than_every_series_is_refused(sales, tmp_path, capsys):
    assert backtest("seasonal-naive", tmp_path, "--horizon", 60) == 1
    assert "last 60 points" in capsys.readouterr().err


@pytest.mark.ray
def test_a_backtest_on_ray_prints_what_one_process_prints(sales, tmp_path, ray_instance, capsys):
    assert backtest("seasonal-naive", tmp_path, "--workers", 1) == 0
    on_ray = capsys.readouterr().out
    assert backtest("seasonal-naive", tmp_path) == 0
    assert capsys.readouterr().out == on_ray


def test_last_points_are_hidden_from_the_predictor_and_scored_against_seasonal_naive():
    def half_step(histories, horizon):
        return np.array(
            [np.tile(history[-1] + np.arange(1, horizon + 1) / 2, (9, 1)) for history in histories]
        )

    result = score_last_points(half_step, [np.arange(20.0), np.arange(7.0), np.arange(3.0)], 3, season=1)
    assert (result.model["MASE"], result.baseline["MASE"]) == pytest.approx((1, 2))
    assert aggregate([result])["MASE"] == pytest.approx(0.5)


def test_a_predictor_that_gives_nan_gets_no_score():
    with pytest.raises(UserError, match="not finite"):
        score_last_points(lambda histories, horizon: np.full((1, 9, horizon), np.nan), [np.arange(9.0)], 3, 1)


@pytest.mark.parametrize(("options", "exact"), [([], True), (["--season", 1], False)])
def test_the_baseline_of_daily_data_repeats_the_week_unless_told_otherwise(tmp_path, options, exact):
    pd.Series(np.arange(70) % 7, pd.date_range("2024", periods=70, name="day")).to_csv(tmp_path / "sales.csv")
    assert backtest("seasonal-naive", tmp_path, "--out", tmp_path / "s.csv", *options) == 0
    assert (pd.read_csv(tmp_path / "s.csv").MAE.item() == 0) == exact
