"""From hours to a recipe: real steps are timed, and the size is the largest that the time can train well."""

import os
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from scipy.optimize import brentq

from corpus import Corpus
from kairos.precision import fastest_precision, processor
from kairos.training.memory import keep_freed_memory
from kairos.training.step import Trainer
from pipelines.training import family
from pipelines.training.job import TrainingJob, initial_model
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream, open_unchanged

# What a window costs beside its matrix products, in operations that take as long: the reading, the
# measures, the heads and the loss. Fitted on a CPU.
OVERHEAD = 1e8
LARGEST_TIMED = 8e6  # parameters, on a CPU. A larger model's steps take minutes, at about this one's rate
FEWEST_WINDOWS = {"cpu": 128, "cuda": 256}  # for each worker: a step's fixed costs outweigh fewer
SHAPE = {"preset", "width", "heads", "head_size", "feed_forward", "encoder_layers", "decoder_layers"}
CHECKPOINTS, CHECKPOINT_HOURS = 4, 0.5  # at least so many in a run, and at most so far apart
KEPT_HOURS = 24  # of checkpoints, so that a spike can still be undone when it is noticed


@dataclass(frozen=True)
class Machine:
    workers: int
    device: str
    threads: int | None = None  # of each worker
    tflops: float | None = None  # of each worker, where it is stated and not timed
    readers: int = 1  # of each worker


class Rate(NamedTuple):
    operations: float  # a second, of one worker, overhead included
    parameters: float  # of the model that was timed; 0 if none was


def cost(recipe: Recipe) -> float:
    return family.operations(recipe.model, recipe.shapes(), recipe.train.origins) + OVERHEAD


def planned(job: TrainingJob, machine: Machine) -> tuple[TrainingJob, Rate | None]:
    """A new run's job with all that depends on the machine. It is called where a worker would run.

    Steps are timed only for a budget in hours.
    """
    device, hours = torch.device(machine.device), job.recipe.budget.hours
    stated = bool(machine.tflops)
    precision = "bf16" if stated and device.type == "cuda" else fastest_precision(device)
    job = job.with_recipe(job.recipe.changed({"train": {"precision": precision}}, job.asked))
    job = job if stated else replace(job, provenance=job.provenance | {"processor": processor(device)})
    if not hours:
        return job, None
    rate = rate_of(job, machine)
    while True:  # a larger model keeps the processor busier, so it is timed in its turn
        sized = job.with_recipe(for_budget(job, machine, rate.operations))
        size = min(family.count_parameters(sized.recipe.model), _largest_timed(job, machine))
        if stated or size < 2 * rate.parameters:
            return sized, rate
        rate = rate_of(sized, machine)


def for_budget(job: TrainingJob, machine: Machine, rate: float) -> Recipe:
    """The recipe whose steps fill its hours, if each worker does `rate` operations a second."""
    recipe, hours = job.recipe, job.recipe.budget.hours
    assert hours
    operations = hours * 3600 * machine.workers * rate

    def sized(parameters: float) -> Recipe:
        return job.recipe.changed({"model": family.network(parameters)}, job.asked)

    def spare(parameters: float) -> float:
        return operations / cost(sized(parameters)) - family.windows_for(parameters)

    if in_family(job) and not (recipe.budget.parameters or SHAPE & job.asked.get("model", {}).keys()):
        low, high = family.SMALLEST, family.LARGEST
        size = low if spare(low) <= 0 else high if spare(high) >= 0 else brentq(spare, low, high, rtol=0.03)
        recipe = sized(float(f"{size:.2g}"))
    windows = operations / cost(recipe)
    if in_family(job):
        recipe = recipe.for_windows(windows, job.asked, machine.workers * FEWEST_WINDOWS[machine.device])
    steps = max(round(windows / recipe.train.batch_size), 1)
    every = max(round(steps / max(CHECKPOINTS, hours / CHECKPOINT_HOURS)), 1)
    train = {"steps": steps, "checkpoint_every": every, "validate_every": every}
    train |= {"log_every": -(-every // 10), "keep_checkpoints": round(KEPT_HOURS / CHECKPOINT_HOURS)}
    return recipe.changed({"train": train}, job.asked)


def in_family(job: TrainingJob) -> bool:
    return job.provenance["init"] is None and job.asked.get("model", {}).get("preset", "nano") == "nano"


def _largest_timed(job: TrainingJob, machine: Machine) -> float:
    return LARGEST_TIMED if machine.device == "cpu" and in_family(job) else torch.inf


def rate_of(job: TrainingJob, machine: Machine) -> Rate:
    """From one step of each shape, on the corpus's own windows, without communication."""
    if machine.tflops:
        return Rate(machine.tflops * 1e12, 0)
    if family.count_parameters(job.recipe.model) > _largest_timed(job, machine) * 1.1:
        job = job.with_recipe(job.recipe.changed({"model": family.network(LARGEST_TIMED)}))
    keep_freed_memory()
    allowed, recipe = torch.get_num_threads(), job.recipe
    torch.set_num_threads(min(machine.threads or allowed, os.cpu_count() or 1))
    try:
        trainer = Trainer(
            initial_model(job).to(machine.device), recipe.train.model_copy(update={"compile": False})
        )
        each = -(-recipe.train.batch_size // machine.workers)
        # A GPU's time is far from proportional to the batch. A CPU's is, and a large one would take minutes.
        windows = each if machine.device == "cuda" else min(each, trainer.micro_batch_size, 128)
        seconds = _seconds_per_step(
            trainer, open_unchanged(job.corpus, job.fingerprint), job, windows, machine.readers
        )
    finally:
        torch.set_num_threads(allowed)
    return Rate(cost(recipe) * windows / seconds, family.count_parameters(recipe.model))


def _seconds_per_step(
    trainer: Trainer, corpus: Corpus, job: TrainingJob, windows: int, readers: int
) -> float:
    # With so large a batch, a round has only as many steps as a visit has windows: one of each shape.
    short_rounds = {
        "train": {"batch_size": 8192},
        "stream": {"windows_per_visit": min(len(job.recipe.shapes()), 64)},
    }
    stream = Stream(corpus, job.recipe.changed(short_rounds), selection=job.selection)
    on_cpu, slots = trainer.device.type == "cpu", range(min(windows, 8192))
    for step in stream.prepared(0, slots)[: 1 if on_cpu else None]:  # to load, compile and allocate
        trainer.step(0, step).loss.item()
    started = time.perf_counter()
    steps = stream.prepared(1, slots)
    reading = time.perf_counter() - started
    for step in steps:
        trainer.step(0, step).loss.item()
    both = time.perf_counter() - started
    # A CPU's readers take their time from its workers. A GPU's run beside it, and the slower sets the pace.
    return (both if on_cpu else max(both - reading, reading / readers)) / len(steps)
