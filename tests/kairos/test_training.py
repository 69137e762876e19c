import errno
import os
from itertools import count
from types import SimpleNamespace

import duckdb
import numpy as np
import pytest
import torch

from kairos import Forecaster, UserError
from kairos.storage.checkpoints import saved_steps
from kairos.training.loop import train
from kairos.training.metrics_log import read_metrics
from kairos.training.optimizers import orthogonalise
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from tests.kairos.tiny import tiny_model, wave


def batch(step):
    windows = np.array([wave(256 + 64, 100 * step + slot) for slot in range(6)], np.float32)
    return SimpleNamespace(
        history=windows[:, :256], target=windows[:, 256:], sources={"tier_1": 6}, covariates={}
    )


class Killed(Exception):
    pass


def run(folder, dies_at=None, report=lambda event: None, **changes):
    def batches_from(first):
        for step in count(first):
            if step == dies_at:
                raise Killed
            yield batch(step)

    defaults = {"steps": 20, "batch_size": 6, "checkpoint_every": 3, "validate_every": 5, "log_every": 1}
    settings = TrainSettings(**defaults | changes)
    train(tiny_model(), settings, str(folder), batches_from, [batch(999)], report=report)
    return Forecaster.load(folder).digest


def learned(folder):
    names = ("step", "loss", "learning_rate", "load_patch_32", "validation_loss")
    return [[row[name] for name in names] for row in read_metrics(str(folder))]


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_run_killed_twice_equals_the_unbroken_one_bit_for_bit(tmp_path, optimizer):
    for step in (7, 13):
        with pytest.raises(Killed):
            run(tmp_path / "broken", step, optimizer=optimizer)
    assert run(tmp_path / "broken", optimizer=optimizer) == run(tmp_path / "whole", optimizer=optimizer)
    assert learned(tmp_path / "broken") == learned(tmp_path / "whole")
    assert saved_steps(str(tmp_path / "whole")) == [15, 18, 20]


def test_a_torn_checkpoint_is_passed_over_with_a_message(tmp_path):
    with pytest.raises(Killed):
        run(tmp_path / "torn", 10)
    os.truncate(tmp_path / "torn/checkpoints/step-00000009.safetensors", 5000)
    events = []
    assert run(tmp_path / "torn", report=events.append) == run(tmp_path / "whole")
    assert "step-00000009.safetensors is damaged" in events[0]
    assert events[1] == "continuing from step 6"


def test_a_full_disk_keeps_the_earlier_checkpoints(tmp_path, monkeypatch):
    with pytest.raises(Killed):
        run(tmp_path / "full", 4)

    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        with pytest.raises(UserError, match="No space left"):
            run(tmp_path / "full")
    assert os.listdir(tmp_path / "full/checkpoints") == ["step-00000003.safetensors"]
    assert run(tmp_path / "full") == run(tmp_path / "whole")


def test_loss_falls_the_best_model_is_kept_and_duckdb_reads_the_metrics(tmp_path):
    run(tmp_path, learning_rate=0.02)
    query = (
        "SELECT arg_min(step, validation_loss), first(loss), last(loss), min(mix_tier_1) FROM read_json(?)"
    )
    best, first, last, mix = duckdb.connect().execute(query, [str(tmp_path / "metrics.jsonl")]).fetchone()
    assert last < 0.9 * first
    assert mix == 1
    assert Forecaster.load(tmp_path / "best").provenance["step"] == best


def test_the_event_file_has_the_records_that_tensorboardx_would_write(tmp_path):
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    run(tmp_path / "run", steps=3)
    (file,) = (tmp_path / "run/tensorboard").iterdir()
    data, events, writer = file.read_bytes(), [], RecordWriter(str(tmp_path / "expected"))
    while data:
        size = int.from_bytes(data[:8], "little")
        events.append(Event.FromString(data[12 : 12 + size]))
        writer.write(data[12 : 12 + size])
        data = data[16 + size :]
    writer.close()
    assert file.read_bytes() == (tmp_path / "expected").read_bytes()
    scalars = {value.tag: value.simple_value for value in events[-1].summary.value}
    assert scalars["loss"] == pytest.approx(read_metrics(str(tmp_path / "run"))[-1]["loss"])
    assert "load/patch_32" in scalars


def test_rates_decay_linearly_and_drope_has_its_own():
    settings = TrainSettings(steps=100, batch_size=6, warmup_share=0, weight_decay=0)
    assert [settings.rate_factor(step) for step in (0, 50, 99)] == pytest.approx([1, 0.5, 0.01])
    model, before = tiny_model(), tiny_model().state_dict()
    Trainer(model, settings).step(50, batch(0))
    for name, rate in (("drope.weights.2", 0.5e-5), ("head.output.weight", 0.5e-3)):  # Adam's first step
        assert (model.state_dict()[name] - before[name]).abs().max() == pytest.approx(rate, rel=0.01)


def test_micro_batches_give_the_whole_batchs_gradient_and_one_move_of_the_bias():
    models = [tiny_model(), tiny_model()]
    for model, size in zip(models, (6, 4), strict=True):
        Trainer(model, TrainSettings(batch_size=6, micro_batch_size=size)).step(0, batch(0))
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in models))
    torch.testing.assert_close(*(model.tokenizer.router.bias for model in models))
    assert not torch.equal(models[0].tokenizer.router.bias, tiny_model().tokenizer.router.bias)


@pytest.mark.parametrize("anchors", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_hostile_windows_leave_the_weights_finite_without_a_skip(precision, anchors):
    hostile = batch(0)
    hostile.history[0, 9] = hostile.target[1, 2] = np.inf
    hostile.target[2] = hostile.history[3] = np.nan
    hostile.history[4], hostile.target[4, 0] = 0, 1e5
    hostile.history[5] *= 1e20
    trainer = Trainer(tiny_model(seasonal_anchors=anchors), TrainSettings(batch_size=6, precision=precision))
    result = trainer.step(0, hostile)
    assert not result.skipped
    assert 0 < result.loss < 1
    assert all(parameter.isfinite().all() for parameter in trainer.model.parameters())


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_non_finite_gradient_changes_nothing(optimizer):
    trainer = Trainer(tiny_model(), TrainSettings(batch_size=6, optimizer=optimizer))
    trainer.step(0, batch(0))
    before = {name: tensor.clone() for name, tensor in trainer.state().items()}
    trainer.model.forecast_tokens.register_hook(lambda gradient: gradient * torch.nan)
    assert trainer.step(1, batch(1)).skipped == 1
    torch.testing.assert_close(trainer.state(), before, atol=0, rtol=0)


@pytest.mark.parametrize(("steps", "stop"), [(200, 80), (30, 30)])
def test_a_run_that_keeps_failing_gives_up_and_leaves_no_model(tmp_path, steps, stop):
    with pytest.raises(UserError, match=f"steps up to step {stop} all had a non-finite"):
        run(tmp_path, steps=steps, learning_rate=1e30, checkpoint_every=99, validate_every=99, log_every=40)
    assert not (tmp_path / "model").exists()


def test_sharpness_weights_change_the_gradient_but_no_reported_loss():
    plain, weighted = (Trainer(tiny_model(), TrainSettings(batch_size=6, sharpness_power=p)) for p in (0, 1))
    assert plain.validate([batch(1)]) == weighted.validate([batch(1)])
    first, second = plain.step(0, batch(0)), weighted.step(0, batch(0))
    assert first.loss == second.loss
    assert first.gradient_norm != second.gradient_norm


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("steps", [3, 5])
@pytest.mark.parametrize("columns", [20, 80])
def test_orthogonalise_keeps_singular_vectors_and_evens_singular_values(columns, dtype, steps):
    random = torch.randn(3, 16, columns, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(random, full_matrices=False)
    matrices = left * torch.logspace(0, -1.8, 16) @ right
    values = left.mT @ orthogonalise(matrices.to(dtype), steps).float() @ right.mT
    torch.testing.assert_close(values, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)
    assert not orthogonalise(torch.zeros(1, 16, columns, dtype=dtype), steps).any()


def test_the_checkpoint_before_the_decay_is_always_kept(tmp_path):
    run(tmp_path, decay_share=0.75)
    assert saved_steps(str(tmp_path)) == [5, 15, 18, 20]
    rates = [row["learning_rate"] for row in read_metrics(str(tmp_path))]
    assert rates[4] == max(rates) > rates[6]


def test_steps_without_covariates_leave_the_blend_as_it_was():
    trainer = Trainer(
        tiny_model(covariates=True), TrainSettings(batch_size=6, weight_decay=0.5, warmup_share=0)
    )
    trainer.step(0, batch(0))
    before = tiny_model(covariates=True)
    torch.testing.assert_close(
        trainer.model.blending.state_dict(), before.blending.state_dict(), atol=0, rtol=0
    )
    assert not torch.equal(trainer.model.head.skip.weight, before.head.skip.weight)
