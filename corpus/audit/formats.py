"""A query's rows as a table for people, or streamed as CSV or JSON."""

import csv
import json
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa

from corpus.audit.text import aligned, printable
from corpus.errors import UserError

TABLE_ROWS, CELL_WIDTH = 100, 80

Values = tuple[Any, ...]


def unpacked(batches: Iterator[pa.RecordBatch]) -> tuple[list[str], Iterator[Values]]:
    """The column names, and the rows as values that JSON can hold."""
    first = next(batches)
    rows = (zip(*map(_column, batch.columns), strict=True) for batch in chain([first], batches))
    return first.schema.names, chain.from_iterable(rows)


def _column(column: pa.Array) -> list[Any]:
    if column.type == pa.float32():  # through its shortest text, or 0.1 would show as 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return [_plain(value) for value in column.to_pylist()]
    except OverflowError as error:
        raise UserError(f"a {column.type} in the result is out of range: cast it to VARCHAR") from error


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():  # what sum() of integers gives
            return int(value) if value == int(value) else float(value)
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in value.items()}
    return str(value)


def write_table(names: list[str], rows: Iterable[Values], out: TextIO) -> None:
    shown = list(islice(rows, TABLE_ROWS + 1))
    numeric = {column for row in shown for column, value in enumerate(row) if type(value) in (int, float)}
    cells = [[_cell(value) for value in row] for row in (names, *shown[:TABLE_ROWS])]
    print(
        *aligned(cells, [column for column in range(len(names)) if column not in numeric]), sep="\n", file=out
    )
    if len(shown) > TABLE_ROWS:
        print(f"(the first {TABLE_ROWS} rows; --format csv gives all)", file=out)
    elif not shown:
        print("(no rows)", file=out)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    if type(value) is int:
        return f"{value:,}" if abs(value) >= 10_000 else str(value)  # a year takes no comma
    return "-" if value is None else printable(str(value), CELL_WIDTH)


def write_csv(names: list[str], rows: Iterable[Values], out: TextIO, guard: Callable[[str], str]) -> None:
    """`guard` is applied to every text cell."""

    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(value)
        return guard(value) if isinstance(value, str) else value

    csv.writer(out).writerows(map(cell, row) for row in chain([names], rows))


def write_json(names: list[str], rows: Iterable[Values], out: TextIO) -> None:
    """An array of objects, one a line. A repeated column name gets its column's number."""
    keys = [f"{name}_{column}" if name in names[:column] else name for column, name in enumerate(names)]
    out.write("[")
    for number, row in enumerate(rows):
        out.write(f"{',' * bool(number)}\n{json.dumps(dict(zip(keys, row, strict=True)))}")
    out.write("\n]\n")
