"""Scoring, branching, extending and watching a run."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from corpus import Corpus
from kairos import Forecaster, UserError
from kairos.storage.checkpoints import saved_steps
from kairos.training.metrics_log import read_metrics
from kairos.training.step import Trainer
from pipelines.building import build
from pipelines.cli import main
from pipelines.training import trackers
from pipelines.training.pretrain import make_job
from tests.pipelines.training import RECIPE, write_table

STREAM = "warmup_share = {}\n[stream]\nwindows_per_visit = 2\nvalidate_by_source = false\n"


def kairos(*words):
    return main([*map(str, words)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a table, its corpus, and a finished run of 20 steps whose decay began at 10."""
    folder = tmp_path_factory.mktemp("steering")
    build(folder / "corpus", {"datasets": [write_table(folder / "meters.csv")]})
    write_table(folder / "own.csv", 3, seed=1)
    for name, steps, warmup in (("recipe", 20, 0.2), ("twice", 40, 0.1)):
        (folder / f"{name}.toml").write_text(
            RECIPE.format(steps=steps, validate_every=10) + STREAM.format(warmup)
        )
    own = ("--evaluate", folder / "own.csv", "--recipe", folder / "recipe.toml")
    assert kairos("pretrain", folder / "corpus", "--out", folder / "run", "--no-ray", *own) == 0
    return folder


@pytest.fixture
def run(folder, tmp_path):
    return shutil.copytree(folder / "run", tmp_path / "run")


@pytest.fixture
def pretrain(folder, capsys):
    def command(out, *options, recipe="recipe"):
        recipe = () if "--init" in options else ("--recipe", folder / f"{recipe}.toml")
        status = kairos("pretrain", folder / "corpus", "--out", out, "--no-ray", *recipe, *options)
        return status, "".join(reversed(capsys.readouterr()))

    return command


def digest(model):
    return Forecaster.load(model).digest


def test_a_checkpoint_is_a_model_in_an_unfinished_run_too(folder, run, tmp_path, monkeypatch):
    assert digest(f"{run}@20") == digest(run) != digest(f"{run}@10")
    shutil.rmtree(run / "model")
    monkeypatch.chdir(tmp_path)
    assert Forecaster.load("run/@10").provenance["step"] == 10
    assert kairos("forecast", "run@10", folder / "own.csv", "--horizon", 3, "--out", "forecast.csv") == 0
    assert kairos("explain", "run@10", folder / "own.csv", "--out", "patches.png") == 0
    for name in ("run@15", "run"):
        with pytest.raises(UserError, match="it has @10, @20"):
            Forecaster.load(name)
    Forecaster.load("pretrained").save("run@10")
    assert digest("run@10") == digest("pretrained")


def test_the_users_series_get_the_scores_of_a_backtest_at_each_validation(folder, tmp_path):
    rows = [row for row in read_metrics(str(folder / "run")) if "evaluation_MASE" in row]
    assert [row["step"] for row in rows] == [10, 20]
    backtest = (
        "--backtest",
        folder / "own.csv",
        "--horizon",
        24,
        "--windows",
        8,
        "--out",
        tmp_path / "scores.csv",
    )
    assert kairos("evaluate", f"{folder}/run@10", *backtest) == 0
    scores = pd.read_csv(tmp_path / "scores.csv").query("model == 'run@10'")
    assert rows[0]["evaluation_MASE"] == pytest.approx(scores["MASE"].mean(), rel=1e-3)


def test_scoring_changes_no_weight_and_a_bad_source_is_refused_before_training(folder, pretrain, tmp_path):
    for options, named in (
        (("--evaluate", tmp_path / "absent.csv"), "absent.csv"),
        (("--evaluate", folder / "own.csv", "--horizon", 600), "lower --horizon"),
    ):
        assert named in pretrain(tmp_path / "plain", *options)[1]
    assert not (tmp_path / "plain").exists()
    pretrain(tmp_path / "plain")
    assert digest(tmp_path / "plain") == digest(folder / "run")


@pytest.mark.parametrize("finished", [True, False])
def test_an_extended_run_equals_one_that_was_that_long_from_the_start(folder, run, pretrain, finished):
    if not finished:
        shutil.rmtree(run / "model")
    assert "continuing from step 10" in pretrain(run, "--steps", 40)[1]
    pretrain(folder / "twice", recipe="twice")
    assert digest(run) == digest(folder / "twice")
    assert [row["step"] for row in read_metrics(str(run))] == list(range(5, 41, 5))
    assert "40 steps of 7" in (run / "model/README.md").read_text()
    assert "already finished" in pretrain(run, "--steps", 40)[1]
    assert "train.steps was 40, is 20" in pretrain(run)[1]
    assert digest(run / "model-20") == digest(folder / "run")


def test_a_killed_extension_still_serves_the_old_model_and_continues(folder, run, pretrain, monkeypatch):
    step = Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "step", lambda self, number, batch: step(self, number, batch) if number < 25 else 1 / 0
        )
        assert pretrain(run, "--steps", 40)[0] == 1
    assert digest(run) == digest(folder / "run")
    assert "continuing from step 20" in pretrain(run, "--steps", 40)[1]
    pretrain(folder / "twice", recipe="twice")
    assert digest(run) == digest(folder / "twice")


def test_an_extension_that_cannot_be_made_changes_nothing(run, pretrain):
    before = (run / "run.json").read_bytes()
    assert "train.seed was 0, is 1" in pretrain(run, "--steps", 40, "--seed", 1)[1]
    os.truncate(run / "checkpoints/step-00000010.safetensors", 100)
    assert "no whole checkpoint from before its decay" in pretrain(run, "--steps", 40)[1]
    (run / "checkpoints/step-00000010.safetensors").unlink()
    assert "cannot be extended" in pretrain(run, "--steps", 40)[1]
    assert ((run / "run.json").read_bytes(), saved_steps(str(run))) == (before, [20])
    shutil.rmtree(run / "checkpoints")
    assert "cannot be extended" in pretrain(run, "--steps", 40)[1]
    assert "already finished" in pretrain(run, "--seed", 0)[1]


def test_a_branch_keeps_the_mix_and_the_held_out_datasets_on_the_same_corpus_only(folder, tmp_path):
    both = build(tmp_path / "both", {"datasets": [str(folder / "meters.csv"), str(folder / "own.csv")]})
    options = ("--recipe", folder / "recipe.toml", "--steps", 1, "--hold-out", "own", "--where", "length > 9")
    assert kairos("pretrain", both.path, "--out", tmp_path / "run", "--no-ray", *options) == 0
    for corpus, kept in ((both, (("own",), "length > 9")), (Corpus.open(folder / "corpus"), ((), None))):
        recipe = make_job(corpus, str(tmp_path / "branch"), init=f"{tmp_path}/run@1").recipe
        assert (recipe.stream.held_out, recipe.mixture.where) == kept


def test_a_branch_has_its_models_recipe_validates_first_and_outlives_its_checkpoint(run, pretrain, tmp_path):
    branch, options = tmp_path / "branch", ("--init", f"{run}@10", "--precision", "fp32")
    assert pretrain(branch, *options)[0] == 0
    own, its = (Forecaster.load(one).provenance["recipe"] for one in (run, branch))
    assert its == own | {"train": own["train"] | {"seed": 1}}
    first = read_metrics(str(branch))[0]
    assert (first["step"], first["validation_loss"]) == (0, read_metrics(str(run))[1]["validation_loss"])

    finished = digest(branch)
    shutil.rmtree(run)
    shutil.rmtree(branch / "model")
    (branch / "checkpoints/step-00000020.safetensors").unlink()
    assert "continuing from step 10" in pretrain(branch, *options)[1]
    assert digest(branch) == finished
    assert Forecaster.load(branch).provenance["init"]["step"] == 10


def test_init_takes_a_longer_context_and_trains_on_it_but_no_other_shape(pretrain, tmp_path):
    options = ("--init", "pretrained", "--steps", 1, "--batch-size", 2)
    assert pretrain(tmp_path / "longer", *options, "--context", 8448)[0] == 0
    recipe = Forecaster.load(tmp_path / "longer").provenance["recipe"]
    assert recipe["model"]["context"] == max(recipe["stream"]["shapes"])[0] == 8448
    assert recipe["train"]["optimizer"] == "muon"
    assert "its width is 128" in pretrain(tmp_path / "other", *options, "--model", "mini")[1]


def test_mlflow_and_wandb_get_the_metrics_and_an_extended_run_continues_its_charts(folder, run, tmp_path):
    """In a process of its own, as both clients keep state and threads."""
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}": str(tmp_path) for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR")},
    }
    words = ["pretrain", folder / "corpus", "--out", run, "--recipe", folder / "recipe.toml", "--no-ray"]
    script = f"""
import json, mlflow
from pipelines.cli import main
for steps in ("25", "30"):
    assert not main([*{[*map(str, words)]}, "--steps", steps, "--track", "mlflow", "wandb"])
(one,) = mlflow.search_runs(experiment_names=["kairos-pretrain"], output_format="list")
losses = mlflow.MlflowClient().get_metric_history(one.info.run_id, "loss")
print(json.dumps([one.info.status, one.data.params["train.optimizer"], [(x.step, x.value) for x in losses]]))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    status, optimizer, losses = json.loads(result.stdout.splitlines()[-1])
    assert (status, optimizer) == ("FINISHED", "muon")
    later = [row for row in read_metrics(str(run)) if row["step"] > 10]
    assert {(row["step"], row["loss"]) for row in later} <= set(map(tuple, losses))
    files = list(
        tmp_path.glob(
            f"wandb/offline-run-*/run-{json.loads((run / 'trackers.json').read_text())['wandb']}.wandb"
        )
    )
    assert repr(later[-1]["loss"]).encode() in b"".join(file.read_bytes() for file in files)


def test_a_tracker_that_fails_midway_is_named_once_and_the_run_goes_on(run, pretrain, monkeypatch):
    @trackers.contextmanager
    def failing(*_):
        yield "id", lambda *_: 1 / 0
        raise ConnectionError

    monkeypatch.setitem(trackers.TRACKERS, "mlflow", failing)
    status, output = pretrain(run, "--steps", 25, "--track", "mlflow")
    assert (status, output.count("mlflow is missing metrics")) == (0, 1)
