"""`--hours` and `--parameters`. The clock is a stand-in, on which a step costs what the test says."""

import json
import re
import shutil
import time

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from corpus import Corpus
from kairos import Forecaster, KairosConfig, KairosModel
from kairos.storage.checkpoints import saved_steps
from kairos.training.metrics_log import read_metrics
from kairos.training.step import Trainer
from pipelines.building import build
from pipelines.cli import main
from pipelines.training import dial, family
from pipelines.training.dry_run import _times
from pipelines.training.pretrain import make_job
from pipelines.training.recipe import NANO, resolve_recipe
from tests.pipelines.training import RECIPE, write_table


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dial")
    recipe = {
        "datasets": [write_table(folder / "meters.csv", 3)],
        "synthetic": {"series": 30, "length": 2000},
    }
    return build(folder / "corpus", recipe).path


@pytest.fixture
def pretrain(corpus, tmp_path, capsys):
    def command(*options, out="run"):
        status = main([*map(str, ("pretrain", corpus, "--out", tmp_path / out, "--no-ray", *options))])
        return status, "".join(reversed(capsys.readouterr()))

    return command


@pytest.fixture
def tiny(tmp_path):
    without_length = re.sub(r"(steps|\w+_every) = .*\n", "", RECIPE)
    (tmp_path / "tiny.toml").write_text(
        without_length + "[stream]\nwindows_per_visit = 2\nvalidate_by_source = false"
    )
    return "--recipe", tmp_path / "tiny.toml"


@pytest.fixture
def clock(monkeypatch):
    """A step of the run takes `slower` times as long as one that the dial timed, as if it communicated."""
    state, step = {"now": time.time(), "slower": 1, "steps": 0}, Trainer.step

    def timed_step(trainer, number, batch):
        state["steps"] += 1
        state["now"] += (5 + batch.target.shape[1] / 10) * (state["slower"] if state["steps"] > 9 else 1)
        return step(trainer, number, batch)

    monkeypatch.setattr(Trainer, "step", timed_step)
    for name in ("time", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: state["now"])
    return state


def recorded(run):
    return json.loads((run / "run.json").read_text())["provenance"]


@pytest.mark.parametrize("millions", [0.5, 0.8, 1, 3.9, 4, 25, 110, 300])
def test_a_size_is_met_and_reads_two_years_of_hours_with_covariates_and_tails(millions):
    model = resolve_recipe({"budget": {"parameters": f"{millions}M"}}, corpus_mixture={}, init=None).model
    assert family.count_parameters(model) == pytest.approx(millions * 1e6, rel=0.03)
    assert model.lookback >= 2 * 8760
    assert model.covariates
    assert model.summary


def test_nano_is_the_familys_member_of_a_million_parameters():
    assert KairosConfig.preset("nano", **family.network(1e6)) == KairosConfig.preset("nano")


def test_the_count_of_operations_is_near_torchs():
    config = KairosConfig.preset("nano", **family.network(12e6))
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        KairosModel(config)(torch.empty(1, 18_432), 384).quantiles.sum().backward()
    assert family.operations(config, [(18_432, 384)], 1) == pytest.approx(counter.get_total_flops(), rel=0.1)


def test_more_compute_never_gives_a_smaller_model_or_fewer_windows_and_fills_the_hours(corpus):
    plans = []
    for hours in (0.01, 0.3, 10, 1000, 100_000):
        job = make_job(Corpus.open(corpus), "unused", {"budget": {"hours": hours}})
        recipe = dial.for_budget(job, dial.Machine(2, "cpu"), 1e12 if hours > 10 else 5e10)
        windows = recipe.train.steps * recipe.train.batch_size
        assert windows * dial.cost(recipe) / 2 / (1e12 if hours > 10 else 5e10) == pytest.approx(
            3600 * hours, rel=0.02
        )
        plans.append((family.count_parameters(recipe.model), windows, -recipe.train.learning_rate))
    assert (np.diff(plans, axis=0) > 0).all()


@pytest.mark.parametrize(
    ("slower", "options"), [(0.6, ("--hours", 0.4)), (3, ("--hours", 1.2, "--checkpoint-every", 2))]
)
def test_a_run_ends_on_time_though_its_steps_differ_from_those_timed(
    pretrain, tiny, clock, slower, options, tmp_path
):
    clock["slower"], started = slower, clock["now"]
    assert pretrain(*tiny, *options)[0] == 0
    assert clock["now"] - started == pytest.approx(3600 * options[1], rel=0.1)
    rows, provenance = read_metrics(str(tmp_path / "run")), recorded(tmp_path / "run")
    assert rows[-1]["step"] == provenance["recipe"]["train"]["steps"] != rows[0]["planned_steps"]
    assert rows[-1]["learning_rate"] < 0.05 * max(row["learning_rate"] for row in rows)
    assert Forecaster.load(tmp_path / "run").provenance["recipe"] == provenance["recipe"]
    assert provenance["processor"] in (tmp_path / "run/model/README.md").read_text()


def test_a_run_of_hours_continues_exactly_on_a_slower_machine_and_more_hours_extend_it(
    pretrain, tiny, clock, tmp_path
):
    run = tmp_path / "run"
    assert pretrain(*tiny, "--hours", 0.4)[0] == 0
    digest, record = Forecaster.load(run).digest, (run / "run.json").read_bytes()
    first, *later = saved_steps(str(run))
    shutil.rmtree(run / "model")
    for step in later:
        (run / f"checkpoints/step-{step:08d}.safetensors").unlink()
    clock["slower"] = 3
    assert f"continuing from step {first}" in pretrain(*tiny, "--hours", 0.4)[1]
    assert (Forecaster.load(run).digest, (run / "run.json").read_bytes()) == (digest, record)
    assert "already finished" in pretrain(*tiny, "--hours", 0.4)[1]
    assert "budget.hours was 0.4, is 0.2" in pretrain(*tiny, "--hours", 0.2)[1]
    assert f"continuing from step {later[-1] // 2}" in pretrain(*tiny, "--hours", 0.6)[1]
    assert Forecaster.load(run).provenance["step"] == round(1.5 * later[-1])
    assert "already finished" in pretrain(*tiny, "--hours", 0.6)[1]


def test_a_dry_run_plans_for_absent_gpus_from_a_rate_that_can_be_replaced(pretrain, tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.training.pretrain.cuda_fault", lambda: "no GPU")
    month = ("--dry-run", "--device", "cuda", "--workers", 8, "--hours", 0.5)
    outputs = [pretrain(*month, *rate)[1] for rate in ((), ("--tflops", 10))]
    sizes = [float(re.search(r"plan +([\d.]+)M", output)[1]) for output in outputs]
    assert sizes[0] > 1.5 * sizes[1] > 10
    for phrase in ("about 30 min with --workers 8", "100 TFLOP/s", "--readers", "extrapolated", "in bf16"):
        assert phrase in outputs[0]
    assert not (tmp_path / "run").exists()


def test_a_dry_run_counts_repeats_as_the_audit_does(pretrain, tiny, corpus, capsys):
    said = pretrain(*tiny, "--steps", 1000, "--dry-run")[1]
    assert "extrapolated" not in said
    main(["audit", corpus, "--steps", "1000", "--batch-size", "7", "--query", "repeats", "--format", "json"])
    audited = {row["dataset"]: row["repeats"] for row in json.loads(capsys.readouterr().out)}
    assert f"each real point is seen {_times(audited['meters'])}" in said
    assert f"each generated point is seen {_times(audited['synthetic'])}" in said


def test_what_is_given_is_not_derived(corpus):
    given = {"budget": {"hours": 50, "parameters": "2M"}, "train": {"batch_size": 96, "learning_rate": 1e-3}}
    recipe = dial.for_budget(make_job(Corpus.open(corpus), "unused", given), dial.Machine(1, "cpu"), 5e10)
    assert family.count_parameters(recipe.model) == pytest.approx(2e6, rel=0.03)
    assert (recipe.train.batch_size, recipe.train.learning_rate) == (96, 1e-3)
    paper = make_job(Corpus.open(corpus), "unused", {"budget": {"hours": 50}, "model": {"preset": "mini"}})
    recipe = dial.for_budget(paper, dial.Machine(1, "cpu"), 5e10)
    assert (recipe.model, recipe.train.batch_size, recipe.train.optimizer) == (KairosConfig(), 512, "adamw")
    assert NANO["train"]["steps"] != recipe.train.steps < 300_000


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (("--hours", 1, "--steps", 5), "leave out --steps"),
        (("--hours", 0), "hours"),
        (("--hours", "nan"), "hours"),
        (("--parameters", "1B"), "0.5M to 300M"),
        (("--parameters", "25"), "0.5M to 300M"),
        (("--parameters", "2x"), "0.5M to 300M"),
        (("--parameters", "2M", "--model", "base"), "leave out --model"),
        (("--parameters", "2M", "--init", "pretrained"), "leave out --init"),
        (("--tflops", 50), "goes with --dry-run"),
    ],
)
def test_a_budget_that_cannot_be_met_is_refused_in_one_line(pretrain, options, named):
    status, output = pretrain(*options)
    assert (status, output.count("\n")) == (1, 1)
    assert named in output
