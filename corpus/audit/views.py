"""The SQL views of a corpus, and a DuckDB connection that can read them and nothing else."""

import io
import json
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import duckdb
import numpy as np
from fsspec import AbstractFileSystem

from corpus.errors import StoreUnreachable, UserError
from corpus.files.folder import Folder
from corpus.files.scratch import scratch_folder
from corpus.sampling.default_run import BATCH_SIZE, STEPS
from corpus.sampling.mixture import Mixture, mixture_of
from corpus.store.catalog import catalog_damage, catalog_name
from corpus.store.manifest import TIERS, Manifest, Part, checksum
from corpus.store.shards import damaged

TRAINING_WINDOW = 2048 + 128  # points: the paper's window; the default run's read about as many one by one
REMOTE_THREADS = 32  # a thread mostly waits for its request

# {p} is a prefix for the names, so that two corpora fit one connection.
VIEWS = """
CREATE OR REPLACE TEMP VIEW {p}series AS {series};

CREATE OR REPLACE TEMP VIEW {p}mixture AS
WITH run AS (
    SELECT coalesce(getvariable('steps'), {steps})::DOUBLE * coalesce(getvariable('batch_size'), {batch_size})
        AS windows)
SELECT dataset, origin, tier, series, points, points / sum(points) OVER () AS point_share, draw_share,
    windows * draw_share AS draws, windows * points_per_draw / points AS repeats
FROM ({cells}), run ORDER BY dataset, tier;

CREATE OR REPLACE TEMP VIEW {p}tiers AS
WITH drawn AS (
    SELECT origin, if(origin = 'real', tier, NULL) AS tier, count(DISTINCT dataset) AS datasets,
        sum(series) AS series, sum(points) AS points, sum(point_share) AS point_share,
        sum(draw_share) AS draw_share, sum(repeats * points) / sum(points) AS repeats
    FROM {p}mixture GROUP BY ALL)
SELECT stated.*, coalesce(datasets, 0) AS datasets, coalesce(series, 0)::BIGINT AS series,
    coalesce(points, 0)::BIGINT AS points, coalesce(point_share, 0) AS point_share,
    coalesce(draw_share, 0) AS draw_share, repeats
FROM ({strata}) AS stated
LEFT JOIN drawn ON stated.origin = drawn.origin AND stated.tier IS NOT DISTINCT FROM drawn.tier
ORDER BY stated.tier NULLS LAST;

CREATE OR REPLACE TEMP VIEW {p}datasets AS
WITH by_status AS (
    SELECT dataset, status, count(*) AS n, sum(length) AS cells, sum(missing) AS missing,
        count(sentinel) AS sentinel_series, min(sentinel) AS sentinel,
        count(*) FILTER (group_id = series_id) AS groups
    FROM {p}series GROUP BY ALL),
counted AS (
    SELECT dataset, sum(n) AS read, sum(n) FILTER (status = 'duplicate') AS duplicates,
        sum(n) FILTER (status = 'leak') AS leaks,
        sum(n) FILTER (status NOT IN ('kept', 'covariate', 'duplicate', 'leak')) AS unscorable,
        sum(n) FILTER (status = 'covariate') AS covariates, sum(groups) AS groups,
        sum(missing / cells) FILTER (status = 'kept') AS missing_share,
        sum(sentinel_series) FILTER (status = 'kept') AS sentinel_series,
        min(sentinel) FILTER (status = 'kept') AS sentinel
    FROM by_status GROUP BY ALL),
drawn AS (
    SELECT dataset, sum(series) AS kept, sum(points) AS points, sum(point_share) AS point_share,
        sum(draw_share) AS draw_share, sum(repeats * points) / sum(points) AS repeats
    FROM {p}mixture GROUP BY ALL)
SELECT dataset, origin, domain, licence,
    coalesce(COLUMNS('^(read|kept|duplicates|leaks|unscorable|points)$'), 0)::BIGINT,
    coalesce(point_share, 0) AS point_share, coalesce(draw_share, 0) AS draw_share, repeats, missing_share,
    coalesce(sentinel_series, 0)::BIGINT AS sentinel_series, sentinel, weight, pinned_tier,
    skipped_files, source, coalesce(COLUMNS('^(covariates|groups)$'), 0)::BIGINT
FROM ({datasets}) LEFT JOIN counted USING (dataset) LEFT JOIN drawn USING (dataset) ORDER BY dataset;

CREATE OR REPLACE TEMP VIEW {p}groups AS
SELECT group_id, dataset, group_name, count(*) AS members, count(*) FILTER (status = 'kept') AS targets,
    count(*) FILTER (status = 'covariate' AND role <> 'known') AS past,
    count(*) FILTER (status = 'covariate' AND role = 'known') AS known,
    count(*) FILTER (status = 'covariate' AND categorical) AS categorical,
    count(*) FILTER (status NOT IN ('kept', 'covariate')) AS rejected, min(length) AS length
FROM {p}series WHERE group_id IS NOT NULL GROUP BY ALL;

CREATE OR REPLACE TEMP VIEW {p}rejections AS
SELECT series_id, dataset, item_id, status, matched, length, missing FROM {p}series
WHERE status NOT IN ('kept', 'covariate');

CREATE OR REPLACE TEMP VIEW {p}duplicates AS
SELECT series_id, dataset, item_id, length, matched, matched_id FROM {p}series WHERE status = 'duplicate';

CREATE OR REPLACE TEMP VIEW {p}leaks AS
SELECT series_id, dataset, item_id, length, matched, leak_transform AS transform, leak_start, matched_id
FROM {p}series WHERE status = 'leak';
"""

# A series is known by its dataset and item_id; namesakes are paired in order of start and length.
CHANGES_VIEW = """
CREATE TEMP VIEW changes AS
WITH old AS ({old}), new AS ({new})
SELECT dataset, item_id,
    CASE WHEN old.status IS NULL THEN 'added'
        WHEN new.status IS NULL THEN 'removed'
        WHEN old.used AND NOT new.used THEN 'rejected'
        WHEN new.used AND NOT old.used THEN 'restored'
        WHEN old.content <> new.content OR old.status <> new.status THEN 'changed'
        WHEN abs(old.entropy - new.entropy) > 1e-6 THEN 'changed'  -- its last bits differ from CPU to CPU
        WHEN old.tier <> new.tier THEN 'retiered' END AS change,
    old.status AS old_status, new.status AS status, old.tier AS old_tier, new.tier AS tier,
    old.series_id AS old_series_id, new.series_id AS series_id
FROM old FULL JOIN new USING (dataset, item_id, namesake) WHERE change IS NOT NULL
"""
COMPARED = """
SELECT dataset, item_id, series_id, status, tier, entropy, status IN ('kept', 'covariate') AS used,
    hash([hash(freq), hash(start), hash(length), hash(missing), hash(minimum), hash(maximum),
        hash(role), hash(categorical)]) AS content,
    row_number() OVER (PARTITION BY dataset, item_id ORDER BY start, length, content, status, entropy)
        AS namesake
{rows}"""
FORMAT_1 = """SELECT *, NULL::VARCHAR AS group_id, NULL::VARCHAR AS group_name, 'target' AS role,
    false AS categorical {rows}"""


def script(
    root: str,
    manifest: Manifest,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
    prefix: str = "",
    mix: Mixture | None = None,
) -> str:
    """Plain SQL that creates the views over the corpus at `root`, in any DuckDB. `mix` is a run's."""
    mix = mix or mixture_of(manifest)
    strata = [("real", tier, weight) for tier, weight in enumerate(mix.settings.tier_weights, 1)]
    datasets = [
        (d.name, d.origin, d.domain, d.licence, d.source, d.weight, d.tier, len(d.skipped))
        for d in manifest.datasets
    ]
    texts = dict.fromkeys(("dataset", "origin", "domain", "licence", "source"), "VARCHAR")
    cell = {
        "dataset": "VARCHAR",
        "origin": "VARCHAR",
        "tier": "TINYINT",
        "series": "BIGINT",
        "points": "BIGINT",
    }
    return VIEWS.lstrip().format(
        p=prefix,
        steps=int(steps),
        batch_size=int(batch_size),
        series=rows_of(root, manifest, manifest.parts),
        cells=_constant(cell | {"draw_share": "DOUBLE", "points_per_draw": "DOUBLE"}, _cells(manifest, mix)),
        strata=_constant(
            {"origin": "VARCHAR", "tier": "TINYINT", "weight": "DOUBLE"}, [*strata, ("synthetic", None, None)]
        ),
        datasets=_constant(
            texts | {"weight": "DOUBLE", "pinned_tier": "TINYINT", "skipped_files": "BIGINT"}, datasets
        ),
    )


def rows_of(root: str, manifest: Manifest, parts: Sequence[Part]) -> str:
    """A query for these parts' rows. It names each file: a running build may have put others there."""
    literal_root = "".join(f"[{c}]" if c in "*?[" else c for c in root)  # DuckDB expands patterns
    names = _quoted(" ".join(map(catalog_name, parts)))
    files = f"[{_quoted(literal_root + '/')} || name FOR name IN string_split({names}, ' ')]"
    rows = f"FROM read_parquet({files}, hive_partitioning = false)"
    return f"FROM ({FORMAT_1.format(rows=rows)})" if manifest.format_version == 1 else rows


def _unshared(root: str, manifest: Manifest, other: Manifest) -> str:
    """The rows to compare. A catalog file that both corpora hold is not read."""
    shared = set(map(catalog_name, other.parts))
    own = [part for part in manifest.parts if catalog_name(part) not in shared]
    rows = rows_of(root, manifest, own or manifest.parts[:1])
    return COMPARED.format(rows=rows if own else f"{rows} LIMIT 0")


def _cells(manifest: Manifest, mix: Mixture) -> list[tuple[Any, ...]]:
    """The sampler's cells, summed over the parts of each dataset and tier."""
    window = np.minimum(mix.points / mix.series, TRAINING_WINDOW)  # it ends with its series
    covered = mix.share * window
    keys, group = np.unique(mix.dataset * TIERS + mix.tier - 1, return_inverse=True)
    sums = (np.bincount(group, column).tolist() for column in (mix.series, mix.points, mix.share, covered))
    datasets = (manifest.datasets[key // TIERS] for key in keys)
    return [
        (dataset.name, dataset.origin, key % TIERS + 1, int(series), int(points), share, per_draw)
        for dataset, key, series, points, share, per_draw in zip(datasets, keys.tolist(), *sums, strict=True)
    ]


def _constant(types: Mapping[str, str], rows: Sequence[Sequence[Any]]) -> str:
    """A query for fixed rows. They travel as one JSON string, so any character of a name stays data."""
    records = json.dumps([dict(zip(types, row, strict=True)) for row in rows])
    return f"SELECT unnest(from_json({_quoted(records)}, {_quoted(json.dumps([types]))}), recursive := true)"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class CatalogFiles(AbstractFileSystem):
    """DuckDB's only way to a corpus: it cannot write, and a file is one checksummed request."""

    cachable = False

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        super().__init__()
        self.protocol = f"corpus-{checksum(f'{folder.path} {manifest.fingerprint}'.encode())}"
        self.root = f"{self.protocol}://corpus"
        self._folder = folder
        self._parts = {f"{self.root}/{catalog_name(part)}": part for part in manifest.parts}
        self._bytes = lru_cache(2 * REMOTE_THREADS)(self._fetch)  # DuckDB opens a file, then asks its size

    def _fetch(self, path: str) -> bytes:
        if (part := self._parts.get(path)) is None:
            raise UserError(f"{path} is not a file of the catalog")
        data = self._folder.read(catalog_name(part))
        if fault := catalog_damage(part, data):
            raise damaged(self._folder, part, fault)
        return data or b""

    def open(self, path: str, mode: str = "rb", **_: Any) -> io.BytesIO:
        if mode != "rb":
            raise UserError("an audit never writes to its corpus")
        return io.BytesIO(self._bytes(path))

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if path not in self._parts:
            raise FileNotFoundError(path)
        return {"name": path, "type": "file", "size": len(self._bytes(path))}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[str]:
        raise UserError("an audit never writes to its corpus")  # only a partitioned COPY lists a folder

    def glob(self, path: str, **_: Any) -> list[str]:
        return [path] if path in self._parts else []

    def modified(self, path: str) -> datetime:
        return datetime(2000, 1, 1, tzinfo=UTC)  # its name holds its checksum, so it never changes


def register(connection: duckdb.DuckDBPyConnection, folder: Folder, manifest: Manifest) -> str:
    """Let a connection read the catalog, and return the root under which it finds the files."""
    files = CatalogFiles(folder, manifest)
    if not connection.filesystem_is_registered(files.protocol):
        connection.register_filesystem(files)
    return files.root


def connect(
    folder: Folder,
    manifest: Manifest,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
    old: tuple[Folder, Manifest] | None = None,
    mix: Mixture | None = None,
) -> duckdb.DuckDBPyConnection:
    """An in-memory database with the views, and with `old` also old_series, ... and changes."""
    corpora = {"": (folder, manifest)} | ({"old_": old} if old else {})
    scratch = ExitStack()
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,  # it would grow to the catalog's size
        "temp_directory": str(scratch.enter_context(scratch_folder("audit")) / "spill"),
    }
    if not all(place.local for place, _ in corpora.values()):
        config["threads"] = REMOTE_THREADS
    connection = duckdb.connect(config=config)
    weakref.finalize(connection, scratch.close)
    with plain_errors():
        roots = {prefix: register(connection, *corpus) for prefix, corpus in corpora.items()}
        connection.execute(f"""
            SET allowed_directories = [{", ".join(map(_quoted, roots.values()))}];
            SET enable_external_access = false; SET enable_progress_bar = false; SET TimeZone = 'UTC';
            SET lock_configuration = true""")
        for prefix, root in roots.items():
            own = None if prefix else mix
            connection.execute(script(root, corpora[prefix][1], steps, batch_size, prefix, own))
        if old:
            before, after = _unshared(roots["old_"], old[1], manifest), _unshared(roots[""], manifest, old[1])
            connection.execute(CHANGES_VIEW.format(old=before, new=after))
    return connection


@contextmanager
def plain_errors() -> Iterator[None]:
    """DuckDB's message as a UserError, without its copy of the query or of a Python stack."""
    try:
        yield
    except (duckdb.Error, OSError, RuntimeError) as error:  # Arrow's reader raises OSError
        message = re.split(r"\n\nLINE \d+:|\n\nAt:\n", str(error))[0]
        message = re.sub(r"\A.*Traceback \(most recent call last\):\n( .*\n)*", "", message)
        if message.startswith(("Query interrupted", "KeyboardInterrupt")):  # in DuckDB, or in a file's read
            raise KeyboardInterrupt from error
        if message.startswith("Permission Error"):
            message += " (these queries only read the catalog: for other files, see `kairos audit --views`)"
        if "StoreUnreachable: " in message:
            raise StoreUnreachable(message.rpartition("StoreUnreachable: ")[2]) from error
        raise UserError(message.rpartition("UserError: ")[2]) from error
