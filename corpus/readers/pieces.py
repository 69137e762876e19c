"""A source as pieces of about equal size, each of which can be read alone, anywhere."""

import hashlib
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from corpus.readers.formats import open_file
from corpus.readers.formats.blocks import Block, Container, bundles
from corpus.readers.formats.memory import InMemory
from corpus.readers.formats.time300b import RawJob, raw_jobs
from corpus.readers.layouts.joining import SHARD_FILE, families, table_jobs
from corpus.readers.layouts.listings import find_listings
from corpus.readers.layouts.row_per_series import RowsJob, SeriesFile, repeated_ids
from corpus.readers.layouts.row_per_stamp import TableJob
from corpus.readers.layouts.series_columns import SeriesColumns, series_columns
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import PLANNING_THREADS, BadFile, File
from corpus.readers.sources import find_files, natural
from corpus.readers.time.timeline import Gapped, with_gaps
from corpus.series import Series

READER_VERSION = 3  # in every key: raise it when the same bytes start to give other series
PIECE_POINTS = 8_000_000  # 64 MB as float64, and a second or two of work

ReadJob = RowsJob | TableJob | RawJob
Opened = tuple[Container, Sequence[Block], SeriesColumns | None]
OnBadFile = Callable[[BadFile], object] | None


@dataclass(frozen=True, eq=False)
class Piece:
    key: str  # changes with the content, the range and the options; not with the location or the dates
    label: str  # unique within the source
    files: tuple[str, ...] = field(repr=False)  # paths or URLs
    points: int  # an estimate
    jobs: tuple[ReadJob, ...]
    options: ReadOptions
    identities: dict[File, str]  # of its files' content when it was planned


@dataclass(frozen=True)
class SourcePlan:
    pieces: list[Piece]
    failures: list[BadFile]
    notes: list[str]


def read_series(
    path: str | os.PathLike[str], notes: list[str] | None = None, covariates: bool = False, **options: Any
) -> Iterator[Series]:
    """Every series of a file, folder, glob or URL. The options are the fields of `ReadOptions`.

    With `covariates`, each group's covariates follow its targets.
    """
    settings, notes = ReadOptions(**options), [] if notes is None else notes
    failures: list[BadFile] = []
    # Cutting a table costs a second pass over it, and one process gains nothing from small pieces but memory.
    files = find_files(path, notes, failures, settings)
    jobs = _jobs(files, settings, PIECE_POINTS, 4 * PIECE_POINTS, notes, failures)
    if failures:
        raise failures[0]
    for job, _ in jobs:
        yield from _read(job, settings, notes, covariates, None, {})


def read_table(
    table: pa.Table, name: str, options: ReadOptions, notes: list[str], covariates: bool
) -> Iterator[Series]:
    """The series of a table in memory: the same as if it were a file."""
    container = InMemory(table, name)
    blocks = container.blocks(0)
    with container.file.blamed():
        layout = series_columns(container, blocks, options)
    job = (
        next(_row_jobs([(container, blocks, layout)], "", 1))[0]
        if layout
        else TableJob([(container, blocks)], "")
    )
    return map(with_gaps, job.read(options, notes, covariates))


def plan_source(
    source: str | os.PathLike[str], options: ReadOptions | None = None, piece_points: int = PIECE_POINTS
) -> SourcePlan:
    """Cut large files and gather small ones. A file that cannot be opened is listed in `failures`."""
    options, plan = options or ReadOptions(), SourcePlan([], [], [])
    files = find_files(source, plan.notes, plan.failures, options)
    jobs = _jobs(files, options, piece_points, piece_points, plan.notes, plan.failures)
    files = list(dict.fromkeys(file.stored for job, _ in jobs for file in job.files))
    with ThreadPoolExecutor(PLANNING_THREADS) as pool:
        identity = dict(zip(files, pool.map(File.identity, files), strict=True))
        list(pool.map(File.check_unchanged, [file for file in files if not file.checksum]))
    seen: Counter[str] = Counter()
    for bundle in bundles(jobs, lambda sized: sized[1], piece_points):
        mine = tuple(job for job, _ in bundle)
        content = [
            ([(file.name, identity[file.stored]) for file in job.files], job.describe()) for job in mine
        ]
        key = hashlib.sha256(
            repr((READER_VERSION, options.model_dump(exclude_none=True), content)).encode()
        ).hexdigest()
        urls = {file.name: file.stored.url for job in mine for file in job.files}
        label = next(iter(urls))
        seen[label] += 1
        label += f" piece {seen[label]}" * (seen[label] > 1) + f" and {len(urls) - 1} more" * (len(urls) > 1)
        identities = {file.stored: identity[file.stored] for job in mine for file in job.files}
        points = sum(size for _, size in bundle)
        plan.pieces.append(
            Piece(key[:32], label, tuple(dict.fromkeys(urls.values())), points, mine, options, identities)
        )
    return plan


def read_piece(
    piece: Piece, notes: list[str] | None = None, on_bad_file: OnBadFile = None, covariates: bool = False
) -> Iterator[Series]:
    """The piece's series. With `on_bad_file`, a bad file is reported to it and adds nothing to this piece."""
    for job in piece.jobs:
        yield from _read(
            job, piece.options, [] if notes is None else notes, covariates, on_bad_file, piece.identities
        )


def _read(
    job: ReadJob,
    options: ReadOptions,
    notes: list[str],
    covariates: bool,
    on_bad_file: OnBadFile,
    identities: dict[File, str],
) -> Iterator[Series]:
    """No series is given out until its whole job is read, and its files are found as they were planned."""

    def check(files: Iterable[File]) -> None:
        for file in dict.fromkeys(file.stored for file in files):
            file.check_unchanged(identities.get(file))

    found: Sequence[Series | Gapped] | None = None
    while found is None:
        inferred: list[str] = []
        try:
            found = job.read(options, inferred, covariates)
        except BadFile as error:
            check(job.files)  # a file that changed is not one to skip
            if on_bad_file is None:
                raise
            on_bad_file(error)
            if not isinstance(job, TableJob) or len(job.parts) == 1:
                return
            job = replace(job, parts=[part for part in job.parts if part[0].file.name != error.file])
    check(job.files)
    notes += [note for note in dict.fromkeys(inferred) if note not in notes]
    yield from map(with_gaps, found)
    if getattr(getattr(job, "container", None), "mapped", False):  # its values were views of the file
        check(job.files)


def _open(file: File, options: ReadOptions, limit: int) -> Opened | BadFile:
    try:
        with file.parsing():
            container = open_file(file, options)
            blocks = container.blocks(limit)
        with file.blamed():
            return container, blocks, series_columns(container, blocks, options) if blocks else None
    except BadFile as error:
        return error


def _jobs(
    files: list[File],
    options: ReadOptions,
    limit: int,
    table_limit: int,
    notes: list[str],
    failures: list[BadFile],
) -> list[tuple[ReadJob, int]]:
    folders = defaultdict(list)
    for file in files:
        folders[posixpath.dirname(file.name)].append(file)
    metas = [file for file in files if posixpath.basename(file.name) == "meta.json"]
    raw = {posixpath.dirname(meta.name) for meta in metas}
    stray = [file for file in files if file.suffix == ".bin" and posixpath.dirname(file.name) not in raw]
    failures += [file.fault("a raw array needs its meta.json; give the whole folder") for file in stray]
    files = [file for file in files if file.suffix != ".bin" and posixpath.basename(file.name) != "meta.json"]
    metas = [
        meta
        for meta in metas
        if not files or any(file.suffix == ".bin" for file in folders[posixpath.dirname(meta.name)])
    ]
    with ThreadPoolExecutor(PLANNING_THREADS) as pool:
        results = list(pool.map(lambda file: _open(file, options, limit), files))
    failures += [result for result in results if isinstance(result, BadFile)]
    opened = [result for result in results if not isinstance(result, BadFile)]
    listings = find_listings([one[:2] for one in opened if one[1] and not one[2]], options, notes)
    opened = [one for one in opened if one[0].file not in listings]
    # Writers leave shards without rows, which is no fault where other shards have some.
    filled = any(blocks for _, blocks, _ in opened)
    for container, blocks, _ in opened:
        if not blocks and not (filled and SHARD_FILE.search(posixpath.basename(container.file.name))):
            failures.append(container.file.fault("no series here: the file has no rows of data"))

    shards = defaultdict(list)
    for container, blocks, layout in opened:
        if layout:
            folder, name = posixpath.split(container.file.name)
            shards[posixpath.join(folder, SHARD_FILE.sub("*", name))].append((container, blocks, layout))
    tables = list(
        families(
            [(container, blocks) for container, blocks, layout in opened if blocks and not layout], options
        )
    )
    # An id names its file, or its set of files, unless the source has only one.
    names = Counter([*shards, *(name for name, _ in tables), *(meta.name for meta in metas)])
    alone = names.total() + len(failures) == 1 or (names.total() == 1 and len(opened) > 1)

    def prefix(pattern: str, members: Sequence[Any]) -> str:
        return (
            ""
            if alone
            else f"{members[0][0].file.name if len(members) == 1 or names[pattern] > 1 else pattern}:"
        )

    jobs: list[tuple[ReadJob, int]] = []
    for pattern, members in shards.items():
        jobs += _without_bad_files(
            lambda some, name=pattern: _row_jobs(some, prefix(name, some), limit), members, failures
        )
    for pattern, parts in tables:
        jobs += _without_bad_files(
            lambda some, name=pattern: table_jobs(some, prefix(name, some), options, table_limit),
            parts,
            failures,
        )
    for meta in metas:
        try:
            jobs += raw_jobs(
                meta, folders[posixpath.dirname(meta.name)], "" if alone else f"{meta.name}:", limit
            )
        except BadFile as error:
            failures.append(error)
    return sorted(jobs, key=lambda sized: natural(sized[0].files[0].name))


def _row_jobs(members: list[SeriesFile], prefix: str, limit: int) -> Iterator[tuple[ReadJob, int]]:
    repeats, clash = repeated_ids(members)
    for (container, blocks, layout), numbered in zip(members, repeats, strict=True):
        row, own = 0, f"{container.file.name}:" if clash and len(members) > 1 else prefix
        for bundle in bundles(blocks, lambda block: block.points, limit):
            yield (
                RowsJob(container, bundle, layout, row, own, numbered),
                sum(block.points for block in bundle),
            )
            row += sum(block.rows for block in bundle)


def _without_bad_files(
    plan: Callable[..., Iterator[tuple[ReadJob, int]]], members: list[Any], failures: list[BadFile]
) -> list[tuple[ReadJob, int]]:
    while members:
        try:
            return list(plan(members))
        except BadFile as error:
            failures.append(error)
            members = [member for member in members if member[0].file.name != error.file]
    return []
