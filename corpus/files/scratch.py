"""Temporary folders that a killed process leaves behind only until the next one needs its own.

Each has a lock file beside it, made first and removed last. The kernel ends a lock with its process, so
a lock that can be taken marks a folder that nobody uses.
"""

import fcntl
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK_NAME = re.compile(r"kairos-[a-z]+-[0-9a-f]{32}\.lock")


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    """A new private folder in the system's temporary one. `purpose` is a lower-case word for its name."""
    root = Path(tempfile.gettempdir())
    _remove_abandoned(root)
    while True:
        lock = root / f"kairos-{purpose}-{uuid.uuid4().hex}.lock"
        with lock.open("xb") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if not lock.exists():  # another process took it for abandoned in the moment before it was locked
                continue
            try:
                lock.with_suffix("").mkdir(mode=0o700)
                yield lock.with_suffix("")
            finally:
                _remove(lock)
            return


def _remove_abandoned(root: Path) -> None:
    for lock in (root / name for name in os.listdir(root) if LOCK_NAME.fullmatch(name)):
        with suppress(OSError):  # in use, or just removed
            if lock.lstat().st_uid == os.getuid():
                with lock.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(lock)


def _remove(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
