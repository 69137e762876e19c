"""A first look at a GPU, without Ray: does it agree with the CPU, how fast is it, and what does it learn?

    python -m benchmarks.model.gpu [--minutes 15] [--corpus CORPUS] [--out DIR]  # --device cpu rehearses it

It ends in about the given time. A part that fails is reported and the others go on; the status is then 1.
Without a corpus it builds the demo's. The model is scored on the demo's held-out series.
"""

import argparse
import multiprocessing
import tempfile
import time
import traceback
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import synth
from corpus import Corpus, read_series
from kairos import Forecaster, KairosConfig, KairosModel
from kairos.devices import choose_device
from kairos.precision import tf32
from kairos.training.metrics_log import read_metrics
from kairos.training.preparing import prepare
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from pipelines import demo
from pipelines.cli import run_command
from pipelines.evaluation.scoring import aggregate, score_last_points
from pipelines.training.compute import Compute
from pipelines.training.pretrain import make_job, pretrain
from pipelines.training.recipe import NANO

CONTEXT, HORIZON = 2048, 96
TOLERANCE = 2e-3  # relative; float32 sums in another order differ by about a hundredth of this


def windows(count: int, covariates: bool = False) -> SimpleNamespace:
    values = synth.generate("composite", count, CONTEXT + HORIZON, 0)
    values[::3, 100:140] = np.nan
    covariates = {}
    if covariates:
        cause = np.random.default_rng(0).normal(size=(1, CONTEXT + HORIZON)).astype(np.float32)
        values[1] += cause[0] * values[1].std()
        covariates[1] = cause, np.zeros(1, bool)
    return SimpleNamespace(
        history=values[:, :CONTEXT], target=values[:, CONTEXT:], sources={}, covariates=covariates, names={}
    )


def trainer_for(
    preset: str, device: torch.device, batch: int, precision: str, masked: bool = True, compiled: bool = False
) -> Trainer:
    torch.manual_seed(0)
    settings = (NANO["train"] if preset == "nano" else {}) | {"batch_size": batch, "precision": precision}
    model = KairosModel(KairosConfig.preset(preset)).to(device)
    trainer = Trainer(model, TrainSettings(**settings, compile=compiled))
    trainer.objective.static = masked  # as on a GPU, also when this is a rehearsal
    return trainer


def agree(preset: str, device: torch.device) -> None:
    """Forecasts, one step, and a step after a checkpoint, against the CPU's from the same weights."""
    batch, found = windows(4, KairosConfig.preset(preset).covariates), []
    for trainer in (
        trainer_for(preset, torch.device("cpu"), 4, "fp32", False),
        trainer_for(preset, device, 4, "fp32"),
    ):
        forecast = Forecaster(deepcopy(trainer.model)).predict(list(batch.history), HORIZON)
        loss = trainer.step(0, batch).loss
        gradient = torch.cat([p.grad.flatten() for p in trainer.model.parameters() if p.grad is not None])
        trainer.restore({name: tensor.cpu() for name, tensor in trainer.state().items()})
        results = {
            "forecast": forecast,
            "loss": loss,
            "gradient": gradient,
            "next loss": trainer.step(1, batch).loss,
        }
        found.append({name: torch.as_tensor(value).cpu().double() for name, value in results.items()})
    errors = {name: float((found[1][name] - value).norm() / value.norm()) for name, value in found[0].items()}
    print(
        f"{preset:5} differs from the CPU by " + ", ".join(f"{e:.0e} in {name}" for name, e in errors.items())
    )
    if not all(error <= TOLERANCE for error in errors.values()):
        raise ArithmeticError(f"more than {TOLERANCE}")


def seconds_each(work: Callable[[], torch.Tensor], warm_ups: int, at_least: float) -> float:
    """Reading a result waits for the device, so that is done only before and after the timed calls."""
    for _ in range(warm_ups):
        started = time.perf_counter()
        work().flatten()[0].item()
    count, started = max(1, round(at_least / (time.perf_counter() - started))), time.perf_counter()
    for _ in range(count):
        result = work()
    result.flatten()[0].item()
    return (time.perf_counter() - started) / count


@cache
def peak(device: torch.device, precision: str) -> float:
    """FLOP/s of a large matrix product: what this card gives in practice, which is below its data sheet."""
    size = 8192 if device.type == "cuda" else 512
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if precision == "bf16" else None)
    with tf32(precision == "tf32"):
        return 2 * size**3 / min(seconds_each(lambda: matrix @ matrix.T, 1, 0.02) for _ in range(10))


def speed(preset: str, device: torch.device, size: int, precision: str, compiled: bool = False) -> None:
    trainer, batch, cuda = trainer_for(preset, device, size, precision), windows(size), device.type == "cuda"
    batch = prepare(batch, trainer.model.config, trainer.settings.origins)
    with FlopCounterMode(display=False) as counter:
        trainer.step(0, batch)
    trainer = trainer_for(preset, device, size, precision, compiled=True) if compiled else trainer
    if cuda:
        torch.cuda.reset_peak_memory_stats()

    def step() -> torch.Tensor:
        return trainer.step(1, batch).skipped

    started = time.perf_counter()
    seconds = seconds_each(step, 2 if cuda else 1, 2 if cuda else 0)
    if step().item():
        raise ArithmeticError("the gradient is not finite")
    memory = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if cuda else ""
    print(
        f"{preset:5} {precision + ' compiled' * compiled:13} {1000 * seconds:8.1f} ms a step of {size}, "
        f"{size / seconds:7,.0f} windows/s, "
        f"{counter.get_total_flops() / seconds / peak(device, precision):4.0%} "
        f"of peak{memory}" + f"; {time.perf_counter() - started:.0f} s with compiling" * compiled,
        flush=True,
    )


def compiled_speed(preset: str, device: torch.device, size: int, precision: str, deadline: float) -> None:
    """In a process of its own, since nothing else can interrupt a compiler."""
    process = multiprocessing.get_context("spawn").Process(
        target=speed, args=(preset, device, size, precision, True)
    )
    process.start()
    process.join(max(0, deadline - time.monotonic()))
    if process.exitcode is None:
        process.kill()
        print(f"{preset:5} was still compiling when the time was up: give more --minutes")
    elif process.exitcode:
        raise RuntimeError("compiling failed")


def learn(args: argparse.Namespace, out: Path, deadline: float) -> None:
    """Train the size that the time allows, then score."""
    build = demo.build_arguments(out)
    if not args.corpus and run_command("build", [*build, "--no-ray"]):
        raise RuntimeError("the build failed")
    corpus, compute = Corpus.open(args.corpus or out / "corpus"), Compute(device=args.device, ray=False)

    budget = {"hours": max(deadline - time.monotonic(), 10) / 3600}
    pretrain(corpus, make_job(corpus, str(out / "run"), {"budget": budget}), compute)
    rows = read_metrics(str(out / "run"))
    waiting = np.mean([row["data_wait_share"] for row in rows])
    forecaster, results = Forecaster.load(out / "run", args.device), []
    for kind, (_, season, horizon) in demo.FREQUENCIES.items():
        series = [one.values for one in read_series(out / f"data/held_out/{kind}.parquet")]
        results.append(score_last_points(forecaster.predict, series, horizon, season))
    scores = aggregate(results)
    print(
        f"after {rows[-1]['step']:,} steps, {waiting:.0%} of the time waiting for data: MASE "
        f"{scores['MASE']:.3f} and CRPS {scores['CRPS']:.3f} of seasonal naive's; see {out / 'run'}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--models", nargs="+", default=["nano", "mini", "base"])
    parser.add_argument("--batch-size", type=int, default=128, help="default: one GPU's share in the paper")
    parser.add_argument("--corpus", help="it must not hold the M3 and Tourism series, which are scored")
    parser.add_argument("--out", type=Path, help="a new folder (default: a temporary one, which is kept)")
    args = parser.parse_args()
    device, end, failures = choose_device(args.device), time.monotonic() + 60 * args.minutes, []
    print(f"{torch.cuda.get_device_name() if device.type == 'cuda' else 'CPU'}, torch {torch.__version__}")

    def attempt(part: Callable[..., None], *arguments: object) -> None:
        if time.monotonic() > end:
            print(f"no time was left for {part.__name__}: give more --minutes")
            return
        try:
            part(*arguments)
        except Exception:
            traceback.print_exc()
            failures.append(part.__name__)

    for preset in args.models:
        attempt(agree, preset, device)
    for preset in args.models:
        for precision in ("tf32", "bf16"):
            attempt(speed, preset, device, args.batch_size, precision)
    # Half of the remaining time is for training, and the rest for compiling, the largest model first.
    attempt(learn, args, args.out or Path(tempfile.mkdtemp(prefix="gpu-")), (time.monotonic() + end) / 2)
    for preset in reversed(args.models):
        torch.cuda.empty_cache()
        attempt(compiled_speed, preset, device, args.batch_size, "bf16", end)
    print(f"failed: {', '.join(failures)}" if failures else "nothing failed")
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main())
