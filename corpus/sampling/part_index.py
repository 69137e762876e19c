"""What sampling needs of one part's catalog, as arrays."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.sampling.selection import Selection
from corpus.store.catalog import USABLE, read_catalog
from corpus.store.corpus import Corpus
from corpus.store.manifest import SERIES_CAP, TIERS

HOLD_OUT_EVERY = 32  # in each cell, every such series is kept for validation
END_SHARE, END_POINTS = 16, 1024  # a series' end is its last sixteenth, or this many points if that is less


def end_of(length: np.ndarray) -> np.ndarray:
    """How many of each series' last points are kept for validating by source."""
    return np.minimum(length // END_SHARE, END_POINTS)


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
    """The selected series, in stored order."""

    offset: np.ndarray
    length: np.ndarray
    weight: np.ndarray  # its observed points up to SERIES_CAP, times the weight of its frequency
    tier: np.ndarray
    held_out: np.ndarray
    members: Members | None  # None unless asked for, or if the part has no groups

    def __len__(self) -> int:
        return len(self.offset) + (len(self.members.offset) if self.members else 0)


def read_index(corpus: Corpus, part: int, selection: Selection, with_members: bool) -> PartIndex:
    columns = ["offset", "length", "missing", "tier", "status"]
    columns += ["group_id", "role", "categorical"] * with_members + ["freq"] * bool(
        selection.frequency_weights
    )
    rows = read_catalog(corpus.folder, corpus.manifest.parts[part], columns)
    chosen = selection.rows(part, rows)
    offset, length, missing = (rows[name].to_numpy() for name in ("offset", "length", "missing"))
    weight = np.minimum(length - missing, SERIES_CAP).astype(np.float64)
    for frequency, factor in selection.frequency_weights.items():
        if factor != 1:
            weight[pc.equal(rows["freq"], frequency).fill_null(False).to_numpy()] *= factor
    tier = rows["tier"].fill_null(0).to_numpy()
    held_out = np.zeros(len(rows), bool)
    for number in range(1, TIERS + 1):
        held_out[np.flatnonzero(chosen & (tier == number))[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY]] = True
    members = _members(rows, chosen, held_out) if with_members else None
    return PartIndex(offset[chosen], length[chosen], weight[chosen], tier[chosen], held_out[chosen], members)


def _members(rows: pa.Table, chosen: np.ndarray, held_out: np.ndarray) -> Members | None:
    usable = pc.and_(rows["group_id"].is_valid(), pc.is_in(rows["status"], pa.array(USABLE))).to_numpy()
    usable = usable & (chosen | pc.not_equal(rows["status"], "kept").to_numpy())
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
