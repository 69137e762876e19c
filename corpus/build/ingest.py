"""The first stage, one task per input: store its values, score them, and leave a receipt.

A receipt (work/<dataset>-<key>) holds the input's parts and catalog rows as they are before tiers and
duplicates. It is written after the values, so whatever has a sound receipt is finished.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.build.benchmarks import Benchmarks
from corpus.build.duplicates import KEY_NAMES
from corpus.build.groups import group_numbers
from corpus.build.statistics import describe, needs_float64
from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.matching import duplicate_keys
from corpus.packed import Packed
from corpus.predictability import score
from corpus.readers import BadFile
from corpus.store.catalog import complete, from_parquet, to_parquet
from corpus.store.manifest import FORMAT_VERSION, Record, StoredPart, checksum
from corpus.store.shards import store_damage, write_part

RECEIPT_VERSION = 2  # raise it when reading, scoring or matching changes, and old receipts are redone
SKIP_HINT = "--skip-bad-files builds without it"

SeriesBatch = tuple[Packed, pa.Table]  # series, and the catalog columns that only their source knows


@dataclass
class Remarks:
    """What reading an input has to say besides its series."""

    skip_bad_files: bool = False
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def bad_file(self, error: BadFile) -> None:
        if not self.skip_bad_files:
            raise UserError(f"{error} (finished parts are kept; {SKIP_HINT})") from error
        self.skipped[error.file] = error.cause


class Input(Protocol):
    """One task's share of a dataset: a piece of a source, or a block of generated series."""

    @property
    def dataset(self) -> str: ...
    @property
    def key(self) -> str: ...  # changes whenever its series might
    @property
    def label(self) -> str: ...  # unique in its dataset, wherever that lies
    @property
    def real(self) -> bool: ...  # or generated
    @property
    def points(self) -> int: ...  # an estimate
    def batches(self, remarks: Remarks) -> Iterator[SeriesBatch]: ...


class Receipt(Record):
    parts: tuple[StoredPart, ...]
    notes: tuple[str, ...]
    skipped: dict[str, str]


@dataclass(frozen=True)
class Ingested:
    """What a task tells the driver. No values."""

    number: int
    receipt: Receipt
    reused: bool = False
    candidates: pa.Table | None = None  # for finding duplicates
    sentinels: int = 0  # points that held one


def dataset_prefix(dataset: str) -> str:
    return checksum(dataset.encode())[:8]


def receipt_name(source: Input, benchmarks: Benchmarks) -> str:
    against = benchmarks.key if source.real else None
    key = checksum(json.dumps([FORMAT_VERSION, RECEIPT_VERSION, source.key, source.label, against]).encode())
    return f"work/{dataset_prefix(source.dataset)}-{key}"


def write_receipt(folder: Folder, name: str, receipt: Receipt, rows: pa.Table) -> None:
    body = receipt.model_dump_json().encode() + b"\n" + to_parquet(rows)
    folder.write(name, checksum(body).encode() + b"\n" + body)


def read_receipt(folder: Folder, name: str) -> tuple[Receipt, pa.Table] | None:
    """None if it is absent or damaged."""
    stated, _, body = (folder.read(name) or b"").partition(b"\n")
    if stated != checksum(body).encode():
        return None
    head, _, rows = body.partition(b"\n")
    return Receipt.model_validate_json(head), from_parquet(rows)


def ingest(folder: Folder, benchmarks: Benchmarks, skip_bad_files: bool, task: tuple[int, Input]) -> Ingested:
    number, source = task
    name = receipt_name(source, benchmarks)
    earlier = read_receipt(folder, name)
    # A skipped file is tried again: the fault may have been the network's.
    if (
        earlier
        and not earlier[0].skipped
        and not any(store_damage(folder, part) for part in earlier[0].parts)
    ):
        return Ingested(number, earlier[0], True, _candidates(earlier[1]), _sentinels(earlier[1]))

    remarks, parts, tables = Remarks(skip_bad_files), list[StoredPart](), []
    for batch in source.batches(remarks):
        for packed, known, groups in _by_precision(*batch):
            label = f"{source.label} {len(parts)}"
            parts.append(write_part(folder, label, source.dataset, packed.values, len(packed)))
            tables.append(_rows(parts[-1], packed, known, groups, benchmarks if source.real else None))
    receipt = Receipt(parts=tuple(parts), notes=tuple(remarks.notes), skipped=remarks.skipped)
    rows = pa.concat_tables(tables) if tables else complete(pa.table({}))
    write_receipt(folder, name, receipt, rows)
    return Ingested(number, receipt, False, _candidates(rows), _sentinels(rows))


def _by_precision(packed: Packed, known: pa.Table) -> Iterator[tuple[Packed, pa.Table, np.ndarray]]:
    """The groups that float32 holds well, then those with a member that needs float64.

    Each comes as its values, its catalog columns and its rows' group numbers.
    """
    groups = group_numbers(known)
    wide = np.isin(groups, groups[needs_float64(packed)])
    for dtype, chosen in ((np.float32, ~wide), (np.float64, wide)):
        if chosen.any():
            some = packed.filter(chosen)
            yield (
                Packed(some.values.astype(dtype, copy=False), some.offsets),
                known.filter(chosen),
                groups[chosen],
            )


def _rows(
    part: StoredPart, packed: Packed, known: pa.Table, groups: np.ndarray, benchmarks: Benchmarks | None
) -> pa.Table:
    """Catalog rows without tiers. Generated series (no `benchmarks`) copy nothing, so are not matched."""
    count, known = len(packed), complete(known)
    series_id = pc.binary_join_element_wise(part.id, pa.array(np.arange(count)).cast(pa.string()), "-")
    first_member = pa.array(np.searchsorted(groups, groups), mask=known["group_name"].is_null().to_numpy())
    columns = dict(zip(known.column_names, known.columns, strict=True)) | describe(packed)
    columns |= _scores(packed, pa.table(columns)) | {
        "series_id": series_id,
        "dataset": pa.repeat(part.dataset, count),
        "origin": pa.repeat("real" if benchmarks else "synthetic", count),
        "part": pa.repeat(part.id, count),
        "offset": pa.array(packed.offsets[:-1]),
        "group_id": series_id.take(first_member),
    }
    if benchmarks is None:
        return complete(pa.table(columns))
    if leaks := benchmarks.leak_columns(packed):
        columns |= leaks | {"status": pc.if_else(leaks["matched"].is_valid(), "leak", columns["status"])}
    rows = complete(pa.table(columns))
    for name, keys in zip(KEY_NAMES, duplicate_keys(packed).T, strict=True):
        rows = rows.append_column(name, pa.array(keys))
    return rows


def _scores(packed: Packed, rows: pa.Table) -> dict[str, pa.Array]:
    """Entropy, predictability and status. Only numeric targets are scored, and so only they can be kept."""
    scored = pc.equal(rows["role"], "target").to_numpy() & ~rows["categorical"].to_numpy()
    scores = score(packed.filter(scored))
    places = pa.array(np.cumsum(scored) - 1, mask=~scored)
    low, high = rows["minimum"].to_numpy(), rows["maximum"].to_numpy()
    unscored = np.select([np.isnan(low), low == high], ["empty", "constant"], "covariate")
    return {
        "entropy": pa.array(scores.entropy.astype(np.float32), from_pandas=True).take(places),  # NaN: NULL
        "predictability": pa.array(scores.predictability.astype(np.float32), from_pandas=True).take(places),
        "status": pa.array(scores.reason, pa.string())
        .fill_null("kept")
        .take(places)
        .fill_null(pa.array(unscored)),
    }


def _sentinels(rows: pa.Table) -> int:
    return int(pc.sum(rows["sentinel_count"], min_count=0).as_py())


def _candidates(rows: pa.Table) -> pa.Table | None:
    if KEY_NAMES[0] not in rows.column_names:
        return None
    columns = {"rank": np.arange(len(rows))} | {name: rows[name] for name in (*KEY_NAMES, "series_id")}
    columns["name"] = pc.binary_join_element_wise(rows["dataset"], rows["item_id"], "/")
    columns["leak"] = rows["matched"]
    columns["covariate"] = pc.equal(rows["status"], "covariate")
    return pa.table(columns).filter(pc.is_in(rows["status"], pa.array(["kept", "covariate", "leak"])))
