"""Sorted tables of benchmark fingerprints, and the search of a corpus against them.

Three pairings are tried, in this order: the corpus as it is against the benchmark as it is, then against
the benchmark's views (the corpus is coarser), then the corpus's views against the benchmark (it is finer).
A fingerprint costs one look-up and at most one alignment, so the time is linear in the corpus.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, kernel, variable
from corpus.matching.alignment import ENOUGH, EXACT, REACH, Side, evidence, grow
from corpus.matching.duplicates import mix
from corpus.matching.fingerprints import (
    COMMON,
    ENTRY,
    RARE,
    SEGMENT,
    Workspace,
    load,
    plain_entries,
    segments,
    view_entries,
)

STORED_DENSITY, SEARCH_DENSITY = 1 / 6, 1 / 8  # a view of n values has this * sqrt(n) fingerprints
NEIGHBOURS = 4  # entries tried on either side of a key
LOOSE, TIGHT = 300, 60  # squared distance of two windows' projections; strangers average 10,000
HIT = np.dtype(
    [
        (name, "i8")
        for name in ("series", "corpus_view", "anchor", "benchmark", "benchmark_view", "benchmark_anchor")
    ]
    + [("first", "i8"), ("last", "i8"), ("scale", "f8"), ("shift", "f8"), ("error", "f8"), ("evidence", "f8")]
)


class Table(NamedTuple):
    entries: np.ndarray  # sorted by key
    directory: np.ndarray  # where each value of the keys' top bits starts
    filters: np.ndarray  # [buckets, 2] Bloom filters, loose and tight: most look-ups end here


class Benchmark(NamedTuple):
    values: np.ndarray  # float32, the series end to end
    offsets: np.ndarray
    plain: Table
    views: Table


def sorted_table(entries: np.ndarray) -> Table:
    """Sorts `entries` in place; stably, so that the table does not depend on the machine."""
    bits = min(max(len(entries).bit_length() - 2, 4), 26)
    order = np.argsort(entries["key"], kind="stable")
    for field in ("key", "check", "position"):
        entries[field] = entries[field][order]
    directory, filters = np.zeros((1 << bits) + 1, np.uint32), np.zeros((1 << bits, 2), np.uint64)
    _fill_buckets(entries, np.uint64(64 - bits), directory[1:], filters)
    return Table(entries, directory.cumsum(dtype=np.uint32), filters)


@inner
def _fill_buckets(entries: np.ndarray, top: np.uint64, sizes: np.ndarray, filters: np.ndarray) -> None:
    for e in range(len(entries)):
        key, check = entries[e].key, np.int64(entries[e].check)
        sizes[key >> top] += 1
        filters[key >> top, 0] |= _filter_bits(key, 0)
        for corner in range(16):  # every cell that a check within 2 of this one can fall in
            nudged = check - 0x02020202 + 4 * (corner * 0x204081 & 0x01010101)
            filters[key >> top, 1] |= _filter_bits(key, nudged)


@inlined
def _filter_bits(key: np.uint64, check: int) -> np.uint64:
    """Two bits of 64, chosen by the key's signs and the top half of each byte of the check."""
    scattered = mix(key >> np.uint64(32) << np.uint64(32) | np.uint64(check & 0xF0F0F0F0))
    return np.uint64(1) << (scattered & np.uint64(63)) | np.uint64(1) << (scattered >> np.uint64(58))


@kernel
def benchmark_entries(values: np.ndarray, offsets: np.ndarray, views: bool, work: Workspace) -> np.ndarray:
    """The plain or the view entries of some series, with positions counted along `values`."""
    entries = work.entries
    kept, total = np.empty(3 * len(values), ENTRY), 0
    for i in range(len(offsets) - 1):
        for start in segments(offsets[i + 1] - offsets[i]):
            first = offsets[i] + start
            x = values[first : min(first + SEGMENT, offsets[i + 1])]
            load(x, work)
            count = (
                view_entries(len(x), STORED_DENSITY, work)
                if views
                else plain_entries(len(x), variable(RARE), work)
            )
            for entry in entries[:count]:
                entry.position += first
                kept[total] = entry
                total += 1
    return kept[:total]


@kernel
def search(values: np.ndarray, offsets: np.ndarray, benchmark: Benchmark, work: Workspace) -> np.ndarray:
    """The first hit of each series that has one."""
    entries = work.entries
    hits, found = np.empty(len(offsets) - 1, HIT), 0
    pairs, passed = np.empty((2, 2 * REACH + 1)), np.empty((2, len(entries)), np.int64)
    for i in range(len(offsets) - 1):
        x, hit, matched = values[offsets[i] : offsets[i + 1]], hits[found:], False
        for start in segments(len(x)):
            count, points = 0, min(SEGMENT, len(x) - start)
            load(x[start : start + points], work)
            for pairing in range(3):
                if pairing == 0:
                    count = plain_entries(points, variable(COMMON), work)
                elif pairing == 2:
                    count = view_entries(points, SEARCH_DENSITY, work)
                matched = _try_entries(x, start, entries[:count], pairing, benchmark, pairs, passed, hit)
                if matched:
                    break
            if matched:
                hit[0].series = i
                found += 1
                break
    return hits[:found]


@kernel
def _try_entries(
    x: np.ndarray,
    start: int,
    entries: np.ndarray,
    pairing: int,
    benchmark: Benchmark,
    pairs: np.ndarray,
    passed: np.ndarray,
    hits: np.ndarray,
) -> bool:
    """Write a copy that the entries lead to into hits[0], and say whether there is one."""
    table = benchmark.views if pairing == 1 else benchmark.plain
    hit, most, resume = hits[0], 0.0, 0
    for c in range(_candidates(entries, table, pairing == 0, passed)):
        entry, nearest = entries[passed[0, c]], passed[1, c]
        view, anchor = np.int64(entry.key & np.uint64(63)), start + np.int64(entry.position)
        if view == 0 and anchor < resume:
            continue
        position = np.int64(table.entries[nearest].position)
        other_view = np.int64(table.entries[nearest].key & np.uint64(63))
        series = np.searchsorted(benchmark.offsets, position, side="right") - 1
        first, stop = benchmark.offsets[series], benchmark.offsets[series + 1]
        corpus, other = (
            Side(x, view, anchor),
            Side(benchmark.values[first:stop], other_view, position - first),
        )
        bits, agreed = evidence(corpus, other, pairs)
        if bits >= ENOUGH and bits > most:
            stretch, most = grow(corpus, other, len(x), pairs), bits
            hit.corpus_view, hit.anchor, hit.first, hit.last = view, anchor, stretch.first, stretch.last
            hit.benchmark, hit.benchmark_view, hit.benchmark_anchor = series, other_view, other.anchor
            hit.scale, hit.shift, hit.error, hit.evidence = stretch.scale, stretch.shift, stretch.error, bits
            if stretch.error < EXACT or pairing == 0:  # otherwise another view or phase may fit better
                break
        elif agreed > 64:  # a long, dull agreement, such as a shared cycle: do not weigh it at every bend
            resume = anchor + agreed // 2
    return most > 0


@inner
def _candidates(entries: np.ndarray, table: Table, lenient: bool, passed: np.ndarray) -> int:
    """Fill passed[:, :count] with pairs of an entry and its nearest in the table, and return the count.

    If lenient, some entries may match loosely, as a heavily rounded copy does: all of a short series and
    1 in 8 of a long one. The first two loops have no branches, so that their cache misses overlap.
    """
    every = 0 if len(entries) < 128 else 1 if len(entries) < 256 else 7  # a mask of the index's low bits
    top, present, count = np.uint64(64 - int(np.log2(len(table.filters)) + 0.5)), 0, 0
    for e in range(len(entries)):
        key, passed[0, present] = entries[e].key, e
        tight = (not lenient) | (e & every != 0)
        wanted = _filter_bits(key, np.int64(entries[e].check) * tight)
        present += table.filters[key >> top, np.uint64(tight)] & wanted == wanted
    for c in range(present):
        passed[1, c] = table.entries[table.directory[entries[passed[0, c]].key >> top]].check  # a prefetch
    for c in range(present):
        entry, near = entries[passed[0, c]], LOOSE if lenient and passed[0, c] & every == 0 else TIGHT
        nearest = _nearest(table, top, entry.key, entry.check, near)
        passed[0, count], passed[1, count] = passed[0, c], nearest
        count += nearest >= 0
    return count


@inlined
def _nearest(table: Table, top: np.uint64, key: np.uint64, check: int, near: int) -> int:
    """The most similar of the entries around `key` that have its signs, or -1 if none is near.

    Only a few are tried, however crowded the signs: an exact copy is always among them.
    """
    entries, directory = table.entries, table.directory
    first, stop = np.int64(directory[key >> top]), np.int64(directory[np.int64(key >> top) + 1])
    low, high = first, stop
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if entries[middle].key < key else (low, middle)
    best, least = -1, float(near)
    for e in range(max(low - NEIGHBOURS + 1, first), min(high + NEIGHBOURS, stop)):
        other = entries[e].key
        if (other ^ key) >> np.uint64(32):
            continue
        distance = ((np.int64(other >> np.uint64(18)) - np.int64(key >> np.uint64(18))) / 64) ** 2
        for shift in range(0, 32, 8):
            distance += (np.int64(entries[e].check >> shift & 255) - np.int64(check >> shift & 255)) ** 2
        distance += 0.5 * ((other ^ key) >> np.uint64(6) != 0)  # among equals, the same context wins
        if distance < least:
            best, least = e, distance
    return best
