"""The training stream as a PyTorch dataset, for any model. It needs no Ray."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from corpus import Corpus
from corpus.errors import UserError
from kairos.config import KairosConfig
from kairos.training import ranks as process_group
from kairos.training.memory import keep_freed_memory
from pipelines.recipes import read_recipe
from pipelines.training.recipe import Recipe, Tables, merged
from pipelines.training.stream import Stream, open_unchanged


class WindowDataset(IterableDataset[dict[str, Any]]):
    """Whole batches, one for each step from `start` until `steps`: use `DataLoader(..., batch_size=None)`.

    A batch has its `step`, and float32 `history` [rows, context] and `target` [rows, horizon], NaN where
    missing. Each row is moved and scaled so that its history runs from 0 to 1. `batch_size` counts the rows
    of all ranks together. A step's rows depend on neither the number of ranks nor that of workers.

    `recipe` is a training recipe, as a file or as tables, of which [mixture], [augment] and [stream] apply.
    `rank` and `ranks` are by default those of torch.distributed, when the dataset is made.
    """

    def __init__(
        self,
        corpus: str | os.PathLike[str],
        context: int,
        horizon: int,
        batch_size: int,
        *,
        steps: int | None = None,
        start: int = 0,
        seed: int = 0,
        where: str | None = None,
        recipe: str | os.PathLike[str] | Tables | None = None,
        rank: int | None = None,
        ranks: int | None = None,
    ) -> None:
        rank = process_group.rank() if rank is None else rank
        ranks = process_group.world_size() if ranks is None else ranks
        if not 0 <= rank < ranks <= batch_size:
            raise UserError(f"rank {rank} of {ranks} has no share of a batch of {batch_size}")
        if min(context, horizon) < 1 or start < 0:
            raise UserError("context and horizon must be at least 1, and start at least 0")
        opened = Corpus.open(corpus)
        tables = merged(
            {"mixture": opened.manifest.mixture},
            recipe
            if isinstance(recipe, dict)
            else read_recipe(None if recipe is None else os.fspath(recipe)),
            {"mixture": {} if where is None else {"where": where}},
            {"stream": {"shapes": [(context, max(horizon, 2))]}},
        )
        # The stream cuts its windows to what its model takes, so this one takes exactly these.
        model = KairosConfig(
            context=context,
            patch_sizes=(1,),
            top_k=1,
            null_experts=0,
            forecast_tokens=1,
            forecast_patch=horizon,
        )
        own = {"model": model, "train": {"batch_size": batch_size, "seed": seed}}
        self._recipe = Recipe.model_validate(tables | own)
        stream = Stream(opened, self._recipe)
        self._source, self._selection = (opened.path, opened.fingerprint), stream.selection
        self._slots, self.start, self.steps = stream.slots(rank, ranks), start, steps

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("without `steps` the dataset has no end")
        return max(self.steps - self.start, 0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """A DataLoader asks its workers in turn, so each reads the windows of every nth step."""
        info = get_worker_info()
        step, stride = (self.start + info.id, info.num_workers) if info else (self.start, 1)
        if info:
            keep_freed_memory()
        # Opened here, because connections do not survive a fork.
        stream = Stream(open_unchanged(*self._source), self._recipe, selection=self._selection)
        while self.steps is None or step < self.steps:
            number, first = divmod(step, stream.steps_per_round)
            last = None if self.steps is None else first + self.steps - step
            for windows in stream.round(number, self._slots, slice(first, last, stride)):
                # In a worker, this copies the rows straight into shared memory.
                values = torch.from_numpy(windows.values)
                history, target = (
                    default_collate([part])[0] for part in values.tensor_split([windows.context], 1)
                )
                yield {"step": step, "history": history, "target": target}
                step += stride
