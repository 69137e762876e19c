"""One file of a source: opening it, noticing that it changed, and blaming it for its faults."""

import csv
import hashlib
import io
import json
import lzma
import os
import posixpath
import struct
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
from fsspec.compression import compr
from fsspec.implementations.zip import ZipFileSystem
from python_calamine import CalamineError

from corpus.errors import StoreUnreachable, UserError
from corpus.files import hub
from corpus.files.stores import DISK_OUTAGE, is_local, patiently, read_range, whole_files_only
from corpus.files.urls import causes_hidden, public, reason

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
# What the libraries raise over bytes that are not what their format promises.
DAMAGE = (
    pa.ArrowInvalid, OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, struct.error,
    csv.Error, json.JSONDecodeError, CalamineError,
)  # fmt: skip
PLANNING_THREADS = 8  # planning waits on storage, not on the processor
CLOCK_TICK = 0.02  # seconds within which two writes may give a file the same dates
FIRST_READ, LONGEST_READ = 2**16, 2**23  # bytes; a remote stream's reads grow while they follow one another
NOT_UTF8 = (
    "the text is not UTF-8; name its encoding, as in --encoding cp1252 for Western Europe and the Americas, "
    "cp1250 for Central Europe, cp1251 for Cyrillic, cp932 for Japanese or gbk for Chinese"
)
NOT_AS_NAMED = (
    "the text does not fit that encoding; give --encoding the one that it was saved in, or save it as UTF-8"
)

# A parser may swallow an outage and report damage instead, as zipfile does, so it is noted here by URL.
_outages: dict[str, StoreUnreachable] = {}


class BadFile(UserError):
    """One file cannot be read; the source's other files may be fine."""

    def __init__(self, file: str, cause: str, shown: str, url: str) -> None:
        super().__init__(file, cause, shown, url)
        self.file, self.cause, self.shown, self.url = self.args

    def __str__(self) -> str:
        return f"{self.shown}: {self.cause}"


@dataclass(frozen=True)
class File:
    fs: Any = field(repr=False)
    path: str = field(repr=False)
    name: str  # relative to the source
    shown: str  # as messages give it
    size: int
    checksum: str | None = None  # the object store's own
    version: tuple[Any, ...] = ()  # its size and dates when it was listed
    known_sha256: str | None = None  # where the listing gives it

    @classmethod
    def listed(cls, fs: Any, path: str, info: dict[str, Any], name: str, shown: str) -> "File":
        if is_local(fs) and os.path.exists(path):
            status = os.stat(path)  # of the file that a link leads to
            return cls(
                fs,
                path,
                name,
                shown,
                status.st_size,
                None,
                (status.st_size, status.st_mtime, status.st_ctime),
            )
        checksum = next((info[key] for key in ("ETag", "blob_id", "md5Hash", "etag") if info.get(key)), None)
        if info["size"] is None:
            raise whole_files_only(shown)
        if fs.protocol == "hf" and "blob_id" in info:
            sha256 = info["lfs"] and info["lfs"].sha256
            return cls(hub.Downloads(fs.endpoint), path, name, shown, info["size"], checksum, (), sha256)
        return cls(fs, path, name, shown, info["size"], checksum, (info["size"], checksum))

    @property
    def stored(self) -> "File":
        """The file in the store: this one, or the archive that holds it."""
        return self

    @property
    def mappable(self) -> bool:
        return self.stored is self and is_local(self.fs)

    @property
    def url(self) -> str:
        return self.path if is_local(self.fs) else self.fs.unstrip_protocol(self.path)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(posixpath.splitext(self.name)[1].lower())

    @property
    def suffix(self) -> str:
        return posixpath.splitext(posixpath.splitext(self.name)[0] if self.compression else self.name)[
            1
        ].lower()

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        if is_local(self.fs):
            return patiently(lambda: open(self.path, "rb"), self.url)
        return io.BufferedReader(_Remote(self, read_ahead))

    def read(self, start: int, stop: int) -> bytes:
        """Fewer bytes only where the file ends. A remote failure is never taken for a fault of the file."""
        if is_local(self.fs):
            return patiently(lambda: self.fs.cat_file(self.path, start=start, end=stop), self.url)
        try:
            return patiently(lambda: self._fetch(start, stop), self.url)
        except FileNotFoundError:
            outage = StoreUnreachable(
                f"{self.shown} was listed but is gone: run again once nothing changes it"
            )
        except StoreUnreachable as error:
            outage = error
        _outages[self.url] = outage
        raise outage

    def _fetch(self, start: int, stop: int) -> bytes:
        if (stop := min(stop, self.size)) <= start:
            return b""
        data = read_range(self.fs, self.path, start, stop)
        if len(data) == self.size <= LONGEST_READ:  # a server may ignore the range
            return data[start:stop]
        if len(data) > stop - start:
            raise whole_files_only(self.url)
        if len(data) < stop - start:
            self.check_unchanged()
            raise ConnectionError("the answer was cut short")
        return data

    @contextmanager
    def text(self, encoding: str | None = None) -> Iterator[IO[Any]]:
        """The decompressed bytes; as UTF-8 if an encoding is given."""
        with ExitStack() as stack:
            stream: Any = stack.enter_context(self.open())
            if self.compression == "zstd":
                stream = pa.input_stream(stream, compression="zstd")
            elif self.compression:
                stream = stack.enter_context(compr[self.compression](stream, mode="rb"))
            if encoding:
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield io.BufferedReader(stream, 1 << 20) if isinstance(stream, pa.NativeFile) else stream

    def identity(self) -> str:
        """Changes exactly when the content does, wherever the file lies and whatever its dates."""
        if self.checksum:
            return self.checksum
        if is_local(self.fs):  # so that any later write changes its dates
            time.sleep(min(CLOCK_TICK, max(0, self.version[-1] + CLOCK_TICK - time.time())))
        return self.sha256()

    def sha256(self) -> str:
        if self.known_sha256:
            return self.known_sha256
        with self.parsing(), self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    def check_unchanged(self, identity: str | None = None) -> None:
        """A file with other dates than when it was listed still passes if it has this identity."""
        if isinstance(self.fs, hub.Downloads):  # at one commit
            return
        self.fs.invalidate_cache(self.path)
        try:
            now = File.listed(
                self.fs,
                self.path,
                patiently(lambda: self.fs.info(self.path), self.url),
                self.name,
                self.shown,
            )
        except FileNotFoundError:
            now = None
        if not (now and (now.version == self.version or (identity and now.identity() == identity))):
            raise UserError(
                f"{self.shown} changed while it was being read: run again once nothing writes to it"
                + " and every node sees it" * (now is None)
            )

    def fault(self, cause: str) -> BadFile:
        return BadFile(self.name, cause, self.shown, public(self.stored.url) if self.fs else "")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this file in the user's errors."""
        try:
            yield
        except Exception as error:
            if outage := self.fs and _outages.pop(self.stored.url, None):
                raise outage from None
            if isinstance(error, BadFile) or not isinstance(error, UserError):
                raise
            raise self.fault(str(error)) from error

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Also turn what a parser raises over bad bytes into one line that names the file."""
        with causes_hidden(self.stored.path), self.blamed():
            try:
                yield
            except StoreUnreachable:
                raise
            except UnicodeError as error:
                raise UserError(
                    NOT_UTF8 if getattr(error, "encoding", "") == "utf-8" else NOT_AS_NAMED
                ) from error
            except (pa.ArrowNotImplementedError, NotImplementedError) as error:
                raise UserError(
                    f"it uses a feature that is not supported ({reason(error, self.path)})"
                ) from error
            except DAMAGE as error:
                if getattr(error, "errno", None) in DISK_OUTAGE:
                    raise StoreUnreachable(f"{self.shown}: {reason(error, self.stored.path)}") from error
                raise UserError(f"truncated or damaged ({reason(error, self.stored.path)})") from error


@dataclass(frozen=True, kw_only=True)
class Inner(File):
    """A file within another. Its path is its name there."""

    outer: File

    @property
    def stored(self) -> File:
        return self.outer.stored

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        return archive(self.outer).open(self.path, "rb")

    def read(self, start: int, stop: int) -> bytes:
        with self.open() as stream:
            stream.seek(start)
            return stream.read(stop - start)


@lru_cache(maxsize=8)
def archive(file: File) -> ZipFileSystem:
    zipped = ZipFileSystem(file.open())
    if any(member.flag_bits & 1 for member in zipped.zip.infolist()):
        raise UserError("the archive is encrypted; unpack it first")
    return zipped


class _Remote(io.RawIOBase):
    """A remote file as a stream. Reading its head fetches little, and reading it all takes few requests."""

    def __init__(self, file: File, read_ahead: bool) -> None:
        self.file, self.read_ahead, self.position = file, read_ahead, 0
        self.held, self.held_from, self.run_from = b"", 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, self.file.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        at = self.position - self.held_from
        if not 0 <= at < len(self.held):
            if at != len(self.held):
                self.run_from = self.position
            # A quarter of what was read in a row, which bounds what is fetched in vain.
            ahead = min(max((self.position - self.run_from) // 4, FIRST_READ), LONGEST_READ) * self.read_ahead
            self.held = self.file.read(self.position, self.position + max(len(buffer), ahead))
            self.held_from, at = self.position, 0
        count = min(len(buffer), len(self.held) - at)
        memoryview(buffer).cast("B")[:count] = memoryview(self.held)[at : at + count]
        self.position += count
        return count
