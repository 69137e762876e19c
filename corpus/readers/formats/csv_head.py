"""The first lines of a text table: its separator, its header, and where its data begins."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

from corpus.errors import UserError
from corpus.readers.cells import missing_words
from corpus.readers.formats.csv_types import column_types
from corpus.readers.layouts.names import COUNT_NAME, DATE_NAME, ID_NAME
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions
from corpus.readers.time.parsing import is_stamp
from corpus.readers.time.parts import part_named

LONGEST_ROW = 32 << 20  # bytes
MOST_COLUMNS = 1_000_000
HEAD_LINES = 200
JUDGED = 30  # leading columns by which a row is told from a header
QUOTED = re.compile(r'(?<![^,;|\s])"(?:[^"]++|"")*+"')

Kind = Callable[[str], str]  # of a cell: "number", "stamp", "text", or "" for a gap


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
    reader, rows, ends = csv_rows(lines, sep), list[list[str]](), []
    runs, run = [], 0  # of each row: an empty line or another width begins the next run
    for row in reader:
        if any(cells := list(map(str.strip, row))) and not re.match(r"sep=.?$", sep.join(row[:3])):
            runs.append(run := run + bool(rows and len(cells) != len(rows[-1])))
            rows.append(cells)
            ends.append(reader.line_num)
        else:
            run += 1
    if not rows:
        raise UserError("the file is empty")
    header, first = _header(rows, runs, options)
    width = max(_usual_width(rows[first:] or rows), len(header))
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
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    bare = QUOTED.sub("x", "".join(lines)).splitlines()
    shares = {sep: sum(sep in line for line in bare) / max(1, len(bare)) for sep in "\t;|,"}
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


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _header(rows: list[list[str]], runs: list[int], options: ReadOptions) -> tuple[list[str], int]:
    """The header's cells, if there is one, and the index of the first row of data."""
    words = missing_words(options)

    @cache
    def kind(cell: str) -> str:
        if cell.lower() in words:
            return ""
        return "number" if is_number(cell) else "stamp" if is_stamp(cell) else "text"

    uncommented = [row for row in rows if not row[0].startswith("#")]
    body = [row[:JUDGED] for row in (uncommented[len(uncommented) // 2 :] or rows)[:12]]
    typed = _typed_columns(body, kind)

    def is_data(row: list[str]) -> bool:
        agrees = [found == typed[at] for at in typed if at < len(row) and (found := kind(row[at]))]
        agrees += [
            kind(cell) != "stamp" for at, cell in enumerate(row[:JUDGED]) if agrees and at not in typed
        ]
        return bool(agrees) and all(agrees) and 2 * len(row) > _usual_width(body)

    first = next((index for index, row in enumerate(rows) if is_data(row)), 1)
    if options.header is False:
        return [], first if typed else 0
    stamp = next((at for at in typed if typed[at] == "stamp"), None)
    first = max(first + (stamp is None and _counts_columns(rows, first, len(typed))), bool(options.header))
    if first == 0:
        return [], 0
    width = _usual_width(rows[first:] or rows)
    best = _header_row(rows[:first], runs, width, kind)

    def is_note(row: list[str]) -> bool:
        """Units, codes or totals. A row that has values is kept, and refused, if its stamp is only wrong."""
        labelled = stamp is not None and stamp < len(row) and re.fullmatch(r"\D+", row[stamp])
        return bool(labelled) or not {"number", "stamp"} & set(map(kind, row[:JUDGED]))

    # Below a header of several rows, pandas gives the index's name a row of its own.
    last = rows[first - 1]
    index_name = best < first - 1 and len(last) == width and kind(last[0]) == "text" and not any(last[1:])
    after = next((at for at in range(best + 1, first) if not (index_name or is_note(rows[at]))), first)
    if 2 * len(rows[best]) <= width > 2:  # a title over a table that has no header
        return [], after
    header = _with_levels(rows[best], [row for row in rows[max(0, best - 1) : after] if len(row) == width])
    if index_name:
        header = [last[0], *header[1:]]
    if len(header) == width - 1 and _has_row_names(header, rows[first:]):
        header = ["", *header]
    return header, after


def _typed_columns(rows: list[list[str]], kind: Kind) -> dict[int, str]:
    """The columns that hold mostly numbers or mostly stamps, and which."""
    counts = [Counter(filter(None, map(kind, cells))) for cells in zip_longest(*rows, fillvalue="")]
    usual = {at: found.most_common(1)[0][0] for at, found in enumerate(counts) if found}
    return {at: found for at, found in usual.items() if found != "text"}


def _counts_columns(rows: list[list[str]], first: int, typed: int) -> bool:
    """Years or column numbers as names look like the first row of data, but count up by one."""
    counted = [int(cell) for cell in rows[min(first, len(rows) - 1)] if cell.isdecimal()]
    if len(counted) < max(typed, 2 if counted[:1] == [0] else 3):
        return False
    named = any(sum(map(bool, row)) >= len(counted) for row in rows[:first])
    return not named and counted == list(range(counted[0], counted[0] + len(counted)))


def _header_row(above: list[list[str]], runs: list[int], width: int, kind: Kind) -> int:
    """Which of the rows above the data names its columns.

    Titles are narrower or emptier, and comments rank after it. A table about the meter or the station ends
    before the header's run of rows begins. Units are in that run, below the header.
    """
    filled = [sum(map(bool, row)) for row in above]
    for at, row in enumerate(above[:-3]):  # names beside an empty corner, over rows such as Unit and Begins
        if not row[0] and len({*row}) == len(row) == width and all(each[0] for each in above[at + 1 :]):
            return at

    def rank(at: int) -> tuple[bool, bool, int, int]:
        row = above[at]
        names = 2 * filled[at] > width and kind(row[0]) in ("text", "")
        return len(row) >= width, not row[0].startswith("#"), runs[at] if names else -1, filled[at]

    best = max(range(len(above)), key=rank)
    if filled[best] > 1 and not above[best][0].startswith("#"):
        return best
    best = len(above) - 1
    over_units = best > 0 and runs[best - 1] == runs[best] and part_named(above[best - 1][0]) == "year"
    return best - over_units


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
