"""What a build owes to the corpus that is already in its output: lose nothing unasked, then tidy up."""

import re
from collections.abc import Collection, Sequence

from corpus.build.ingest import dataset_prefix, read_receipt
from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.lock import refuse_foreign
from corpus.store.catalog import catalog_name
from corpus.store.manifest import (
    MARKER,
    Benchmark,
    DamagedManifest,
    Dataset,
    Manifest,
    StoredPart,
    read_manifest,
)


def published(folder: Folder) -> Manifest | None:
    """The corpus in an output folder, if it has a sound manifest. Refuses a folder that is not ours."""
    try:
        manifest = read_manifest(folder)
    except DamagedManifest:
        manifest = None
    if manifest is None:
        refuse_foreign(folder, MARKER)
    return manifest


def refuse_omissions(
    folder: Folder,
    old: Manifest | None,
    datasets: Sequence[Dataset],
    benchmarks: Sequence[Benchmark],
    drop: Collection[str],
) -> None:
    if old is None:
        return
    wanted = {dataset.name for dataset in datasets}
    if omitted := [d.name for d in old.datasets if d.name not in wanted and d.name not in drop]:
        others = f" and {len(omitted) - 3} more" if len(omitted) > 3 else ""
        raise UserError(
            f"{folder.path} holds {', '.join(omitted[:3])}{others}, which this command leaves out: list "
            f"every dataset, choose another output, or remove it with --drop {omitted[0]}"
        )
    for before in old.checked_against:
        again = any(before.name == now.name or before.checksum == now.checksum for now in benchmarks)
        if not again and before.name not in drop:
            raise UserError(
                f"{folder.path} keeps out copies of {before.name}, and this command would let them in: "
                f"add --exclude {before.source}, or end that check with --drop {before.name}"
            )


def refuse_replacements(
    folder: Folder,
    old: Manifest | None,
    datasets: Sequence[Dataset],
    parts: Sequence[StoredPart],
    drop: Collection[str],
) -> None:
    """A source may change or move. Other data from another place is another dataset, whatever its name."""
    if old is None:
        return
    ids = {part.id for part in parts}
    continued = {part.dataset for part in old.parts if part.id in ids}
    sources = {dataset.name: dataset.source for dataset in datasets}
    for before in old.datasets:
        if before.name in drop:
            continue
        had, has = (sum(p.series for p in some if p.dataset == before.name) for some in (old.parts, parts))
        replaced = sources[before.name] != before.source and before.name not in continued
        if replaced or (had and not has) or (before.origin == "synthetic" and has < had):
            raise UserError(
                f"{folder.path} holds other data named {before.name} ({had:,} series; {before.source}): "
                f"choose another output, or replace it with --drop {before.name}"
            )


def tidy(folder: Folder, old: Manifest | None, new: Manifest, receipts: Collection[str]) -> None:
    """Remove what the new manifest supersedes. Another dataset's unpublished work stays, to be resumed."""
    settled = {dataset_prefix(d.name) for d in (*new.datasets, *(old.datasets if old else ()))}
    parts = {part.id for part in new.parts}
    for name in _stale(folder, "work", r"\w{8}-\w{16}", receipts):
        if name.removeprefix("work/")[:8] in settled:
            folder.remove(name)
        elif found := read_receipt(folder, name):
            parts |= {part.id for part in found[0].parts}
    for name in (
        *_stale(folder, "catalog", r"\w{16}-\w{16}\.parquet", {catalog_name(part) for part in new.parts}),
        *_stale(folder, "parts", r"[0-9a-f]{16}", {f"parts/{part_id}" for part_id in parts}),
    ):
        folder.remove(name)
    folder.remove_drafts()


def _stale(folder: Folder, below: str, pattern: str, live: Collection[str]) -> list[str]:
    """Only names that a build could have made."""
    ours = (f"{below}/{name}" for name in folder.names(below) if re.fullmatch(pattern, name))
    return [name for name in ours if name not in live]
