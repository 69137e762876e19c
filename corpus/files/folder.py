"""A folder, local or on object storage: atomic writes, ranged reads, patience with outages."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from corpus.errors import UserError
from corpus.files.scratch import scratch_folder
from corpus.files.stores import PATIENCE, is_local, locate, patiently, refuse_secrets, s3_settings

Answer = TypeVar("Answer")
ByteRange = tuple[str, int, int]  # file name, start, stop

DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")  # a local file while it is written


class Folder:
    """Files by relative name. Pickles as its path, so each worker opens its own connections."""

    def __init__(self, path: str | os.PathLike[str], patience: float = PATIENCE) -> None:
        refuse_secrets(url := os.fspath(path))  # the path is recorded, logged and sent to workers
        self.fs, root = locate(url)
        self.root: str = root.rstrip("/")
        self.local, self._s3 = is_local(self.fs), url.startswith("s3://")
        self.path: str = self.root if self.local else self.fs.unstrip_protocol(self.root)
        self.patience = patience

    def __reduce__(self) -> tuple[type["Folder"], tuple[str, float]]:
        return Folder, (self.path, self.patience)

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        try:
            return self._patiently(lambda: self.fs.cat_file(f"{self.root}/{name}"))
        except FileNotFoundError:
            return None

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
        with self._draft(name) as draft:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            clash = not overwrite and self.exists(name) and not self._holds(name, draft)
            if not clash and self.local:
                draft.replace(target)
            elif not clash:
                self._upload(lambda: self.fs.put_file(str(draft), target))
        if clash:
            raise FileExistsError(target)

    @contextmanager
    def _draft(self, name: str) -> Iterator[Path]:
        """A path on the target's disk, since only there a rename is atomic. An upload is atomic by itself."""
        draft = Path(f"{self.root}/.{uuid.uuid4().hex}.draft")
        try:
            if self.local:
                Path(f"{self.root}/{name}").parent.mkdir(parents=True, exist_ok=True)
                yield draft
            else:
                with scratch_folder("upload") as scratch:
                    yield scratch / draft.name
        except OSError as error:
            if isinstance(error, ConnectionError) or not error.strerror:  # not the disk's
                raise
            cause = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UserError(f"cannot write {self.path}/{name}: {cause}") from error
        finally:
            if self.local and os.path.exists(draft):
                draft.unlink()

    def _upload(self, action: Callable[[], object]) -> None:
        try:
            self._patiently(action)
        except FileNotFoundError as error:  # no such bucket
            raise UserError(f"cannot write to {self.path}: {error}") from error

    def _holds(self, name: str, draft: Path) -> bool:
        def same() -> bool:
            with self.fs.open(f"{self.root}/{name}", "rb") as old, draft.open("rb") as new:
                return len({hashlib.file_digest(file, "sha256").digest() for file in (old, new)}) == 1

        return self._patiently(same)

    def write_in_place(self, name: str, data: bytes) -> None:
        """Not atomic, but a local file keeps its identity, for a reader that follows it as it grows."""

        def rewrite() -> None:
            with open(f"{self.root}/{name}", "r+b") as file:
                file.write(data)
                file.truncate()

        if self.local and self.exists(name):
            self._patiently(rewrite)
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
            self._patiently(lambda: self.fs.rm(f"{self.root}/{name}", recursive=True))

    def remove_drafts(self) -> None:
        """Delete what killed writers left half written. Only for a caller that is the folder's one writer."""
        for name in filter(DRAFT.fullmatch, self.names() if self.local else ()):
            self.remove(name)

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
            return self._patiently(lambda: self._read_s3(ranges))
        return [self._read_other(*byte_range) for byte_range in ranges]

    def _read_local(self, name: str, start: int, stop: int) -> bytes:
        try:
            file = os.open(f"{self.root}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            return b""
        try:
            return os.pread(file, stop - start, start)
        finally:
            os.close(file)

    def _read_s3(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        pending = [self._kvstore.read(name, byte_range=slice(start, stop)) for name, start, stop in ranges]
        found = []
        for request in pending:
            try:
                found.append(request.result().value)
            except (ValueError, IndexError) as error:
                if not str(error).startswith("OUT_OF_RANGE"):
                    raise
                found.append(b"")
        return found

    def _read_other(self, name: str, start: int, stop: int) -> bytes:
        try:
            return self._patiently(lambda: self.fs.cat_file(f"{self.root}/{name}", start, stop))
        except FileNotFoundError:
            return b""

    @cached_property
    def _kvstore(self) -> Any:
        """TensorStore's S3 client, for the training stream: a request costs a fraction of s3fs's CPU."""
        import tensorstore as ts  # here, because a forecast needs folders but not this

        bucket, _, prefix = self.root.partition("/")
        endpoint, region = s3_settings()
        spec = {"driver": "s3", "bucket": bucket, "path": f"{prefix}/" if prefix else ""}
        spec |= {key: value for key, value in (("endpoint", endpoint), ("aws_region", region)) if value}
        context = {
            "s3_request_concurrency": {"limit": 64},
            "s3_request_retries": {"max_retries": 3, "initial_delay": "0.1s", "max_delay": "1s"},
        }
        return ts.KvStore.open(spec, context=ts.Context(context)).result()

    def _patiently(self, action: Callable[[], Answer]) -> Answer:
        return patiently(action, self.path, self.patience)
