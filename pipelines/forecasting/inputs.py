"""What a forecast reads: the pieces of the history, and the table of the future. Needs no torch."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from corpus.readers import PIECE_POINTS, BadFile, Piece, ReadOptions, SourcePlan, plan_source, read_piece
from corpus.readers.future import Future
from corpus.readers.layouts.row_per_stamp import BadId
from corpus.series import Series

Skipped = tuple[str, str]  # a series' id or a file's name, and the reason
# Of a piece's table. Each costs another reading of it, and more are likelier a wrong option than bad ids.
MOST_BAD_IDS = 20


class Source(NamedTuple):
    """A piece of the history."""

    number: int
    piece: Piece
    separate: frozenset[str]  # its files that hold whole series, and no other piece's

    def read(self, covariates: bool, notes: list[str], skip: Callable[[Skipped], None]) -> Iterator[Series]:
        for job in self.piece.jobs:
            for bad_ids in range(MOST_BAD_IDS + 1):
                try:
                    yield from read_piece(replace(self.piece, jobs=(job,)), notes, covariates=covariates)
                except BadFile as error:
                    if isinstance(error, BadId) and bad_ids < MOST_BAD_IDS:
                        skip((error.item_id, str(error)))
                        job = error.rest
                        continue
                    if error.file not in self.separate:
                        raise
                    skip((error.file, str(error)))
                break


class Inputs(NamedTuple):
    sources: list[Source]
    future: Future | None
    notes: list[str]
    skipped: list[Skipped]


def plan_inputs(file: str, future_file: str | None, options: ReadOptions) -> Inputs:
    """A bad file may be skipped only among others, and not from a table: its series would lack a stretch."""
    future = Future.read(future_file, options) if future_file else None
    plan = plan_source(
        file, options.model_copy(update={"future_columns": future and future.known}), PIECE_POINTS
    )
    jobs = [job for piece in plan.pieces for job in piece.jobs]
    if plan.failures and (not jobs or any(len(job.files) > 1 for job in jobs)):
        raise plan.failures[0]
    return Inputs(_sources(plan), future, plan.notes, [(error.file, str(error)) for error in plan.failures])


def _sources(plan: SourcePlan) -> list[Source]:
    readers = Counter(file.name for piece in plan.pieces for job in piece.jobs for file in job.files)

    def separate(piece: Piece) -> frozenset[str]:
        alone = (job.files[0].name for job in piece.jobs if len(job.files) == 1)
        return frozenset(name for name in alone if readers[name] == 1 < len(readers))

    return [Source(number, piece, separate(piece)) for number, piece in enumerate(plan.pieces)]
