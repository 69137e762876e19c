"""Duplicates across all parts, grouped by DuckDB under a memory limit, spilling to local disk."""

from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from corpus.matching import DUPLICATE_KEYS

MEMORY_LIMIT = "768MB"
ROW_BITS = 36  # a series' rank is its piece's number, then its row there: the lowest rank is kept
KEY_COLUMNS = [f"key_{column}" for column in range(DUPLICATE_KEYS)]
CANDIDATES = pa.schema(
    [
        ("rank", pa.int64()),
        *((name, pa.uint64()) for name in KEY_COLUMNS),
        ("series_id", pa.string()),
        ("name", pa.string()),
        ("leak", pa.string()),  # the benchmark series that it matched
    ]
)
BUFFERED_ROWS = 100_000


class Duplicates:
    """`add` every piece's candidates in any order, `resolve` once, then ask for each piece's `verdicts`."""

    def __init__(self, scratch: Path) -> None:
        self._file = scratch / "candidates.parquet"
        self._writer = pq.ParquetWriter(self._file, CANDIDATES, use_dictionary=False, compression="zstd")
        self._buffer: list[pa.Table] = []
        self._buffered = 0
        self._db = duckdb.connect(
            config={"memory_limit": MEMORY_LIMIT, "temp_directory": str(scratch / "spill"), "threads": 2}
        )
        self._db.execute("SET enable_progress_bar = false")
        self._affected: set[int] = set()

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
        """Group series that share any key, directly or through others."""
        self._flush()
        self._writer.close()
        db = self._db
        db.read_parquet(str(self._file)).create_view("series")
        db.execute("CREATE TABLE links (a BIGINT, b BIGINT)")
        for key in KEY_COLUMNS:
            db.execute(f"""
                INSERT INTO links SELECT rank, first FROM series
                JOIN (SELECT {key}, min(rank) AS first FROM series GROUP BY {key} HAVING count(*) > 1)
                USING ({key}) WHERE rank <> first""")
        db.execute("""
            CREATE TABLE pairs AS SELECT a, b FROM links UNION SELECT b, a FROM links;
            DROP TABLE links;
            CREATE TABLE groups AS SELECT a AS rank, least(a, min(b)) AS first FROM pairs GROUP BY a""")
        # Hand the lowest rank on to the neighbours until nothing changes; nearly always at once.
        lower = """
            UPDATE groups SET first = lowest
            FROM (SELECT a, min(first) AS lowest FROM pairs JOIN groups ON rank = b GROUP BY a)
            WHERE rank = a AND lowest < first"""
        while db.execute(lower).fetchall()[0][0]:
            pass
        # A group answers to its first leak if it has one, and else to its first series.
        db.execute("""
            CREATE TABLE verdicts AS
            WITH heads AS (
                SELECT first, coalesce(min(rank) FILTER (leak IS NOT NULL), first) AS head
                FROM groups JOIN series USING (rank) GROUP BY first)
            SELECT groups.rank, if(leak IS NULL, 'duplicate', 'leak') AS status,
                   coalesce(leak, name) AS matched, series_id AS matched_id
            FROM groups JOIN heads USING (first) JOIN series ON series.rank = head
            WHERE groups.rank <> head ORDER BY groups.rank""")
        pieces = db.execute(f"SELECT DISTINCT rank >> {ROW_BITS} FROM verdicts").fetchall()
        self._affected = {piece for (piece,) in pieces}

    def verdicts(self, piece: int) -> pa.Table | None:
        """The piece's rows that are copies of another: row, status, matched and matched_id."""
        if piece not in self._affected:
            return None
        low, high = piece << ROW_BITS, (piece + 1) << ROW_BITS
        return self._db.sql(
            f"SELECT rank - {low} AS row, status, matched, matched_id FROM verdicts "
            f"WHERE rank >= {low} AND rank < {high} ORDER BY rank"
        ).to_arrow_table()

    def close(self) -> None:
        self._writer.close()
        self._db.close()
