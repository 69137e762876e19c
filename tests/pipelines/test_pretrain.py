"""`kairos pretrain` without Ray: the stream, the run's folder, and what is refused."""

import re
import shutil
from itertools import islice

import numpy as np
import pytest
import torch

from corpus import Corpus
from corpus.files.folder import Folder
from corpus.files.lock import exclusive
from kairos import Forecaster, KairosConfig
from kairos.config import PRESETS
from kairos.training.metrics_log import read_metrics
from kairos.training.step import Trainer
from pipelines.building import build
from pipelines.cli import main
from pipelines.recipes import read_recipe
from pipelines.training.pretrain import make_job
from pipelines.training.recipe import NANO, resolve_recipe
from pipelines.training.stream import Stream
from synth.augment import AugmentSettings
from tests.pipelines.training import RECIPE, ROOT, train_without_ray, write_recipe, write_table


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain")
    recipe = {"datasets": [write_table(folder / "meters.csv")], "synthetic": {"series": 30, "length": 2000}}
    return build(folder / "corpus", recipe | {"tiers": {"pinned": {"meters": 2}}}).path


@pytest.fixture
def pretrain(corpus, tmp_path, capsys):
    def command(*options, corpus=corpus, out=tmp_path / "run"):
        recipe = () if "--init" in options else ("--recipe", write_recipe(tmp_path, 20))
        status = main([*map(str, ("pretrain", corpus, "--out", out, "--no-ray", *recipe, *options))])
        return status, "".join(reversed(capsys.readouterr()))

    return command


def stream_of(corpus, **train):
    opened = Corpus.open(corpus)
    return Stream(opened, make_job(opened, "unused", {"train": {"batch_size": 7, **train}}).recipe)


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_ranks_slices_make_the_same_global_batches_from_any_step(corpus, ranks):
    whole = list(islice(stream_of(corpus).from_step(0, range(7)), 120, 135))
    stream = stream_of(corpus)
    slices = [islice(stream.from_step(120, stream.slots(rank, ranks)), 15) for rank in range(ranks)]
    for batch, *parts in zip(whole, *slices, strict=True):
        for name in ("history", "target"):
            np.testing.assert_array_equal(
                np.concatenate([getattr(x, name) for x in parts]), getattr(batch, name)
            )


def test_steps_and_seeds_draw_different_windows(corpus):
    batches = [batch for seed in (0, 1) for batch in stream_of(corpus, seed=seed).round(0, range(7))]
    assert len({batch.values.tobytes() for batch in batches}) == len(batches)


def test_a_unit_sine_on_a_billion_reaches_the_model_intact(tmp_path):
    sine = 1e9 + np.sin(np.arange(3000) / 5)
    (tmp_path / "sine.csv").write_text("value\n" + "\n".join(map(repr, sine.tolist())))
    opened = build(tmp_path / "corpus", {"datasets": [str(tmp_path / "sine.csv")]})
    plain = make_job(opened, "unused", read_recipe(str(ROOT / "recipes/mini.toml"))).recipe
    x = Stream(opened, plain).round(0, range(4))[0].history[:, -100:] - 0.5
    np.testing.assert_allclose(x[:, 2:] + x[:, :-2], 2 * np.cos(1 / 5) * x[:, 1:-1], atol=1e-3)


def test_a_huge_value_before_the_context_leaves_the_context_its_digits(tmp_path):
    values = 20 + 5 * np.sin(np.arange(18_000) / 5)
    values[3] = -1e9
    (tmp_path / "sine.csv").write_text("value\n" + "\n".join(map(repr, values.tolist())))
    opened = build(tmp_path / "corpus", {"datasets": [str(tmp_path / "sine.csv")]})
    tables = {"stream": {"shapes": [(18_432, 48)]}, "augment": AugmentSettings.none().model_dump()}
    histories = Stream(opened, make_job(opened, "unused", tables).recipe).round(0, range(8))[0].history
    long = histories[np.isfinite(histories[:, -4200])]
    assert len(long)
    assert all(len(np.unique(history[-100:])) > 50 for history in long)


def test_one_two_and_three_workers_reach_nearly_the_same_weights(corpus, tmp_path):
    recipe = write_recipe(tmp_path, 6)
    one, *others = (train_without_ray(corpus, tmp_path / str(n), recipe, n).model for n in (1, 2, 3))
    for other in others:
        torch.testing.assert_close(other.state_dict(), one.state_dict(), atol=2e-4, rtol=0)


def test_a_run_continues_on_another_number_of_workers(corpus, tmp_path):
    recipe, run = write_recipe(tmp_path, 14), tmp_path / "run"
    unbroken = train_without_ray(corpus, run, recipe, 2).model
    (run / "checkpoints/step-00000014.safetensors").unlink()
    continued = train_without_ray(corpus, run, recipe, 3).model
    torch.testing.assert_close(continued.state_dict(), unbroken.state_dict(), atol=2e-4, rtol=0)
    assert not torch.equal(continued.head.skip.weight, unbroken.head.skip.weight)


def test_a_run_ends_with_a_model_its_card_and_curves_and_is_not_redone(pretrain, corpus, tmp_path):
    assert pretrain()[0] == 0
    card = (tmp_path / "run/model/README.md").read_text()
    assert Corpus.open(corpus).fingerprint in card
    assert "| Leak status | unchecked |" in card
    assert (tmp_path / "run/curves.png").read_bytes().startswith(b"\x89PNG")
    rows = read_metrics(str(tmp_path / "run"))
    assert [row["step"] for row in rows if row["validation_loss"]] == [10, 20]
    assert np.mean([row["mix_synthetic"] for row in rows]) == pytest.approx(0.2, abs=0.08)
    assert "already finished" in pretrain()[1]


def test_an_earlier_validation_loss_is_not_given_as_the_last(pretrain, tmp_path, monkeypatch):
    step, validate = Trainer.step, Trainer.validate

    def spoilt_after_ten(trainer, number, batch):
        monkeypatch.setattr(Trainer, "validate", validate if number < 10 else lambda *_: np.nan)
        return step(trainer, number, batch)

    monkeypatch.setattr(Trainer, "step", spoilt_after_ten)
    assert "validation loss not finite" in pretrain()[1]
    assert "| not finite at the end; best 0." in (tmp_path / "run/model/README.md").read_text()


def test_changed_settings_or_corpus_are_refused_and_init_starts_from_the_weights(pretrain, tmp_path):
    pretrain()
    digest = Forecaster.load(tmp_path / "run").digest
    other = build(tmp_path / "other", {"datasets": [write_table(tmp_path / "one.csv", 1)]}).path
    for (status, output), named in (
        (pretrain("--steps", 10), "train.steps was 20, is 10"),
        (pretrain(corpus=other), "corpus fingerprint was"),
    ):
        assert status == 1
        assert named in output
    assert Forecaster.load(tmp_path / "run").digest == digest

    tuning = ("--init", tmp_path / "run", "--steps", 2, "--learning-rate", 1e-6)
    assert pretrain(*tuning, corpus=other, out=tmp_path / "tuned")[0] == 0
    parent, tuned = (Forecaster.load(tmp_path / name) for name in ("run", "tuned"))
    torch.testing.assert_close(tuned.model.forecast_tokens, parent.model.forecast_tokens, atol=1e-5, rtol=0)
    assert tuned.provenance["init"] == parent.provenance


def test_a_run_keeps_the_defaults_that_it_began_with_but_no_setting_can_be_dropped(
    pretrain, tmp_path, monkeypatch
):
    pretrain("--seed", 3)
    digest = Forecaster.load(tmp_path / "run").digest
    shutil.rmtree(tmp_path / "run/model")
    (tmp_path / "run/checkpoints/step-00000020.safetensors").unlink()
    assert "train.seed was 3, is 0" in pretrain()[1]
    monkeypatch.setitem(NANO["train"], "weight_decay", 0.5)
    monkeypatch.setitem(PRESETS["nano"], "routing", "sequence")
    assert pretrain("--seed", 3, "--checkpoint-every", 5)[0] == 0
    assert Forecaster.load(tmp_path / "run").digest == digest


def test_a_lost_model_is_written_again_and_init_takes_an_unfinished_runs_checkpoint(pretrain, tmp_path):
    pretrain()
    digest = Forecaster.load(tmp_path / "run").digest
    shutil.rmtree(tmp_path / "run/model")
    sources = {
        "datasets": [write_table(tmp_path / "one.csv", 1)],
        "exclude": [write_table(tmp_path / "x.csv", 1, 5)],
    }
    checked = build(tmp_path / "checked", sources).path
    assert pretrain("--init", tmp_path / "run", "--steps", 1, corpus=checked, out=tmp_path / "tuned")[0] == 0
    assert Forecaster.load(tmp_path / "tuned").provenance["init"]["step"] == 20
    assert "| Leak status | unchecked |" in (tmp_path / "tuned/model/README.md").read_text()
    assert pretrain()[0] == 0
    assert Forecaster.load(tmp_path / "run").digest == digest


def test_a_selection_and_weights_belong_to_the_run_and_it_continues_exactly(pretrain, corpus, tmp_path):
    family = Corpus.open(corpus).sql("SELECT min(family) AS name FROM series")["name"][0]
    weights = f"[mixture.family_weights]\n{family} = 5\n[mixture.frequency_weights]\nH = 2"
    (tmp_path / "mix.toml").write_text(RECIPE.format(steps=20, validate_every=10) + weights)
    options = ("--recipe", tmp_path / "mix.toml", "--where", "item_id <> 'meter_3'")
    status, output = pretrain(*options)
    assert status == 0
    selected, kept = map(int, re.search(r"select (\d+) of (\d+) kept", output).groups())
    assert selected == kept - 1
    digest = Forecaster.load(tmp_path / "run").digest
    shutil.rmtree(tmp_path / "run/model")
    (tmp_path / "run/checkpoints/step-00000020.safetensors").unlink()
    assert "mixture.where was item_id <> 'meter_3', is None" in pretrain(*options[:2])[1]
    assert "mixture.family_weights was" in pretrain(*options[2:])[1]
    assert "continuing from step 10" in pretrain(*options)[1]
    assert Forecaster.load(tmp_path / "run").digest == digest


def test_each_source_is_validated_on_the_same_windows_whatever_the_mix(pretrain, corpus, tmp_path, capsys):
    frozen = ("--steps", 1, "--learning-rate", 1e-12)
    pretrain(*frozen, out=tmp_path / "all")
    pretrain(*frozen, "--where", "origin = 'synthetic'", "--hold-out", "meters", out=tmp_path / "made")
    first, second = (read_metrics(str(tmp_path / run))[-1]["validation_by_source"] for run in ("all", "made"))
    names = Corpus.open(corpus).sql(
        "SELECT concat_ws('/', dataset, family) AS n FROM series WHERE status = 'kept'"
    )
    assert set(first) == set(names["n"].to_pylist())
    assert first == pytest.approx(second, rel=1e-2)  # the router's bias moves with any step
    assert Forecaster.load(tmp_path / "made").provenance["datasets"] == ["synthetic"]

    assert main(["compare", str(tmp_path / "all"), str(tmp_path / "made")]) == 0
    table = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()[1:] if line}
    assert table["stream.held_out"] == ["-", "['meters']"]
    assert "train.steps" not in table
    change = second["meters"] / first["meters"] - 1
    assert table["meters"] == [f"{first['meters']:.4f}", f"{second['meters']:.4f}", f"{change:+.1%}"]
    assert main(["compare", str(tmp_path / "all"), corpus]) == 1
    assert "is not a run" in capsys.readouterr().err


def test_an_output_in_a_jobs_temporary_copy_is_refused_even_without_ray(pretrain, tmp_path):
    status, output = pretrain(out=tmp_path / "runtime_resources/working_dir_files/run")
    assert status == 1
    assert "temporary copy" in output


def test_a_corpus_of_only_synthetic_series_trains(pretrain, tmp_path):
    synthetic = build(tmp_path / "made", {"synthetic": {"series": 3, "length": 300}}).path
    status, output = pretrain(corpus=synthetic)
    assert status == 0
    assert "tier 5 empty, synthetic 100%" in output


def test_a_foreign_folder_and_a_run_in_progress_are_left_alone(pretrain, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.txt").write_text("mine")
    assert "is not a run" in pretrain(out=tmp_path / "thesis")[1]
    assert [path.name for path in (tmp_path / "thesis").iterdir()] == ["draft.txt"]
    with exclusive(Folder(tmp_path / "run"), "run.lock"):
        assert "another run is writing" in pretrain()[1]


def test_a_damaged_shard_stops_training_by_name(pretrain, corpus, tmp_path):
    shutil.copytree(corpus, tmp_path / "damaged")
    part = next(part for part in Corpus.open(corpus).manifest.parts if part.dataset == "meters")
    (tmp_path / f"damaged/parts/{part.id}/c/0").write_bytes(b"")
    status, output = pretrain(corpus=tmp_path / "damaged")
    assert status == 1
    assert f"error: part {part.id} of meters" in output


def test_a_dry_run_gives_mix_memory_and_time_and_writes_nothing(pretrain, tmp_path):
    status, output = pretrain("--dry-run")
    assert status == 0
    assert {"mix", "memory", "time"} <= {line.split()[0] for line in output.splitlines()}
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[train]\nstepz = 1", "train.stepz"),
        ("steps = 1", "top of"),
        ("[model]\ntop_k = 1", "top_k"),
        ("[", "recipe"),
    ],
)
def test_a_bad_recipe_gets_one_line(pretrain, tmp_path, text, named):
    (tmp_path / "bad.toml").write_text(text)
    status, output = pretrain("--recipe", tmp_path / "bad.toml")
    assert status == 1
    assert named in output
    assert output.count("\n") == 1


@pytest.mark.parametrize("name", ["mini", "small", "base"])
def test_the_shipped_recipes_are_the_papers(corpus, name):
    recipe = make_job(Corpus.open(corpus), "unused", read_recipe(str(ROOT / f"recipes/{name}.toml"))).recipe
    assert (recipe.train.steps, recipe.train.batch_size, recipe.model.reach) == (300_000, 512, 128)
    assert (recipe.train.learning_rate, recipe.train.drope_learning_rate) == (1e-3, 1e-5)
    assert not recipe.model.seasonal_anchors
    assert not recipe.train.sharpness_power


def test_the_pretrained_recipe_gives_the_shipped_network(corpus):
    recipe = make_job(
        Corpus.open(corpus), "unused", read_recipe(str(ROOT / "recipes/pretrained.toml"))
    ).recipe
    assert recipe.model == Forecaster.load("pretrained").model.config


def test_init_leaves_behind_what_fine_tuning_fitted_to_the_old_weights():
    tuned = KairosConfig.preset("nano", band_scale=1.4, flip=False)
    assert resolve_recipe(corpus_mixture={}, init=tuned).model == KairosConfig.preset("nano")
