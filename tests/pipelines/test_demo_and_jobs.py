"""`kairos demo` and the scripts in jobs/, on a fortieth of the demo's series."""

import math
import re
import runpy
import sys
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest

from corpus import Corpus
from kairos import Forecaster
from pipelines import demo
from pipelines.cli import main
from tests.pipelines.training import ROOT, write_recipe

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_instance")]


@pytest.fixture(autouse=True)
def small_demo(tmp_path, monkeypatch):
    rows = demo._rows
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_rows", lambda: islice(rows(), 0, None, 41))  # 40 would hold out all or none
    monkeypatch.setattr(demo, "SYNTHETIC_SERIES", 2)
    monkeypatch.setattr("pipelines.commands.demo.BATCH_SIZE", 1)


@pytest.fixture
def job(monkeypatch):
    def run(script, options=""):
        monkeypatch.setattr(sys, "argv", [script, *options.split()])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(ROOT / "jobs" / script), run_name="__main__")
        return ended.value.code

    return run


def test_the_demo_builds_trains_forecasts_and_scores_and_a_second_one_redoes_no_training(capsys):
    assert main(["demo", "--steps", "2"]) == 0
    printed, out = capsys.readouterr().out, Path("out/demo")
    scores = re.search(r"lower is better: MASE (\S+), CRPS (\S+)", printed).groups()
    assert all(0 < float(score) < math.inf for score in scores)
    for picture in ("forecast.png", "run/curves.png"):
        assert (out / picture).read_bytes().startswith(b"\x89PNG")
    assert "tourism" in (out / "report.html").read_text()

    held_out = set(pd.read_parquet(out / "data/held_out/monthly.parquet")["item_id"])
    rows = pd.read_csv(out / "forecast.csv")["item_id"].value_counts()
    assert rows.to_dict() == dict.fromkeys(held_out, 18)
    corpus, provenance = Corpus.open(out / "corpus"), Forecaster.load(out / "run").provenance
    assert not held_out & set(corpus.sql("SELECT item_id FROM series")[0].to_pylist())
    assert (provenance["corpus_fingerprint"], provenance["step"]) == (corpus.fingerprint, 2)
    assert provenance["leak_check"]["against"] == ["held_out"]

    assert main(["demo", "--steps", "2"]) == 0
    assert "already finished" in capsys.readouterr().out


def test_the_jobs_build_generate_train_evaluate_and_forecast(job, tmp_path):
    assert job("build_corpus.py") == 0
    names = [dataset.name for dataset in Corpus.open("out/demo/corpus").manifest.datasets]
    assert names == ["m1", "m3", "synthetic", "tourism"]
    assert (
        job("generate_synthetic.py", "--series 3 --length 200 --family composite --format parquet --out s")
        == 0
    )
    assert job("build_corpus.py", "s --out corpus") == 0
    assert job("pretrain.py", f"corpus --out run --no-ray --recipe {write_recipe(tmp_path, 2)}") == 0
    assert job("evaluate.py", "run --backtest s --horizon 4 --workers 1 --out scores.csv") == 0
    assert "composite" in Path("scores.csv").read_text()
    assert job("forecast.py", "run s --horizon 4 --out forecast.csv") == 0
    assert len(pd.read_csv("forecast.csv")) == 3 * 4


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("build_corpus.py", "absent.csv --out corpus"),
        ("generate_synthetic.py", "--series 3"),
        ("export_corpus.py", "absent --out files"),
        ("pretrain.py", "absent --out run"),
        ("mix.py", "absent --target absent.csv --out mix.toml"),
        ("evaluate.py", "absent --gift-eval absent"),
        ("forecast.py", "seasonal-naive absent.csv --horizon 1 --out forecast.csv"),
    ],
)
def test_a_job_fails_when_its_command_does(job, script, options, capsys):
    assert job(script, options) == 1
    assert capsys.readouterr().err.startswith("error: ")
