"""Which kept series a SQL condition over the view `series` holds for. Subqueries see the corpus's views."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.sampling.sources import families
from corpus.store.catalog import SCHEMA, read_catalog
from corpus.store.corpus import Corpus
from corpus.store.manifest import TIERS

OF_A_CELL = ("dataset", "origin", "part", "family", "tier", "status")  # the same for all its series
PARTS_AT_ONCE = 256  # whose catalog files are held in memory
ROWS_AT_ONCE = 1_000_000


def columns_in(condition: str) -> set[str]:
    """The catalog's columns that it may use: those that it names, or all if it has COLUMNS(...)."""
    words = set(re.findall(r"\w+", condition.lower()))
    return {name for name in SCHEMA.names if words & {name, "columns"}}


def matching_cells(corpus: Corpus, condition: str) -> np.ndarray:
    """Booleans [part, tier], from the manifest, for a condition that uses only the columns OF_A_CELL."""
    parts = corpus.manifest.parts
    origins = {dataset.name: dataset.origin for dataset in corpus.manifest.datasets}
    columns = {
        "dataset": [part.dataset for part in parts],
        "origin": [origins[part.dataset] for part in parts],
        "part": [part.id for part in parts],
        "family": pa.array(families(corpus), pa.string()),
        "status": ["kept"] * len(parts),
    }
    cell, chosen = np.arange(len(parts) * TIERS), np.zeros((len(parts), TIERS), bool)
    cells = pa.table(columns).take(cell // TIERS).append_column("_cell", pa.array(cell))
    cells = cells.append_column("tier", pa.array(cell % TIERS + 1, pa.int8()))
    for batch in _filtered(corpus, cells, condition, ["_cell"]):
        chosen.flat[batch["_cell"].to_numpy()] = True
    return chosen


def matching_rows(corpus: Corpus, condition: str, also: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
    """Each series' _row in the whole catalog, _cell, _observed points and the columns `also`, in any order.

    DuckDB is given only the columns that are needed. Reading them here takes half the time of its own
    scan of many small files.
    """
    columns = sorted({*columns_in(condition), *also, "status", "tier", "length", "missing"})
    schema = _numbered(SCHEMA.empty_table().select(columns), 0, 0, []).schema
    stream = pa.RecordBatchReader.from_batches(schema, _catalog_batches(corpus, columns))
    return _filtered(corpus, stream.__arrow_c_stream__(), condition, ["_row", "_cell", "_observed", *also])


def _filtered(corpus: Corpus, rows: Any, condition: str, result: list[str]) -> Iterator[pa.RecordBatch]:
    from corpus.audit.views import plain_errors  # here, because the audit imports this module

    expression, connection = _parsed(condition), corpus.connection
    with plain_errors():
        connection.view("series").filter(expression)  # so that an error suggests the view's own columns
        found = connection.from_arrow(rows).set_alias("series").filter(expression).select(*result)
        with found.to_arrow_reader(ROWS_AT_ONCE) as reader:
            yield from reader


def _parsed(condition: str) -> Any:
    if re.search(r"(?i)\b(random|gen_random_uuid|uuid\w*)\s*\(", re.sub("'[^']*'", "", condition)):
        raise UserError(
            "a random condition would select other series each time: for a tenth of them, "
            "use md5_number(series_id) % 10 = 0"
        )
    try:
        return duckdb.SQLExpression(condition)
    except duckdb.Error as error:
        fault = str(error).partition("\n")[0]
        raise UserError(f"{condition!r} is not one SQL condition, such as \"freq = 'h'\": {fault}") from error


def _catalog_batches(corpus: Corpus, columns: list[str]) -> Iterator[pa.RecordBatch]:
    parts, first_row = corpus.manifest.parts, 0
    with ThreadPoolExecutor(2 if corpus.folder.local else 64) as pool:  # more would queue for Python's lock
        for first in range(0, len(parts), PARTS_AT_ONCE):
            some = parts[first : first + PARTS_AT_ONCE]
            tables = list(pool.map(lambda part: read_catalog(corpus.folder, part, columns), some))
            rows = pa.concat_tables(tables).combine_chunks()
            yield from _numbered(rows, first_row, first, [len(table) for table in tables]).to_batches()
            first_row += len(rows)


def _numbered(rows: pa.Table, first_row: int, first_part: int, sizes: Sequence[int]) -> pa.Table:
    """The kept ones of some consecutive parts' rows, with their places in the catalog and in the mix."""
    part = np.repeat(np.arange(first_part, first_part + len(sizes)), sizes)
    rows = rows.append_column("_row", pa.array(np.arange(first_row, first_row + len(rows))))
    rows = rows.append_column("_cell", pa.array(part * TIERS + rows["tier"].fill_null(1).to_numpy() - 1))
    rows = rows.append_column("_observed", pc.subtract(rows["length"], rows["missing"]))
    return rows.filter(pc.equal(rows["status"], "kept"))
