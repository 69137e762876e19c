"""What a build will do: its datasets, their pieces, and the benchmarks to match. Writes nothing."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from corpus.build.benchmarks import Benchmarks, index_benchmarks
from corpus.build.groups import cut_between_groups
from corpus.build.ingest import SKIP_HINT, Input, Remarks, SeriesBatch
from corpus.build.sentinels import find_sentinels
from corpus.build.settings import BuildSettings, DatasetSettings
from corpus.errors import UserError
from corpus.files import hub
from corpus.files.stores import FIRST_CONTACT, locate, patiently
from corpus.files.urls import public
from corpus.packed import Packed
from corpus.readers import PIECE_POINTS, Piece, plan_source, read_piece
from corpus.series import Series
from corpus.store.manifest import Dataset
from corpus.store.verify import in_threads

PART_SERIES = 250_000

OnProgress = Callable[[int, int], object]  # is told how many datasets are planned, and of how many


@dataclass(frozen=True)
class PieceInput:
    dataset: str
    piece: Piece
    keep_sentinels: bool
    real: bool = True

    @property
    def key(self) -> str:
        return self.piece.key + " with sentinels" * self.keep_sentinels

    @property
    def label(self) -> str:
        return self.piece.label

    @property
    def points(self) -> int:
        return self.piece.points

    def batches(self, remarks: Remarks) -> Iterator[SeriesBatch]:
        """One batch, unless the piece holds far more than was planned."""
        series = read_piece(self.piece, remarks.notes, remarks.bad_file, covariates=True)
        for some in cut_between_groups(series, 2 * PIECE_POINTS, PART_SERIES, remarks.notes):
            yield _with_sentinels_counted(*batch_of(some), self.keep_sentinels)


def batch_of(series: list[Series]) -> SeriesBatch:
    known = {
        "item_id": pa.array([one.item_id for one in series], pa.string()),
        "freq": pa.array([one.freq for one in series], pa.string()),
        "start": pa.array([one.start for one in series], pa.timestamp("us")),
        "repeated_stamps": pa.array([one.repeated_stamps for one in series], pa.int64()),
        "group_name": pa.array([one.group for one in series], pa.string()),
        "role": pa.array([one.role for one in series], pa.string()),
        "categorical": pa.array([one.categorical for one in series], pa.bool_()),
    }
    return Packed.of([one.values for one in series]), pa.table(known)


def _with_sentinels_counted(packed: Packed, known: pa.Table, keep: bool) -> SeriesBatch:
    found = find_sentinels(packed, ~known["categorical"].to_numpy())
    known = known.append_column("sentinel", pa.array(found.code, from_pandas=True))
    return packed if keep else found.cleaned, known.append_column("sentinel_count", pa.array(found.points))


@dataclass(frozen=True)
class BuildPlan:
    settings: BuildSettings
    datasets: tuple[Dataset, ...]  # by name
    inputs: tuple[Input, ...]  # of two copies, the one in the earlier input is kept
    benchmarks: Benchmarks

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings as the manifest shows them."""
        recipe = self.settings.model_dump(mode="json", exclude_none=True)
        for entry in (*recipe["datasets"], *recipe["exclude"]):
            entry["source"] = public(entry["source"])
            entry["options"] = {name: value for name, value in entry["options"].items() if value != []}
        return recipe


def plan_build(
    settings: BuildSettings,
    generated: tuple[Dataset, Sequence[Input]] | None = None,
    on_progress: OnProgress = lambda done, datasets: None,
) -> BuildPlan:
    sources = [one for entry in settings.datasets for one in _expand(entry)]
    _check_names(settings, [source.title for source in sources] + ([generated[0].name] if generated else []))
    planned = []
    # Remote datasets are planned side by side, since that is mostly waiting.
    remote = all("://" in source.source for source in sources)
    for one in (in_threads if remote else map)(lambda source: _plan_dataset(source, settings), sources):
        planned.append(one)
        on_progress(len(planned), len(sources))
    planned = sorted([*planned, generated] if generated else planned, key=lambda pair: pair[0].name)
    datasets = tuple(
        d.model_copy(
            update={"tier": settings.tiers.pinned.get(d.name), "weight": settings.weights.get(d.name, 1.0)}
        )
        for d, _ in planned
    )
    # A dataset that is never drawn must not hold the kept copy of another's series.
    planned.sort(key=lambda pair: settings.weights.get(pair[0].name) == 0)
    inputs = tuple(one for _, some in planned for one in some)
    return BuildPlan(settings, datasets, inputs, index_benchmarks(settings.exclude))


def _expand(entry: DatasetSettings) -> list[DatasetSettings]:
    """A collection's subfolders as datasets."""
    if not entry.collection:
        return [entry]
    filesystem, root = locate(entry.source)
    try:
        if hub.is_repository(entry.source):  # one listing, which the client keeps, serves every subfolder
            root = patiently(lambda: hub.pinned(filesystem, root), entry.source, FIRST_CONTACT)
            patiently(lambda: filesystem.find(root), entry.source)
        found = patiently(lambda: filesystem.ls(root, detail=True), entry.source, FIRST_CONTACT)
    except FileNotFoundError:
        raise UserError(f"{public(entry.source)}: no such folder") from None
    folders = (e["name"] for e in found if e["type"] == "directory" or filesystem.isdir(e["name"]))
    names = sorted(folder.rstrip("/").rpartition("/")[2] for folder in folders)
    names = [name for name in names if not any(fnmatchcase(name, p) for p in (".*", *entry.without))]
    if not names:
        raise UserError(f"{public(entry.source)}: the collection has no subfolders")
    return [
        entry.model_copy(
            update={"source": f"{entry.source.rstrip('/')}/{name}", "name": f"{entry.title}/{name}"}
        )
        for name in names
    ]


def _check_names(settings: BuildSettings, names: list[str]) -> None:
    if not names:
        raise UserError("nothing to build: give a SOURCE, --synthetic N, or a recipe that lists datasets")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"{count} datasets are named {name}: list each once, or give each a `name` in a recipe"
        )
    for what, given in (("tier", settings.tiers.pinned), ("weight", settings.weights)):
        for name in sorted(given.keys() - set(names)):
            closest = difflib.get_close_matches(name, names, 1, 0)[0]
            raise UserError(f"a {what} is set for {name}, but no dataset has that name (closest: {closest})")


def _plan_dataset(source: DatasetSettings, settings: BuildSettings) -> tuple[Dataset, Sequence[Input]]:
    plan = plan_source(source.source, source.options, PIECE_POINTS)
    if plan.failures and not settings.skip_bad_files:
        raise UserError(f"{plan.failures[0]} ({SKIP_HINT})") from plan.failures[0]
    dataset = Dataset(
        name=source.title,
        source=source.location,
        licence=source.licence,
        domain=source.domain,
        inferred=tuple(plan.notes),
        skipped={failure.file: failure.cause for failure in plan.failures},
    )
    return dataset, [PieceInput(dataset.name, piece, settings.keep_sentinels) for piece in plan.pieces]
