"""The second stage: turn receipts into catalog files, with final statuses and tiers. Reads no values."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.build.ingest import read_receipt
from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.store.catalog import write_catalog
from corpus.store.manifest import Part
from corpus.tiers import TierSettings, assign_tiers

Unfinished = tuple[str, pa.Table | None]  # a receipt's name, and the verdicts on its duplicates


def finish(folder: Folder, tiers: TierSettings, batch: list[Unfinished]) -> tuple[list[Part], Counter[str]]:
    """The receipts' parts as the manifest lists them, and their series counted by status."""
    parts, statuses = [], Counter[str]()
    for name, verdicts in batch:
        found = read_receipt(folder, name)
        if found is None:
            raise UserError(f"{folder.path}/{name} was damaged or removed during the build: rerun it")
        receipt, rows = found
        if verdicts is not None:
            rows = _apply(verdicts, rows)
        statuses.update({c["values"]: c["counts"] for c in pc.value_counts(rows["status"]).to_pylist()})
        first = 0
        for stored in receipt.parts:
            own = rows.slice(first, stored.series)
            tier = assign_tiers(own["predictability"].to_numpy(), tiers, stored.dataset)
            parts.append(write_catalog(folder, stored, _replace(own, "tier", pa.array(tier, mask=tier == 0))))
            first += stored.series
    return parts, statuses


def _apply(verdicts: pa.Table, rows: pa.Table) -> pa.Table:
    """Reject the copies. A series that matched a benchmark by itself keeps its own match."""
    position = np.full(len(rows), -1)
    position[verdicts["rank"].to_numpy()] = np.arange(len(verdicts))
    aligned = verdicts.take(pa.array(position, mask=(position < 0) | (rows["status"].to_numpy() == "leak")))
    for name in ("status", "matched", "matched_id"):
        rows = _replace(rows, name, pc.coalesce(aligned[name], rows[name]))
    return rows


def _replace(rows: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, column)
