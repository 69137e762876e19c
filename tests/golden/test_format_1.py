"""What commit 918632b stored still opens, continues and forecasts as it did. Never regenerate the files."""

import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch

from corpus import Corpus
from kairos import Forecaster
from kairos.training.metrics_log import read_metrics
from pipelines.building import build
from pipelines.cli import main
from pipelines.training.recipe import NANO

STORED = Path(__file__).parent / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def kairos(*arguments):
    return main([*map(str, arguments)])


def continue_run(stored, *options):
    run = ("--out", stored / "run", "--recipe", stored / "recipe.toml", "--no-ray", "--device", "cpu")
    return kairos("pretrain", stored / "corpus", *run, *options)


def test_the_corpus_keeps_its_fingerprint_and_values(stored):
    corpus = Corpus.open(stored / "corpus")
    assert corpus.fingerprint == EXPECTED["fingerprint"]
    with np.load(stored / "series.npz") as series:
        assert len(series) == sum(part.series for part in corpus.manifest.parts)
        for series_id, values in series.items():
            np.testing.assert_array_equal(corpus.series(series_id), values, strict=True)


@pytest.mark.parametrize("query", EXPECTED["queries"], ids=lambda query: query.split()[-1])
def test_the_corpus_answers_queries_as_before(stored, query):
    rows = Corpus.open(stored / "corpus").sql(f"{query} ORDER BY ALL").to_pylist()
    assert rows == [pytest.approx(row) for row in EXPECTED["queries"][query]]


def test_the_corpus_verifies_and_audits(stored, capsys):
    assert kairos("verify", stored / "corpus") == 0
    assert kairos("audit", stored / "corpus", "--html", stored / "report.html") == 0
    assert "1 duplicate, 1 leaked" in capsys.readouterr().out
    assert "held_out" in (stored / "report.html").read_text()


def test_the_corpus_can_be_built_again_in_place(stored):
    fsspec.filesystem("memory").put(f"{stored}/sources/", "/golden/", recursive=True)
    query = "SELECT dataset, item_id, length, status FROM series WHERE origin = 'real' ORDER BY ALL"
    old = Corpus.open(stored / "corpus")
    before = old.sql(query).to_pylist()
    recipe = {name: old.manifest.recipe[name] for name in ("datasets", "exclude", "synthetic", "weights")}
    assert build(old.path, recipe).sql(query).to_pylist() == before
    assert kairos("verify", old.path) == 0


def test_the_runs_own_command_continues_it_to_the_same_losses_and_weights(stored, capsys, monkeypatch):
    monkeypatch.setitem(NANO["train"], "learning_rate", 0.1)  # whatever the defaults have become
    assert continue_run(stored, "--model", "nano") == 0
    assert "continuing from step 24" in capsys.readouterr().err
    rows = read_metrics(str(stored / "run"))
    assert [row["loss"] for row in rows] == pytest.approx(EXPECTED["losses"], rel=1e-3)
    assert rows[-1]["validation_loss"] == pytest.approx(EXPECTED["validation_loss"], rel=1e-3)
    now, then = (Forecaster.load(stored / name, "cpu").model for name in ("run", "anchored_model"))
    torch.testing.assert_close(now.state_dict(), then.state_dict(), atol=1e-4, rtol=0)


def test_the_run_still_refuses_other_settings(stored, capsys):
    assert continue_run(stored, "--steps", 40) == 1
    assert "train.steps was 32, is 40" in capsys.readouterr().err


@pytest.mark.parametrize("start", ["run", "anchored_model", "paper_model"])
def test_a_new_run_starts_from_the_stored_weights(stored, start):
    tuning = ("--init", stored / start, "--steps", 1, "--batch-size", 4, "--no-ray")
    assert kairos("pretrain", stored / "corpus", "--out", stored / "tuned", *tuning) == 0
    assert Forecaster.load(stored / "tuned").model.config.width == 8


@pytest.mark.parametrize("name", EXPECTED["digests"])
def test_a_model_forecasts_as_before_also_past_one_round(stored, name):
    forecaster = Forecaster.load(stored / name, "cpu")
    assert forecaster.digest == EXPECTED["digests"][name]
    with np.load(stored / "forecasts.npz") as then:
        horizon = then[name].shape[-1]
        assert horizon > forecaster.model.config.reach
        np.testing.assert_allclose(forecaster.predict(then["histories"], horizon), then[name], atol=1e-3)
