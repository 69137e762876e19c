"""Describing a run before it starts: its mix of data, its memory and its estimated time."""

import time

import numpy as np
import torch

from corpus.audit.mix import describe_shares
from kairos.training.memory import bytes_per_window, state_bytes
from kairos.training.step import Trainer
from pipelines.terminal import duration
from pipelines.training.stream import Stream
from pipelines.training.worker import TrainingJob, initial_model


def describe_mix(stream: Stream) -> str:
    shares = stream.sampler.mixture.strata()
    return ", ".join(
        f"{name.replace('_', ' ')} {f'{share:.0%}' if share else 'empty'}" for name, share in shares.items()
    )


def describe_plan(job: TrainingJob, stream: Stream, workers: int, device: torch.device) -> str:
    settings = job.recipe.train
    trainer = Trainer(initial_model(job).to(device), settings.model_copy(update={"compile": False}))
    each = -(-settings.batch_size // workers)
    at_once = min(each, trainer.micro_batch_size)
    state, activations = state_bytes(trainer.model), at_once * bytes_per_window(trainer.model)

    shares = describe_shares(stream.corpus, stream.selection, stream.sampler.mixture)
    # A GPU's time is far from proportional to the batch. A CPU's is, and a large batch would take minutes.
    timed = each if device.type == "cuda" else -(-each // -(-each // at_once))
    if device.type == "cpu":
        torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    seconds = _seconds_per_step(trainer, stream, timed) * each / timed
    return "\n".join(
        [
            *(f"{label:6} {text}" for label, text in shares.items()),
            f"memory {(state + activations) / 2**30:.2f} GiB a worker: {state / 2**30:.2f} for weights and "
            f"optimiser, and at most {activations / 2**30:.2f} for {at_once} of its {each} windows at once",
            f"time   about {duration(seconds * settings.steps)} with --workers {workers}, "
            f"{'from' if timed == each else 'scaled from'} steps of {timed} windows on this {device.type}; "
            f"communication is not counted{', nor what compiling gains' * settings.compile}",
        ]
    )


def _seconds_per_step(trainer: Trainer, stream: Stream, windows: int) -> float:
    """Time one step of each (context, horizon) after a warm-up, and average over the first round."""
    steps = stream.round(0, range(windows))
    by_shape = {step.values.shape: step for step in steps}
    seconds = {}
    warm_up = list(by_shape) if trainer.device.type == "cuda" else [steps[0].values.shape]
    for shape in [*warm_up, *by_shape]:
        started = time.perf_counter()
        trainer.step(0, by_shape[shape]).loss.item()
        seconds[shape] = time.perf_counter() - started
    return float(np.mean([seconds[step.values.shape] for step in steps]))
