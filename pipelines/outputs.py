"""Result files that appear whole or not at all, and never replace another file unasked."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import BinaryIO

import fsspec
import pandas as pd

from corpus.errors import UserError
from corpus.files.folder import public
from pipelines.cluster import lasting_output

FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@]|[\t\r]")  # a signed number is no formula


def check_output(path: str, suffixes: tuple[str, ...], overwrite: bool, source: str | None = None) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if public(path) != path:
        raise UserError(f"{public(path)}: give credentials in the environment, not in the URL")
    filesystem, target = fsspec.url_to_fs(lasting_output(path))
    if not target.lower().endswith(suffixes):
        raise UserError(f"{path} must end in {' or '.join(suffixes)}")
    if not filesystem.exists(target):
        return
    if source is not None:
        read = fsspec.url_to_fs(source if "://" in source else os.path.realpath(source))[1].rstrip("/")
        if target == read or fnmatchcase(target, read) or fnmatchcase(target, f"{read}/*"):
            raise UserError(f"{path} is the input, or in it: choose another name for the output")
    if not filesystem.isfile(target):
        raise UserError(f"{path} exists and is not a file")
    if not overwrite:
        raise UserError(f"{path} already exists: choose another name, or pass --overwrite")


@contextmanager
def create(path: str, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path` and move into place at the end, so that a failure leaves it as it was."""
    filesystem, target = fsspec.url_to_fs(path)
    folder = target.rpartition("/")[0]
    partial = f"{folder}/.{uuid.uuid4().hex}.partial"
    filesystem.makedirs(folder, exist_ok=True)
    try:
        with filesystem.open(partial, "wb") as file:
            yield file
        if not overwrite and filesystem.exists(target) and not _same(filesystem, partial, target):
            raise UserError(f"{path} already exists: choose another name, or pass --overwrite")
        filesystem.mv(partial, target)
    finally:
        if filesystem.exists(partial):
            filesystem.rm_file(partial)


def _same(filesystem: fsspec.AbstractFileSystem, *paths: str) -> bool:
    """A rerun that writes what is already there loses nothing."""
    digests = set()
    for path in paths:
        with filesystem.open(path, "rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").digest())
    return len(digests) == 1


def as_text(cell: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def csv_bytes(table: pd.DataFrame) -> bytes:
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def some(names: Sequence[str], shown: int = 5) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + more
