"""From a corpus and a recipe to a finished run."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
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
from kairos.devices import choose_device, cuda_fault
from kairos.storage.model_files import lineage
from kairos.training.metrics_log import Row
from pipelines import cluster
from pipelines.terminal import Bar, duration, progress, say
from pipelines.training import dial, run_folder
from pipelines.training.compute import Compute
from pipelines.training.dry_run import GPU_TFLOPS, describe_mix, describe_plan, describe_recipe
from pipelines.training.job import TrainingJob
from pipelines.training.recipe import Tables, merged, resolve_recipe
from pipelines.training.stream import Stream
from pipelines.training.summary import final, write_summary
from pipelines.training.trackers import tracking
from pipelines.training.worker import work

WINDING_UP = 3  # seconds after the last step, for the model, the curves and the workers' end

Report = Callable[[Row | str], None]
Start = Callable[[TrainingJob, Report, Claim], None]


def make_job(corpus: Corpus, out: str, *layers: Tables, init: str | None = None) -> TrainingJob:
    manifest, asked, run = corpus.manifest, merged(*layers), Folder(out).path
    recipe, parent, origin = run_folder.earlier_recipe(run, asked), None, None
    earlier = run_folder.read_record(run)["provenance"] if run_folder.has_record(run) else {}
    if init and recipe and run_folder.branched_from(run, init):
        origin = earlier["init"]
    elif init:
        parent, origin = run_folder.starting_point(init)
    if recipe is None:
        stage = next((stage for stage in lineage(origin or {}) if "recipe" in stage), {})
        chosen = {"train": {"precision": earlier["recipe"]["train"]["precision"]}} if earlier else {}
        recipe = resolve_recipe(
            chosen,
            asked,
            corpus_mixture=manifest.mixture,
            init=parent.config if parent else None,
            init_recipe=stage.get("recipe"),
            same_corpus=stage.get("corpus_fingerprint") == corpus.fingerprint,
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
        "processor": earlier.get("processor"),
        "init": origin,
    }
    weights = parent.state_dict() if parent else None
    return TrainingJob(
        corpus.path, corpus.fingerprint, run, recipe, provenance, weights, asked, selection, init
    )


def pretrain(
    corpus: Corpus,
    job: TrainingJob,
    compute: Compute,
    dry_run: bool = False,
    trackers: Sequence[str] = (),
    started: float | None = None,
) -> None:
    """All that can be refused is refused before Ray starts. A budget's hours count from `started`."""
    started = started or time.time()
    stream = Stream(corpus, job.recipe, selection=job.selection)
    cluster.lasting_output(job.run)
    Stream(corpus, job.recipe, True, job.selection)  # refuses held-out datasets that cannot validate
    if run_folder.check_run(job):
        print(f"model  {job.run}/model  (already finished)")
        return
    if compute.device == "cuda" and not dry_run and (cluster.is_private() or not compute.ray):
        choose_device(compute.device)
    if stream.selection.digest:
        say(f"select {describe_selection(corpus.manifest, stream.selection)}")
    say(f"mix    {describe_mix(stream)}")
    if dry_run:
        _describe(job, stream, compute)
        return

    with cluster.connect() if compute.ray else nullcontext():
        plan, start = _on_ray(job, compute) if compute.ray else _in_process(corpus, compute)
        job = job if run_folder.has_record(job.run) else plan(job)[0]
        if hours := job.recipe.budget.hours:
            job = replace(job, ends=started + 3600 * hours - WINDING_UP)
        say(f"plan   {describe_recipe(job.recipe)}")
        with exclusive(Folder(job.run), run_folder.LOCK) as claim:
            run_folder.check_run(job)  # again, now that nobody else can write
            run_folder.record_run(job)
            with tracking(trackers, job) as send, progress("step", job.recipe.train.steps) as bar:
                start(job, partial(_show, bar, send), claim)
            rows = write_summary(run_folder.as_recorded(job))

    names = ("loss", "validation_loss", "evaluation_MASE", "evaluation_CRPS")
    logged = [name for name in names if name in rows[-1] and any(row.get(name) is not None for row in rows)]
    results = [f"{name.replace('_', ' ')} {final(rows, name)}" for name in logged]
    if skipped := sum(row["skipped_steps"] for row in rows):
        results.append(f"{skipped:,} steps skipped")
    if unfitted := sum(row.get("unfitted_windows", 0) for row in rows):
        results.append(f"{unfitted:,} windows without their covariates")
    say(f"done   {rows[-1]['step']:,} steps in {duration(time.time() - started)}: {', '.join(results)}")
    print(f"model  {job.run}/model")


def _describe(job: TrainingJob, stream: Stream, compute: Compute) -> None:
    """A GPU that is asked for need not be there."""
    gpu = compute.device == "cuda" or (compute.device == "auto" and (compute.tflops or not cuda_fault()))
    workers, tflops = compute.workers or 1, compute.tflops or (GPU_TFLOPS if gpu and cuda_fault() else None)
    threads = compute.threads or max(torch.get_num_threads() // workers, 1)
    machine = dial.Machine(workers, "cuda" if gpu else "cpu", threads, tflops, compute.readers or threads)
    job, rate = (job, None) if run_folder.has_record(job.run) else dial.planned(job, machine)
    say(f"plan   {describe_recipe(job.recipe)}")
    print(describe_plan(job, stream, machine, rate or dial.rate_of(job, machine)))


Plan = Callable[[TrainingJob], tuple[TrainingJob, dial.Rate | None]]


def _on_ray(job: TrainingJob, compute: Compute) -> tuple[Plan, Start]:
    from pipelines.training.placement import place, plan_on_a_worker
    from pipelines.training.ray_train import train_on_ray

    derived = (
        job.recipe.budget.hours and dial.in_family(job) and "batch_size" not in job.asked.get("train", {})
    )
    placement = place(
        compute, None if derived and not run_folder.has_record(job.run) else job.recipe.train.batch_size
    )
    cluster.check_shared(job.run)
    cluster.check_shared(job.corpus)
    workers = f"{placement.workers} {'GPU' if placement.gpu else 'CPU'} worker{'s' * (placement.workers > 1)}"
    limit = "up to " if placement.min_workers < placement.workers else ""
    say(f"ray    {limit}{workers}; logs in {cluster.log_folder()}")
    return partial(plan_on_a_worker, placement), lambda job, *rest: train_on_ray(job, placement, *rest)


def _in_process(corpus: Corpus, compute: Compute) -> tuple[Plan, Start]:
    if (compute.workers or 1) > 1:
        raise UserError(f"--no-ray trains in this one process, not on {compute.workers} workers")
    torch.set_num_threads(compute.threads or torch.get_num_threads())
    device = choose_device(compute.device)

    def start(job: TrainingJob, report: Report, claim: Claim) -> None:
        stream = Stream(corpus, job.recipe, selection=job.selection)
        work(job, corpus, partial(stream.from_step, slots=stream.slots(0, 1)), device, report)

    return partial(dial.planned, machine=dial.Machine(1, device.type)), start


def _show(bar: Bar, send: Callable[[Row], None], event: Row | str) -> None:
    if isinstance(event, str):
        say(public(event))
        return
    send(event)
    if event["step"]:
        loss = "skipped" if event["loss"] is None else f"{event['loss']:.4f}"
        bar.update(event["step"], f"loss {loss}  {event['windows_per_second']:,.0f} windows/s")
        bar.expect(event["planned_steps"])
    if event.get("evaluation_MASE") is not None:
        scores = f"MASE {event['evaluation_MASE']:.3f}, CRPS {event['evaluation_CRPS'] or float('nan'):.3f}"
        say(f"score  at step {event['step']:,} on --evaluate: {scores}")
    elif not event["step"] and event["validation_loss"] is not None:
        say(f"start  validation loss {event['validation_loss']:.4f}")
