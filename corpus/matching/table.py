"""A sorted table of the benchmark's fingerprints, in which a corpus window finds its nearest.

The keys' top bits choose a bucket of two to four fingerprints. Each bucket has two 64-bit Bloom filters, and
most look-ups end there. The loose filter knows which signs the bucket holds. The tight one also knows their
checks roughly, and so turns more strangers away, but also a copy that was rounded heavily.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, unsigned
from corpus.matching.hashing import scatter
from corpus.matching.keys import CHECKS, SIGNS_SHIFT, distance, signs_of

LOOSE, TIGHT = 0, 1  # the columns of Table.filters
# The largest `distance` of a pair: each cosine may be off by about 0.06 or 0.03. Strangers average 10,000.
LOOSE_DISTANCE, TIGHT_DISTANCE = 300, 60
NEIGHBOURS = 4  # tried on either side of a key, so that a crowd of equal signs costs no more
CHECK_CELL = 0xF0F0F0F0  # the tight filter sees the top half of each byte of a check
CHECK_SLACK = 2  # and admits a check whose bytes are off by this much
FEWEST_BUCKET_BITS, MOST_BUCKET_BITS = 4, 26  # at most 1.3 GB of buckets


class Table(NamedTuple):
    fingerprints: np.ndarray  # sorted by key
    bucket_starts: np.ndarray  # [buckets + 1] indexes into them
    filters: np.ndarray  # [buckets, 2]


def sorted_table(fingerprints: np.ndarray) -> Table:
    """Sorts `fingerprints` in place; stably, so that the table does not depend on the machine."""
    order = np.argsort(fingerprints["key"], kind="stable")
    for field in ("key", "check", "position"):
        fingerprints[field] = fingerprints[field][order]
    bits = min(max(len(fingerprints).bit_length() - 2, FEWEST_BUCKET_BITS), MOST_BUCKET_BITS)
    sizes, filters = np.zeros(2**bits + 1, np.uint32), np.zeros((2**bits, 2), np.uint64)
    _fill_buckets(fingerprints, sizes[1:], filters)
    return Table(fingerprints, sizes.cumsum(dtype=np.uint32), filters)


@inlined
def _bucket_shift(buckets: int) -> np.uint64:
    """A key's bucket is the key shifted right by this."""
    return np.uint64(64 - int(np.log2(buckets) + 0.5))


@inner
def _fill_buckets(fingerprints: np.ndarray, sizes: np.ndarray, filters: np.ndarray) -> None:
    shift = _bucket_shift(len(filters))
    for fingerprint in fingerprints:
        key, bucket = fingerprint.key, fingerprint.key >> shift
        sizes[bucket] += 1
        filters[bucket, LOOSE] |= _filter_bits(key, 0)
        for corner in range(2**CHECKS):  # each byte moved up or down: every cell that a near check can be in
            check = np.int64(fingerprint.check)
            for byte in range(CHECKS):
                check += (CHECK_SLACK if corner >> byte & 1 else -CHECK_SLACK) << 8 * byte
            filters[bucket, TIGHT] |= _filter_bits(key, check)


@inlined
def _filter_bits(key: np.uint64, check: int) -> np.uint64:
    """Two bits of 64, numbered by the lowest and highest six bits of a hash of the signs and the check."""
    hashed = scatter(signs_of(key) << np.uint64(SIGNS_SHIFT) | np.uint64(check & CHECK_CELL))
    return np.uint64(1) << (hashed & np.uint64(63)) | np.uint64(1) << (hashed >> np.uint64(58))


@inner
def find_pairs(
    table: Table, wanted: np.ndarray, some_loosely: bool, ours: np.ndarray, theirs: np.ndarray
) -> int:
    """Pair fingerprints with their nearest in the table, and return the number of pairs.

    Pair i is wanted[ours[i]] and table.fingerprints[theirs[i]]. With `some_loosely`, some are looked up
    loosely, so that a heavily rounded copy is found. Loose pairs are mostly strangers that cost an alignment
    each, so the more fingerprints a series has, the smaller their share: all, 1 in 2 or 1 in 8.

    The table is far larger than the CPU's cache. The first two loops have no branches, so that the memory
    reads of many look-ups are under way at once.
    """
    loose_every = 1 if len(wanted) < 128 else 2 if len(wanted) < 256 else 8
    shift, passed = _bucket_shift(len(table.filters)), 0
    for i in range(len(wanted)):
        key, kind = wanted[i].key, _filter_for(i, some_loosely, loose_every)
        bits = _filter_bits(key, np.int64(wanted[i].check) * (kind == TIGHT))
        ours[unsigned(passed)] = i
        passed += table.filters[key >> shift, unsigned(kind)] & bits == bits
    for n in range(passed):  # only to bring each bucket into the cache
        theirs[n] = table.fingerprints[table.bucket_starts[wanted[ours[n]].key >> shift]].check
    pairs = 0
    for n in range(passed):
        i = ours[n]
        limit = LOOSE_DISTANCE if _filter_for(i, some_loosely, loose_every) == LOOSE else TIGHT_DISTANCE
        nearest = _nearest(table, np.int64(wanted[i].key >> shift), wanted[i].key, wanted[i].check, limit)
        ours[pairs], theirs[pairs] = i, nearest
        pairs += nearest >= 0
    return pairs


@inlined
def _filter_for(index: int, some_loosely: bool, loose_every: int) -> int:
    """LOOSE or TIGHT. `loose_every` is a power of two, so that a mask takes the remainder."""
    return LOOSE if some_loosely & (index & (loose_every - 1) == 0) else TIGHT


@inlined
def _nearest(table: Table, bucket: int, key: np.uint64, check: int, limit: int) -> int:
    """Of the fingerprints around `key` that have its signs, the nearest within the limit, or -1.

    An exact copy has the same rank and context, so it is always among the few that are tried.
    """
    first, stop = np.int64(table.bucket_starts[bucket]), np.int64(table.bucket_starts[bucket + 1])
    below, above = first, stop  # bisect, until they lie on either side of the key
    while above - below > 1:
        middle = (below + above) >> 1
        below, above = (middle, above) if table.fingerprints[middle].key < key else (below, middle)
    nearest, least = -1, float(limit)
    for index in range(max(below - NEIGHBOURS + 1, first), min(above + NEIGHBOURS, stop)):
        other = table.fingerprints[index]
        if signs_of(other.key) == signs_of(key):
            apart = distance(key, check, other.key, other.check)
            if apart < least:
                nearest, least = index, apart
    return nearest
