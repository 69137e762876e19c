"""Seeds: hashes of a few points each, which find a copy whose other points were interpolated or filled.

With a fifth of the points replaced, only 2% of 17-point windows are whole, but 26% of 6-point blocks are.
For a block's differences d from its first point,

    hash = hash of floor(CELLS * d / sum|d|)       free of level and scale

which only an exact copy shares. Six small counts say too little, so a series with many equal values also
has seeds of two and of four blocks. Each side keeps the seeds whose hashes are lowest, and so both keep the
same ones. They are stored as fingerprints, of which only the signs differ.
"""

import numpy as np

from corpus.jit import inlined, inner, unsigned
from corpus.matching.fingerprints import Workspace
from corpus.matching.hashing import scatter
from corpus.matching.keys import SIGNS_SHIFT

# With these offsets, some whole seeds lie between every fifth point, and some between the weekends.
BLOCK_OFFSETS, BLOCK_STARTS = (0, 1, 2, 3, 7, 8), (0, 15, 35, 50)
IN_BLOCK = np.isin(np.arange(BLOCK_OFFSETS[-1] + 1), BLOCK_OFFSETS)
SEED_BLOCKS = (1, 2, 4)
SEED_CELLS, CELL_OFFSET = 512, 0.3819  # the offset keeps the ratios of small counts off the grid lines
MIDDLE_CHECK = 0x88888888  # far from the edges of the table's check cells

# The seeds of each length that a series keeps, and their smallest share. The corpus keeps more, so that a
# copy of a part of it still has those of the benchmark.
BENCHMARK_SEEDS, BENCHMARK_SHARE = 80, 1 / 64
CORPUS_SEEDS, CORPUS_SHARE = 128, 1 / 32
# The share of points that equal the one two steps back, from which a series gets the longer seeds.
BENCHMARK_TIES, CORPUS_TIES = 0.04, 0.02
COMMON = 8  # a seed that the benchmark has more often than this says nothing


@inner
def seeds(length: int, wanted: int, least_share: float, least_ties: float, work: Workspace) -> int:
    """Put the loaded segment's seeds in work.lanes.fingerprints, and return their number."""
    changes, hashes, places_kept, ties = work.changes, work.block_hashes, work.places, 0
    blocks, moving = length - BLOCK_OFFSETS[-1], 0
    for t in range(blocks):
        hashes[t] = _block_hash(changes, t)
    for t in range(blocks):
        moving += hashes[t] != 0
        ties += changes[t] == -changes[unsigned(t + 1)]
    limit = np.uint32(2**16 * min(max(wanted / max(moving, 1), least_share), 1.0))

    count, mixed, have = 0, work.seed_hashes, 0
    mixed[: max(blocks, 0)] = 0
    for size in SEED_BLOCKS:
        places = blocks - BLOCK_STARTS[size - 1]
        for block in range(have, size):
            later = hashes[BLOCK_STARTS[block] :]
            for t in range(places):
                mixed[t] = _mixed(mixed[t] + later[t])
        have, found = size, 0
        for t in range(places):  # every place is written, and mostly overwritten: that spares a branch
            places_kept[unsigned(found)] = t
            found += (mixed[t] & np.uint32(0xFFFF) < limit) & (hashes[t] != 0)
        for t in places_kept[:found]:
            seed = work.lanes.fingerprints[unsigned(count)]
            seed.key = scatter(np.uint64(mixed[t])) << np.uint64(SIGNS_SHIFT)
            seed.check, seed.position = MIDDLE_CHECK, t
            count += 1
        if ties < least_ties * blocks:
            break
    return count


@inlined
def _block_hash(changes: np.ndarray, t: int) -> np.uint32:
    """0 for a flat block. A negated block has the same hash."""
    difference, spread, lean = np.float32(0), np.float32(0), np.float32(0)
    for offset in range(BLOCK_OFFSETS[-1]):
        difference += changes[unsigned(t + offset)]
        if IN_BLOCK[offset + 1]:
            spread, lean = spread + abs(difference), lean * np.float32(np.e) + difference
    gain = np.copysign(np.float32(SEED_CELLS) / spread, lean) if spread > 0 else np.float32(0)
    difference, hashed = np.float32(0), np.uint32(0)
    for offset in range(BLOCK_OFFSETS[-1]):
        difference += changes[unsigned(t + offset)]
        if IN_BLOCK[offset + 1]:
            cell = np.int32(difference * gain + np.float32(SEED_CELLS + CELL_OFFSET))
            hashed = np.uint32((hashed + np.uint32(cell - SEED_CELLS)) * np.uint32(0x9E3779B1))
    return hashed


@inlined
def _mixed(value: np.uint32) -> np.uint32:
    """A round of MurmurHash3's finaliser. It stays in 32 bits, so that it vectorises."""
    value = np.uint32(value)
    value = np.uint32((value ^ value >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    return np.uint32(value ^ value >> np.uint32(13))


def without_common(found: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(found["key"], return_inverse=True, return_counts=True)
    return found[counts[which] <= COMMON]
