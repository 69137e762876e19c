"""What sampling needs of one part's catalog, as arrays."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.files.folder import Folder
from corpus.store.catalog import USABLE, read_catalog
from corpus.store.manifest import TIERS, Part

HOLD_OUT_EVERY = 32  # in each cell, every such series is kept for validation


@dataclass(frozen=True)
class Members:
    """The series that may be read beside a target of their group, in stored order."""

    group: np.ndarray  # rises from group to group
    offset: np.ndarray
    length: np.ndarray
    covariate: np.ndarray  # or else another target
    known: np.ndarray  # its future may be shown
    categorical: np.ndarray
    held_out: np.ndarray
    any_known: bool


@dataclass(frozen=True)
class PartIndex:
    """The kept series, in stored order."""

    offset: np.ndarray
    length: np.ndarray
    observed: np.ndarray
    tier: np.ndarray
    held_out: np.ndarray
    members: Members | None  # None unless asked for, or if the part has no groups

    def __len__(self) -> int:
        return len(self.offset) + (len(self.members.offset) if self.members else 0)


def read_index(folder: Folder, part: Part, with_members: bool) -> PartIndex:
    columns = ["offset", "length", "missing", "tier", "status"]
    rows = read_catalog(folder, part, columns + (["group_id", "role", "categorical"] if with_members else []))
    kept = pc.equal(rows["status"], "kept").to_numpy()
    offset, length, missing = (rows[name].to_numpy() for name in ("offset", "length", "missing"))
    tier = rows["tier"].fill_null(0).to_numpy()
    held_out = np.zeros(len(rows), bool)
    for number in range(1, TIERS + 1):
        held_out[np.flatnonzero(kept & (tier == number))[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY]] = True
    members = _members(rows, held_out) if with_members else None
    return PartIndex(
        offset[kept], length[kept], (length - missing)[kept], tier[kept], held_out[kept], members
    )


def _members(rows: pa.Table, held_out: np.ndarray) -> Members | None:
    usable = pc.and_(rows["group_id"].is_valid(), pc.is_in(rows["status"], pa.array(USABLE))).to_numpy()
    if not usable.any():
        return None
    rows = rows.filter(usable)
    known = pc.equal(rows["role"], "known").to_numpy()
    return Members(
        group=rows["group_id"].combine_chunks().dictionary_encode().indices.to_numpy(),
        offset=rows["offset"].to_numpy(),
        length=rows["length"].to_numpy(),
        covariate=pc.equal(rows["status"], "covariate").to_numpy(),
        known=known,
        categorical=rows["categorical"].to_numpy(),
        held_out=held_out[usable],
        any_known=bool(known.any()),
    )
