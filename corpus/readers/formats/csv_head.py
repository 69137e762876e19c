"""The first lines of a text table: its separator, its header, and where its data begins."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import missing_words
from corpus.readers.formats.csv_types import column_types
from corpus.readers.layouts.names import COUNT_NAME, DATE_NAME, ID_NAME
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions
from corpus.readers.time.parsing import is_stamp

LONGEST_ROW = 32 << 20  # bytes
MOST_COLUMNS = 1_000_000
HEAD_LINES = 200
JUDGED = 30  # leading columns by which a row is told from a header


class Head(NamedTuple):
    sep: str
    cells: list[str]  # of the header
    line: bytes  # the header as written, to find it again where exports were pasted together
    size: int  # bytes before the first row of data
    schema: pa.Schema
    semicolons: bool  # they come with decimal commas, so 1.234 is in doubt
    commented: bool  # then rows that begin with # are comments, however wide
    blank_cells: bool  # an empty line is an empty cell


def csv_rows(lines: Iterable[str], sep: str) -> Any:
    csv.field_size_limit(LONGEST_ROW)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def read_head(data: bytes, options: ReadOptions) -> Head:
    """From the first whole lines of a file."""
    if b"\0" in data:
        raise UserError("this is not a text table; if it is UTF-16, pass --encoding utf-16")
    text = data.removeprefix(codecs.BOM_UTF8)
    raw = text.splitlines(keepends=True)[:HEAD_LINES]
    lines = [line.decode() for line in raw]
    sep = options.sep or _separator(lines)
    if any(line.count(sep) >= MOST_COLUMNS for line in lines):
        raise UserError(f"a row has more than the limit of {MOST_COLUMNS:,} cells")
    reader, rows, ends = csv_rows(lines, sep), [], []
    for row in reader:
        if any(cells := list(map(str.strip, row))) and not re.match(r"sep=.?$", sep.join(row[:3])):
            rows.append(cells)
            ends.append(reader.line_num)
    if not rows:
        raise UserError("the file is empty")
    header, first = _header(rows, options)
    width = max(Counter(map(len, rows[first:] or rows)).most_common(1)[0][0], len(header))
    names, semicolons = distinct_names(header + [""] * (width - len(header))), sep == ";" and width > 1
    written = [raw[ends[at] - 1].rstrip() for at in range(first) if rows[at] == header[-len(rows[at]) :]]
    body = [row for row in rows[first:] if len(row) == width and not row[0].startswith("#")]
    return Head(
        sep,
        header,
        b"" if all(map(is_number, filter(None, header))) else b"".join(written[:1]),  # numbers could be data
        len(data) - len(text) + (sum(map(len, raw[: ends[first - 1]])) if first else 0),
        pa.schema(zip(names, column_types(names, body, semicolons, options), strict=True)),
        semicolons,
        commented=first > 1 and rows[0][0].startswith("#"),
        blank_cells=width == 1 and 2 * len(rows) > len(lines) + 1,  # unless every second line is empty
    )


def distinct_names(header: Sequence[str]) -> list[str]:
    """A nameless column is called by its position, `#0`; a repeated name gains its position."""
    names: dict[str, None] = {}
    for index, name in enumerate(" ".join(cell.split()) for cell in header):
        names[f"{name}#{index}" if not name or name in names else name] = None
    return list(names)


def _separator(lines: list[str]) -> str:
    """The candidate that splits most lines. A comma comes last: it may be a decimal mark."""
    lines = [line[:2000] for line in lines if line.strip() and not line.startswith("#")] or lines
    shares = {}
    for sep in "\t;|,":
        widths = [
            len(row) for row in csv.reader(lines[:50] + lines[50::5], delimiter=sep, skipinitialspace=True)
        ]
        shares[sep] = sum(width > 1 for width in widths) / max(1, len(widths))
    best = max(shares, key=lambda sep: shares[sep] - 0.1 * (sep == ","))
    if (
        best == ","
        and lines
        and "," not in lines[0]
        and all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in lines[1:])
    ):
        return ";"  # one column with decimal commas
    if shares[best] < 0.5 and len(cells := lines[-1].split() if lines else []) > 1:
        one_number = is_number(lines[-1].strip()) or (len(cells) == 2 and not is_number(cells[-1]))
        return " " if any(map(is_number, cells)) and not one_number else ";"
    return best if shares[best] else ";"


def _header(rows: list[list[str]], options: ReadOptions) -> tuple[list[str], int]:
    """The header's cells, if there is one, and the index of the first row of data."""
    words = missing_words(options)

    @cache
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

    uncommented = [row for row in rows if not row[0].startswith("#")]
    body = [
        [kind(cell) for cell in row[:JUDGED]] for row in (uncommented[len(uncommented) // 2 :] or rows)[:12]
    ]
    usual = [
        Counter(row[index] for row in body if index < len(row) and row[index]).most_common(1)
        for index in range(max(map(len, body)))
    ]
    typed = {index: found[0][0] for index, found in enumerate(usual) if found and found[0][0] != "text"}

    def is_data(row: list[str]) -> bool:
        agrees = [
            found == typed[index] for index in typed if index < len(row) and (found := kind(row[index]))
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
    # Below a header of several rows, pandas gives the index's name a row of its own.
    index_name = (
        best < first - 1
        and above[first - 1][0] == 1
        and kind(rows[first - 1][0]) == "text"
        and len(rows[first - 1]) == width
    )
    below = () if index_name else range(best + 1, first)
    after = next((i for i in below if {"number", "stamp"} & set(map(kind, rows[i][:JUDGED]))), first)
    if len(rows[best]) == 1 and width > 2:  # a title over a table that has no header
        return [], after
    header = _with_levels(rows[best], [row for row in rows[max(0, best - 1) : after] if len(row) == width])
    if index_name:
        header = [rows[first - 1][0], *header[1:]]
    return ["", *header] if len(header) == width - 1 and _has_row_names(
        header, rows[first:]
    ) else header, after


def _with_levels(header: list[str], levels: list[list[str]]) -> list[str]:
    """A header that repeats its names, joined with the rows around it if they tell the names apart."""
    names = [name for name in header if name]
    levels = [row for row in levels if any(row[1:]) and not row[0].startswith("#")]
    if len(set(names)) == len(names) or header not in levels:
        return header
    for row in levels[: levels.index(header)]:  # a merged cell is written in its first column only
        for index in range(2, len(row)):
            row[index] = row[index] or row[index - 1]
    joined = ["/".join(filter(None, cells)) for cells in zip(*levels, strict=True)]
    apart = len(set(filter(None, joined))) == sum(map(bool, joined))
    return [header[0] or joined[0], *joined[1:]] if apart else header


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R leaves the column of row names out of the header. Other writers forget the last column's name."""
    if not rows or not all(row[-1] for row in rows):
        return False
    named = any(pattern.fullmatch(header[0]) for pattern in (DATE_NAME, COUNT_NAME, ID_NAME))
    if all(row[0].isdecimal() for row in rows):
        counts = [int(row[0]) for row in rows] == list(range(int(rows[0][0]), int(rows[0][0]) + len(rows)))
        return not is_number(rows[0][1]) or (counts and not named)
    return not named and not is_number(rows[0][0])
