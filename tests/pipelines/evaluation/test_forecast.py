import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from kairos import Forecaster
from pipelines.cli import main

LEVELS = [f"0.{level}" for level in range(1, 10)]


def long_frame(stamps, ids=("01", "1")):
    index = pd.MultiIndex.from_product([ids, stamps], names=["unique_id", "ds"])
    return pd.DataFrame({"y": np.random.default_rng(0).integers(0, 99, len(index)) / 4}, index).reset_index()


@pytest.fixture
def source(tmp_path):
    long_frame(pd.date_range("2024", periods=47, freq="h")).to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


def forecast(model, source, out, *options, horizon=3):
    return main(list(map(str, ["forecast", model, source, "--horizon", horizon, "--out", out, *options])))


@pytest.mark.parametrize(
    ("freq", "tz"),
    [("h", None), ("h", "Europe/Berlin"), ("D", "America/New_York"), ("B", None), ("ME", None), ("QS", None)],
)
def test_the_command_and_predict_df_agree_on_shuffled_rows_with_gaps(tmp_path, make_model, freq, tz):
    model, frame = make_model(), long_frame(pd.date_range(end="2024-03-31", periods=40, freq=freq, tz=tz))
    frame = frame.drop([5, 6, 50, 79]).sample(frac=1, random_state=0).reset_index(drop=True)
    frame.to_parquet(tmp_path / "in.parquet")
    assert forecast(model, tmp_path / "in.parquet", tmp_path / "out.parquet", horizon=5) == 0
    expected = (
        Forecaster.load(model)
        .predict_df(frame, 5)
        .rename(columns={"unique_id": "item_id", "ds": "timestamp"})
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected, rtol=1e-4)


def test_csv_has_a_row_per_series_and_stamp_and_midnight_keeps_its_time(source, tmp_path):
    assert forecast("seasonal-naive", source, tmp_path / "out.csv", horizon=2) == 0
    found, given = (pd.read_csv(path, dtype={0: str}) for path in (tmp_path / "out.csv", source))
    assert list(found) == ["item_id", "timestamp", *LEVELS]
    assert list(found.item_id) == ["01", "01", "1", "1"]
    assert list(found.timestamp[:2]) == ["2024-01-02 23:00:00", "2024-01-03 00:00:00"]
    assert list(found["0.5"]) == list(given.y[[23, 24, 70, 71]])


def test_small_pieces_and_batches_give_the_same_file(tmp_path, monkeypatch):
    long_frame(pd.date_range("2024", periods=30), list("abcdefg")).to_csv(tmp_path / "in.csv", index=False)
    assert forecast("seasonal-naive", tmp_path / "in.csv", tmp_path / "a.csv") == 0
    monkeypatch.setattr("pipelines.forecasting.inputs.PIECE_POINTS", 200)
    monkeypatch.setattr("pipelines.forecasting.job.BATCH_SERIES", 2)
    assert forecast("seasonal-naive", tmp_path / "in.csv", tmp_path / "b.csv") == 0
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_formula_ids_stay_text_in_csv_and_are_drawn_literally(tmp_path):
    ids = ["=1+1", "@a", "-2", 'a,"b', r"$\frac$"]
    long_frame(range(9), ids).to_csv(tmp_path / "in.csv", index=False)
    plot = tmp_path / "fan.png"
    assert (
        forecast("seasonal-naive", tmp_path / "in.csv", tmp_path / "out.csv", "--plot", plot, horizon=1) == 0
    )
    found = pd.read_csv(tmp_path / "out.csv")
    assert (list(found.item_id), set(found.timestamp)) == (["'=1+1", "'@a", *ids[2:]], {9})
    assert imread(plot).std() > 0


def test_an_empty_series_is_named_and_the_others_are_forecast(tmp_path, make_model, capsys):
    frame = long_frame(pd.date_range("2024", periods=20), ["a", "void", "b"])
    frame.assign(y=frame.y.where(frame.unique_id != "void")).to_csv(tmp_path / "in.csv", index=False)
    assert forecast(make_model(), tmp_path / "in.csv", tmp_path / "out.csv") == 0
    found = pd.read_csv(tmp_path / "out.csv")
    assert "'void'" in capsys.readouterr().err
    assert set(found.item_id) == {"a", "b"}
    assert np.isfinite(found[LEVELS]).all(axis=None)


def test_an_existing_output_survives_refusal_and_failure_and_the_input_is_never_replaced(source, tmp_path):
    out, original = tmp_path / "out.csv", source.read_text()
    out.write_text("mine")
    assert forecast("seasonal-naive", source, out) == 1
    assert forecast("seasonal-naive", source, out, "--overwrite", "--series", "1", "--series", "absent") == 1
    assert forecast("seasonal-naive", source, source, "--overwrite") == 1
    assert (out.read_text(), source.read_text()) == ("mine", original)
    assert sorted(tmp_path.iterdir()) == [source, out]
    assert forecast("seasonal-naive", source, out, "--overwrite", "--series", "1") == 0
    assert len(pd.read_csv(out)) == 3


def test_a_missing_or_damaged_model_and_a_bad_horizon_get_one_line(source, tmp_path, make_model, capsys):
    model, out = make_model(), tmp_path / "out.csv"
    (model / "model.safetensors").write_bytes(b"cut")
    assert forecast(tmp_path / "absent", source, out) == 1
    assert forecast(model, source, out) == 1
    with pytest.raises(SystemExit, match="2"):
        forecast("seasonal-naive", source, out, horizon=0)
    missing, damaged, horizon = capsys.readouterr().err.splitlines()
    assert "no model at" in missing
    assert "damaged" in damaged
    assert "--horizon" in horizon
    assert not out.exists()


def test_forecasting_imports_no_ray(source, tmp_path, make_model):
    script = (
        "import sys; from pipelines.cli import main; sys.exit(main(sys.argv[1:]) or 'ray' in sys.modules)"
    )
    arguments = ["forecast", make_model(), source, "--horizon", "1", "--out", tmp_path / "out.csv"]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 0


def test_explain_draws_the_chosen_series_and_counts_its_segments(tmp_path, make_model, capsys):
    long_frame(range(300), ["a", "b"]).to_csv(tmp_path / "in.csv", index=False)
    arguments = [
        "explain",
        str(make_model()),
        str(tmp_path / "in.csv"),
        "--out",
        str(tmp_path / "patches.png"),
    ]
    assert main([*arguments, "--series", "c"]) == 1
    assert "it has 'a', 'b'" in capsys.readouterr().err
    assert main([*arguments, "--series", "b"]) == 0
    counts = capsys.readouterr().err.partition("segments of 'b', ")[2].split(", ")
    assert sum(int(count.split()[0]) for count in counts) == 3
    assert imread(tmp_path / "patches.png").std() > 0


def test_quantiles_means_and_totals_reach_the_file(source, tmp_path, make_model):
    model, options = make_model(), ["--quantiles", 0.025, 0.95, "--mean"]
    assert forecast(model, source, tmp_path / "steps.csv", *options) == 0
    assert forecast(model, source, tmp_path / "totals.csv", *options, "--total") == 0
    steps, totals = (pd.read_csv(tmp_path / name, dtype={0: str}) for name in ("steps.csv", "totals.csv"))
    assert list(steps) == list(totals) == ["item_id", "timestamp", "0.025", "0.95", "mean"]
    assert list(totals.timestamp) == [steps.timestamp.max()] * 2
    np.testing.assert_allclose(totals["mean"], steps.groupby("item_id")["mean"].sum())
    assert (totals["0.95"].to_numpy() < steps.groupby("item_id")["0.95"].sum()).all()
    assert forecast(model, source, tmp_path / "none.csv", "--quantiles", 95) != 0


def test_a_code_for_no_reading_is_marked_and_does_not_flatten_a_picture():
    from matplotlib.figure import Figure

    from pipelines.forecasting.pictures import draw_values

    axes, values = Figure().subplots(), 20 + np.sin(np.arange(100))
    values[70] = -9999
    draw_values(axes, np.arange(100), values, "history")
    assert 18 < axes.get_ylim()[0] < 19
    assert axes.lines[1].get_xdata().tolist() == [70]


def test_the_command_can_begin_to_plan_before_torch_is_imported():
    script = "import sys, pipelines.commands.forecast; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
