"""Duplicates across all parts, found by DuckDB under a memory limit, spilling to local disk."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus.matching import DUPLICATE_KEYS

MEMORY_LIMIT = "768MB"
ROW_BITS = 36  # a series' rank is its piece's number, then its row there: the lowest rank is kept
KEY_NAMES = [f"key_{column}" for column in range(DUPLICATE_KEYS)]
CANDIDATES = pa.schema(
    [
        ("rank", pa.int64()),
        *((name, pa.uint64()) for name in KEY_NAMES),
        ("series_id", pa.string()),
        ("name", pa.string()),
        ("leak", pa.string()),  # the benchmark series that it matched
        ("covariate", pa.bool_()),
    ]
)
BUFFERED_ROWS = 100_000


class Duplicates:
    """`add` every piece's candidates in any order, `resolve` once, then read the `verdicts`."""

    def __init__(self, scratch: Path) -> None:
        self._file = scratch / "candidates.parquet"
        self._writer = pq.ParquetWriter(self._file, CANDIDATES, use_dictionary=False, compression="zstd")
        self._buffer: list[pa.Table] = []
        self._buffered = 0
        self._db = duckdb.connect(
            config={"memory_limit": MEMORY_LIMIT, "temp_directory": str(scratch / "spill"), "threads": 2}
        )
        self._db.execute("SET enable_progress_bar = false")

    def add(self, piece: int, candidates: pa.Table) -> None:
        """`candidates` has the columns of CANDIDATES, with the row in the piece as its rank."""
        rank = pa.array(candidates["rank"].to_numpy() + (piece << ROW_BITS))
        self._buffer.append(candidates.set_column(0, "rank", rank).cast(CANDIDATES))
        self._buffered += len(candidates)
        if self._buffered >= BUFFERED_ROWS:
            self._flush()

    def _flush(self) -> None:
        if self._buffer:
            self._writer.write_table(pa.concat_tables(self._buffer))
        self._buffer, self._buffered = [], 0

    def resolve(self) -> None:
        """Find the sets of copies: series that share any key, directly or through others."""
        self._flush()
        self._writer.close()
        db = self._db
        db.read_parquet(str(self._file)).create_view("series")
        db.execute("CREATE TABLE links (a BIGINT, b BIGINT)")
        for key in KEY_NAMES:
            db.execute(f"""
                INSERT INTO links SELECT rank, first FROM series
                JOIN (SELECT {key}, min(rank) AS first FROM series GROUP BY {key} HAVING count(*) > 1)
                USING ({key}) WHERE rank <> first""")
        db.execute("""
            CREATE TABLE pairs AS SELECT a, b FROM links UNION SELECT b, a FROM links;
            DROP TABLE links;
            CREATE TABLE sets AS SELECT a AS rank, least(a, min(b)) AS first FROM pairs GROUP BY a""")
        # Hand the lowest rank on to the neighbours until nothing changes; nearly always at once.
        lower = """
            UPDATE sets SET first = lowest
            FROM (SELECT a, min(first) AS lowest FROM pairs JOIN sets ON rank = b GROUP BY a)
            WHERE rank = a AND lowest < first"""
        while db.execute(lower).fetchall()[0][0]:
            pass

    def verdicts(self, pieces: int) -> Iterator[pa.Table | None]:
        """For each piece in turn, its series that copy another: rank, status, matched and matched_id.

        A set of copies answers to its first leak if it has one, and else to its first target. A covariate
        is rejected only for a leak: each of its groups needs it, however many hold the same values.
        """
        batches = self._db.sql("""
            WITH members AS (
                SELECT rank, first, covariate, leak IS NOT NULL AS leaked FROM sets JOIN series USING (rank)),
            heads AS (
                SELECT first,
                    coalesce(min(rank) FILTER (leaked), min(rank) FILTER (NOT covariate)) AS head
                FROM members GROUP BY first),
            copies AS (SELECT rank, covariate, head FROM members JOIN heads USING (first))
            SELECT copies.rank, if(leak IS NULL, 'duplicate', 'leak') AS status,
                   coalesce(leak, name) AS matched, series_id AS matched_id
            FROM copies JOIN series ON series.rank = head
            WHERE copies.rank <> head AND (leak IS NOT NULL OR NOT copies.covariate)
            ORDER BY copies.rank""").to_arrow_reader(BUFFERED_ROWS)
        runs = groupby((run for batch in batches for run in _by_piece(batch)), key=itemgetter(0))
        done = 0
        for piece, found in runs:
            yield from [None] * (piece - done)
            yield pa.Table.from_batches([rows for _, rows in found])
            done = piece + 1
        yield from [None] * (pieces - done)

    def close(self) -> None:
        self._writer.close()
        self._db.close()


def _by_piece(batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Sorted rows, cut by piece and ranked within it. Copies, since a slice would pickle its whole batch."""
    pieces, rows = np.divmod(batch["rank"].to_numpy(), 1 << ROW_BITS)
    batch = batch.set_column(0, "rank", pa.array(rows))
    for piece, first, count in zip(*np.unique(pieces, return_index=True, return_counts=True), strict=True):
        yield int(piece), batch.take(np.arange(first, first + count))
