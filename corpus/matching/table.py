"""A sorted table of the benchmark's fingerprints, in which a corpus window finds its nearest.

The table is far larger than the CPU's cache. So a Bloom filter of a few bytes a fingerprint stands before it,
and most look-ups end there. It holds each fingerprint's signs alone, for loose look-ups, and its signs with
its check's cell, for tight ones. Those turn more strangers away, but also a copy that was rounded heavily.
Past the filter, the keys' top bits choose a bucket of two to four fingerprints.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, unsigned, variable
from corpus.matching.hashing import scatter
from corpus.matching.keys import CHECKS, SIGNS_SHIFT, distance, signs_of

# The largest `distance` of a pair: each cosine may be off by about 0.06 or 0.03. Strangers average 10,000.
LOOSE_DISTANCE, TIGHT_DISTANCE = 300, 60
NEIGHBOURS = 4  # tried on either side of a key, so that a crowd of equal signs costs no more
CHECK_CELL = 0xF0F0F0F0  # a tight look-up sees the top half of each byte of a check
CHECK_SLACK = 2  # and admits a check whose bytes are off by this much
NO_CHECK = 0  # that of a loose look-up. No window has it, since four of its cosines would be near -1
FEWEST_BUCKET_BITS, MOST_BUCKET_BITS = 4, 26  # at most 1.3 GB of buckets and filter
WORDS_A_BUCKET = 2  # of the filter: about 12 bits for each entry, of which a fingerprint makes 3.4


class Table(NamedTuple):
    fingerprints: np.ndarray  # sorted by key
    bucket_starts: np.ndarray  # [buckets + 1] indexes into them
    filter: np.ndarray  # 64-bit words


def sorted_table(fingerprints: np.ndarray) -> Table:
    """Sorts `fingerprints` in place; stably, so that the table does not depend on the machine."""
    order = np.argsort(fingerprints["key"], kind="stable")
    for field in ("key", "check", "position"):
        fingerprints[field] = fingerprints[field][order]
    bits = min(max(len(fingerprints).bit_length() - 2, FEWEST_BUCKET_BITS), MOST_BUCKET_BITS)
    sizes, words = np.zeros(2**bits + 1, np.uint32), np.zeros(WORDS_A_BUCKET * 2**bits, np.uint64)
    _fill(fingerprints, sizes[1:], words)
    return Table(fingerprints, sizes.cumsum(dtype=np.uint32), words)


@inlined
def _bucket_shift(buckets: int) -> np.uint64:
    """A key's bucket is the key shifted right by this."""
    return np.uint64(64 - int(np.log2(buckets) + 0.5))


@inner
def _fill(fingerprints: np.ndarray, sizes: np.ndarray, words: np.ndarray) -> None:
    shift = _bucket_shift(len(sizes))
    for fingerprint in fingerprints:
        sizes[fingerprint.key >> shift] += 1
        word, bits = _filter_place(fingerprint.key, variable(NO_CHECK), len(words))
        words[word] |= bits
        for corner in range(2**CHECKS):  # each byte moved up or down: every cell that a near check can be in
            check = np.int64(fingerprint.check)
            for byte in range(CHECKS):
                check += (CHECK_SLACK if corner >> byte & 1 else -CHECK_SLACK) << 8 * byte
            word, bits = _filter_place(fingerprint.key, check, len(words))
            words[word] |= bits


@inlined
def _filter_place(key: np.uint64, check: int, words: int) -> tuple[np.uint64, np.uint64]:
    """One word of the filter, so that a look-up reads memory once, and four of its bits."""
    hashed, bits = (
        scatter(signs_of(key) << np.uint64(SIGNS_SHIFT) | np.uint64(check & CHECK_CELL)),
        np.uint64(0),
    )
    for shift in (40, 46, 52, 58):
        bits |= np.uint64(1) << (hashed >> np.uint64(shift) & np.uint64(63))
    return hashed & np.uint64(words - 1), bits


@inner
def find_pairs(
    table: Table, wanted: np.ndarray, some_loosely: bool, ours: np.ndarray, theirs: np.ndarray
) -> int:
    """Pair fingerprints with their nearest in the table, and return the number of pairs.

    Pair i is wanted[ours[i]] and table.fingerprints[theirs[i]]. With `some_loosely`, some are looked up
    loosely, so that a heavily rounded copy is found. Loose pairs are mostly strangers that cost an alignment
    each, so the more fingerprints a series has, the smaller their share: all, 1 in 2 or 1 in 8.

    The first four loops are short and have no branches, so that many reads of memory are under way at once.
    """
    loose_every = 1 if len(wanted) < 96 else 2 if len(wanted) < 192 else 8
    shift, words, passed = _bucket_shift(len(table.bucket_starts) - 1), table.filter, 0
    for i in range(len(wanted)):
        check = NO_CHECK if _is_loose(i, some_loosely, loose_every) else np.int64(wanted[i].check)
        ours[i], theirs[i] = _filter_place(wanted[i].key, check, len(words))
    for i in range(len(wanted)):
        word, bits = words[unsigned(ours[i])], np.uint64(theirs[i])
        theirs[i] = word & bits == bits
    for i in range(len(wanted)):
        ours[unsigned(passed)] = i
        passed += theirs[i]
    for n in range(passed):  # only to bring each bucket into the cache
        theirs[n] = table.fingerprints[table.bucket_starts[wanted[ours[n]].key >> shift]].check
    pairs = 0
    for n in range(passed):
        i = ours[n]
        limit = LOOSE_DISTANCE if _is_loose(i, some_loosely, loose_every) else TIGHT_DISTANCE
        nearest = _nearest(table, np.int64(wanted[i].key >> shift), wanted[i].key, wanted[i].check, limit)
        ours[pairs], theirs[pairs] = i, nearest
        pairs += nearest >= 0
    return pairs


@inlined
def _is_loose(index: int, some_loosely: bool, loose_every: int) -> bool:
    """`loose_every` is a power of two, so that a mask takes the remainder."""
    return some_loosely & (index & (loose_every - 1) == 0)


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
