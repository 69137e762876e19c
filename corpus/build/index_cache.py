"""Indexes of excluded data, kept between builds in the user's cache folder."""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from corpus.errors import UserError
from corpus.files.folder import Folder

MOST_KEPT = 4  # the most recently used


def _root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kairos", "leak-indexes")


def load(key: str) -> Any:
    """None unless it is there and whole: a damaged index could let a leak pass."""
    path = _root() / f"{key}.pickle"
    with suppress(OSError), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").digest() == path.with_suffix(".sha256").read_bytes():
            path.touch()
            file.seek(0)
            return pickle.load(file)
    return None


def save(key: str, content: Any) -> None:
    folder, path = Folder(_root()), _root() / f"{key}.pickle"
    with suppress(OSError, UserError):  # a read-only home, or a full disk
        with folder.create(path.name) as file:
            pickle.dump(content, file, protocol=5)
        with path.open("rb") as written:
            folder.write(f"{key}.sha256", hashlib.file_digest(written, "sha256").digest())
        for old in sorted(_root().glob("*.pickle"), key=os.path.getmtime)[:-MOST_KEPT]:
            old.unlink()
            old.with_suffix(".sha256").unlink(missing_ok=True)
