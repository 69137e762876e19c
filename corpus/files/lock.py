"""One writer at a time per output, and never a folder that something else wrote."""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from corpus.errors import StoreUnreachable, UserError
from corpus.files.folder import Folder

HEARTBEAT = 3.0  # seconds between renewals of a lease on object storage
STALE_AFTER = 5  # missed renewals

Confirm = Callable[[], None]  # raises unless the lock is still held


def refuse_foreign(folder: Folder, marker: str) -> None:
    """An output must be absent, empty, or marked by an earlier run."""
    folder.check_creatable()
    names = [name for name in folder.names() if name != "lost+found"]
    if folder.kind() == "file":
        raise UserError(f"{folder.path} is a file: the output must be a new or empty folder")
    if names and marker not in names:
        raise UserError(
            f"{folder.path} holds other files ({names[0]}) and is left as it is: choose a new or empty folder"
        )


def exclusive(folder: Folder, marker: str) -> AbstractContextManager[Confirm]:
    """Hold the output. The marker file stays afterwards; the lock on it ends with its process."""
    return _file_lock(folder, marker) if folder.local else _lease(folder, marker)


def _busy(folder: Folder) -> UserError:
    return UserError(f"another run is writing {folder.path}: wait for it to end, or choose another output")


@contextmanager
def _file_lock(folder: Folder, marker: str) -> Iterator[Confirm]:
    try:
        Path(folder.root).mkdir(parents=True, exist_ok=True)
        file = Path(folder.root, marker).open("ab")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"cannot write {folder.path}: {error.strerror}") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        yield lambda: None


@contextmanager
def _lease(folder: Folder, marker: str) -> Iterator[Confirm]:
    """The holder rewrites the marker every few seconds; a marker that stands still was left by a kill.

    Object stores differ on conditional writes, so two runs that start together may both begin. They
    write the same bytes under the same names, and only the one that `confirm` lets through publishes.
    """
    if held := folder.read(marker):
        for _ in range(STALE_AFTER):
            time.sleep(HEARTBEAT)
            if (now := folder.read(marker)) != held:
                if now:
                    raise _busy(folder)
                break
    token, finished = uuid.uuid4().hex.encode(), threading.Event()

    def confirm() -> None:
        if not (folder.read(marker) or b"").startswith(token):
            raise _busy(folder)

    def renew() -> None:
        with suppress(UserError, StoreUnreachable):  # the build meets the same outage, or the loss, by itself
            while not finished.wait(HEARTBEAT):
                confirm()
                folder.write(marker, b"%s %d" % (token, time.monotonic_ns()))

    folder.write(marker, token)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        finished.set()
        renewer.join(HEARTBEAT)
        brief = Folder(folder.path, patience=0)  # a lease that cannot be released goes stale
        with suppress(UserError, StoreUnreachable):
            if (brief.read(marker) or b"").startswith(token):
                brief.write(marker, b"")
