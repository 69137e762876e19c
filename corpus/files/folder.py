"""A folder, local or on object storage: atomic writes, ranged reads, patience with outages."""

import hashlib
import json
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from corpus.errors import UserError
from corpus.files.scratch import held_file, remove_abandoned, scratch_folder, wait_for_lock
from corpus.files.stores import PATIENCE, is_local, locate, patiently, read_range, refuse_secrets

Answer = TypeVar("Answer")
ByteRange = tuple[str, int, int]  # file name, start, stop

DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")  # a local file while it is written
READS_AT_ONCE = 32


class Claim(NamedTuple):
    """A command's hold on its output: it lasts while `file` in that folder begins with `token`."""

    path: str
    file: str
    token: bytes

    def check(self, patience: float = PATIENCE) -> None:
        folder = Folder(self.path, patience)
        if (folder.read(self.file) or b"").startswith(self.token):
            return
        if folder.local:
            raise UserError(
                f"node {socket.gethostname()} does not share {self.path}, or the folder was removed: "
                "use storage that every node mounts, or an s3:// URL"
            )
        raise UserError(
            f"another run took over {self.path} while this one was cut off, so this one has stopped"
        )

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Have every Folder of this process check the claim before it changes anything below the path."""
        _claims.append(self)
        try:
            yield
        finally:
            _claims.remove(self)


_claims: list[Claim] = []


class Folder:
    """Files by relative name. Pickles as its path and claim: each worker opens its own connections."""

    def __init__(
        self, path: str | os.PathLike[str], patience: float = PATIENCE, claim: Claim | None = None
    ) -> None:
        refuse_secrets(url := os.fspath(path))  # the path is recorded, logged and sent to workers
        self.fs, root = locate(url)
        self.root: str = root.rstrip("/")
        self.local, self._s3 = is_local(self.fs), url.startswith("s3://")
        self.path: str = self.root if self.local else self.fs.unstrip_protocol(self.root)
        if not self.local and "@" in url.partition("://")[2].partition("/")[0]:
            self.path = url.rstrip("/")  # on Azure only the URL names the account
        self.patience, self._claim = patience, claim

    def __reduce__(self) -> tuple[type["Folder"], tuple[str, float, Claim | None]]:
        return Folder, (self.path, self.patience, self.claim)

    @property
    def claim(self) -> Claim | None:
        return self._claim or next((c for c in _claims if f"{self.path}/".startswith(f"{c.path}/")), None)

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        if self._s3:
            return self._read_s3([(name, 0, None)])[0]
        try:
            return self._patiently(lambda: self.fs.cat_file(f"{self.root}/{name}"))
        except FileNotFoundError:
            return None

    def read_versioned(self, name: str) -> tuple[bytes, str | None]:
        """A file's bytes, and its version for `replace_version`. An absent one has neither."""
        if not self._s3:
            data = self.read(name)
            return (b"", None) if data is None else (data, data.hex())
        from corpus.files import s3

        try:
            return self._patiently(lambda: s3.read_versioned(self.fs, f"{self.root}/{name}"))
        except FileNotFoundError:
            return b"", None

    def replace_version(self, name: str, data: bytes, version: str | None) -> None:
        """Write a small remote file, unless it has changed since it had this version. For the lease itself.

        S3 compares and writes in one step. Elsewhere fsspec can do that only for a new file.
        """

        def write() -> None:
            if self._s3:
                from corpus.files import s3

                s3.replace_version(self.fs, f"{self.root}/{name}", data, version)
            elif self.read_versioned(name)[1] == version:
                with suppress(FileExistsError):
                    mode = "create" if version is None else "overwrite"
                    self.fs.pipe_file(f"{self.root}/{name}", data, mode=mode)

        self._upload(write, claimed=False)

    def write(self, name: str, data: bytes) -> None:
        """Readers see the old file or the whole new one, whenever the writer is killed."""
        if self.local:
            with self.create(name) as file:
                file.write(data)
        else:
            self._upload(lambda: self.fs.pipe_file(f"{self.root}/{name}", data))

    def write_json(self, name: str, content: Any) -> None:
        self.write(name, json.dumps(content, indent=2).encode() + b"\n")

    @contextmanager
    def create(self, name: str, overwrite: bool = True) -> Iterator[BinaryIO]:
        """`write` for a stream: the bytes go to a draft, which takes the name once the block has ended well.

        Without `overwrite`, a file of that name with other bytes stays, and FileExistsError is raised.
        """
        target = f"{self.root}/{name}"
        with self._draft(name) as (draft, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            clash = not overwrite and self.exists(name) and not self._holds(name, file)
            if not clash and self.local:
                draft.replace(target)
            elif not clash:
                self._upload(lambda: self.fs.put_file(str(draft), target))
        if clash:
            raise FileExistsError(target)

    @contextmanager
    def _draft(self, name: str) -> Iterator[tuple[Path, BinaryIO]]:
        """A file on the target's disk, since only there a rename is atomic. An upload is atomic by itself."""
        try:
            with ExitStack() as stack:
                if self.local:
                    self._check_claim()
                    Path(f"{self.root}/{name}").parent.mkdir(parents=True, exist_ok=True)
                place = Path(f"{self.root}/") if self.local else stack.enter_context(scratch_folder("upload"))
                yield stack.enter_context(held_file(place, ".{}.draft"))
        except OSError as error:
            if isinstance(error, ConnectionError) or not error.strerror:  # not the disk's
                raise
            cause = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UserError(f"cannot write {self.path}/{name}: {cause}") from error

    def move(self, name: str, to: str) -> None:
        """Give a small file another name. Whenever the writer is killed, one of the two has its bytes."""
        if self.local:
            self._change(lambda: os.replace(f"{self.root}/{name}", f"{self.root}/{to}"))
        elif (data := self.read(name)) is not None:
            self.write(to, data)
            self._change(lambda: self.fs.rm_file(f"{self.root}/{name}"))

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """Processes that change several files of a local folder in this block wait for each other."""
        with ExitStack() as stack:
            if self.local:
                self._check_claim()
                self._patiently(lambda: os.makedirs(f"{self.root}/", exist_ok=True))
                stack.callback(os.close, descriptor := os.open(f"{self.root}/", os.O_RDONLY))
                wait_for_lock(descriptor)
            yield

    def _upload(self, action: Callable[[], object], claimed: bool = True) -> None:
        try:
            self._change(action) if claimed else self._patiently(action)
        except FileNotFoundError as error:  # no such bucket
            raise UserError(f"cannot write to {self.path}: {error}") from error

    def _change(self, action: Callable[[], object]) -> None:
        """The claim is checked before every try, since an outage is just when a lease is lost."""

        def checked() -> None:
            self._check_claim()
            action()

        self._patiently(checked)

    def _check_claim(self) -> None:
        if claim := self.claim:
            claim.check(self.patience)

    def _holds(self, name: str, new: Any) -> bool:
        def same() -> bool:
            new.seek(0)
            with self.fs.open(f"{self.root}/{name}", "rb") as old:
                return len({hashlib.file_digest(file, "sha256").digest() for file in (old, new)}) == 1

        return self._patiently(same)

    def write_in_place(self, name: str, data: bytes) -> None:
        """Not atomic, but a local file keeps its identity, for a reader that follows it as it grows."""

        def rewrite() -> None:
            with open(f"{self.root}/{name}", "r+b") as file:
                file.write(data)
                file.truncate()

        if self.local and self.exists(name):
            self._change(rewrite)
        else:
            self.write(name, data)

    def ensure(self, name: str, data: bytes) -> bool:
        """Write the file unless it holds these bytes already. True if it was written."""
        differs = self.read(name) != data
        if differs:
            self.write(name, data)
        return differs

    def names(self, below: str = "") -> list[str]:
        """The entries directly inside a subfolder; none if it is absent or a file."""
        folder = f"{self.root}/{below}".rstrip("/")
        try:
            entries = self._patiently(lambda: self.fs.ls(folder, detail=False))
        except FileNotFoundError:
            return []
        paths = (entry.rstrip("/") for entry in entries)
        return sorted(path.rpartition("/")[2] for path in paths if path != folder)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._change(lambda: self.fs.rm(f"{self.root}/{name}", recursive=True))

    def remove_drafts(self) -> None:
        """Delete what killed writers left half written. A live writer's draft stays."""
        if self.local:
            remove_abandoned(Path(f"{self.root}/"), DRAFT)

    def check_creatable(self) -> None:
        """Refuse, before any work is done, a new local path that the disk would refuse after it."""
        if self.local and not os.path.exists(self.root or "/"):
            above = next(folder for folder in Path(self.root).parents if os.path.exists(folder))
            if not above.is_dir():
                raise UserError(f"cannot write {self.path}: {above} is a file")
            if not os.access(above, os.W_OK | os.X_OK):
                raise UserError(f"cannot write {self.path}: no permission to write in {above}")

    def exists(self, name: str) -> bool:
        return self.kind(name) is not None

    def kind(self, name: str = "") -> str | None:
        """`file`, `directory`, or None where there is nothing. Without a name, of this folder's own path."""
        try:
            return str(self._patiently(lambda: self.fs.info(f"{self.root}/{name}".rstrip("/")))["type"])
        except FileNotFoundError:
            return None

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Each range's bytes, fetched concurrently; fewer than asked where a file is short or absent."""
        if self.local:
            return self._patiently(lambda: [self._read_local(*byte_range) for byte_range in ranges])
        if self._s3:
            return [data or b"" for data in self._read_s3(ranges)]
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            return list(pool.map(lambda byte_range: self._read_other(*byte_range), ranges))

    def _read_local(self, name: str, start: int, stop: int) -> bytes:
        try:
            file = os.open(f"{self.root}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            return b""
        try:
            return os.pread(file, stop - start, start)
        finally:
            os.close(file)

    def _read_s3(self, ranges: Sequence[tuple[str, int, int | None]]) -> list[bytes | None]:
        from corpus.files import s3  # here, because its clients are slow to import

        bucket, _, prefix = f"{self.root}/".partition("/")
        wanted = [(prefix + name, start, stop) for name, start, stop in ranges]
        return self._patiently(lambda: s3.bucket(self.fs, bucket).read(wanted))

    def _read_other(self, name: str, start: int, stop: int) -> bytes:
        try:
            return self._patiently(lambda: read_range(self.fs, f"{self.root}/{name}", start, stop))
        except FileNotFoundError:
            return b""

    def _patiently(self, action: Callable[[], Answer]) -> Answer:
        return patiently(action, self.path, self.patience)
