"""What a GPU or another CPU would run, as far as this processor can show it."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kairos import Forecaster, KairosConfig, KairosModel
from kairos.model import linear
from kairos.model.norm import RMSNorm
from kairos.precision import fastest_precision, tf32
from kairos.training.preparing import prepare
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from pipelines.training.recipe import NANO
from tests.kairos.tiny import tiny_model, wave

SMALL = {"width": 16, "head_size": 32, "feed_forward": 24, "encoder_layers": 1, "decoder_layers": 2}


def nano(**settings):
    torch.manual_seed(0)
    model = KairosModel(KairosConfig.preset("nano", **SMALL))
    return Trainer(model, TrainSettings(**NANO["train"] | {"batch_size": 4, "warmup_share": 0} | settings))


def batch(trainer, context=640, horizon=48, covariates=True):
    values = np.array([wave(context + horizon, seed) for seed in range(4)], np.float32)
    cause = np.random.default_rng(9).normal(size=(1, context + horizon)).astype(np.float32)
    values[1] += 3 * cause[0]
    given = {1: (cause, np.zeros(1, bool))} if covariates else {}
    windows = SimpleNamespace(
        history=values[:, :context], target=values[:, context:], sources={}, covariates=given
    )
    prepared = prepare(windows, trainer.model.config, trainer.settings.origins)
    assert (prepared.views is not None) == covariates
    return prepared


class Operations(TorchDispatchMode):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.note(operation, args)
        return operation(*args, **kwargs or {})


def host_reads(work):
    """The operations that give the host a value or a shape from the data. A GPU waits on those."""
    names = set()

    def note(operation, args):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
        if operation is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on the data
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        # DDP reads its own record of the used parameters, which is on the host unless one was not used.
        if waits and not (
            operation is torch.ops.aten._local_scalar_dense.default and args[0].dtype == torch.int32
        ):
            names.add(str(operation))

    with Operations(note):
        work()
    return names


@pytest.fixture
def two_ranks(monkeypatch):
    """A real group of one, which the trainer takes for two."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setattr("kairos.training.step.world_size", lambda: 2)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("covariates", [False, True])
def test_a_step_of_the_default_model_under_ddp_never_waits_for_the_device(
    two_ranks, optimizer, covariates, monkeypatch
):
    trainer = nano(optimizer=optimizer, precision="bf16")
    assert isinstance(trainer._parallel, torch.nn.parallel.DistributedDataParallel)
    windows, used = batch(trainer, covariates=covariates), set()
    on_the_device = trainer._passes(windows)
    monkeypatch.setattr(trainer, "_passes", lambda _: on_the_device)
    assert "aten.nonzero.default" in host_reads(partial(trainer.step, 0, windows))
    trainer.objective.static = True
    for name, parameter in trainer.model.named_parameters():
        parameter.register_hook(lambda _, name=name: used.add(name))
    assert not host_reads(partial(trainer.step, 1, windows))
    assert used == dict(trainer.model.named_parameters()).keys()


def test_a_forecast_on_any_device_but_the_cpu_takes_the_masked_path():
    model = nano().model.to("meta")  # which has no values, so that packing tokens would fail
    output = model(torch.empty(3, 5000, device="meta"), 100, flip=True)
    assert output.quantiles.shape == (6, 9, 100)


def test_compiling_serves_all_the_recipes_shapes_within_the_recompile_limit(monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    compiled, plain = nano(compile=True, precision="fp32"), nano(precision="fp32")
    for step, shape in enumerate(2 * NANO["stream"]["shapes"]):
        windows = batch(plain, *shape, covariates=step % 3 == 0)
        compiled.restore(plain.state())
        torch.testing.assert_close(compiled.step(step, windows), plain.step(step, windows), rtol=1e-3, atol=0)
    assert compiled.validate([batch(plain)._replace(origins=1)]) > 0
    assert 2 <= len(graphs) <= torch._dynamo.config.recompile_limit - 2


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_tf32_stays_out_of_the_router_drope_and_anchors_and_ends_with_the_step(precision):
    trainer, before, running, seen = (
        nano(precision=precision),
        torch.backends.cuda.matmul.fp32_precision,
        [],
        set(),
    )
    model = trainer.model
    for name, module in (
        ("router", model.tokenizer.router),
        ("drope", model.drope),
        ("layer", model.encoder[0]),
    ):
        module.register_forward_pre_hook(lambda *_, name=name: running.append(name))
        module.register_forward_hook(lambda *_: running.clear())

    def note(operation, args):
        if running and operation.__name__.endswith("mm.default"):
            seen.add((running[0], args[0].dtype, torch.backends.cuda.matmul.allow_tf32))

    windows = batch(trainer, covariates=False)
    with Operations(note):
        trainer.step(0, windows)
    assert torch.backends.cuda.matmul.fp32_precision == before
    fast = (torch.float32, True) if precision == "tf32" else (torch.bfloat16, False)
    assert seen == {("router", torch.float32, False), ("drope", torch.float32, False), ("layer", *fast)}

    seen.clear()
    running.append("anchors")
    with tf32(True), Operations(note):
        model.anchoring.find(torch.randn(2, 300), 300, torch.full((2, 1), 300), 1)
    assert seen == {("anchors", torch.float32, False)}


@pytest.mark.parametrize(("instructions", "precision"), [(True, "bf16"), (False, "fp32")])
def test_bf16_is_chosen_only_where_the_processor_has_it(monkeypatch, instructions, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": instructions})
    assert fastest_precision(torch.device("cpu")) == precision


def test_bf16_learns_as_float32_does():
    trainers = [nano(precision=precision, learning_rate=0.01) for precision in ("fp32", "bf16")]
    windows = batch(trainers[0])
    exact, rounded = ([trainer.step(step, windows).loss.item() for step in range(12)] for trainer in trainers)
    assert exact != rounded
    assert rounded[-1] < 0.9 * rounded[0]
    np.testing.assert_allclose(rounded, exact, rtol=0.03)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_forecasts_through_onednn_equal_the_default_ones(monkeypatch):
    forecaster, histories, found, called = Forecaster(tiny_model()), [wave(700), wave(90, 1)], [], []
    histories[0][100:140] = np.nan
    monkeypatch.setattr(linear, "FEWEST_PRODUCTS", 1)
    for onednn in (False, True):
        monkeypatch.setattr(linear, "ONEDNN", onednn)
        with torch.profiler.profile() as profile:
            found.append(forecaster.predict(histories, 70))
        called.append(any("_linear_pointwise" in event.name for event in profile.events()))
    assert called == [False, True]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_the_cpus_norm_has_the_values_and_gradients_of_torchs():
    torch.manual_seed(0)
    x, gradient = torch.randn(7, 24) * torch.logspace(-5, 3, 7)[:, None] + 0.1, torch.randn(7, 24)
    x[0], weight, found = 0, torch.randn(24), []
    for norm in (RMSNorm(24), torch.nn.RMSNorm(24, 1e-6)):
        norm.weight.data, inputs = weight.clone(), x.clone().requires_grad_()
        (result := norm(inputs)).backward(gradient)
        found.append((result, inputs.grad, norm.weight.grad))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
