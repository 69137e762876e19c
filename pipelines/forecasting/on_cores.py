"""A forecast on this machine's cores. Workers read pieces and forecast batches, which stay in order."""

import pickle
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import torch

from pipelines.forecasting.inputs import Source
from pipelines.forecasting.job import Job, Part
from pipelines.forecasting.models import Model
from pipelines.forecasting.processes import in_order, processes, usable_cores
from pipelines.forecasting.tally import Tally
from pipelines.terminal import Bar, progress

LABEL = "forecasting series"
BATCHES_A_CORE = 4  # under way, so that one slow batch leaves no core idle


def forecast_on_cores(job: Job, model: Model, sources: Sequence[Source]) -> Generator[Part, None, None]:
    cores = 1 if model.on_gpu else usable_cores()
    read: Iterable[tuple[list[Any], Tally]] = (job.read(model, source) for source in sources)
    if len(sources) == 1:
        with progress("reading", None):
            read = [*read]
        batches = len(read[0][0])
        # With so few batches, torch's threads use more of the machine than a process for each would.
        cores = 1 if batches <= model.threads else min(cores, batches)
    if cores == 1:
        with progress(LABEL, None) as bar:
            steps = _steps(read, sources, bar)
            yield from _counted((s if isinstance(s, Part) else job.forecast(model, s) for s in steps), bar)
        return
    with processes(cores, job, model) as submit, progress(LABEL, None) as bar:
        if len(sources) > 1:  # reading is under half of the work, and each piece that waits takes memory
            read = in_order(submit, _read, sources, cores // 2 + 1)
        steps = _steps(read, sources, bar)
        yield from _counted(in_order(submit, _forecast, steps, BATCHES_A_CORE * cores), bar)


def _steps(read: Iterable[tuple[list[Any], Tally]], sources: Sequence[Source], bar: Bar) -> Iterator[Any]:
    """Each piece's tally and then its batches. The bar's total takes unread pieces to be like those read."""
    whole, points, series = sum(source.piece.points + 1 for source in sources), 0, 0
    for source, (batches, tally) in zip(sources, read, strict=True):
        points, series = points + source.piece.points + 1, series + tally.wanted
        bar.expect(round(series * whole / points))
        yield Part(b"", tally)
        while batches:
            yield batches.pop(0)


def _counted(parts: Iterable[Part], bar: Bar) -> Iterator[Part]:
    for part in parts:
        if not part.tally.wanted:
            bar.advance(part.tally.written + len(part.tally.empty) + len(part.tally.skipped))
        yield part


def _read(job: Job, model: Model, source: Source) -> tuple[list[bytes], Tally]:
    """The batches stay pickled in the parent, which only hands them on."""
    batches, tally = job.read(model, source)
    return [pickle.dumps(batch, pickle.HIGHEST_PROTOCOL) for batch in batches], tally


def _forecast(job: Job, model: Model, step: Any) -> Part:
    torch.set_num_threads(1)
    if isinstance(step, Part):
        return step
    return job.forecast(model, pickle.loads(step) if isinstance(step, bytes) else step)
