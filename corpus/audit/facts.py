"""A corpus under audit: its views for a given run, and the figures that summary and report share."""

import os
from collections.abc import Collection, Generator
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from corpus.audit import views
from corpus.audit.queries import QUERIES
from corpus.errors import UserError
from corpus.sampling.default_run import BATCH_SIZE, STEPS
from corpus.sampling.mixture import RunMixture, mixture_of
from corpus.sampling.selection import select
from corpus.store.corpus import Corpus

QueryRow = dict[str, Any]
COUNTS = ("read", "kept", "duplicates", "leaks", "unscorable", "points", "covariates", "groups")


class Audit:
    """`steps` and `batch_size` describe the run whose repeats are counted. `old` is a corpus to compare.

    A run's `mixture` and `held_out` take the place of the corpus's own mix.
    """

    def __init__(
        self,
        corpus: Corpus,
        steps: int = STEPS,
        batch_size: int = BATCH_SIZE,
        old: Corpus | None = None,
        mixture: RunMixture | None = None,
        held_out: Collection[str] = (),
    ) -> None:
        self.corpus, self.manifest, self.old = corpus, corpus.manifest, old
        self.steps, self.batch_size = steps, batch_size
        self.run_mixture = mixture
        self.selection = select(corpus, mixture or RunMixture())
        self.mix = mixture_of(corpus.manifest, mixture, held_out, self.selection.census)
        before = (old.folder, old.manifest) if old else None
        self.connection = views.connect(corpus.folder, corpus.manifest, steps, batch_size, before, self.mix)

    def batches(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        """The last statement's rows as they come, after an empty batch that names the columns."""
        with views.plain_errors():
            result = self.connection.sql(query)
            if result is None:
                raise UserError("the SQL returns no rows: end it with a query, such as FROM datasets")
            with result.to_arrow_reader(10_000) as reader:
                yield pa.RecordBatch.from_pylist([], reader.schema)
                yield from reader

    def rows(self, query: str) -> list[QueryRow]:
        return [row for batch in self.batches(query) for row in batch.to_pylist()]

    @cached_property
    def datasets(self) -> list[QueryRow]:
        """The most drawn first. This is the summary's one scan of the catalog."""
        return self.rows("FROM datasets ORDER BY draw_share DESC, dataset")

    @cached_property
    def tiers(self) -> list[QueryRow]:
        """The five real tiers, then the synthetic series."""
        rows = self.rows("FROM tiers")
        return [row | {"name": f"tier {row['tier']}" if row["tier"] else "synthetic"} for row in rows]

    @cached_property
    def totals(self) -> dict[str, int]:
        return {count: sum(row[count] for row in self.datasets) for count in COUNTS}

    @cached_property
    def groups(self) -> list[QueryRow]:
        """Each dataset's groups and their members by role; those with the most covariates first."""
        return self.rows(QUERIES["roles"]) if self.totals["groups"] else []

    @property
    def run(self) -> str:
        return f"{self.steps:,} steps of {self.batch_size:,}"


def attach(
    path: str | os.PathLike[str], connection: duckdb.DuckDBPyConnection | None = None
) -> duckdb.DuckDBPyConnection:
    """Add a corpus's views, as temporary ones, to your own DuckDB connection or to a new one."""
    corpus, connection = Corpus.open(path), connection or duckdb.connect()
    with views.plain_errors():
        root = views.register(connection, corpus.folder, corpus.manifest)
        return connection.execute(views.script(root, corpus.manifest))
