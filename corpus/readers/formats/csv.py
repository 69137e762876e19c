"""CSV and its relatives, as blocks of text cells. What the cells mean is decided later, on whole columns."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from corpus.errors import UserError
from corpus.readers.formats.blocks import Block, byte_ranges
from corpus.readers.numbers import is_number, missing_words
from corpus.readers.options import ReadOptions
from corpus.readers.sources import File
from corpus.readers.time.parsing import is_stamp

HEAD_LINES = 200


class Delimited:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        with file.text(options.encoding) as stream:
            head = stream.read(1 << 16)
            head += b"".join(stream.readline() for _ in range(4 if b"\n" in head or b"\r" not in head else 0))
        raw = head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)[:HEAD_LINES]
        lines = [line.decode() for line in raw]
        if any("\0" in line for line in lines):
            raise UserError("this is not a text table; if it is UTF-16, pass --encoding utf-16")
        self.sep = options.sep or _separator(lines)
        reader = self.reader(lines)
        rows, ends = [], []
        for row in reader:
            if any(cell.strip() for cell in row) and not re.match(r"sep=.?$", self.sep.join(row)):
                rows.append([cell.strip() for cell in row])
                ends.append(reader.line_num)
        if not rows:
            raise UserError("the file is empty")
        header, first = _header(rows, options)
        self.width = max(Counter(map(len, rows[first:] or rows)).most_common(1)[0][0], len(header))
        self.header = header + [""] * (self.width - len(header))
        # Semicolons come with decimal commas, so 1.234 is in doubt there.
        self.semicolons = self.sep == ";" and self.width > 1
        self.first = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
        self.first += sum(map(len, raw[: ends[first - 1]])) if first else 0
        self.schema = pa.schema(dict.fromkeys(distinct_names(self.header), pa.string()))

    def reader(self, lines: list[str] | io.StringIO) -> Any:
        return csv.reader(lines, delimiter=self.sep, skipinitialspace=True)

    def blocks(self, points: int) -> list[Block]:
        blocks, start = [], self.first
        with self.file.text(self.options.encoding) as stream:
            stream.read(start)
            while data := stream.read(min(2 * points, 1 << 23)):
                parts, quotes = [data], data.count(b'"')
                # Go on to a line's end outside quotes; a lone quote, as in 12", must not swallow the file.
                while len(parts) < 1000 and (len(parts) == 1 or quotes % 2) and (line := stream.readline()):
                    parts.append(line)
                    quotes += line.count(b'"')
                size, rows = sum(map(len, parts)), (data.count(b"\n") or data.count(b"\r")) + len(parts) - 1
                blocks.append(Block(start, start + size, max(1, rows), max(1, rows) * self.width))
                start += size
        return blocks

    def read(self, blocks: Sequence[Block], columns: Sequence[str]) -> Iterator[tuple[Block, pa.Table]]:
        with self.file.text(self.options.encoding) as stream:
            for block, data in byte_ranges(stream, blocks):
                yield block, self.parse(data, columns)

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.Table:
        spaced = self.sep == " " or f'{self.sep} "'.encode() in data
        repeats_header = any(self.header) and max(self.header, key=len).encode() in data
        if not spaced and not repeats_header:
            try:
                return pa.csv.read_csv(
                    pa.py_buffer(data),
                    pa.csv.ReadOptions(
                        column_names=self.schema.names, use_threads=False, block_size=len(data) + 1
                    ),
                    pa.csv.ParseOptions(delimiter=self.sep, newlines_in_values=True),
                    pa.csv.ConvertOptions(column_types=self.schema, include_columns=columns),
                )
            except pa.ArrowInvalid:
                pass  # rows of uneven length, which only the slower reader can pad or name
        header = [cell for cell in self.header if cell]
        rows = [
            row for row in self.reader(io.StringIO(data.decode().replace("\ufeff", ""), newline=None)) if row
        ]
        short = [row for row in rows if len(row) < self.width]
        if short and short == rows[-1:] and data[-1:] not in b"\r\n" and any(map(is_stamp, short[0])):
            raise UserError(f"truncated: the file ends inside the row {self.sep.join(short[0])[:60]!r}")
        kept = []
        for row in rows:
            if row[0].startswith("#") and len(row) != self.width:
                continue
            if repeats_header and [cell.strip() for cell in row if cell.strip()] == header:
                continue
            if any(cell.strip() for cell in row[self.width :]):
                raise UserError(
                    f"the row {self.sep.join(row)[:60]!r} has {len(row)} cells, not {self.width}; "
                    "quote the cells that hold the separator, or pass --sep"
                )
            kept.append(row + [""] * (self.width - len(row)))
        places = {name: index for index, name in enumerate(self.schema.names)}
        return pa.table(
            {name: pa.array([row[places[name]] for row in kept], pa.string()) for name in columns}
        )


def distinct_names(header: Sequence[str]) -> list[str]:
    """A nameless column is called by its position, `#0`; a repeated name gains its position."""
    names: dict[str, None] = {}
    for index, name in enumerate(" ".join(cell.split()) for cell in header):
        names[f"{name}#{index}" if not name or name in names else name] = None
    return list(names)


def _separator(lines: list[str]) -> str:
    """The candidate that splits most lines evenly. A comma comes last: it may be a decimal mark."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    shares = {}
    for sep in "\t;|,":
        widths = [len(row) for row in csv.reader(lines, delimiter=sep, skipinitialspace=True)]
        shares[sep] = sum(width > 1 for width in widths) / max(1, len(widths))
    best = max(shares, key=lambda sep: shares[sep] - 0.1 * (sep == ","))
    if (
        best == ","
        and "," not in lines[0]
        and all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in lines[1:])
    ):
        return ";"  # one column with decimal commas
    if shares[best] < 0.5 and len(cells := lines[-1].split() if lines else []) > 1 and is_number(cells[-1]):
        return ";" if is_number(lines[-1].strip()) else " "
    return best if shares[best] else ";"


def _header(rows: list[list[str]], options: ReadOptions) -> tuple[list[str], int]:
    """The header's cells, if there is one, and the index of the first row of data."""
    words = missing_words(options)

    def kind(cell: str) -> str:
        return (
            ""
            if cell.lower() in words
            else "number"
            if is_number(cell)
            else "stamp"
            if is_stamp(cell)
            else "text"
        )

    body = [[kind(cell) for cell in row[:30]] for row in rows[len(rows) // 2 :][:12]]
    usual = [
        Counter(row[index] for row in body if index < len(row) and row[index]).most_common(1)
        for index in range(max(map(len, body)))
    ]
    typed = {index: found[0][0] for index, found in enumerate(usual) if found and found[0][0] != "text"}

    def is_data(row: list[str]) -> bool:
        agrees = [
            kind(row[index]) == typed[index] for index in typed if index < len(row) and kind(row[index])
        ]
        return bool(agrees) and all(agrees) and 2 * len(row) > Counter(map(len, body)).most_common(1)[0][0]

    first = next((index for index, row in enumerate(rows) if is_data(row)), 1)
    if options.header is False:
        return [], first if typed else 0
    # Years or column numbers as names look like data, but count up by one.
    counted = [int(cell) for cell in rows[min(first, len(rows) - 1)] if cell.isdecimal()]
    if "stamp" not in typed.values() and len(counted) >= max(len(typed), 2 if counted[:1] == [0] else 3):
        named = any(sum(map(bool, row)) >= len(counted) for row in rows[:first])
        first += not named and counted == list(range(counted[0], counted[0] + len(counted)))
    first = max(first, bool(options.header))
    if first == 0:
        return [], 0
    # Titles are narrower than the header, and comments rank after it; units below it are as wide.
    above = [(sum(map(bool, row)), not row[0].startswith("#")) for row in rows[:first]]
    width = Counter(map(len, rows[first:] or rows)).most_common(1)[0][0]
    best = max(range(first), key=lambda index: (len(rows[index]) >= width, above[index][1], above[index][0]))
    if above[best][0] <= 1 or not above[best][1]:
        best = first - 1
    after = next((i for i in range(best + 1, first) if {"number", "stamp"} & set(map(kind, rows[i]))), first)
    if len(rows[best]) == 1 and width > 2:  # a title over a table that has no header
        return [], after
    header = rows[best]
    return ["", *header] if len(header) == width - 1 and all(
        row[-1] for row in rows[first:]
    ) else header, after
