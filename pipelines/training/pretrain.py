"""From a corpus and a recipe to a finished run."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from corpus import Corpus
from corpus.audit.mix import describe_selection
from corpus.errors import UserError
from corpus.files.folder import Claim, Folder
from corpus.files.lock import exclusive
from corpus.files.urls import public
from corpus.sampling.mixture import mixture_of
from corpus.sampling.selection import select
from kairos.devices import choose_device
from kairos.training.metrics_log import Row
from pipelines import cluster
from pipelines.terminal import Bar, duration, progress, say
from pipelines.training import run_folder
from pipelines.training.compute import Compute
from pipelines.training.dry_run import describe_mix, describe_plan
from pipelines.training.recipe import Tables, merged, resolve_recipe
from pipelines.training.stream import Stream
from pipelines.training.summary import final, write_summary
from pipelines.training.worker import TrainingJob, initial_model, work


def make_job(corpus: Corpus, out: str, *layers: Tables, init: str | None = None) -> TrainingJob:
    parent, parent_provenance = run_folder.starting_point(init) if init else (None, None)
    manifest, asked, run = corpus.manifest, merged(*layers), Folder(out).path
    recipe = run_folder.earlier_recipe(run, asked) or resolve_recipe(
        asked, corpus_mixture=manifest.mixture, init=parent.config if parent else None
    )
    selection = select(corpus, recipe.mixture)
    mixture = mixture_of(manifest, recipe.drawn_mixture(), recipe.stream.held_out, selection.census)
    drawn = [manifest.datasets[number] for number in sorted(set(mixture.dataset[mixture.share > 0]))]
    provenance: dict[str, Any] = {
        "corpus_fingerprint": corpus.fingerprint,
        "leak_check": {
            "status": manifest.leak_status,
            "against": [benchmark.name for benchmark in manifest.checked_against],
            "files": sorted({file for benchmark in manifest.checked_against for file in benchmark.files}),
        },
        "datasets": [dataset.name for dataset in drawn],
        "generated_only": all(dataset.origin == "synthetic" for dataset in drawn),
        "recipe": recipe.model_dump(mode="json"),
        "init": parent_provenance,
    }
    weights = parent.state_dict() if parent else None
    return TrainingJob(corpus.path, corpus.fingerprint, run, recipe, provenance, weights, asked, selection)


def pretrain(corpus: Corpus, job: TrainingJob, compute: Compute, dry_run: bool = False) -> None:
    """All that can be refused is refused before Ray starts."""
    started, settings = time.monotonic(), job.recipe.train
    stream = Stream(corpus, job.recipe, selection=job.selection)
    cluster.lasting_output(job.run)
    Stream(corpus, job.recipe, True, job.selection)  # refuses held-out datasets that cannot validate
    if run_folder.check_run(job):
        print(f"model  {job.run}/model  (already finished)")
        return
    if compute.device == "cuda" and (cluster.is_private() or not compute.ray):
        choose_device(compute.device)
    parameters = sum(parameter.numel() for parameter in initial_model(job).parameters())
    say(f"plan   {parameters / 1e6:.1f}M parameters, {settings.steps:,} steps of batch {settings.batch_size}")
    if stream.selection.digest:
        say(f"select {describe_selection(corpus.manifest, stream.selection)}")
    say(f"mix    {describe_mix(stream)}")
    if dry_run:
        device = choose_device("cpu" if compute.device == "cpu" else "auto")
        print(describe_plan(job, stream, compute.workers or 1, device))
        return

    with cluster.connect() if compute.ray else nullcontext():
        start = _on_ray(job, compute) if compute.ray else _in_process(job, corpus, stream, compute)
        with exclusive(Folder(job.run), run_folder.LOCK) as claim, progress("step", settings.steps) as bar:
            run_folder.check_run(job)  # again, now that nobody else can write
            run_folder.record_run(job)
            start(partial(_show, bar), claim)
            rows = write_summary(job)

    logged = [name for name in ("loss", "validation_loss") if any(row[name] is not None for row in rows)]
    results = [f"{name.replace('_', ' ')} {final(rows, name)}" for name in logged]
    if skipped := sum(row["skipped_steps"] for row in rows):
        results.append(f"{skipped:,} steps skipped")
    if unfitted := sum(row.get("unfitted_windows", 0) for row in rows):
        results.append(f"{unfitted:,} windows without their covariates")
    say(f"done   in {duration(time.monotonic() - started)}: {', '.join(results)}")
    print(f"model  {job.run}/model")


Start = Callable[[Callable[[Row | str], None], Claim], None]


def _on_ray(job: TrainingJob, compute: Compute) -> Start:
    from pipelines.training.placement import place
    from pipelines.training.ray_train import train_on_ray

    placement = place(compute, job.recipe.train.batch_size)
    cluster.check_shared(job.run)
    cluster.check_shared(job.corpus)
    workers = f"{placement.workers} {'GPU' if placement.gpu else 'CPU'} worker{'s' * (placement.workers > 1)}"
    limit = "up to " if placement.min_workers < placement.workers else ""
    say(f"ray    {limit}{workers}; logs in {cluster.log_folder()}")
    return partial(train_on_ray, job, placement)


def _in_process(job: TrainingJob, corpus: Corpus, stream: Stream, compute: Compute) -> Start:
    if (compute.workers or 1) > 1:
        raise UserError(f"--no-ray trains in this one process, not on {compute.workers} workers")
    torch.set_num_threads(compute.threads or torch.get_num_threads())
    batches, device = partial(stream.from_step, slots=stream.slots(0, 1)), choose_device(compute.device)
    return lambda report, _: work(job, corpus, batches, device, report)


def _show(bar: Bar, event: Row | str) -> None:
    if isinstance(event, str):
        say(public(event))
    else:
        loss = "skipped" if event["loss"] is None else f"{event['loss']:.4f}"
        bar.update(event["step"], f"loss {loss}  {event['windows_per_second']:,.0f} windows/s")
