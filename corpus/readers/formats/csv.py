"""CSV and its relatives, as blocks.

A column is parsed as numbers or stamps only where that cannot lose anything. What other cells mean is
decided later, on whole columns.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from corpus.errors import UserError
from corpus.readers.cells import blanked, cast
from corpus.readers.formats.blocks import Block, byte_ranges, too_long
from corpus.readers.formats.csv_head import distinct_names, find_header, separator
from corpus.readers.layouts.names import DATE_NAME, ID_NAME, IDENTIFIER_NAME
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File
from corpus.readers.time.parsing import is_clock, is_stamp

LONGEST_ROW = 32 << 20  # bytes
MOST_COLUMNS = 1_000_000
HEAD_LINES, FEWEST_HEAD_LINES = 200, 6
BLOCK_BYTES = 8 << 20
BLOCK_ROWS = 500  # at least, up to eight times the bytes: each column costs some microseconds in each block
KEY_COLUMNS = 10  # in so many leading columns whole numbers stay text, since 01 and 1 may be two ids
COMMON_GAPS = ["", "NA", "NaN", "null"]  # any other word sends its block the slower way
LABELS = pa.dictionary(pa.int32(), pa.string())
PLAIN_NUMBERS = re.compile(r"(?:(?:-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|NA|NaN|null|)\n)*+")
ISO_STAMPS = r"(?:\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?%s)%s\n)++"


class Delimited:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        with file.text(options.encoding) as stream:
            head = next(self.chunks(stream, 1 << 16, FEWEST_HEAD_LINES), b"")
        if b"\0" in head:
            raise UserError("this is not a text table; if it is UTF-16, pass --encoding utf-16")
        raw = head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)[:HEAD_LINES]
        lines = [line.decode() for line in raw]
        self.sep = options.sep or separator(lines)
        if max((line.count(self.sep) for line in lines), default=0) >= MOST_COLUMNS:
            raise UserError(f"a row has more than the limit of {MOST_COLUMNS:,} cells")
        reader = self.reader(lines)
        rows, ends = [], []
        for row in reader:
            if any(cells := list(map(str.strip, row))) and not re.match(r"sep=.?$", self.sep.join(row[:3])):
                rows.append(cells)
                ends.append(reader.line_num)
        if not rows:
            raise UserError("the file is empty")
        self.commented = rows[0][0].startswith("#")
        header, first = find_header(rows, options)
        self.commented &= first > 1
        self.width = max(Counter(map(len, rows[first:] or rows)).most_common(1)[0][0], len(header))
        self.header = header + [""] * (self.width - len(header))
        # As written, to find it again where exports were pasted together. A row of numbers could be data.
        written = [
            raw[end - 1].rstrip()
            for end, row in zip(ends[:first], rows, strict=False)
            if row == header[-len(row) :]
        ]
        self.header_line = b"" if all(map(is_number, filter(None, header))) else b"".join(written[:1])
        # Semicolons come with decimal commas, so 1.234 is in doubt there.
        self.semicolons = self.sep == ";" and self.width > 1
        # In a single column an empty line is an empty cell, unless every second line is empty.
        self.blank_cells = self.width == 1 and 2 * len(rows) > len(lines) + 1
        self.first = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
        self.first += sum(map(len, raw[: ends[first - 1]])) if first else 0
        names = distinct_names(self.header)
        self.schema = pa.schema(zip(names, self.types(names, rows[first:]), strict=True))

    def types(self, names: list[str], rows: list[list[str]]) -> Iterator[pa.DataType]:
        options = self.options
        keys = {
            name.lower() for name in (*(options.id_columns or ()), *(options.time_column or "").split("+"))
        }
        rows = [row for row in rows if len(row) == self.width and not row[0].startswith("#")]
        columns = ["\n".join(cells) + "\n" for cells in zip_longest(*rows, [""] * self.width)]
        in_doubt = self.semicolons or any("," in text and re.search(r"\d,\d", text) for text in columns)
        for index, (name, text) in enumerate(zip(names, columns, strict=True)):
            text, is_key = (
                text.removesuffix("\n"),
                bool(keys) and (name.lower() in keys or f"#{index}" in keys),
            )
            if PLAIN_NUMBERS.fullmatch(text):
                whole = "." not in text and (index < KEY_COLUMNS or DATE_NAME.fullmatch(name))
                doubtful = in_doubt and not re.search(r"\.(\d{1,2}|\d{4,})\n", text)
                is_key = (
                    is_key or ID_NAME.fullmatch(name) is not None or IDENTIFIER_NAME.search(name) is not None
                )
                yield pa.string() if whole or doubtful or is_key or options.decimal == "," else pa.float64()
            elif options.date_format or ID_NAME.fullmatch(name) or name in (options.id_columns or ()):
                yield LABELS
            elif re.fullmatch(ISO_STAMPS % ("", "?"), text):
                yield pa.timestamp("us")
            elif re.fullmatch(ISO_STAMPS % ("Z", ""), text):
                yield pa.timestamp("us", "UTC")
            else:
                yield (
                    pa.string()
                    if any(
                        is_number(cell) or is_stamp(cell) or is_clock(cell) for cell in text.split("\n")[:5]
                    )
                    else LABELS
                )

    def reader(self, lines: list[str] | io.StringIO) -> Any:
        csv.field_size_limit(LONGEST_ROW)
        return csv.reader(lines, delimiter=self.sep, skipinitialspace=True)

    def chunks(self, stream: IO[bytes], size: int, rows: int) -> Iterator[bytes]:
        """Runs of whole rows: about `size` bytes, or more until they hold `rows`."""
        data = b""
        while more := stream.read(max(size, len(data))):
            data += more
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if len(data) - end > LONGEST_ROW:
                raise too_long(LONGEST_ROW)
            if not end or (len(data) < 8 * BLOCK_BYTES and _count_rows(data) < rows):
                continue
            # Cut outside quotes. A lone quote, as in 12", is given up on after a thousand lines.
            if b'"' in data:
                cut, quotes = end, _count(data[:end], b'"')
                for _ in range(1000):
                    if quotes % 2 == 0 or not cut:
                        end = cut
                        break
                    cut, later = data.rfind(b"\n", 0, cut - 1) + 1, cut
                    quotes -= data.count(b'"', cut, later)
            if end:
                yield data[:end]
                data = data[end:]
        if data:
            yield data

    def blocks(self, points: int) -> list[Block]:
        blocks, start = [], self.first
        with self.file.text(self.options.encoding) as stream:
            stream.read(start)
            size = min(2 * points, BLOCK_BYTES)
            for data in self.chunks(stream, size, BLOCK_ROWS if size == BLOCK_BYTES else 1):
                rows = max(1, _count_rows(data))
                blocks.append(Block(start, start + len(data), rows, rows * self.width))
                start += len(data)
        return blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        with self.file.text(self.options.encoding) as stream:
            for block, data in byte_ranges(stream, blocks):
                yield block, self.parse(data, columns)

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.Table:
        """By the quickest way that takes the block: typed, as text, or row by row."""
        names, table = self.schema.names, None
        spaced = self.sep == " " or (b'"' in data and f'{self.sep} "'.encode() in data)
        interrupted = (self.commented and b"#" in data) or (self.header_line and self.header_line in data)
        if not spaced and not interrupted:
            narrow, kept = self.narrowed(data, columns)
            with suppress(pa.ArrowInvalid):
                return self.parse_evenly(narrow, kept, columns, self.schema)
            with suppress(pa.ArrowInvalid):
                table = self.parse_evenly(narrow, kept, columns, dict.fromkeys(names, pa.string()))
        if table is None:
            cells = dict(
                zip(
                    names, zip_longest(*self.uneven_rows(data), [""] * self.width, fillvalue=""), strict=False
                )
            )
            table = pa.table({name: pa.array(cells[name][:-1], pa.string()) for name in columns})
        return pa.table({name: self.typed(name, table[name].combine_chunks()) for name in columns})

    def typed(self, name: str, cells: pa.Array) -> pa.Array:
        if (kind := self.schema.field(name).type) in (pa.string(), LABELS):
            return cells.cast(kind)
        return cast(cells, kind) or cast(blanked(cells, self.options), kind) or cells

    def parse_evenly(self, data: bytes, names: list[str], columns: Sequence[str], types: Any) -> pa.Table:
        return pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(
                delimiter=self.sep, newlines_in_values=True, ignore_empty_lines=not self.blank_cells
            ),
            pa.csv.ConvertOptions(column_types=types, include_columns=columns, null_values=COMMON_GAPS),
        )

    def narrowed(self, data: bytes, columns: Sequence[str]) -> tuple[bytes, list[str]]:
        """The rows without the long runs of columns that are not wanted, and the names that are left.

        Finding separators is ten times as fast as parsing, and a piece of a wide file needs few columns.
        """
        names, wanted = self.schema.names, set(columns)
        if self.width < 200 or 2 * len(wanted) > self.width or b'"' in data:
            return data, names
        text = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero((text == ord(self.sep)) | (text == ord("\n"))) + 1
        if (
            not len(ends)
            or len(ends) % self.width
            or not (text[ends[self.width - 1 :: self.width] - 1] == ord("\n")).all()
        ):
            return data, names
        if ends[-1] != len(data) or _count_rows(data) * self.width != len(ends):
            return data, names
        kept = np.array([name in wanted for name in names[:-1]] + [True])  # the last cell ends the line
        runs = np.flatnonzero(np.diff(kept, prepend=False, append=False))
        cuts = np.r_[0, ends][np.arange(0, len(ends), self.width)[:, None] + runs].reshape(-1, 2).tolist()
        return b"".join(data[low:high] for low, high in cuts), [
            name for name, keep in zip(names, kept, strict=True) if keep
        ]

    def uneven_rows(self, data: bytes) -> Iterator[list[str]]:
        """The rows, without comments and repeated headers. Short ones are left short."""
        header = [cell for cell in self.header if cell]
        text = io.StringIO(data.decode().replace("\ufeff", ""), newline=None)
        rows = [row or [""] for row in self.reader(text) if row or self.blank_cells]
        last = rows[-1] if rows else []
        if (
            data[-1:] not in b"\r\n"
            and len(last) < self.width
            and any(map(is_stamp, last))
            and all(len(row) >= self.width for row in rows[:-1])
        ):
            raise UserError(f"truncated: the file ends inside the row {self.sep.join(last)[:60]!r}")
        for row in rows:
            if row[0].startswith("#") and (self.commented or len(row) != self.width):
                continue
            if self.header_line and [cell.strip() for cell in row if cell.strip()] == header:
                continue
            if len(row) > self.width and any(cell.strip() for cell in row[self.width :]):
                if any(is_number(cell.strip()) or is_stamp(cell.strip()) for cell in row):
                    raise UserError(
                        f"the row {self.sep.join(row)[:60]!r} has {len(row)} cells, not {self.width}; "
                        "quote the cells that hold the separator, or pass --sep"
                    )
                row = [self.sep.join(row)]  # a remark
            yield row[: self.width]


def _count(data: bytes, byte: bytes) -> int:
    return int(
        np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte))
    )  # ten times as fast as bytes.count


def _count_rows(data: bytes) -> int:
    return _count(data, b"\n") or _count(data, b"\r")
