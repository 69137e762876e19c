"""Finding the files of a source, inside archives and workbooks too."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fsspec import AbstractFileSystem

from corpus.errors import UserError
from corpus.files import hub
from corpus.files.stores import FIRST_CONTACT, is_local, locate, patiently
from corpus.files.urls import public
from corpus.readers.formats import FORMATS
from corpus.readers.formats.excel import WORKBOOKS, Sheet, is_workbook, sheets
from corpus.readers.options import ReadOptions, listed
from corpus.readers.source_file import COMPRESSIONS, BadFile, File, Inner, archive

SUFFIXES = (*FORMATS, *WORKBOOKS, ".zip")
# Hidden files, writers' markers, what `datasets` and GluonTS keep beside the data, and prose.
NOT_DATA = re.compile(
    r"(^|/)(\.|~\$|__MACOSX|_(SUCCESS|temporary|metadata|common_metadata|delta_log|started|committed))"
    r"|(^|/)(cache-[^/]*\.arrow|(dataset_infos?|dataset_dict|state|metadata)\.json)$"
    r"|(^|/)(?i:(readme|licen[cs]e)(\.(txt|md|rst))?)$"
)
CORPUS_FILE = re.compile(r"(^|/)catalog/[^/]+-[0-9a-f]{16}\.parquet$")
WILDCARD = re.compile(r"[*?\[]")


def dataset_name(source: str | os.PathLike[str]) -> str:
    """A folder's name, a file's name without its suffixes, or the last folder before a wildcard."""
    text = public(os.fspath(source))
    parts = (text.split("://")[-1] if "://" in text else os.path.abspath(text)).rstrip("/").split("/")
    if not os.path.exists(text):
        parts = parts[: next((i for i, part in enumerate(parts) if WILDCARD.search(part)), None)]
    name = parts[-1] if parts else ""
    for suffixes in (COMPRESSIONS, SUFFIXES):
        stem, suffix = posixpath.splitext(name)
        name = stem if suffix.lower() in suffixes and not os.path.isdir(text) else name
    return name or "data"


def find_files(
    source: str | os.PathLike[str],
    notes: list[str],
    failures: list[BadFile],
    options: ReadOptions | None = None,
) -> list[File]:
    """The data files of a file, folder tree, glob or URL, in order of name."""
    url, shown = os.fspath(source), public(os.fspath(source))
    (fs, root), options = locate(url), options or ReadOptions()
    try:
        if hub.is_repository(url):
            root = patiently(lambda: hub.pinned(fs, root), url, FIRST_CONTACT)
        else:
            fs.invalidate_cache()
        info: dict[str, Any] = {}
        with suppress(FileNotFoundError):  # it may be a glob. isfile would answer False to an outage too
            info = patiently(lambda: fs.info(root), url, FIRST_CONTACT)
        if info.get("type") == "file":
            file = File.listed(fs, root, info, posixpath.basename(shown), shown)
            return list(_unpacked([file], True, options, notes, failures))
        found = patiently(lambda: _list(fs, root), url, FIRST_CONTACT)
    except FileNotFoundError:
        raise UserError(f"{shown}: no such file or folder") from None
    folder = shown
    if WILDCARD.search(root) and not fs.isdir(root):
        root, folder = (posixpath.dirname(WILDCARD.split(text)[0]) for text in (root, shown))
    names = {path: path.removeprefix(root.rstrip("/") + "/") for path in sorted(found, key=natural)}
    for name in filter(CORPUS_FILE.search, names.values()):
        corpus = posixpath.join(folder, CORPUS_FILE.sub("", name)).rstrip("/")
        raise UserError(
            f"{corpus} is a corpus, not a source: give it to `kairos pretrain` or `kairos audit`, read its "
            "series with corpus.Corpus.open(path).series(), or give the files that it was built from"
        )
    files = [
        File.listed(fs, path, found[path], name, posixpath.join(folder, name)) for path, name in names.items()
    ]
    data = list(_unpacked(_data_files(files, notes), False, options, notes, failures))
    if not data and not failures:
        raise UserError(f"{shown}: no data files here ({', '.join(SUFFIXES)})")
    return data


def _list(fs: Any, root: str) -> dict[str, Any]:
    if not WILDCARD.search(root) or fs.isdir(root):
        fs.info(root)  # an absent folder is an error, and a walk would take it for an empty one
        return _walk(fs, root)
    found: dict[str, Any] = {}
    for path, info in fs.glob(root, detail=True).items():
        found |= _walk(fs, path) if info["type"] == "directory" else {path: info}
    return found


def _data_files(files: list[File], notes: list[str]) -> list[File]:
    """Those of a known kind. A .txt file counts only where there is no other."""
    files = [file for file in files if not NOT_DATA.search(file.name) and not file.name.endswith("/")]
    data = [file for file in files if file.suffix in (*SUFFIXES, ".bin") and file.suffix != ".txt"]
    data = data or [file for file in files if file.suffix == ".txt"]
    if others := sorted({file.name for file in files} - {file.name for file in data}):
        notes.append(f"files not read: {listed(others)}")
    return data


def _unpacked(
    files: list[File], alone: bool, options: ReadOptions, notes: list[str], failures: list[BadFile]
) -> Iterator[File]:
    """The files, with each archive replaced by its tables and each workbook by its sheets."""
    for file in files:
        try:
            with file.parsing():
                if is_workbook(file):
                    inner = sheets(file, options, notes)
                elif file.suffix == ".zip":
                    members = _data_files(_members(file), notes)
                    inner = list(_unpacked(members, False, options, notes, failures))
                else:
                    inner = [file]
                if not inner and alone and not failures:
                    raise UserError("no series here: it holds no table of numbers")
                if (
                    options.sheets
                    and alone
                    and not (failures or any(isinstance(one, Sheet) for one in inner))
                ):
                    raise UserError("it is no workbook; leave out --sheet")
        except BadFile as error:
            failures.append(error)
        else:
            notes += [] if inner else [f"no table of numbers in {file.name}"]
            yield from inner


def _members(file: File) -> list[File]:
    if isinstance(file, Inner) and isinstance(file.outer, Inner):  # an archive can even hold itself
        raise UserError("archives are opened two deep, and this is the third; unpack it first")
    found = archive(file).find("", detail=True)
    return [
        Inner(file.fs, path, f"{file.name}/{path}", f"{file.shown}/{path}", found[path]["size"], outer=file)
        for path in sorted(found, key=natural)
    ]


def natural(name: str) -> tuple[list[str], str]:
    """Sorts part-2 before part-10."""
    return [run.zfill(20) if run.isdecimal() else run for run in re.split(r"(\d+)", name)], name


def _walk(fs: Any, folder: str, above: tuple[str, ...] = ()) -> dict[str, Any]:
    # Left to itself, fsspec's own walk passes over a folder that it fails to list.
    walks = not is_local(fs) and (
        "http" in fs.protocol or (not fs.async_impl and type(fs).find is AbstractFileSystem.find)
    )
    found = fs.find(folder, detail=True, **({"on_error": "raise"} if walks else {}))
    if is_local(fs):  # which does not follow links to folders
        above = (*above, os.path.realpath(folder))
        for path in [path for path, info in found.items() if info.get("islink") and os.path.isdir(path)]:
            del found[path]
            if not any((seen + "/").startswith(os.path.realpath(path) + "/") for seen in above):
                found |= _walk(fs, path + "/", above)
    return found
