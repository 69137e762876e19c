"""A model that is not ours, trained on `WindowDataset`; and that dataset's speed through a DataLoader.

python -m benchmarks.training.own_model CORPUS DATA/train
"""

import argparse
import copy
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmarks.model.validation import HELD_OUT, add_data_arguments, draw_windows, read_dataset
from corpus import Corpus
from pipelines.dataset import WindowDataset
from pipelines.evaluation.scoring import aggregate, score

CONTEXT, HORIZON, STEPS = 384, 48, 1000
LEVELS = torch.linspace(0.1, 0.9, 9)[:, None]


class Perceptron(nn.Sequential):
    """Nine quantiles of each step, as changes from the last observed value."""

    def __init__(self) -> None:
        hidden = [nn.Linear(CONTEXT, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
        super().__init__(*hidden, nn.Linear(256, len(LEVELS) * HORIZON))

    def forward(self, history: Tensor) -> Tensor:
        last = history.gather(1, (history.isfinite() * torch.arange(CONTEXT)).argmax(1, keepdim=True))
        changes = super().forward((history - last).nan_to_num(0.0))
        return last.nan_to_num(0.0)[..., None] + changes.view(len(history), len(LEVELS), HORIZON)


def train(corpus: str, checkpoint: dict[str, Any], stop: int, workers: int) -> Perceptron:
    """Continue from the checkpoint, and update it."""
    torch.manual_seed(0)
    model = Perceptron()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
    recipe, start = {"stream": {"held_out": [*HELD_OUT]}}, checkpoint.get("step", -1) + 1
    windows = WindowDataset(corpus, CONTEXT, HORIZON, 128, steps=stop, start=start, recipe=recipe)
    for batch in DataLoader(windows, batch_size=None, num_workers=workers):
        target = batch["target"][:, None].clamp(-3, 4)  # the history runs from 0 to 1
        error = (target.nan_to_num(0.0) - model(batch["history"])) * target.isfinite()
        optimizer.zero_grad()
        torch.maximum(LEVELS * error, (LEVELS - 1) * error).mean().backward()
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - batch["step"] / STEPS)
        optimizer.step()
    checkpoint |= {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": batch["step"]}
    return model


@torch.no_grad()
def predict(model: Perceptron, histories: Sequence[np.ndarray], horizon: int) -> np.ndarray:
    x = np.stack([np.r_[np.full(CONTEXT, np.nan), history][-CONTEXT:] for history in histories])
    low, spread = np.nanmin(x, 1)[:, None], (np.nanmax(x, 1) - np.nanmin(x, 1))[:, None]
    quantiles = model(torch.from_numpy((x - low) / np.where(spread > 0, spread, 1)).float()).sort(1).values
    return low[..., None] + spread[..., None] * quantiles[..., :horizon].numpy()


def cpu_seconds() -> float:
    """With those of the workers that have ended."""
    return sum(os.times()[:4])


def speeds(corpus: str) -> None:
    for workers in (0, 2, 4):
        windows, began = WindowDataset(corpus, 2048, 128, 256, steps=512), cpu_seconds()
        count = sum(
            len(batch["history"]) for batch in DataLoader(windows, batch_size=None, num_workers=workers)
        )
        print(f"{workers} workers: {count / (cpu_seconds() - began):,.0f} windows a CPU-second")
    opened, random = Corpus.open(corpus), np.random.default_rng(0)
    ids = opened.sql("SELECT series_id FROM series WHERE status = 'kept' AND length > 2176")[0].to_pylist()
    chosen, began = random.choice(ids, 1000), cpu_seconds()
    for values in map(opened.series, chosen):
        values[random.integers(len(values) - 2176) :][:2176].copy()
    print(f"a loop over corpus.series(): {len(chosen) / (cpu_seconds() - began):,.0f} windows a CPU-second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    add_data_arguments(parser)
    args = parser.parse_args()
    torch.set_num_threads(1)
    speeds(args.corpus)

    tasks = [
        (draw_windows(read_dataset(args.data / name, args.cache), horizon, season, 192), horizon, season)
        for name, (horizon, season) in HELD_OUT.items()
    ]

    def show(steps: int, model: Perceptron) -> None:
        scores = aggregate([score(partial(predict, model), *task) for task in tasks])
        print(f"after {steps:,} steps: MASE {scores['MASE']:.3f}, CRPS {scores['CRPS']:.3f}")

    checkpoint: dict[str, Any] = {}
    show(1, train(args.corpus, checkpoint, 1, workers=0))
    train(args.corpus, checkpoint, STEPS - 100, workers=2)
    one, other = (train(args.corpus, copy.deepcopy(checkpoint), STEPS, workers) for workers in (0, 3))
    show(STEPS, one)
    same = all(map(torch.equal, one.parameters(), other.parameters()))
    print(f"the same weights after resuming with 0 and with 3 workers: {same}")


if __name__ == "__main__":
    main()
