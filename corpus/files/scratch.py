"""Temporary files and folders that a killed process leaves behind only until the next one needs its own.

A file is locked by the process that uses it, and a folder has such a file beside it, made first and removed
last. The kernel ends a lock with its process, so a lock that can be taken marks something that nobody uses.
"""

import fcntl
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

LOCK_NAME = re.compile(r"kairos-[a-z]+-[0-9a-f]{32}\.lock")


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    """A new private folder in the system's temporary one. `purpose` is a lower-case word for its name."""
    root = Path(tempfile.gettempdir())
    remove_abandoned(root, LOCK_NAME, _remove_folder)
    with held_file(root, f"kairos-{purpose}-{{}}.lock") as (lock, _):
        try:
            lock.with_suffix("").mkdir(mode=0o700)
            yield lock.with_suffix("")
        finally:
            _remove_folder(lock)


@contextmanager
def held_file(folder: Path, name: str) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, open and locked, which is removed afterwards. Random digits fill the `{}` in its name."""
    while True:
        path = folder / name.format(uuid.uuid4().hex)
        with path.open("x+b") as file:
            try:
                wait_for_lock(file.fileno())
                if path.exists():  # unless it was taken for abandoned in the moment before it was locked
                    yield path, file
                    return
            finally:
                path.unlink(missing_ok=True)


def wait_for_lock(descriptor: int) -> None:
    with suppress(OSError):  # some network disks have no locks. Nothing there is ever taken for abandoned
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def remove_abandoned(
    folder: Path, names: re.Pattern[str], remove: Callable[[Path], None] = Path.unlink
) -> None:
    """Of this user's held files with such names, those whose process has ended."""
    for path in (path for path in folder.glob("*") if names.fullmatch(path.name)):
        with suppress(OSError):  # in use, or just removed
            if path.lstat().st_uid == os.getuid():
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(path)


def _remove_folder(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
