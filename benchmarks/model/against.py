"""This checkout's speed over another's, for the same models, in turns on one core.

    git worktree add OLD 918632b && python -m benchmarks.model.against OLD

Each checkout runs in a process of its own. Weights are random, with routing balanced to its targets.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

SHAPES = [(192, 48), (384, 48), (768, 96), (1536, 48), (1536, 384), (4224, 96), (4224, 768)]
ADDITIONS = {"covariates", "summary", "adjustments"}  # what release 0.1.0's nano lacks
STEP_BATCH, REPEATS = 256, 5


def cases() -> dict[str, Callable[[], object]]:
    """With the packages of whichever checkout is first on the path."""
    import numpy as np
    import torch

    import synth
    from kairos import Forecaster, KairosConfig, KairosModel
    from kairos.training.memory import keep_freed_memory
    from kairos.training.settings import TrainSettings
    from kairos.training.step import Trainer

    torch.set_num_threads(1)
    keep_freed_memory()
    data = np.concatenate([synth.generate(f, STEP_BATCH // 2, 5000, 0) for f in ("calendar", "regimes")])

    def model(preset: str, whole: bool = False) -> KairosModel:
        off = {} if whole else dict.fromkeys(ADDITIONS & set(KairosConfig.model_fields), False)
        torch.manual_seed(0)
        made, history = KairosModel(KairosConfig.preset(preset, **off)), torch.tensor(data[::8, :2048])
        segments = made.segments(
            (history - history.mean(1, keepdim=True)) / (history.std(1, keepdim=True) + 1e-9)
        )
        with torch.no_grad():
            for _ in range(100):
                load = made.tokenizer.route(*segments).load
                made.tokenizer.router.balance(load)
        return made

    def steps(whole: bool) -> Callable[[], object]:
        settings = TrainSettings(batch_size=STEP_BATCH, optimizer="muon", sharpness_power=0.5)
        trainer = Trainer(model("nano", whole), settings)
        unused = {name: {} for name in ("sources", "covariates", "companions", "names")}  # of any release
        batches = [
            SimpleNamespace(history=data[:, :c], target=data[:, c : c + h], **unused) for c, h in SHAPES
        ]
        return lambda: [trainer.step(0, batch) for batch in batches]

    def forecast(preset: str, whole: bool, series: int, points: int, horizon: int) -> Callable[[], object]:
        return partial(
            Forecaster(model(preset, whole)).predict, data[:: len(data) // series, :points], horizon
        )

    found = {"mini forecast, 2,048 points": forecast("mini", False, 32, 2048, 128)}
    for label, whole in (("0.1.0's nano", False), ("each one's own nano", True)):
        found[f"{label}: training step"] = steps(whole)
        for points, horizon in ((365, 28), (2048, 48), (4224, 720)):
            found[f"{label}: forecast, {points:,} points"] = forecast("nano", whole, 256, points, horizon)
    return found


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
    args = parser.parse_args()
    command = [sys.executable, "-P", __file__, "--serve"]
    sides = [
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1,
            env=os.environ | {"PYTHONPATH": str(root.resolve())},
        )
        for root in (args.checkout, Path(__file__).parents[2])
    ]  # fmt: skip

    def seconds(side: subprocess.Popen, name: str) -> float:
        print(name, file=side.stdin)
        return float(side.stdout.readline())

    for name in [json.loads(side.stdout.readline()) for side in sides][-1]:
        turns = [[seconds(side, name) for side in sides] for _ in range(1 + args.repeats)][1:]
        old, new = (statistics.median(times) for times in zip(*turns, strict=True))
        print(f"{name:48}{old * 1e3:6.0f} ms there, {new * 1e3:6.0f} ms here: {old / new:.2f}x", flush=True)
    for side in sides:
        side.communicate()


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
