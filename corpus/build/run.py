"""A build from plan to manifest. The stages run through any `map_tasks`; the driver sees no values."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from corpus.build import existing
from corpus.build.duplicates import Duplicates
from corpus.build.finish import Unfinished, finish
from corpus.build.ingest import Receipt, ingest, receipt_name
from corpus.build.plan import BuildPlan
from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.lock import exclusive
from corpus.files.scratch import scratch_folder
from corpus.files.stores import FIRST_CONTACT
from corpus.store.corpus import Corpus
from corpus.store.manifest import MARKER, Dataset, Manifest, Part, write_manifest
from corpus.tasks import MapTasks

RECEIPTS_PER_TASK = 16
VERDICTS_PER_WAVE = 1_000_000
NOTES_PER_DATASET = 20


@dataclass(frozen=True)
class Built:
    corpus: Corpus
    statuses: Counter[str]  # series read, by status
    reused: int  # parts that an earlier run had finished
    sentinels: int  # points that held a code such as -9999


def check_rebuild(out: str, plan: BuildPlan, drop: Collection[str] = ()) -> Manifest | None:
    """Refuse an output that the plan must not touch, and return the corpus that is there, if any."""
    folder = Folder(out, FIRST_CONTACT)
    old = existing.published(folder)
    existing.refuse_omissions(folder, old, plan.datasets, plan.benchmarks.records, drop)
    return old


def run_build(out: str, plan: BuildPlan, map_tasks: MapTasks = map, drop: Collection[str] = ()) -> Built:
    """Make `out` the corpus that the plan describes. Until the manifest is replaced, the old one stands."""
    check_rebuild(out, plan, drop)
    folder = Folder(out)
    with (
        exclusive(folder, MARKER),
        scratch_folder("build") as scratch,
        closing(Duplicates(scratch)) as duplicates,
    ):
        old = check_rebuild(out, plan, drop)  # again: another build may have ended in between
        results = {}
        task = partial(ingest, folder, plan.benchmarks, plan.settings.skip_bad_files)
        for result in map_tasks(task, list(enumerate(plan.inputs))):
            if result.candidates is not None:
                duplicates.add(result.number, result.candidates)
            results[result.number] = replace(result, candidates=None)

        receipts = [results[number].receipt for number in range(len(plan.inputs))]
        datasets = _annotated(plan, receipts)
        stored = [part for receipt in receipts for part in receipt.parts]
        if not stored:
            causes = [f"{file}: {cause}" for d in datasets for file, cause in d.skipped.items()]
            raise UserError(": ".join(["no series could be read", *causes[:1]]))
        existing.refuse_replacements(folder, old, datasets, stored, drop)

        duplicates.resolve()
        names = [receipt_name(source, plan.benchmarks) for source in plan.inputs]
        parts, statuses = dict[str, Part](), Counter[str]()
        for wave in _waves(zip(names, duplicates.verdicts(len(names)), strict=True)):
            for finished, counts in map_tasks(partial(finish, folder, plan.settings.tiers), wave):
                parts |= {part.id: part for part in finished}
                statuses += counts

        manifest = Manifest(
            leak_status="checked" if plan.benchmarks.records else "unchecked",
            checked_against=plan.benchmarks.records,
            tiers=plan.settings.tiers.model_dump(mode="json"),
            mixture=plan.settings.mixture.recorded(),
            recipe=plan.recipe,
            datasets=datasets,
            parts=tuple(sorted((parts[part.id] for part in stored), key=lambda part: part.dataset)),
        )
        manifest = write_manifest(folder, manifest)
        existing.tidy(folder, old, manifest, set(names))
    reused = sum(len(result.receipt.parts) for result in results.values() if result.reused)
    return Built(Corpus(folder, manifest), statuses, reused, sum(r.sentinels for r in results.values()))


def _annotated(plan: BuildPlan, receipts: Sequence[Receipt]) -> tuple[Dataset, ...]:
    """The datasets, with what their tasks inferred and skipped."""
    notes = {dataset.name: dict.fromkeys(dataset.inferred) for dataset in plan.datasets}
    skipped = {dataset.name: dict(dataset.skipped) for dataset in plan.datasets}
    for source, receipt in zip(plan.inputs, receipts, strict=True):
        notes[source.dataset] |= dict.fromkeys(receipt.notes)
        skipped[source.dataset] |= receipt.skipped
    return tuple(
        d.model_copy(
            update={"inferred": tuple(notes[d.name])[:NOTES_PER_DATASET], "skipped": skipped[d.name]}
        )
        for d in plan.datasets
    )


def _waves(unfinished: Iterable[Unfinished]) -> Iterator[list[list[Unfinished]]]:
    """The second stage's tasks, in groups whose verdicts fit the driver's memory."""
    wave: list[list[Unfinished]] = []
    held = 0
    for name, verdicts in unfinished:
        if held > VERDICTS_PER_WAVE:
            yield wave
            wave, held = [], 0
        if not wave or len(wave[-1]) == RECEIPTS_PER_TASK:
            wave.append([])
        wave[-1].append((name, verdicts))
        held += 0 if verdicts is None else len(verdicts)
    yield wave
