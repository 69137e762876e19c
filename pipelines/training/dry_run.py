"""Describing a run before it starts: its size, its mix and repeats, its memory and its time."""

import math

import numpy as np
import torch

from corpus.audit.mix import describe_shares
from corpus.audit.text import printable
from corpus.audit.views import TRAINING_WINDOW
from corpus.sampling.mixture import SYNTHETIC
from corpus.sampling.sources import sources
from kairos.training.memory import bytes_per_window, state_bytes, windows_that_fit
from pipelines.terminal import duration
from pipelines.training import family
from pipelines.training.dial import Machine, Rate, cost
from pipelines.training.job import TrainingJob, initial_model
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream

GPU_TFLOPS = 100  # assumed: a tenth of an H100's peak in bf16, as the family's sequences are short
GPU_BYTES = 80 * 2**30  # assumed too
READER_WINDOWS = 3000  # a second, read and prepared by one core
FEW_REPEATS = 10  # the ladder's runs stayed within about so many


def describe_recipe(recipe: Recipe) -> str:
    model, train = recipe.model, recipe.train
    return (
        f"{family.count_parameters(model) / 1e6:.1f}M parameters (width {model.width}, "
        f"{model.encoder_layers} + {model.decoder_layers} layers, reading {model.lookback:,} points), "
        f"{train.steps:,} steps of batch {train.batch_size} at rate {train.learning_rate:g}, "
        f"in {train.precision}"
    )


def describe_mix(stream: Stream) -> str:
    shares = stream.sampler.mixture.strata()
    return ", ".join(
        f"{name.replace('_', ' ')} {f'{share:.0%}' if share else 'empty'}" for name, share in shares.items()
    )


def describe_plan(job: TrainingJob, stream: Stream, machine: Machine, rate: Rate) -> str:
    settings = job.recipe.train
    windows, per_second = settings.steps * settings.batch_size, rate.operations / cost(job.recipe)
    basis = f"from steps of {rate.parameters / 1e6:.1f}M parameters on this {machine.device}"
    if machine.tflops:
        basis = f"if each does {machine.tflops:g} TFLOP/s, which is assumed: give your own as --tflops"
    lines = describe_shares(stream.corpus, stream.selection, stream.sampler.mixture)
    lines["repeat"] = _repeats(stream, windows)
    lines["memory"] = _memory(job, machine)
    lines["time"] = (
        f"about {duration(windows / per_second / machine.workers)} with --workers {machine.workers}, "
        f"{basis}; communication is not counted{', nor what compiling gains' * settings.compile}"
    )
    if machine.device == "cuda":
        lines["read"] = (
            f"{per_second:,.0f} windows a second for each GPU, which takes about "
            f"--readers {math.ceil(per_second / READER_WINDOWS)} and as many cores"
        )
    size = family.count_parameters(job.recipe.model)
    if size > 1.5 * family.MEASURED_PARAMETERS or windows > 1.5 * family.MEASURED_WINDOWS:
        lines["beyond"] = (
            f"size, batch and rate are extrapolated from runs on a CPU: this one has "
            f"{_times(size / family.MEASURED_PARAMETERS)} the parameters of the largest, "
            f"and {_times(windows / family.MEASURED_WINDOWS)} its windows"
        )
    return "\n".join(f"{label:6} {text}" for label, text in lines.items())


def _times(count: float) -> str:
    return f"{count:,.{int(count < 100)}f} times"


def _repeats(stream: Stream, windows: int) -> str:
    """How often the run sees each point, as the audit counts it."""
    mix = stream.sampler.mixture
    seen, points = windows * mix.share * np.minimum(mix.points / mix.series, TRAINING_WINDOW), mix.points
    generated, drawn = mix.stratum == SYNTHETIC, mix.share > 0
    kinds = {"real": drawn & ~generated, "generated": drawn & generated}
    repeats = {kind: seen[cells].sum() / points[cells].sum() for kind, cells in kinds.items() if cells.any()}
    names, source = np.unique(np.array(sources(stream.corpus))[mix.part[drawn]], return_inverse=True)
    by_source = np.bincount(source, seen[drawn]) / np.bincount(source, points[drawn])
    text = ", ".join(f"each {kind} point is seen {_times(times)}" for kind, times in repeats.items())
    text += f"; most often {printable(str(names[by_source.argmax()]), 60)}, {_times(by_source.max())}"
    if repeats.get("generated", 0) > FEW_REPEATS:
        wanted = mix.series[kinds["generated"]].sum() * repeats["generated"] / FEW_REPEATS
        text += f". For {FEW_REPEATS} times, build with about {float(f'{wanted:.2g}'):,.0f} generated series"
    return text


def _memory(job: TrainingJob, machine: Machine) -> str:
    settings, model = job.recipe.train, initial_model(job)
    each = -(-settings.batch_size // machine.workers)
    if machine.tflops:
        fit = windows_that_fit(model, GPU_BYTES)
    else:
        fit = windows_that_fit(model.to(torch.device(machine.device)))
    at_once = min(settings.micro_batch_size or fit, each)
    state, activations = state_bytes(model) / 2**30, at_once * bytes_per_window(model) / 2**30
    return (
        f"{state + activations:.2f} GiB a worker: {state:.2f} for weights and optimiser, "
        f"and at most {activations:.2f} for {at_once} of its {each} windows at once"
    )
