"""CSV and its relatives, as blocks."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from corpus.errors import UserError
from corpus.readers.cells import MISSING, blanked, cast, is_text
from corpus.readers.formats.blocks import Block, byte_ranges, too_long
from corpus.readers.formats.csv_head import LONGEST_ROW, csv_rows, read_head
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions
from corpus.readers.source_file import File
from corpus.readers.time.parsing import is_stamp

FEWEST_HEAD_LINES = 6
BLOCK_BYTES = 4 << 20  # parsed a tenth faster than blocks of 2 or 8 MB
# A wide table's blocks grow, because each column costs some microseconds in each block.
BLOCK_ROWS, LARGEST_BLOCK = 1000, 64 << 20
COMMON_GAPS = ["", "NA", "NaN", "null"]  # any other word sends its block the slower way


class Delimited:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        with file.text(options.encoding) as stream:
            data, _ = next(self.chunks(stream, 1 << 16, FEWEST_HEAD_LINES), (b"", 0))
        self.head = read_head(bytes(data), options)
        self.sep, self.schema, self.width = self.head.sep, self.head.schema, len(self.head.schema)
        self.names, self.semicolons = self.schema.names, self.head.semicolons

    def chunks(self, stream: IO[bytes], size: int, fewest: int) -> Iterator[tuple[memoryview, int]]:
        """Runs of whole rows, and about how many: `size` bytes, or more until there are `fewest`."""
        data = b""
        while more := stream.read(max(size, len(data))):
            data += more
            end = max(data.rfind(b"\n"), data.rfind(b"\r", max(0, data.rfind(b"\n")), -1)) + 1
            if len(data) - end > LONGEST_ROW:
                raise too_long(LONGEST_ROW)
            rows = _count_rows(data)
            if (rows >= fewest or len(data) >= LARGEST_BLOCK) and (end := _outside_quotes(data, end)):
                yield memoryview(data)[:end], rows
                data = data[end:]
        if data:
            yield memoryview(data), max(1, _count_rows(data))

    def blocks(self, points: int) -> list[Block]:
        blocks, start, size = [], self.head.size, min(2 * points, BLOCK_BYTES)
        with self.file.text(self.options.encoding) as stream:
            stream.read(start)
            for data, rows in self.chunks(stream, size, BLOCK_ROWS if size == BLOCK_BYTES else 1):
                blocks.append(Block(start, start + len(data), rows, rows * self.width))
                start += len(data)
        return blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        with self.file.text(self.options.encoding) as stream:
            for block, data in byte_ranges(stream, blocks):
                yield block, self.parse(data, columns)

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.Table:
        """By the quickest way that takes the block: typed, as text, or row by row."""
        spaced = self.sep == " " or (b'"' in data and f'{self.sep} "'.encode() in data)
        if spaced or (self.head.commented and b"#" in data):
            return self.parse_by_row(data, columns)
        narrow, names = self.narrowed(data, columns)
        # A repeated header fails to parse as numbers or stamps. Among text it has to be looked for.
        types = self.schema if len(columns) == self.width else pa.schema(map(self.schema.field, columns))
        typed = not all(is_text(field.type) for field in types)
        if typed:
            with suppress(pa.ArrowInvalid):
                return self.parse_evenly(narrow, names, columns, types)
        if not (self.head.line and self.head.line in data):
            with suppress(pa.ArrowInvalid):
                table = self.parse_evenly(
                    narrow, names, columns, dict.fromkeys(names, pa.string()) if typed else types
                )
                return pa.table({name: self.typed(name, table[name].combine_chunks()) for name in columns})
        return self.parse_by_row(data, columns)

    def parse_by_row(self, data: bytes, columns: Sequence[str]) -> pa.Table:
        padded = zip_longest([""] * self.width, *self.uneven_rows(data), fillvalue="")
        cells = dict(zip(self.names, padded, strict=True))
        return pa.table({name: self.typed(name, pa.array(cells[name][1:], pa.string())) for name in columns})

    def typed(self, name: str, cells: pa.Array) -> pa.Array:
        """In the column's type if they allow it; else they stay text."""
        if is_text(kind := self.schema.field(name).type):
            return cells.cast(kind)
        return cast(cells, kind) or cast(blanked(cells, self.options), kind) or cells

    def parse_evenly(self, data: bytes, names: list[str], columns: Sequence[str], types: Any) -> pa.Table:
        return pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(
                delimiter=self.sep, newlines_in_values=True, ignore_empty_lines=not self.head.blank_cells
            ),
            pa.csv.ConvertOptions(column_types=types, include_columns=columns, null_values=COMMON_GAPS),
        )

    def narrowed(self, data: bytes, columns: Sequence[str]) -> tuple[bytes, list[str]]:
        """The rows without the long runs of columns that are not wanted, and the names that are left.

        Finding separators is ten times as fast as parsing, and a piece of a wide file needs few columns.
        """
        names = self.names
        if self.width < 200 or 2 * len(columns) > self.width or b'"' in data:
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
        wanted = set(columns)
        kept = np.array([name in wanted for name in names[:-1]] + [True])  # the last cell ends the line
        runs = np.flatnonzero(np.diff(kept, prepend=False, append=False))
        cuts = np.r_[0, ends][np.arange(0, len(ends), self.width)[:, None] + runs].reshape(-1, 2).tolist()
        return b"".join(data[low:high] for low, high in cuts), [
            name for name, keep in zip(names, kept, strict=True) if keep
        ]

    def uneven_rows(self, data: bytes) -> Iterator[list[str]]:
        """The rows, without comments and repeated headers. Short ones are left short."""
        header = [cell for cell in self.head.cells if cell]
        text = io.StringIO(data.decode().replace("\ufeff", ""), newline=None)
        rows = [row or [""] for row in csv_rows(text, self.sep) if row or self.head.blank_cells]
        last = rows[-1] if rows else []
        if (
            data[-1:] not in b"\r\n"
            and len(last) < self.width
            and any(map(is_stamp, last))
            and all(len(row) >= self.width for row in rows[:-1])
        ):
            raise UserError(f"truncated: the file ends inside the row {self.sep.join(last)[:60]!r}")
        for row in rows:
            if row[0].startswith("#") and (self.head.commented or len(row) != self.width):
                continue
            if self.head.line and [cell.strip() for cell in row if cell.strip()] == header:
                continue
            if len(row) > self.width and not self.ends_in_remark(row):
                if any(is_number(cell.strip()) or is_stamp(cell.strip()) for cell in row):
                    raise UserError(
                        f"the row {self.sep.join(row)[:60]!r} has {len(row)} cells, not {self.width}; "
                        "quote the cells that hold the separator, or pass --sep"
                    )
                row = [self.sep.join(row)]  # a remark
            yield row[: self.width]

    def ends_in_remark(self, row: list[str]) -> bool:
        """Whether the cells past the last column are empty, or words after a number: "Provisional"."""
        last, *extra = (cell.strip() for cell in row[self.width - 1 :])
        words = [cell for cell in extra if cell]
        worded = all(re.fullmatch(r"[^\W\d]{4}\D*", word) and word.lower() not in MISSING for word in words)
        return not words or (worded and last[:1].isdecimal())


def _outside_quotes(data: bytes, end: int) -> int:
    """The last line's end up to `end` that is not within quotes. A lone quote, as in 12", is given up on."""
    cut, quotes = end, _count(data[:end], b'"') if b'"' in data else 0
    for _ in range(1000):
        if quotes % 2 == 0 or not cut:
            return cut
        cut, later = data.rfind(b"\n", 0, cut - 1) + 1, cut
        quotes -= data.count(b'"', cut, later)
    return end


def _count(data: bytes, byte: bytes) -> int:
    return int(
        np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte))
    )  # ten times as fast as bytes.count


def _count_rows(data: bytes) -> int:
    return _count(data, b"\n") or _count(data, b"\r")
