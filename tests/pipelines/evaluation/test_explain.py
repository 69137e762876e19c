import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from kairos import Forecaster
from pipelines.cli import main


@pytest.fixture
def prices(tmp_path, monkeypatch):
    """A file that ends with five rows of the future, and a forecaster whose use of covariates is known.

    It forecasts the sum of the distinct covariates' future values.
    """

    def predict(self, histories, horizon, covariates, **options):
        sums = [np.unique(np.nan_to_num(one.values[:, -horizon:]), axis=0).sum(0) for one in covariates]
        return np.repeat(np.array(sums)[:, None], 9, axis=1)

    monkeypatch.setattr(Forecaster, "predict", predict)
    frame = pd.DataFrame({"day": pd.date_range(end="2024-12-26", periods=60), "price": np.arange(60.0)})
    frame = frame.assign(
        **{r"$\wind$": np.arange(60) - 56.0, "load": np.arange(60.0), "copy": np.arange(60.0)}
    )
    frame["visits"] = np.arange(60.0) ** 2
    frame.loc[55:, ["price", "visits"]] = np.nan
    frame.to_csv(tmp_path / "in.csv", index=False)
    return frame


def explain(model, tmp_path, *options):
    arguments = ["explain", model, tmp_path / "in.csv", "--target", "price", "--out", tmp_path / "e.png"]
    return main(list(map(str, [*arguments, "--overwrite", *options])))


def shifts(capsys):
    lines = [line.rsplit(maxsplit=2) for line in capsys.readouterr().out.splitlines()[2:]]
    return [(name, float(beside), float(alone)) for name, beside, alone in lines]


def test_each_covariates_shift_is_measured_beside_the_others_and_alone(prices, tmp_path, make_model, capsys):
    assert explain(make_model(covariates=True), tmp_path, "--holidays", "US") == 0
    assert shifts(capsys) == [
        ("load (known)", 0, 57),
        ("copy (known)", 0, 57),
        (r"$\wind$ (known)", 1.4, 1.4),
        ("holidays (known)", 0.6, 0.6),  # the third holiday's code, on one day in five
        ("visits (past)", 0, 0),
    ]
    assert imread(tmp_path / "e.png").shape[0] > 1000


def test_the_future_may_come_in_its_own_file(prices, tmp_path, make_model, capsys):
    prices[:55].to_csv(tmp_path / "in.csv", index=False)
    prices.loc[55:, ["day", "load"]].to_csv(tmp_path / "next.csv", index=False)
    model, future = make_model(covariates=True), ["--future", tmp_path / "next.csv"]
    assert explain(model, tmp_path, *future) == 1
    assert "needs --horizon" in capsys.readouterr().err
    assert explain(model, tmp_path, *future, "--horizon", 3) == 0
    assert shifts(capsys)[:2] == [("load (known)", 56, 56), (r"$\wind$ (past)", 0, 0)]


def test_a_model_without_covariates_shows_its_patches_and_refuses_named_ones(
    prices, tmp_path, make_model, capsys
):
    model = make_model()
    assert explain(model, tmp_path) == 0
    assert shifts(capsys) == []
    assert explain(model, tmp_path, "--known", "load") == 1
    assert "cannot use covariates" in capsys.readouterr().err
