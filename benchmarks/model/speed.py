"""Forecasts and training steps a second, per GFLOP/s of the same device's float32 matrix product.

    python -m benchmarks.model.speed [--device cuda] [--bolt]      # --bolt needs chronos-forecasting

One thread, batch 32, one round, no flip, random weights. Routing is balanced to its targets first.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

import synth
from kairos import Forecaster, KairosConfig, KairosModel
from kairos.model.scaling import Scale
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer

BATCH, MATRIX = 32, 1024


@torch.no_grad()
def balanced(preset: str, history: torch.Tensor) -> KairosModel:
    torch.manual_seed(0)
    model = KairosModel(KairosConfig.preset(preset, balance_rate=1.0)).to(history.device)
    for _ in range(100):
        model.tokenizer.router.balance(model.tokenizer.route(*model.segments([history])).load)
    return model


def seconds(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16"), default="fp32")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bolt", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    windows = np.concatenate([synth.generate(f, BATCH // 2, 2176, 0) for f in ("calendar", "composite")])
    histories, tensor = windows[:, :2048], torch.tensor(windows[:, :2048], device=args.device)
    standardised = Scale.of(tensor).standardise(tensor)
    mini, base = balanced("mini", standardised), balanced("base", standardised)
    settings = TrainSettings(batch_size=BATCH, precision=args.precision, compile=args.compile)
    trainer = Trainer(balanced("mini", standardised), settings)
    batch = SimpleNamespace(history=histories, target=windows[:, 2048:], sources={}, covariates={}, names={})
    matrix = torch.randn(MATRIX, MATRIX, device=args.device)

    def forecast(
        model: KairosModel, length: int, horizon: int
    ) -> tuple[Callable[[], object], KairosModel, int]:
        return partial(Forecaster(model).predict, histories[:, -length:], horizon, flip=False), model, length

    cases = {
        "mini forecast": forecast(mini, 2048, 128),
        "mini training step": (partial(trainer.step, 0, batch), trainer.model, 2048),
        "base forecast": forecast(base, 2048, 128),
        "mini, 128 points": forecast(mini, 128, 128),
        "mini, horizon 64": forecast(mini, 2048, 64),
    }
    work = {name: case[0] for name, case in cases.items()} | {
        "product": lambda: [matrix @ matrix for _ in range(4)]
    }
    if args.bolt:
        from chronos import BaseChronosPipeline

        bolt = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny", use_kernels=False)
        bolt.model.to(args.device)
        work["bolt"] = partial(bolt.predict, tensor, 64)
    turns = [{name: seconds(one, args.device) for name, one in work.items()} for _ in range(1 + args.repeats)]
    median = {name: statistics.median(turn[name] for turn in turns[1:]) for name in work}

    gflops = 4 * 2 * MATRIX**3 / median["product"] / 1e9
    print(f"matrix product: {gflops:.0f} GFLOP/s")
    for name, (_, model, length) in cases.items():
        with torch.no_grad():
            tokens = model(standardised[:, -length:]).tokens.item() / BATCH
        rate = BATCH / median[name]
        print(f"{name:20}{rate:7.1f}/s, {tokens:4.1f} tokens a series, {rate / gflops:.2f} per GFLOP/s")
    print(f"128 points are {median['mini forecast'] / median['mini, 128 points']:.1f}x as fast as 2,048")
    if args.bolt:
        print(f"mini at horizon 64 is {median['bolt'] / median['mini, horizon 64']:.2f}x chronos-bolt-tiny")


if __name__ == "__main__":
    main()
