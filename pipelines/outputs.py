"""Result files that appear whole or not at all, and never replace another file unasked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pandas as pd

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.overlap import refuse_overlap
from corpus.files.stores import FIRST_CONTACT, refuse_secrets
from pipelines.cluster import lasting_output

FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@]|[\t\r]")  # a signed number is no formula
READING_NOTES = 30  # more than one table gives; a folder of files can give thousands


def check_output(
    path: str, suffixes: tuple[str, ...], overwrite: bool, source: str | Sequence[str | None] | None = None
) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written.

    `source` is all that the command reads: files, folders, globs or URLs, with None for an absent option.
    """
    refuse_secrets(path)
    lasting_output(path)
    if not path.lower().endswith(suffixes):
        raise UserError(f"{path} must end in {' or '.join(suffixes)}")
    for one in filter(None, [source] if isinstance(source, str) else source or ()):
        refuse_overlap(path, one)
    place = Folder(path, FIRST_CONTACT)
    place.check_creatable()
    kind = place.kind()
    if kind not in (None, "file"):
        raise UserError(f"{path} exists and is not a file")
    if kind and not overwrite:
        raise _taken(path)


@contextmanager
def create(path: str, overwrite: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which appears at the end. A rerun may write what is already there."""
    refuse_secrets(path)
    folder, name = split_path(path)
    folder.remove_drafts()
    try:
        with folder.create(name, overwrite) as file:
            yield file
    except FileExistsError:
        raise _taken(path) from None


def split_path(path: str) -> tuple[Folder, str]:
    above, slash, name = path.rpartition("/")
    return Folder(above + slash or "."), name


def _taken(path: str) -> UserError:
    return UserError(f"{path} already exists: choose another name, or pass --overwrite")


def as_text(cell: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def csv_bytes(table: pd.DataFrame) -> bytes:
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def reading_lines(notes: Iterable[str]) -> list[str]:
    """What the readers inferred, each thing once."""
    lines = [f"read: {note}" for note in dict.fromkeys(notes)]
    more = f"read: and {len(lines) - READING_NOTES:,} more notes; give fewer files at a time to see them"
    return lines[:READING_NOTES] + [more] * (len(lines) > READING_NOTES)


def some(names: Sequence[str], shown: int = 5) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + more
