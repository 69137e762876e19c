"""One worker's share of a run, the same under Ray Train and with --no-ray."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from corpus import Corpus
from corpus.sampling.selection import Selection
from kairos.model.network import KairosModel
from kairos.training.loop import train
from kairos.training.memory import keep_freed_memory
from kairos.training.metrics_log import Row
from pipelines.training.recipe import Recipe, Tables
from pipelines.training.stream import Windows
from pipelines.training.validation import source_windows, validation_windows


@dataclass(frozen=True)
class TrainingJob:
    corpus: str
    fingerprint: str
    run: str
    recipe: Recipe
    provenance: dict[str, Any]
    initial_weights: dict[str, torch.Tensor] | None = None
    asked: Tables = field(default_factory=dict)  # the part of the recipe that the user gave
    selection: Selection | None = None  # of the recipe's mixture, made once for all workers


def initial_model(job: TrainingJob) -> KairosModel:
    with torch.random.fork_rng([]):
        torch.manual_seed(job.recipe.train.seed)
        model = KairosModel(job.recipe.model)
    if job.initial_weights:
        model.load_state_dict(job.initial_weights)
    return model


def work(
    job: TrainingJob,
    corpus: Corpus,
    batches_from: Callable[[int], Iterator[Windows]],
    device: torch.device,
    report: Callable[[Row | str], None],
    rank: int = 0,
    ranks: int = 1,
) -> None:
    keep_freed_memory()
    validation = validation_windows(corpus, job.recipe, job.selection, rank, ranks)
    by_source = cache(partial(source_windows, corpus, job.recipe.model, rank, ranks))
    model = initial_model(job).to(device)
    train(
        model,
        job.recipe.train,
        job.run,
        batches_from,
        validation,
        job.provenance,
        report,
        by_source if job.recipe.stream.validate_by_source else None,
    )
