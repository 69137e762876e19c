"""Which columns of a text table can be parsed as numbers or stamps at once, without losing anything.

The others stay text, and what their cells mean is decided later, on whole columns.
"""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from corpus.readers.layouts.names import DATE_NAME, ID_NAME, IDENTIFIER_NAME
from corpus.readers.numbers import is_number
from corpus.readers.options import ReadOptions
from corpus.readers.time.parsing import is_clock, is_stamp

KEY_COLUMNS = 10  # in so many leading columns whole numbers stay text, since 01 and 1 may be two ids
LABELS = pa.dictionary(pa.int32(), pa.string())
# Each matches a column's cells with a newline after every one.
PLAIN_NUMBERS = re.compile(r"(?:(?:-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|NA|NaN|null|)\n)*+")
ISO_DATE, ISO_CLOCK = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"
PLAIN_STAMPS = re.compile(rf"(?:{ISO_DATE}(?:{ISO_CLOCK})?\n)++")
UTC_STAMPS = re.compile(rf"(?:{ISO_DATE}{ISO_CLOCK}Z\n)++")
SURELY_DECIMAL = re.compile(r"\.(\d{1,2}|\d{4,})\n")  # a point that cannot group thousands


def column_types(
    names: Sequence[str], rows: list[list[str]], semicolons: bool, options: ReadOptions
) -> Iterator[pa.DataType]:
    """From the first rows. A later block whose cells do not fit is read as text."""
    columns = ["\n".join(cells) + "\n" for cells in zip(*rows, strict=True)] or [""] * len(names)
    commas = semicolons or any("," in text and re.search(r"\d,\d", text) for text in columns)
    ids = {name.lower() for name in options.id_columns or ()}
    time = {name.lower() for name in (options.time_column or "").split("+")}
    for index, (name, text) in enumerate(zip(names, columns, strict=True)):
        is_id = name.lower() in ids or f"#{index}" in ids or ID_NAME.fullmatch(name) is not None
        if PLAIN_NUMBERS.fullmatch(text):
            could_be_key = "." not in text and (index < KEY_COLUMNS or DATE_NAME.fullmatch(name))
            is_key = is_id or name.lower() in time or f"#{index}" in time or IDENTIFIER_NAME.search(name)
            doubtful = options.decimal == "," or (commas and not SURELY_DECIMAL.search(text))
            yield pa.string() if could_be_key or is_key or doubtful else pa.float64()
        elif is_id or options.date_format:
            yield LABELS
        elif PLAIN_STAMPS.fullmatch(text) or UTC_STAMPS.fullmatch(text):
            yield pa.timestamp("us", "UTC" if "Z" in text else None)
        elif any(is_number(cell) or is_stamp(cell) or is_clock(cell) for cell in text.split("\n", 5)[:5]):
            yield pa.string()
        else:
            yield LABELS
