"""Columns of text into columns of numbers, without guessing."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.readers.cells import BadCell, blanked, cast, is_numeric, is_text, plain, sample
from corpus.readers.options import ReadOptions, listed

SPACES = "\u00a0\u202f\u2009 "
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|kr)\b|zł|Kč"
# Each rewrites a way of dressing a number. Grouping and decimal marks are left for `_with_mark`.
DRESS = (
    ('^="(.*)"$|^\'(.*)$', r"\1\2"),
    ("[\u2212\u2013]", "-"),
    (f"^({CURRENCY})[{SPACES}]*-$|^-[{SPACES}]*({CURRENCY})$", "0"),  # as accountants write it
    (f"[{SPACES}]*({CURRENCY}|%)[{SPACES}]*", ""),
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    (f"(\\d)[{SPACES}'\u2019](\\d{{3}})", r"\1\2"),
    (f"(\\d)[{SPACES}'\u2019](\\d{{3}})", r"\1\2"),
    (r"^\+|^[<>≤≥]=? ?", ""),
)
PATTERNS = {
    mark: rf"(?i)^-?((\d+|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?"
    rf"|\{mark}\d+|inf|infinity)(e[-+]?\d+)?$"
    for mark, group in (".,", ",.")
}
NUMBER_LIKE = re.compile(rf"(?:{CURRENCY}|\W|\d|[eE]|(?i:infinity|inf))++")  # all else is dismissed at once
SUFFIXED = r"^(-?\d[\d.,]*)( ?[^\d\s.,:+\-][^\d\s]{0,7})$"  # 500 MiB, 1.2K, 103 b
# Statistics offices' marks: break, estimate, provisional, ...
FLAG = r"( [bcdefnprsuz]{1,3}| ?[*†#]{1,3}| ?[(\[][A-Za-z][)\]])"
MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}
UNIT_PREFIXES = {"": 1, "n": 1e-9, "µ": 1e-6, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
UNIT_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class AmbiguousNumbers(UserError):
    """The numbers are valid with a decimal comma, and with a decimal point."""


def is_number(cell: str) -> bool:
    if cell.removeprefix("-").replace(".", "", 1).isdecimal():
        return True
    if not NUMBER_LIKE.fullmatch(cell) or re.match(r"\d+-\d+-", cell):
        return False
    for pattern, replacement in DRESS:
        cell = re.sub(pattern, replacement, cell)
    return any(re.match(pattern, cell) for pattern in PATTERNS.values())


def holds_numbers(column: pa.Array, options: ReadOptions) -> bool:
    """Whether half or more of a column's filled cells are numbers, on a sample. True for an empty column."""
    if not is_text(column.type):
        return is_numeric(column.type) or pa.types.is_null(column.type)
    cells = sample(column, options, 200)
    if cast(cells, pa.float64()) is not None:
        return True
    counts = Counter(cells.to_pylist())
    numbers = [count for cell, count in counts.items() if is_number(cell)]
    return 2 * sum(numbers) >= len(cells) or 2 * len(numbers) >= len(counts)  # one word may fill most rows


def holds_quantities(column: pa.Array, options: ReadOptions) -> bool:
    """Whether a text column holds varying numbers whose units or flags are understood."""
    cells = _without_flagged_gaps(sample(column, options, 200)).drop_null().unique()
    if len(cells) < 3 or not all(is_number(cell) or re.match(SUFFIXED, cell) for cell in cells.to_pylist()):
        return False
    return _without_suffixes(cells)[1] is not None


def floats(column: pa.Array, options: ReadOptions) -> np.ndarray:
    """Typed numbers as float32 or float64, with NaN for nulls, infinities and declared sentinels."""
    kind = column.type
    if not (pa.types.is_float64(kind) or pa.types.is_float32(kind)):
        if pa.types.is_decimal(kind):
            column = column.cast(pa.string())  # the direct cast is not correctly rounded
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
    parsed, doubtful, marks = {}, {}, {}
    for name, column in columns.items():
        if not is_text(column.type):
            parsed[name] = floats(column, options)
            continue
        cells = plain(column)
        if not options.missing_values and (whole := cast(cells, pa.int64())) is not None:
            parsed[name] = floats(whole, options)
            continue
        if options.missing_values or (numbers := cast(cells, pa.float64())) is None:
            cells = blanked(column, options)
            numbers = cast(cells, pa.float64())
        mark = options.decimal or _likelier_mark(cells[:1000])
        if (numbers is not None and (mark == "." or not _has(cells, r"\."))) or (
            mark == "," and (numbers := _decimal_commas(cells)) is not None
        ):
            parsed[name], marks[name] = floats(numbers, options), mark
        else:
            doubtful[name] = _undressed(name, cells, notes)
            marks[name] = options.decimal or _likelier_mark(doubtful[name][0]) or _mark_by_habit(cells)
    settled = {mark for mark in marks.values() if mark}
    if doubtful and any((values % 1 > 0).any() for name, values in parsed.items() if name not in marks):
        settled.add(".")  # typed columns were written with points
    unknown: dict[str, tuple[int, list[str]]] = {}
    for name, (cells, scale) in doubtful.items():
        mark = marks[name] = marks[name] or (min(settled) if len(settled) == 1 else None)
        either = cells.filter(
            pc.match_substring_regex(cells, r"\d[.,]\d{3}$" if semicolons else r"\d,\d{3}$")
        )
        if mark is None and len(either):
            problem = f"column {name!r}: {either[0].as_py()} may be a decimal or thousands"
            raise AmbiguousNumbers(
                f"{problem}, and the file does not settle it; pass --decimal . or --decimal ,"
            )
        wrong = pc.invert(pc.match_substring_regex(cells, PATTERNS[mark or "."])).fill_null(False)
        if wrong.true_count:
            words = pc.utf8_trim_whitespace(plain(columns[name]).filter(wrong)).unique().to_pylist()
            unknown[name] = pc.index(wrong, True).as_py(), words
        else:
            parsed[name] = floats(pc.multiply(_with_mark(cells, mark or "."), scale), options)
    if unknown:
        raise _unknown_words(unknown)
    if "," in marks.values():
        notes.append("numbers have decimal commas")
    return {name: parsed[name] for name in columns}


def _has(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _likelier_mark(cells: pa.Array) -> str | None:
    """The decimal mark under which more cells are numbers."""
    points, commas = (pc.match_substring_regex(cells, PATTERNS[mark]).true_count for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def _mark_by_habit(cells: pa.Array) -> str | None:
    """The decimal mark of cells such as 1,230, which are numbers under either.

    Dollars and pounds have commas for thousands. And a writer of decimals that keeps a closing zero does not
    also write a bare 987.
    """
    if _has(cells, r"^[-(]?[$£]"):
        return "."
    grouped = [mark for mark, group in (".,", ",.") if _has(cells, rf"\{group}\d\d0$")]
    return grouped[0] if len(grouped) == 1 and _has(cells, r"^-?[1-9]\d\d$") else None


def _decimal_commas(cells: pa.Array) -> pa.Array | None:
    """The quick way, for cells without grouping, signs or units."""
    return None if _has(cells, r"\.") else cast(pc.replace_substring(cells, ",", "."), pa.float64())


def _with_mark(cells: pa.Array, mark: str) -> pa.Array:
    cells = pc.replace_substring(cells, "," if mark == "." else ".", "")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _without_flagged_gaps(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(cells, f"^:{FLAG}$"), None, cells)


def _undressed(name: str, cells: pa.Array, notes: list[str]) -> tuple[pa.Array, np.ndarray]:
    """The cells' digits and marks, and what to multiply each by."""
    cells = _without_flagged_gaps(cells)
    below = pc.match_substring_regex(cells, "^[<≤]").fill_null(False).to_numpy(zero_copy_only=False)
    if _has(cells, "^[<>≤≥]"):
        notes.append(f"{name}: a cell such as <1 was read as half its limit, and one such as >9 as its limit")
    for pattern, replacement in DRESS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    scale = np.where(below, 0.5, 1.0)
    if _has(cells, SUFFIXED):
        bare, scales = _without_suffixes(cells)
        if scales is not None:
            notes.append(f"{name}: the units or flags after its numbers were taken off")
            return bare, scale * scales
    return cells, scale


def _without_suffixes(cells: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
    """The numbers, and each one's factor to a common unit; None where the suffixes have no such unit."""
    bare = pc.replace_substring_regex(cells, SUFFIXED, r"\1")
    suffixed = pc.not_equal(bare, cells).fill_null(False)
    suffixes = pc.if_else(
        suffixed, pc.replace_substring_regex(cells, SUFFIXED, r"\2"), ""
    ).dictionary_encode()
    found = [suffix for suffix in suffixes.dictionary.to_pylist() if suffix]
    some_bare = _has(cells.filter(pc.invert(suffixed)), "[1-9]")  # a zero needs no unit
    shortest = min((suffix.strip() for suffix in found), key=len, default="")
    endings = (shortest[at:] for at in range(len(shortest)))
    unit = next((ending for ending in endings if all(suffix.endswith(ending) for suffix in found)), "")
    unit = unit.replace("iB", "B")  # the i belongs to the prefixes Ki, Mi and Gi
    factors: dict[str, float | None]
    if all(suffix in MAGNITUDES for suffix in found):
        factors = dict(MAGNITUDES)
    elif all(re.fullmatch(FLAG, suffix) for suffix in found) if some_bare else len(found) == 1:
        factors = dict.fromkeys(found, 1)
    elif unit and not some_bare:
        factors = {suffix: UNIT_PREFIXES.get(suffix.strip().removesuffix(unit)) for suffix in found}
    else:
        return bare, None
    table = [factors[suffix] if suffix else 1 for suffix in suffixes.dictionary.to_pylist()]
    return bare, None if None in table else np.array(table, float)[suffixes.indices.to_numpy()]


def _unknown_words(unknown: dict[str, tuple[int, list[str]]]) -> BadCell:
    """One message for all columns, so that one more run is enough."""
    row, (first, *_) = next(iter(unknown.values()))
    if is_number(first):
        return BadCell(
            f"column {next(iter(unknown))!r}: {first!r} has another decimal mark than the rest", row
        )
    if first in unknown:
        return BadCell(f"another table begins at the second {first!r}; give each its own file", row)
    words = dict.fromkeys(repr(word[:40]) for _, some in unknown.values() for word in some)
    names = listed([repr(name) for name in unknown])
    subject = f"columns {names} hold" if len(unknown) > 1 else f"column {names} holds"
    advice = "pass each word that marks a gap to --missing-value, or the column to --ignore-column"
    return BadCell(f"{subject} numbers but also {listed(list(words), 20)}; {advice}", row)
