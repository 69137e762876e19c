"""The model that comes with the package: where it is found, what made it, and that it forecasts well."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kairos
from benchmarks.model import obvious
from corpus import Corpus
from corpus.errors import UserError
from kairos import Covariates, Forecaster
from pipelines.cli import main
from pipelines.recipes import read_recipe
from pipelines.training.pretrain import make_job
from pipelines.training.recipe import Recipe, resolve_recipe
from synth import FAMILIES, SynthSettings
from tests.kairos.tiny import tiny_model

FOLDER = Path(kairos.__file__).parent / "pretrained"
RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster.load("pretrained", "cpu")


def test_it_is_small_and_was_made_from_scratch_by_its_recipe_on_generated_series(forecaster):
    assert sum(file.stat().st_size for file in FOLDER.iterdir()) < 8_000_000
    provenance = forecaster.provenance
    recipe = resolve_recipe(read_recipe(str(RECIPES / "pretrained.toml")), corpus_mixture={}, init=None)
    assert Recipe.model_validate(provenance["recipe"]).identity() == recipe.identity()
    assert (provenance["generated_only"], provenance["init"], provenance["step"]) == (
        True,
        None,
        recipe.train.steps,
    )
    assert provenance["corpus_fingerprint"] in (FOLDER / "README.md").read_text()
    corpus = SynthSettings(**read_recipe(str(RECIPES / "pretrained-corpus.toml"))["synthetic"])
    assert tuple(corpus.counts()) == FAMILIES


def test_a_folder_of_that_name_wins_and_a_file_does_not(forecaster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pretrained").touch()
    assert Forecaster.load("pretrained").digest == forecaster.digest
    Path("pretrained").unlink()
    Path("pretrained").mkdir()
    with pytest.raises(UserError, match="no model at pretrained"):
        Forecaster.load("pretrained")
    own = Forecaster(tiny_model())
    own.save("pretrained")
    assert Forecaster.load("pretrained").digest == own.digest


def test_every_command_takes_it(forecaster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sales = np.resize([5, 6, 6, 7, 9, 14, 3], 400) + np.random.default_rng(0).normal(0, 0.5, 400)
    pd.DataFrame({"day": pd.date_range("2024", periods=400), "sales": sales}).to_csv("in.csv", index=False)
    for line in (
        "forecast pretrained in.csv --horizon 7 --out forecast.csv",
        "explain pretrained in.csv --out patches.png",
        "finetune pretrained in.csv --horizon 7 --steps 2 --out tuned",
        "evaluate pretrained --backtest in.csv --horizon 7 --windows 8 --compare tuned",
        "build in.csv --out corpus --no-ray",
    ):
        assert main(line.split()) == 0, line
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["0.5"], [6, 6, 7, 9, 14, 3, 5], atol=0.5)
    assert "pretrained has a lower CRPS than seasonal-naive on 1 of 1 series" in capsys.readouterr().out
    assert not json.loads(Path("tuned/config.json").read_text())["provenance"].get("generated_only")
    job = make_job(Corpus.open("corpus"), "run", init="pretrained")
    assert (job.provenance["generated_only"], job.provenance["init"]) == (False, forecaster.provenance)


def test_its_bands_cover_what_they_say_and_a_covariate_narrows_them(forecaster):
    random = np.random.default_rng(0)
    cause, noise = random.normal(size=(2, 60, 524))
    values = 20 + 5 * np.sin(np.arange(524) * 2 * np.pi / 24) + 2 * cause + noise
    history, future = values[:, :500], values[:, 500:]
    widths = []
    for covariates in (None, [Covariates(row[None]) for row in cause]):
        low, high = np.moveaxis(
            forecaster.predict(history, 24, covariates=covariates, quantiles=[0.1, 0.9]), 1, 0
        )
        assert 0.75 < ((low <= future) & (future <= high)).mean() < 0.87
        widths.append((high - low).mean())
    np.testing.assert_allclose(widths, 2.56 * np.array([5**0.5, 1]), rtol=0.15)


def test_it_gives_the_obvious_forecast_of_each_kind_of_plain_series(forecaster):
    for name, make in obvious.KINDS.items():
        random = np.random.default_rng(7)
        if trials := [trial for trial in (make(random) for _ in range(4)) if trial.measure]:
            pairs = zip(trials, obvious.forecasts_of(forecaster, trials), strict=True)
            assert max(trial.measure(deciles) for trial, deciles in pairs) < 1, name


def test_patch_sizes_are_those_of_the_history_that_the_network_is_given(forecaster):
    clean = np.sin(np.arange(1000) / 4) + np.random.default_rng(0).normal(0, 0.3, 1000)
    expected = [(start + 700, stop + 700, size) for start, stop, size in forecaster.patch_sizes(clean)]
    assert [segment[:2] for segment in expected] == [(700, 932), (932, 1316), (1316, 1700)]
    spoilt = np.r_[1e4 + 500 * np.random.default_rng(1).normal(size=700), clean, [np.nan] * 30, 9.97e36]
    assert forecaster.patch_sizes(spoilt) == expected
