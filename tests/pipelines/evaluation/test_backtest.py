import numpy as np
import pandas as pd
import pytest

from corpus.errors import UserError
from corpus.readers import read_series
from corpus.readers.time import frequency
from kairos import Forecaster
from kairos.forecasting.groups import groups_of
from pipelines.cli import main
from pipelines.evaluation.scoring import aggregate, score_last_points
from pipelines.forecasting import pictures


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


@pytest.mark.parametrize(("weeks", "season"), [(103, 1), (104, 52)])
def test_the_baseline_of_weekly_data_repeats_last_year_once_there_are_two(tmp_path, weeks, season):
    stamps = pd.date_range("2020", periods=weeks, freq="W", name="week")
    pd.Series(np.arange(weeks) % 52, stamps).to_csv(tmp_path / "sales.csv")
    assert backtest("seasonal-naive", tmp_path, "--out", tmp_path / "s.csv") == 0
    found = pd.read_csv(tmp_path / "s.csv")
    assert (found.season.item(), found.MAE.item() == 0) == (season, season == 52)


def test_every_compared_model_is_scored_once_under_a_name_of_its_own(sales, tmp_path, make_model):
    first, second, third, twin = (make_model(name, seed) for seed, name in enumerate(["a", "b", "c", "x/c"]))
    options = ["--compare", second, third, "--compare", twin, first, "--out", tmp_path / "s.csv"]
    assert backtest(first, tmp_path, *options) == 0
    found = pd.read_csv(tmp_path / "s.csv").query("item_id == 'a'")
    assert found.model.tolist() == ["a", "b", str(third), str(twin), "seasonal-naive"]
    assert found.CRPS.nunique() == 5


@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
def test_saved_forecasts_are_the_models_and_give_the_reported_bias_and_steps(
    sales, tmp_path, make_model, capsys, name
):
    sales.iloc[-2, 0] = np.nan
    sales.to_csv(tmp_path / "sales.csv")
    model, csv = make_model(), name.endswith("csv")
    assert backtest(model, tmp_path, "--save-forecasts", tmp_path / name, "--out", tmp_path / "s.csv") == 0
    saved = (
        pd.read_csv(tmp_path / name, parse_dates=["timestamp"]) if csv else pd.read_parquet(tmp_path / name)
    )
    assert set(saved.item_id) == {"a", "'=b" if csv else "=b"}
    last = saved.query("item_id == 'a' and model == 'tiny' and window == 3")
    assert last.timestamp.tolist() == sales.index[-6:].tolist()
    np.testing.assert_array_equal(last.actual, sales.a[-6:])
    np.testing.assert_allclose(
        last.loc[:, "0.1":].T, Forecaster.load(model).predict([sales.a[:-6]], 6)[0], rtol=1e-4
    )

    saved = saved.dropna().assign(error=saved["0.5"] - saved.actual)
    saved["inside"] = saved.actual.between(saved["0.1"], saved["0.9"])
    steps = pd.read_csv(tmp_path / "s.csv.details/steps.csv", index_col=["model", "step"])
    assert len(steps) == 12
    for (who, step), rows in saved.groupby(["model", "step"]):
        scales = [
            sales[item.lstrip("'")][: 36 + 6 * window].diff(12).abs().mean()
            for item, window in zip(rows.item_id, rows.window, strict=True)
        ]
        error = rows.error.abs()
        expected = [
            (error / scales).mean(),
            error.mean(),
            rows.error.sum() / rows.actual.sum(),
            rows.inside.mean(),
        ]
        assert steps.loc[who, step].tolist() == pytest.approx(expected)
    own, printed = saved[saved.model == "tiny"], capsys.readouterr().out.splitlines()
    assert printed[3].endswith(f"{own.error.sum() / own.actual.sum():+.1%}")


def test_the_picture_runs_from_the_best_series_to_the_worst_even_after_resuming(
    tmp_path, make_model, monkeypatch
):
    values = np.random.default_rng(0).uniform(1, 9, (50, 11))
    pd.DataFrame(values, pd.date_range("2024", periods=50, name="day")).add_prefix("$s").to_csv(
        tmp_path / "sales.csv"
    )
    figures, save = [], pictures.save
    monkeypatch.setattr(pictures, "save", lambda figure, file: (figures.append(figure), save(figure, file)))
    options = [make_model(), tmp_path, "--name", r"$\oops$", "--out", tmp_path / "s.csv"]
    assert backtest(*options) == 0
    assert backtest(*options, "--plot", tmp_path / "p.png") == 0
    crps = pd.read_csv(tmp_path / "s.csv", index_col=["model", "item_id"]).CRPS
    ranked = (crps[r"$\oops$"] / crps["seasonal-naive"]).sort_values().index
    assert [axes.get_title("left") for axes in figures[0].axes] == ranked[::2].tolist()
    np.testing.assert_allclose(
        figures[0].axes[0].lines[0].get_ydata(), values[:, int(ranked[0][2:])], rtol=1e-6
    )


def test_no_output_replaces_the_input_another_output_or_an_existing_file(sales, tmp_path, capsys):
    (tmp_path / "old.csv").write_text("mine")
    for options, message in [
        (["--save-forecasts", tmp_path / "sales.csv", "--overwrite"], "input"),
        (["--save-forecasts", tmp_path / "s.csv", "--out", tmp_path / "s.csv"], "two outputs"),
        (["--save-forecasts", tmp_path / "old.csv"], "already exists"),
    ]:
        assert backtest("seasonal-naive", tmp_path, *options) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "old.csv").read_text() == "mine"


@pytest.fixture
def shops(tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range(end="2024-12-28", periods=40)
    frame = pd.DataFrame({"shop": np.repeat(["a", "b"], 40), "date": [*days, *days]})
    frame[["sales", "returns", "price", "visits"]] = rng.integers(1, 99, (80, 4)).astype(float)
    frame["event"] = rng.choice(["fair", "match"], 80)
    frame.to_csv(tmp_path / "sales.csv", index=False)
    return frame


ROLES = ["--target", "sales", "returns", "--known", "price", "event", "--holidays", "US", "--windows", 2]


def test_known_covariates_are_given_over_each_window_and_all_else_is_withheld(
    shops, tmp_path, make_model, given, capsys
):
    model, first = make_model(covariates=True), shops[:40]
    assert backtest(model, tmp_path, *ROLES) == 0
    for (history, covariates), origin in zip(given, (28, 34), strict=False):
        np.testing.assert_array_equal(history, first.sales[:origin])
        rows = [np.nan_to_num(row, nan=-1).tolist() for row in covariates.values[~covariates.categorical]]
        withheld = [[*first[name][:origin], *[-1] * 6] for name in ("returns", "visits")]
        holidays = first.date.isin(pd.to_datetime(["2024-11-28", "2024-12-25"]))
        assert sorted(rows) == sorted([*withheld, [*first.price[: origin + 6]]])
        event, named = covariates.values[covariates.categorical]
        np.testing.assert_array_equal(named != 0, holidays[: origin + 6])
        np.testing.assert_array_equal(event == event[0], first.event[: origin + 6] == first.event[0])
    printed = capsys.readouterr().out
    assert "given over each window: 'price', 'event', 'holidays'" in printed
    assert "(see --known): 'visits'" in printed

    before = [(history, covariates.values) for history, covariates in given]
    given.clear()
    shops.loc[shops.date > "2024-12-22", ["sales", "returns", "visits"]] += 100
    shops.to_csv(tmp_path / "sales.csv", index=False)
    assert backtest(model, tmp_path, *ROLES) == 0
    assert len(given) == 8
    np.testing.assert_equal([(history, covariates.values) for history, covariates in given], before)


def test_a_compared_model_that_cannot_use_covariates_is_scored_without_and_named(
    shops, tmp_path, make_model, given, capsys
):
    assert backtest(make_model("new", covariates=True), tmp_path, *ROLES, "--compare", make_model("old")) == 0
    assert [covariates is None for _, covariates in given] == [False] * 8 + [True] * 8
    verdicts = [line for line in capsys.readouterr().out.splitlines() if "NOT USED" in line]
    assert verdicts == ["covariates for old: NOT USED, the model cannot take them"]


def test_the_saved_history_keeps_covariates_and_their_roles(shops, tmp_path):
    assert backtest("seasonal-naive", tmp_path, *ROLES, "--save-history", tmp_path / "history.parquet") == 0
    groups = list(groups_of(read_series(tmp_path / "history.parquet", covariates=True)))
    assert [members[0].item_id for members in groups] == ["a/sales", "a/returns", "b/sales", "b/returns"]
    assert {len(member.values) for members in groups for member in members} == {28}
    found = {(one.role, one.categorical, one.values.sum()) for one in groups[0]}
    sums = shops[:28].sum(numeric_only=True)
    assert {("target", False, sums.sales), ("known", False, sums.price), ("past", False, sums.visits)} < found
    assert sorted(role for role, categorical, _ in found if categorical) == ["known", "known"]


def test_the_saved_history_keeps_the_stamps_of_a_six_day_week(tmp_path):
    days = pd.bdate_range("2024-01-01", periods=90, freq="C", weekmask="Mon Tue Wed Thu Fri Sat", name="day")
    pd.Series(np.arange(90.0) % 6, days, name="sales").to_csv(tmp_path / "sales.csv")
    options = ["--save-history", tmp_path / "history.parquet", "--out", tmp_path / "s.csv"]
    assert backtest("seasonal-naive", tmp_path, *options) == 0
    assert pd.read_csv(tmp_path / "s.csv").MAE.item() == 0
    (history,) = read_series(tmp_path / "history.parquet")
    assert frequency.stamps(history, 0, len(history.values)).tolist() == days[:-18].tolist()


@pytest.mark.parametrize("total", [False, True])
def test_each_level_is_scored_from_the_forecasts_that_are_saved(sales, tmp_path, make_model, capsys, total):
    sales.iloc[-8, 0] = np.nan
    sales.to_csv(tmp_path / "sales.csv")
    model, options = make_model(), ["--quantiles", 0.95, 0.5, *["--total"] * total]
    files = [
        "--save-forecasts",
        tmp_path / "f.csv",
        "--out",
        tmp_path / "s.csv",
        "--plot",
        tmp_path / "p.png",
    ]
    assert backtest(model, tmp_path, *options, *files) == 0
    saved, scores = pd.read_csv(tmp_path / "f.csv"), pd.read_csv(tmp_path / "s.csv", index_col=[0, 1])
    own = saved.query("item_id == 'a' and model == 'tiny'")
    last, expected = own[own.window == own.window.max()], sales.a[-6:]
    asked = Forecaster.load(model).predict([sales.a[:-6]], 6, quantiles=[0.95, 0.5], total=total)
    np.testing.assert_allclose(last.iloc[:, 6:].T, asked[0], rtol=1e-4)
    assert last.actual.tolist() == ([expected.sum()] if total else expected.tolist())
    assert (last.step.iloc[-1], last.timestamp.iloc[-1]) == (6, "2023-12-01")
    assert len(own) == (2 if total else 18)  # a window with a gap has no total

    saved, printed = saved.dropna(), " ".join(capsys.readouterr().out.split())
    for level in (0.95, 0.5):
        excess = saved.actual - saved[str(level)]
        found = pd.DataFrame({"below": excess <= 0, "loss": np.maximum(level * excess, (level - 1) * excess)})
        by_series = found.groupby([saved.item_id, saved.model]).mean().loc[scores.index]
        np.testing.assert_allclose(scores[[f"at or below {level}", f"pinball {level}"]], by_series)
        for name, (below, loss) in found.groupby(saved.model).mean().iterrows():
            assert f"{level} {name} {below:.1%} {loss:.3f}" in printed


def test_a_note_counts_the_first_models_series_and_not_their_windows(
    sales, tmp_path, make_model, monkeypatch, capsys
):
    predict = Forecaster.predict

    def noting(self, histories, horizon, notes, ids, **options):
        for item_id in ids if notes else ():
            notes.add("seen", item_id)
        return predict(self, histories, horizon, **options)

    monkeypatch.setattr(Forecaster, "predict", noting)
    assert backtest(make_model(), tmp_path, "--compare", make_model("other", seed=1)) == 0
    assert "note: seen: 2 series (a, =b)\n" in capsys.readouterr().out
