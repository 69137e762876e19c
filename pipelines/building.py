"""From a recipe to a corpus: real sources and generated series, in this process or on Ray."""

import os
import time
from collections.abc import Collection
from typing import Any

from corpus import Corpus
from corpus.build.existing import published
from corpus.build.plan import BuildPlan, OnProgress, plan_build
from corpus.build.run import Built, check_rebuild, run_build
from corpus.build.settings import BuildSettings
from corpus.files.folder import Folder
from corpus.files.overlap import refuse_overlap
from corpus.files.stores import FIRST_CONTACT
from corpus.sampling.mixture import MixtureSettings
from corpus.store.manifest import Manifest
from corpus.tasks import MapTasks
from pipelines import synthetic
from pipelines.tasks import announce, task_runner
from pipelines.terminal import duration, progress, say
from synth import SynthSettings
from synth.settings import DEFAULT_WEIGHTS

LINES_SHOWN, NOTES_SHOWN = 12, 3
GROUPS_ALONE = 0.01  # of the windows, without real data: those with covariates take five times as long


class BuildRecipe(BuildSettings):
    synthetic: SynthSettings = SynthSettings()


def plan(
    out: str, recipe: dict[str, Any], on_progress: OnProgress = lambda done, datasets: None
) -> BuildPlan:
    settings = BuildRecipe.model_validate(recipe)
    folder = Folder(out, FIRST_CONTACT)
    for source in (*settings.datasets, *settings.exclude):
        refuse_overlap(folder.path, source.location)
    published(folder)  # a wrong output is refused before the sources are read
    made = settings.synthetic
    if made.series and made.families == DEFAULT_WEIGHTS:
        suited = {"length_power": 0.5} | ({} if settings.datasets else {"group_share": GROUPS_ALONE})
        mixture = MixtureSettings(**suited | settings.mixture.model_dump(exclude_unset=True))
        settings = settings.model_copy(update={"mixture": mixture})
    generated = (synthetic.dataset(made), synthetic.blocks(made)) if made.series or made.group_count else None
    return plan_build(settings, generated, on_progress)


def build(
    out: str | os.PathLike[str], recipe: dict[str, Any], map_tasks: MapTasks = map, drop: Collection[str] = ()
) -> Corpus:
    """Build the corpus that a recipe's tables describe. By default it runs in this process, without Ray."""
    return run_build(os.fspath(out), plan(os.fspath(out), recipe), map_tasks, drop).corpus


def build_and_report(
    out: str, recipe: dict[str, Any], drop: Collection[str], workers: int | None, no_ray: bool
) -> None:
    """`build` for a command. All that can be refused is refused before Ray starts."""
    started = time.monotonic()
    with progress("planning", None) as bar:
        planned = plan(out, recipe, lambda done, datasets: bar.update(done, f"{done} of {datasets} datasets"))
        check_rebuild(out, planned, drop)
    announce(sum(source.points for source in planned.inputs))
    with task_runner(out, workers, no_ray) as (out, map_tasks):
        built = run_build(out, planned, map_tasks, drop)
    report(built, time.monotonic() - started)


def report_leak_check(manifest: Manifest) -> None:
    against = ", ".join(benchmark.name for benchmark in manifest.checked_against)
    if any(dataset.origin == "real" for dataset in manifest.datasets):
        say(
            f"leaks   checked against {against}"
            if against
            else "leaks   unchecked (see the build's --exclude)"
        )


def report(built: Built, seconds: float) -> None:
    """What was inferred, then the counts."""
    manifest = built.corpus.manifest
    inferred = [dataset for dataset in manifest.datasets if dataset.inferred]
    for dataset in inferred[:LINES_SHOWN]:
        more = len(dataset.inferred) - NOTES_SHOWN
        say(
            f"{dataset.name}: {' | '.join(dataset.inferred[:NOTES_SHOWN])}" + (f" | {more} more" * (more > 0))
        )
    if len(inferred) > LINES_SHOWN:
        say(f"... and {len(inferred) - LINES_SHOWN} more datasets: see `inferred` in manifest.json")
    skipped = [f"{file} of {d.name}: {cause}" for d in manifest.datasets for file, cause in d.skipped.items()]
    for cause in skipped[:LINES_SHOWN]:
        say(f"skipped {cause}")
    if len(skipped) > LINES_SHOWN:
        say(f"... and {len(skipped) - LINES_SHOWN} more: see `skipped` in manifest.json")

    statuses = built.statuses
    others = "".join(
        f", {count:,} {'as covariates' if status == 'covariate' else status}"
        for status, count in statuses.most_common()
        if status != "kept"
    )
    by_tier = [sum(counts) for counts in zip(*(part.kept_series for part in manifest.parts), strict=True)]
    points = sum(sum(part.kept_points) for part in manifest.parts)
    say(f"series  {statuses.total():,} read: {statuses['kept']:,} kept ({points:,} points){others}")
    say(f"tiers   {'  '.join(f'{tier}: {count:,}' for tier, count in enumerate(by_tier, 1))}")
    report_leak_check(manifest)
    if built.sentinels:
        fate = "were kept" if manifest.recipe["keep_sentinels"] else "became gaps (see --keep-sentinels)"
        say(f"codes   {built.sentinels:,} values such as -9999 {fate}")
    fresh = len(manifest.parts) - built.reused
    say(f"parts   {fresh:,} built, {built.reused:,} reused, in {duration(seconds)}")
    if not statuses["kept"]:
        say("warning: no series was kept, so this corpus cannot be trained on")
    print(f"corpus  {built.corpus.path}  fingerprint {manifest.fingerprint[:16]}")
