"""A source as pieces of about equal size, each of which can be read alone, anywhere."""

import hashlib
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from corpus.errors import UserError
from corpus.readers.formats.arrow import Arrow
from corpus.readers.formats.blocks import Block, Container, bundles
from corpus.readers.formats.csv import Delimited
from corpus.readers.formats.json import JsonLines
from corpus.readers.formats.parquet import Parquet
from corpus.readers.formats.time300b import RawJob, raw_jobs
from corpus.readers.formats.tsf import Tsf
from corpus.readers.layouts.joining import SHARD, families, table_jobs
from corpus.readers.layouts.row_per_series import RowsJob, repeated_ids
from corpus.readers.layouts.row_per_stamp import TableJob
from corpus.readers.layouts.series_columns import Fields, row_fields
from corpus.readers.options import ReadOptions
from corpus.readers.sources import BadFile, File, find_files, natural
from corpus.series import Series

VERSION = 1  # in every key: raise it when the same bytes start to give other series
PIECE_POINTS = 8_000_000
THREADS = 8  # planning waits on storage, not on the processor

TEXT_FORMATS: dict[str, Callable[..., Container]] = {"csv": Delimited, "json": JsonLines, "tsf": Tsf}

Job = RowsJob | TableJob | RawJob
Opened = tuple[Container, Sequence[Block], Fields | None]


@dataclass(frozen=True, eq=False)
class Piece:
    key: str  # changes with the content, the range and the options; not with the location or the dates
    label: str  # unique within the source
    files: tuple[str, ...]  # paths or URLs
    points: int  # an estimate
    jobs: tuple[Job, ...]
    options: ReadOptions


@dataclass(frozen=True)
class SourcePlan:
    pieces: list[Piece]
    failures: list[BadFile]
    notes: list[str]


def read_series(
    path: str | os.PathLike[str], notes: list[str] | None = None, **options: Any
) -> Iterator[Series]:
    """Every series of a file, folder, glob or URL. The options are the fields of `ReadOptions`."""
    settings, notes = ReadOptions(**options), [] if notes is None else notes
    failures: list[BadFile] = []
    jobs = _jobs(find_files(path, notes), settings, PIECE_POINTS, failures)
    if failures:
        raise failures[0]
    for job, _ in jobs:
        yield from _read(job, settings, notes, None)


def plan_source(
    source: str | os.PathLike[str], options: ReadOptions | None = None, piece_points: int = PIECE_POINTS
) -> SourcePlan:
    """Cut large files and gather small ones. A file that cannot be opened is listed in `failures`."""
    options, plan = options or ReadOptions(), SourcePlan([], [], [])
    jobs = _jobs(find_files(source, plan.notes), options, piece_points, plan.failures)
    files = list({file.name: file for job, _ in jobs for file in job.files}.values())
    with ThreadPoolExecutor(THREADS) as pool:
        identity = dict(zip((file.name for file in files), pool.map(File.identity, files), strict=True))
    seen: Counter[str] = Counter()
    for bundle in bundles(jobs, lambda sized: sized[1], piece_points):
        mine = tuple(job for job, _ in bundle)
        content = [([(file.name, identity[file.name]) for file in job.files], job.describe()) for job in mine]
        key = hashlib.sha256(
            repr((VERSION, options.model_dump(exclude_none=True), content)).encode()
        ).hexdigest()
        urls = {file.name: file.url for job in mine for file in job.files}
        label = next(iter(urls))
        seen[label] += 1
        label += f" piece {seen[label]}" * (seen[label] > 1) + f" and {len(urls) - 1} more" * (len(urls) > 1)
        plan.pieces.append(
            Piece(key[:32], label, tuple(urls.values()), sum(size for _, size in bundle), mine, options)
        )
    return plan


def read_piece(
    piece: Piece, notes: list[str] | None = None, on_bad_file: Callable[[BadFile], object] | None = None
) -> Iterator[Series]:
    """The piece's series. With `on_bad_file`, a bad file is reported to it and adds nothing to this piece."""
    for job in piece.jobs:
        yield from _read(job, piece.options, [] if notes is None else notes, on_bad_file)


def _read(
    job: Job, options: ReadOptions, notes: list[str], on_bad_file: Callable[[BadFile], object] | None
) -> list[Series]:
    while True:
        inferred: list[str] = []
        try:
            found = job.read(options, inferred)
        except BadFile as error:
            if on_bad_file is None:
                raise
            on_bad_file(error)
            if not isinstance(job, TableJob) or len(job.parts) == 1:
                return []
            job = replace(job, parts=[part for part in job.parts if part[0].file.name != error.file])
        else:
            notes += [note for note in dict.fromkeys(inferred) if note not in notes]
            return found


def _open(file: File, options: ReadOptions, limit: int) -> Opened | BadFile:
    try:
        with file.blamed():
            container: Container
            if (kind := file.format()) in ("parquet", "arrow"):
                if file.compression:
                    raise UserError(f"{kind.title()} is read in place; decompress the file first")
                container = Parquet(file) if kind == "parquet" else Arrow(file)
            else:
                container = TEXT_FORMATS[kind](file, options)
            blocks = container.blocks(limit)
            return container, blocks, row_fields(container, blocks, options) if blocks else None
    except BadFile as error:
        return error


def _jobs(
    files: list[File], options: ReadOptions, limit: int, failures: list[BadFile]
) -> list[tuple[Job, int]]:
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
    with ThreadPoolExecutor(THREADS) as pool:
        results = list(pool.map(lambda file: _open(file, options, limit), files))
    failures += [result for result in results if isinstance(result, BadFile)]
    opened = [result for result in results if not isinstance(result, BadFile)]
    # Writers leave shards without rows, which is no fault where other shards have some.
    filled = any(blocks for _, blocks, _ in opened)
    for container, blocks, _ in opened:
        if not blocks and not (filled and SHARD.search(posixpath.basename(container.file.name))):
            failures.append(container.file.fault("no series here: the file has no rows of data"))

    shards = defaultdict(list)
    for container, blocks, fields in opened:
        if fields:
            folder, name = posixpath.split(container.file.name)
            shards[posixpath.join(folder, SHARD.sub("*", name))].append((container, blocks, fields))
    tables = list(
        families(
            [(container, blocks) for container, blocks, fields in opened if blocks and not fields], options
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

    jobs: list[tuple[Job, int]] = []
    for pattern, members in shards.items():
        jobs += _without_bad_files(
            lambda some, name=pattern: _row_jobs(some, prefix(name, some), limit), members, failures
        )
    for pattern, parts in tables:
        jobs += _without_bad_files(
            lambda some, name=pattern: table_jobs(some, prefix(name, some), options, limit), parts, failures
        )
    for meta in metas:
        try:
            jobs += raw_jobs(
                meta, folders[posixpath.dirname(meta.name)], "" if alone else f"{meta.name}:", limit
            )
        except BadFile as error:
            failures.append(error)
    return sorted(jobs, key=lambda sized: natural(sized[0].files[0].name))


def _row_jobs(
    members: list[tuple[Container, Sequence[Block], Fields]], prefix: str, limit: int
) -> Iterator[tuple[Job, int]]:
    repeats, clash = repeated_ids(members)
    for (container, blocks, fields), numbered in zip(members, repeats, strict=True):
        row, own = 0, f"{container.file.name}:" if clash and len(members) > 1 else prefix
        for bundle in bundles(blocks, lambda block: block.points, limit):
            yield (
                RowsJob(container, bundle, fields, row, own, numbered),
                sum(block.points for block in bundle),
            )
            row += sum(block.rows for block in bundle)


def _without_bad_files(
    plan: Callable[..., Iterator[tuple[Job, int]]], members: list[Any], failures: list[BadFile]
) -> list[tuple[Job, int]]:
    while members:
        try:
            return list(plan(members))
        except BadFile as error:
            failures.append(error)
            members = [member for member in members if member[0].file.name != error.file]
    return []
