"""The catalog: one Parquet file per part, with a row for every series read, kept or not."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus.files.folder import Folder
from corpus.store.manifest import SERIES_CAP, TIERS, Part, StoredPart, checksum
from corpus.store.shards import damaged

SCHEMA = pa.schema(
    [
        ("series_id", pa.string()),  # "<part>-<row>"
        ("dataset", pa.string()),
        ("item_id", pa.string()),
        ("origin", pa.string()),  # real or synthetic
        ("freq", pa.string()),
        ("start", pa.timestamp("us")),  # UTC where the source had offsets
        ("length", pa.int64()),
        ("missing", pa.int64()),  # a count
        ("entropy", pa.float32()),
        ("predictability", pa.float32()),
        ("tier", pa.int8()),
        ("status", pa.string()),  # kept, covariate, duplicate, leak, or why it cannot be scored
        ("matched", pa.string()),  # "<dataset or benchmark>/<item>"
        ("matched_id", pa.string()),  # series_id of the copy through which it was rejected
        ("part", pa.string()),
        ("offset", pa.int64()),  # of its first value in the part
        ("family", pa.string()),
        ("parameters", pa.string()),  # JSON
        ("repeated_stamps", pa.int64()),
        ("minimum", pa.float64()),
        ("maximum", pa.float64()),
        ("zero_share", pa.float32()),  # of the observed points
        ("sentinel", pa.float64()),
        ("sentinel_count", pa.int64()),
        ("leak_transform", pa.string()),
        ("leak_start", pa.int64()),  # where in the series the matched stretch begins
        ("leak_values", pa.list_(pa.float64())),  # a stretch of it, on the benchmark series' grid
        ("leak_benchmark_values", pa.list_(pa.float64())),  # the benchmark's values beside them
        ("group_id", pa.string()),  # series_id of its group's first member; NULL if it is alone
        ("group_name", pa.string()),
        ("role", pa.string()),  # target, past or known
        ("categorical", pa.bool_()),
    ]
)
# Where a source, or a catalog of format 1, does not say:
UNSTATED = {"role": "target", "categorical": False, "sentinel_count": 0}
USABLE = ("kept", "covariate", "duplicate")  # the statuses of series that may accompany a target


def catalog_name(part: Part) -> str:
    """The checksum is in the name, so a rebuild never overwrites a file of the published corpus."""
    return f"catalog/{part.id}-{part.catalog_checksum}.parquet"


def complete(rows: pa.Table) -> pa.Table:
    """The rows in the catalog's schema. A column that they lack is NULL, or as UNSTATED says."""
    present = set(rows.column_names)
    columns = [
        rows[f.name] if f.name in present else pa.repeat(pa.scalar(UNSTATED.get(f.name), f.type), len(rows))
        for f in SCHEMA
    ]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def to_parquet(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    repetitive = ["dataset", "origin", "freq", "status", "part", "family", "tier", "length", "missing"]
    repetitive += ["group_id", "group_name", "role"]
    pq.write_table(rows, sink, compression="zstd", use_dictionary=repetitive, store_schema=False)
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(columns, use_threads=False)


def write_catalog(folder: Folder, stored: StoredPart, rows: pa.Table) -> Part:
    """Write a part's final rows, unless they are there already, and return its manifest entry."""
    rows = complete(rows).combine_chunks()
    data = to_parquet(rows)
    part = Part.model_validate(dict(stored) | {"catalog_checksum": checksum(data)} | kept_counts(rows))
    folder.ensure(catalog_name(part), data)
    return part


def kept_counts(rows: pa.Table) -> dict[str, int | tuple[int, ...]]:
    """Kept series and their observed points, per tier, and the number of covariates."""
    status = rows["status"].to_numpy()
    kept = status == "kept"
    tiers = rows["tier"].fill_null(0).to_numpy()[kept] - 1
    observed = (rows["length"].to_numpy() - rows["missing"].to_numpy())[kept]
    return {
        "kept_series": tuple(np.bincount(tiers, minlength=TIERS).tolist()),
        "kept_points": tuple(np.bincount(tiers, observed, TIERS).astype(np.int64).tolist()),
        "capped_points": tuple(
            np.bincount(tiers, observed.clip(max=SERIES_CAP), TIERS).astype(np.int64).tolist()
        ),
        "covariates": int((status == "covariate").sum()),
    }


def catalog_damage(part: Part, data: bytes | None) -> str | None:
    if data is None:
        return f"{catalog_name(part)} is missing"
    return f"{catalog_name(part)} fails its checksum" if checksum(data) != part.catalog_checksum else None


def read_catalog(folder: Folder, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """A part's rows, in the order of its values. One request; damage is raised by name."""
    data = folder.read(catalog_name(part))
    if fault := catalog_damage(part, data):
        raise damaged(folder, part, fault)
    assert data is not None
    rows = from_parquet(data, columns)  # passes over the columns that format 1 lacks
    columns = columns or SCHEMA.names
    return rows if rows.num_columns == len(columns) else complete(rows).select(columns)
