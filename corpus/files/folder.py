"""A corpus's folder, local or on object storage: atomic writes, ranged reads, patience with outages."""

import os
import re
import time
import uuid
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import tensorstore as ts
from fsspec.implementations.local import LocalFileSystem

from corpus.errors import UserError

T = TypeVar("T")
ByteRange = tuple[str, int, int]  # file name, start, stop

PATIENCE = 180.0  # seconds for which a failing store is tried again
FIRST_CONTACT = 10.0  # a store that has never answered is more likely mistyped than down


def public(text: str) -> str:
    """The text with the user, password and query string of every URL in it removed."""
    text = re.sub(r"(?<=://)[^/\s@]*(:[^\s@]*)?@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s=]+=\S*", r"\1", text)


def s3_settings() -> tuple[str | None, str | None]:
    """Endpoint and region. Both S3 clients get them from here, and find the keys by themselves."""
    get = os.environ.get
    return get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL"), get("AWS_REGION") or get(
        "AWS_DEFAULT_REGION"
    )


class Folder:
    """Files by relative name. Pickles as its path, so each worker opens its own connections."""

    def __init__(self, path: str | os.PathLike[str], patience: float = PATIENCE) -> None:
        url, options = os.fspath(path), dict[str, Any]()
        if public(url) != url:
            raise UserError(f"{public(url)}: give credentials in the environment, not in the corpus's URL")
        self._s3 = url.startswith("s3://")
        if self._s3:
            endpoint, region = s3_settings()
            options = {"endpoint_url": endpoint, "client_kwargs": {"region_name": region}}
            options |= {"use_listings_cache": False, "config_kwargs": {"retries": {"max_attempts": 1}}}
        self.fs, root = fsspec.core.url_to_fs(url, **options)
        self.root: str = root.rstrip("/")
        self.local = isinstance(self.fs, LocalFileSystem)
        self.path: str = self.root if self.local else self.fs.unstrip_protocol(self.root)
        self.patience = patience

    def __reduce__(self) -> tuple[type["Folder"], tuple[str, float]]:
        return Folder, (self.path, self.patience)

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        try:
            return self._patiently(lambda: self.fs.cat_file(f"{self.root}/{name}"))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        """Readers see the old file or the whole new one, whenever the writer is killed."""
        target = f"{self.root}/{name}"
        if not self.local:
            try:
                self._patiently(lambda: self.fs.pipe_file(target, data))
            except FileNotFoundError as error:  # no such bucket
                raise UserError(f"cannot write to {self.path}: {error}") from error
            return
        draft = Path(f"{self.root}/.{uuid.uuid4().hex}.draft")
        try:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise UserError(f"cannot write {target}: {error.strerror}") from error

    def ensure(self, name: str, data: bytes) -> bool:
        """Write the file unless it holds these bytes already. True if it was written."""
        differs = self.read(name) != data
        if differs:
            self.write(name, data)
        return differs

    def names(self, below: str = "") -> list[str]:
        """The entries directly inside a subfolder."""
        folder = f"{self.root}/{below}".rstrip("/")
        try:
            entries = self._patiently(lambda: self.fs.ls(folder, detail=False))
        except FileNotFoundError:
            return []
        return sorted(entry.rstrip("/").rpartition("/")[2] for entry in entries if entry != f"{folder}/")

    def remove(self, name: str) -> None:
        try:
            self._patiently(lambda: self.fs.rm(f"{self.root}/{name}", recursive=True))
        except FileNotFoundError:
            return

    def remove_drafts(self) -> None:
        """Delete what killed writers left half written."""
        for name in self.names():
            if re.fullmatch(r"\.[0-9a-f]{32}\.draft", name):
                self.remove(name)

    def is_file(self) -> bool:
        return self._patiently(lambda: self.fs.isfile(self.root))

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Each range's bytes, fetched concurrently; fewer than asked where a file is short or absent."""
        if self.local:
            return [self._read_local(*byte_range) for byte_range in ranges]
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
    def _kvstore(self) -> ts.KvStore:
        """TensorStore's S3 client, for the training stream: a request costs a fraction of s3fs's CPU."""
        bucket, _, prefix = self.root.partition("/")
        endpoint, region = s3_settings()
        spec = {"driver": "s3", "bucket": bucket, "path": f"{prefix}/" if prefix else ""}
        spec |= {key: value for key, value in (("endpoint", endpoint), ("aws_region", region)) if value}
        context = {
            "s3_request_concurrency": {"limit": 64},
            "s3_request_retries": {"max_retries": 3, "initial_delay": "0.1s", "max_delay": "1s"},
        }
        return ts.KvStore.open(spec, context=ts.Context(context)).result()

    def _patiently(self, action: Callable[[], T]) -> T:
        """Try a remote operation again, with growing pauses, until the patience runs out."""
        if self.local:
            return action()
        deadline, pause = time.monotonic() + self.patience, 0.25
        while True:
            try:
                return action()
            except FileNotFoundError:
                raise
            except Exception as error:  # each client library has its own error types
                refused = isinstance(error, PermissionError) or re.search(
                    "PERMISSION_DENIED|Unable to locate credentials", str(error)
                )
                if refused or time.monotonic() + pause > deadline:
                    cause = public(str(error).partition(" [")[0])
                    raise UserError(f"cannot reach {self.path}: {cause}") from error
                time.sleep(pause)
                pause = min(2 * pause, 8.0)
