"""One worker's share of a run, the same under Ray Train and with --no-ray."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from corpus import Corpus
from kairos.training.loop import train
from kairos.training.memory import keep_freed_memory
from kairos.training.metrics_log import BY_SOURCE, Row
from kairos.training.pace import Pace
from kairos.training.preparing import Prepared
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from pipelines.training import run_folder
from pipelines.training.job import TrainingJob, initial_model
from pipelines.training.own_series import score_own_series
from pipelines.training.validation import source_windows, validation_windows

LONGEST_START = 300  # seconds that count against the hours. A longer wait was for nodes, or after a failure


def work(
    job: TrainingJob,
    corpus: Corpus,
    batches_from: Callable[[int], Iterator[Prepared]],
    device: torch.device,
    report: Callable[[Row | str], None],
    rank: int = 0,
    ranks: int = 1,
) -> None:
    keep_freed_memory()
    validation = validation_windows(corpus, job.recipe, job.selection, rank, ranks)
    by_source = cache(partial(source_windows, corpus, job.recipe.model, rank, ranks))

    def scores(trainer: Trainer) -> Row:
        found: Row = {}
        if job.recipe.stream.validate_by_source:
            losses = {name: trainer.validate(windows) for name, windows in by_source().items()}
            found[BY_SOURCE] = {name: loss for name, loss in losses.items() if math.isfinite(loss)}
        return found | (
            score_own_series(trainer.model, job.evaluation) if job.evaluation and not rank else {}
        )

    def record(settings: TrainSettings) -> dict[str, Any]:
        paced = job.with_recipe(job.recipe.model_copy(update={"train": settings}))
        run_folder.write_record(paced)
        return paced.provenance

    model, settings, pace = initial_model(job).to(device), job.recipe.train, None
    if job.ends and (hours := job.recipe.budget.hours):
        ends = max(job.ends, time.time() + 3600 * hours - LONGEST_START)
        pace = Pace(settings, ends, job.recipe.shapes(), record)
    train(model, settings, job.run, batches_from, validation, job.provenance, report, scores, pace)
