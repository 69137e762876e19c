"""Finding a source's files, opening them, and blaming the right one."""

import hashlib
import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from corpus.errors import UserError

FORMATS = {
    ".csv": "csv", ".tsv": "csv", ".txt": "csv", ".parquet": "parquet", ".pq": "parquet",
    ".arrow": "arrow", ".arrows": "arrow", ".feather": "arrow", ".ipc": "arrow",
    ".jsonl": "json", ".ndjson": "json", ".json": "json", ".tsf": "tsf",
}  # fmt: skip
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
# Hidden files, writers' markers, and what `datasets` and GluonTS keep beside the data.
NOT_DATA = re.compile(
    r"(^|/)(\.|~\$|__MACOSX|_(SUCCESS|temporary|metadata|common_metadata|delta_log|started|committed))"
    r"|(^|/)(cache-[^/]*\.arrow|(dataset_infos?|dataset_dict|state|metadata)\.json|(?i:readme|licen[cs]e)[^/]*)$"
)
WILDCARD = re.compile(r"[*?\[]")


class BadFile(UserError):
    """One file cannot be read; the source's other files may be fine."""

    def __init__(self, file: str, cause: str, shown: str, url: str) -> None:
        super().__init__(file, cause, shown, url)
        self.file, self.cause, self.shown, self.url = file, cause, shown, url

    def __str__(self) -> str:
        return f"{self.shown}: {self.cause}"


@dataclass(frozen=True)
class File:
    fs: Any = field(repr=False, compare=False)
    path: str = field(repr=False)
    name: str  # relative to the source
    shown: str  # as messages give it
    size: int
    checksum: str | None = None  # the object store's own

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def url(self) -> str:
        return self.path if self.local else self.fs.unstrip_protocol(self.path)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(posixpath.splitext(self.name)[1].lower())

    @property
    def suffix(self) -> str:
        return posixpath.splitext(posixpath.splitext(self.name)[0] if self.compression else self.name)[
            1
        ].lower()

    def read(self, start: int, stop: int) -> bytes:
        return self.fs.cat_file(self.path, start=start, end=stop)

    def identity(self) -> str:
        """Changes exactly when the content does, wherever the file lies and whatever its dates."""
        if self.checksum:
            return self.checksum
        with self.fs.open(self.path, "rb") as stream:
            digest = hashlib.sha256()
            while block := stream.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def text(self, encoding: str | None = None) -> Iterator[IO[Any]]:
        """The decompressed bytes; as UTF-8 if an encoding is given."""
        with ExitStack() as stack:
            if self.compression == "zstd":
                stream = pa.input_stream(
                    stack.enter_context(self.fs.open(self.path, "rb")), compression="zstd"
                )
            else:
                stream = stack.enter_context(self.fs.open(self.path, "rb", compression=self.compression))
            if encoding:
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield io.BufferedReader(stream, 1 << 20) if isinstance(stream, pa.NativeFile) else stream

    def format(self) -> str:
        if self.size == 0:
            raise UserError("the file is empty")
        head = self.read(0, 64)
        if head.startswith(b"version https://git-lfs"):
            raise UserError("this is a Git LFS pointer, not the data; fetch it with `git lfs pull`")
        if head.startswith(b"PAR1"):
            return "parquet"
        if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            return "arrow"
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise UserError("archives and workbooks are not read; unpack it, or save the sheet as CSV")
        return FORMATS.get(self.suffix, "csv")

    def fault(self, cause: str) -> BadFile:
        return BadFile(self.name, cause, self.shown, self.url)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn whatever a damaged file makes a parser raise into one line that names the file."""
        try:
            yield
        except (BadFile, MemoryError):
            raise
        except UserError as error:
            raise self.fault(str(error)) from error
        except UnicodeError as error:
            raise self.fault("the text is not UTF-8; name its encoding, as in --encoding cp1252") from error
        except Exception as error:
            cause = public(str(error).strip().partition("\n")[0][:200]) or type(error).__name__
            raise self.fault(f"truncated, damaged or unreadable ({cause})") from error


def public(text: str) -> str:
    """The text without the passwords and signed queries of its URLs."""
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"(?<=://)[^/\s]*@", "", text))


def dataset_name(source: str | os.PathLike[str]) -> str:
    """A folder's name, a file's name without its suffixes, or the last folder before a wildcard."""
    text = public(os.fspath(source))
    parts = (text.split("://")[-1] if "://" in text else os.path.abspath(text)).rstrip("/").split("/")
    if not os.path.exists(text):
        parts = parts[: next((i for i, part in enumerate(parts) if WILDCARD.search(part)), None)]
    name = parts[-1] if parts else ""
    for suffixes in (COMPRESSIONS, FORMATS):
        stem, suffix = posixpath.splitext(name)
        name = stem if suffix.lower() in suffixes and not os.path.isdir(text) else name
    return name or "data"


def find_files(source: str | os.PathLike[str], notes: list[str]) -> list[File]:
    """The data files of a file, folder tree, glob or URL, in order of name."""
    shown = public(os.fspath(source))
    try:
        fs, root = fsspec.core.url_to_fs(os.fspath(source))
        fs.invalidate_cache()
        if fs.isfile(root):
            return [_file(fs, root, fs.info(root), posixpath.basename(shown), shown)]
        if WILDCARD.search(root) and not fs.isdir(root):
            found: dict[str, Any] = {}
            for path, info in fs.glob(root, detail=True).items():
                found |= _walk(fs, path) if info["type"] == "directory" else {path: info}
            root, shown = (posixpath.dirname(WILDCARD.split(text)[0]) for text in (root, shown))
        else:
            fs.info(root)  # isfile hides why a store refused
            found = _walk(fs, root)
        names = {path: path.removeprefix(root.rstrip("/") + "/") for path in sorted(found, key=natural)}
        files = [
            _file(fs, path, found[path], name, posixpath.join(shown, name))
            for path, name in names.items()
            if not NOT_DATA.search(name) and not name.endswith("/")
        ]
    except FileNotFoundError as error:
        raise UserError(f"{shown}: no such file or folder") from error
    except Exception as error:
        raise UserError(f"{shown}: cannot be listed ({public(str(error))})") from error
    data = [file for file in files if file.suffix in FORMATS.keys() - {".txt"} or file.suffix == ".bin"]
    data = data or [file for file in files if file.suffix == ".txt"]
    if not data:
        raise UserError(f"{public(os.fspath(source))}: no data files here ({', '.join(FORMATS)})")
    if others := sorted({file.name for file in files} - {file.name for file in data}):
        notes.append(f"files not read: {listed(others)}")
    return data


def natural(name: str) -> tuple[list[str], str]:
    """Sorts part-2 before part-10."""
    return [run.zfill(20) if run.isdecimal() else run for run in re.split(r"(\d+)", name)], name


def listed(names: list[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _walk(fs: Any, folder: str, above: tuple[str, ...] = ()) -> dict[str, Any]:
    found = fs.find(folder, detail=True)
    if isinstance(fs, LocalFileSystem):  # which does not follow links to folders
        above = (*above, os.path.realpath(folder))
        for path in [path for path, info in found.items() if info.get("islink") and os.path.isdir(path)]:
            del found[path]
            if not any((seen + "/").startswith(os.path.realpath(path) + "/") for seen in above):
                found |= _walk(fs, path + "/", above)
    return found


def _file(fs: Any, path: str, info: dict[str, Any], name: str, shown: str) -> File:
    size = os.path.getsize(path) if info.get("islink") and os.path.exists(path) else info["size"]
    checksum = next((info[key] for key in ("ETag", "blob_id", "md5Hash", "etag") if info.get(key)), None)
    return File(fs, path, name, shown, size, checksum)
