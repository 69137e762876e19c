"""Columns of text into columns of numbers, without guessing."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.options import ReadOptions

MISSING = frozenset({
    "", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing", "empty",
    "no data", "nodata", "n.d.", "unknown", "?", "-", "--", "---", ".", "..", "...", ":",
    "\u2013", "\u2014", "\\n",
    "#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?",
})  # fmt: skip
SPACES = "\u00a0\u202f\u2009 "
# Each rewrites a way of dressing a number. Grouping and decimal marks are left for `_plain`.
DRESS = (
    ('^="(.*)"$|^\'(.*)$', r"\1\2"),
    ("[\u2212\u2013]", "-"),
    (f"[{SPACES}]*([$€£¥₹%]|\\b(USD|EUR|GBP|CHF|JPY)\\b)[{SPACES}]*", ""),
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    (f"(\\d)[{SPACES}'\u2019](\\d{{3}})", r"\1\2"),
    (f"(\\d)[{SPACES}'\u2019](\\d{{3}})", r"\1\2"),
    (r"^\+", ""),
)
PATTERNS = {
    mark: rf"(?i)^-?((\d+|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?"
    rf"|\{mark}\d+|inf|infinity)(e[-+]?\d+)?$"
    for mark, group in (".,", ",.")
}


def missing_words(options: ReadOptions) -> frozenset[str]:
    return MISSING | {word.strip().lower() for word in options.missing_values}


def is_number(cell: str) -> bool:
    if not cell.replace(".", "", 1).isdecimal():
        for pattern, replacement in DRESS:
            cell = re.sub(pattern, replacement, cell)
    return any(re.match(pattern, cell) for pattern in PATTERNS.values())


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def blanked(column: pa.Array, options: ReadOptions) -> pa.Array:
    """Trimmed text with nulls for the words that mean "missing"."""
    column = pc.utf8_trim_whitespace(column)
    missing = pc.is_in(pc.ascii_lower(column), pa.array(sorted(missing_words(options)), column.type))
    return pc.if_else(missing, None, column)


def number_share(column: pa.Array, options: ReadOptions) -> float:
    """The share of a column's filled cells that are numbers, on a spread sample; 1 for an empty column."""
    if not is_text(column.type):
        return float(is_numeric(column.type) or pa.types.is_null(column.type))
    cells = blanked(column[:: len(column) // 2000 + 1], options).drop_null()
    cells = cells if len(cells) > 20 else blanked(column, options).drop_null()
    sample = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), 200)).astype(np.int64))
    if _cast(sample) is not None:
        return 1.0
    counts = Counter(sample.to_pylist())
    numbers = [count for cell, count in counts.items() if is_number(cell)]
    return max(sum(numbers) / len(sample), len(numbers) / len(counts))  # one word may fill most rows


def floats(column: pa.Array, options: ReadOptions) -> np.ndarray:
    """Typed numbers as float32 or float64, with NaN for nulls, infinities and declared sentinels."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # the direct cast is not correctly rounded
    if column.type != pa.float32():
        column = column.cast(pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    missing = np.isinf(values)
    for word in options.missing_values:
        if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", word):
            missing |= values == float(word)
    return np.where(missing, np.nan, values) if missing.any() else values


def parse_numbers(
    columns: Mapping[str, pa.Array], options: ReadOptions, semicolons: bool, notes: list[str]
) -> dict[str, np.ndarray]:
    """Each column as floats. One that leaves the decimal mark open follows the table's other columns."""
    parsed, text, marks = {}, {}, {}
    for name, column in columns.items():
        if not is_text(column.type):
            parsed[name] = floats(column, options)
            continue
        cells, plain = column, None if options.missing_values or options.decimal == "," else _cast(column)
        if plain is None:
            cells = blanked(column, options)
            plain = _cast(cells) if options.decimal != "," else None
        if plain is not None and (options.decimal or _fits(cells[:1000], ".") > _fits(cells[:1000], ",")):
            parsed[name], marks[name] = floats(plain, options), "."
        elif plain is not None and not pc.any(pc.match_substring(cells, ".")).as_py():
            parsed[name] = floats(plain, options)
        else:
            for pattern, replacement in DRESS if plain is None else ():
                cells = pc.replace_substring_regex(cells, pattern, replacement)
            text[name] = cells
            if lead := _fits(cells, ".") - _fits(cells, ","):
                marks[name] = "." if lead > 0 else ","
    for name, cells in text.items():
        others = set(marks.values())
        mark = options.decimal or marks.get(name) or (others.pop() if len(others) == 1 else None)
        doubtful = cells.filter(
            pc.match_substring_regex(cells, r"\d[.,]\d{3}$" if semicolons else r"\d,\d{3}$")
        )
        if mark is None and len(doubtful):
            problem = f"column {name!r}: {doubtful[0].as_py()} may be a decimal or thousands"
            raise UserError(f"{problem}, and the file does not settle it; pass --decimal . or --decimal ,")
        if mark == ",":
            notes.append("numbers have decimal commas")
        parsed[name] = floats(_plain(name, cells, columns[name], mark or "."), options)
    return {name: parsed[name] for name in columns}


class BadCell(UserError):
    """A cell that cannot be read. The row tells which of several joined files is at fault."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


def _cast(cells: pa.Array) -> pa.Array | None:
    try:
        cells[:64].cast(pa.float64())  # a failing cast words an error for every cell, so fail early
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _fits(cells: pa.Array, mark: str) -> int:
    return pc.sum(pc.match_substring_regex(cells, PATTERNS[mark])).as_py() or 0


def _plain(name: str, cells: pa.Array, written: pa.Array, mark: str) -> pa.Array:
    row = pc.index(pc.match_substring_regex(cells, PATTERNS[mark]), False).as_py()
    if row >= 0:
        cell = written[row].as_py()[:40]
        if is_number(cell.strip()):
            raise BadCell(f"column {name!r}: {cell!r} is not a number with the decimal mark {mark!r}", row)
        advice = "pass it to --missing-value if it marks a gap, or the column to --ignore-column"
        raise BadCell(f"column {name!r} holds numbers but also {cell!r}; {advice}", row)
    cells = pc.replace_substring(cells, "," if mark == "." else ".", "")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())
