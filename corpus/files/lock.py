"""One writer at a time per output, and never a folder that something else wrote."""

import fcntl
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from corpus.errors import StoreUnreachable, UserError
from corpus.files.folder import Claim, Folder

HEARTBEAT = 3.0  # seconds between renewals of a lease on object storage
STALE_AFTER = 5  # missed renewals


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


def exclusive(folder: Folder, marker: str) -> AbstractContextManager[Claim]:
    """Hold the output. The marker file stays afterwards; the lock on it ends with its process.

    Meanwhile every write below the folder first checks the claim, here and in tasks that are sent it.
    """
    return _file_lock(folder, marker) if folder.local else _lease(folder, marker)


def _busy(folder: Folder) -> UserError:
    return UserError(f"another run is writing {folder.path}: wait for it to end, or choose another output")


@contextmanager
def _file_lock(folder: Folder, marker: str) -> Iterator[Claim]:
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
        # The token has a file of its own, because on some network disks a locked file cannot be read.
        claim = Claim(folder.path, f"{marker}.holder", uuid.uuid4().hex.encode())
        holder = Path(folder.root, claim.file)
        holder.write_bytes(claim.token)
        try:
            with claim.enforced():
                yield claim
        finally:
            holder.unlink(missing_ok=True)


@contextmanager
def _lease(folder: Folder, marker: str) -> Iterator[Claim]:
    """The holder rewrites the marker every few seconds; a marker that stands still was left by a kill.

    Each write of the marker is on the condition that it is as it was last read, so of two runs only one
    takes it, and a holder that was cut off cannot take it back.
    """
    held, version = folder.read_versioned(marker)
    for _ in range(STALE_AFTER):
        if not held:
            break
        time.sleep(HEARTBEAT)
        before, (held, version) = held, folder.read_versioned(marker)
        if held and held != before:
            raise _busy(folder)
    claim, finished = Claim(folder.path, marker, uuid.uuid4().hex.encode()), threading.Event()
    folder.replace_version(marker, claim.token, version)
    # Read back, since a write whose answer was lost is refused when it is tried again.
    if not (folder.read(marker) or b"").startswith(claim.token):
        raise _busy(folder)

    def rewrite(content: bytes) -> None:
        """One try. A renewal has the next heartbeat, and a lease that cannot be released goes stale."""
        brief = Folder(folder.path, patience=0)
        with suppress(UserError, StoreUnreachable):
            now, version = brief.read_versioned(marker)
            if now.startswith(claim.token):
                brief.replace_version(marker, content, version)

    def renew() -> None:
        while not finished.wait(HEARTBEAT):
            rewrite(b"%s %d" % (claim.token, time.monotonic_ns()))

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        with claim.enforced():
            yield claim
    finally:
        finished.set()
        renewer.join(HEARTBEAT)
        rewrite(b"")
