"""File formats. Each is a class that opens a file and reads it in blocks: see `blocks.Container`."""

import codecs
import re
from collections.abc import Callable

from corpus.errors import UserError
from corpus.readers.formats.arrow import Arrow
from corpus.readers.formats.blocks import Container
from corpus.readers.formats.csv import Delimited
from corpus.readers.formats.excel import Sheet
from corpus.readers.formats.json import open_json
from corpus.readers.formats.parquet import Parquet
from corpus.readers.formats.tsf import Tsf
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File

Opener = Callable[[File, ReadOptions], Container]

FORMATS: dict[str, Opener] = {
    ".csv": Delimited, ".tsv": Delimited, ".txt": Delimited,
    ".parquet": Parquet, ".pq": Parquet,
    ".arrow": Arrow, ".arrows": Arrow, ".feather": Arrow, ".ipc": Arrow,
    ".jsonl": open_json, ".ndjson": open_json, ".json": open_json,
    ".tsf": Tsf,
}  # fmt: skip
MAGIC: dict[bytes, Opener] = {b"PAR1": Parquet, b"ARROW1": Arrow, b"\xff\xff\xff\xff": Arrow}


def check_head(file: File) -> bytes:
    """The first bytes, unless they show that the file holds no data."""
    if file.size == 0:
        raise UserError("the file is empty")
    head = file.read(0, 64)
    if head.startswith(b"version https://git-lfs"):
        raise UserError("this is a Git LFS pointer, not the data; fetch it with `git lfs pull`")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError("this is an archive or a workbook; give it the ending .zip, .xlsx or .xls")
    return head


def _utf16(head: bytes) -> str | None:
    """Spreadsheets' "Unicode text" begins with a mark, or has a zero after each Latin letter."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-16-le" if re.fullmatch(rb"([^\0]\0)+", head) else None


def open_file(file: File, options: ReadOptions) -> Container:
    if isinstance(file, Sheet):
        return Delimited(file, options.model_copy(update={"sep": ",", "encoding": None}))
    head = check_head(file)
    opener = next(
        (MAGIC[magic] for magic in MAGIC if head.startswith(magic)), FORMATS.get(file.suffix, Delimited)
    )
    if opener is Delimited and not options.encoding and not file.compression:
        options = options.model_copy(update={"encoding": _utf16(head)})
    if opener in (Parquet, Arrow) and file.compression:
        raise UserError("Parquet and Arrow are read in place; decompress the file first")
    return opener(file, options)
