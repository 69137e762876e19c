"""This checkout's speed over another's, for the same models, in turns on one core.

    git worktree add OLD 69de908 && python -m benchmarks.model.against OLD

Each checkout runs in a process of its own. Weights are random, with routing balanced to its targets.
The 1.7M network is that of OLD's shipped model. A step is the sum over its recipe's eight shapes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

SHAPES = [(256, 48), (640, 48), (1536, 96), (4224, 48), (4224, 192), (2304, 384), (4224, 384), (4224, 768)]
LARGER = {"width": 320, "heads": 5, "head_size": 64, "feed_forward": 960, "encoder_layers": 3}
REPEATS = 3


def cases() -> dict[str, Callable[[], object]]:
    """With the packages of whichever checkout is first on the path."""
    import numpy as np
    import torch

    import synth
    from kairos import Forecaster, KairosConfig, KairosModel
    from kairos.training.memory import keep_freed_memory
    from kairos.training.settings import TrainSettings
    from kairos.training.step import Trainer
    from pipelines.training.recipe import NANO

    recipe = NANO["train"] | {"origins": 8, "learning_rate": 1e-5}  # each checkout's own defaults
    with suppress(ImportError):
        from kairos.precision import fastest_precision

        recipe["precision"] = fastest_precision(torch.device("cpu"))
    torch.set_num_threads(1)
    keep_freed_memory()
    data = np.stack(
        [synth.generate(f, 64, 5000, 0) for f in ("weather", "calendar", "telemetry", "walks")], 1
    )
    data = data.reshape(256, -1)
    shipped = KairosConfig(**json.loads(os.environ["SHAPE"]))

    def model(config: KairosConfig) -> KairosModel:
        torch.manual_seed(0)
        made, history = KairosModel(config), torch.tensor(data[:32, :1536])
        values = (history - history.mean(1, keepdim=True)) / (history.std(1, keepdim=True) + 1e-9)
        for _ in range(100):
            made.tokenizer.router.balance(made.tokenizer.route(values, values.isfinite()).load)
        return made

    def steps(config: KairosConfig, size: int) -> Callable[[], object]:
        trainer = Trainer(model(config), TrainSettings(**recipe | {"batch_size": size}))
        unused = {name: {} for name in ("sources", "covariates", "companions", "names")}  # of any release
        batches = [
            SimpleNamespace(history=data[:size, :c], target=data[:size, c : c + h], **unused)
            for c, h in SHAPES
        ]
        return lambda: [trainer.step(0, batch) for batch in batches]

    def forecast(config: KairosConfig, series: int, horizon: int) -> Callable[[], object]:
        return partial(Forecaster(model(config)).predict, data[:series, :2048], horizon)

    unadjusted = shipped.model_copy(update={"adjustments": False})
    return {
        "step, 1.7M, batch 256": steps(unadjusted, 256),
        "the same with its windows' preparation": steps(shipped, 256),
        "step, 11M, batch 64": steps(unadjusted.model_copy(update=LARGER), 64),
        "forecast of mini": forecast(KairosConfig(), 64, 128),
        "forecast of 1.7M": forecast(shipped, 256, 48),
    }


def serve() -> None:
    """Name the cases, then time each one that is asked for."""
    work = cases()
    print(json.dumps(list(work)), flush=True)
    for line in sys.stdin:
        started = time.process_time()
        work[line.strip()]()
        print(time.process_time() - started, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--only", default="", help="the cases whose name has this")
    args = parser.parse_args()
    shape = json.loads((args.checkout / "kairos/pretrained/config.json").read_text())["model"]
    command = [sys.executable, "-P", __file__, "--serve"]
    sides = [
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1,
            env=os.environ | {"PYTHONPATH": str(root.resolve()), "SHAPE": json.dumps(shape)},
        )
        for root in (args.checkout, Path(__file__).parents[2])
    ]  # fmt: skip

    def seconds(side: subprocess.Popen, name: str) -> float:
        print(name, file=side.stdin)
        return float(side.stdout.readline())

    for name in [json.loads(side.stdout.readline()) for side in sides][-1]:
        if args.only not in name:
            continue
        turns = [[seconds(side, name) for side in sides] for _ in range(1 + args.repeats)][1:]
        old, new = (statistics.median(times) for times in zip(*turns, strict=True))
        print(f"{name:48}{old * 1e3:6.0f} ms there, {new * 1e3:6.0f} ms here: {old / new:.2f}x", flush=True)
    for side in sides:
        side.communicate()


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
