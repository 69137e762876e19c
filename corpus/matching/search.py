"""Sorted tables of benchmark fingerprints, and the search of a corpus against them.

Three pairings are tried, in this order: the corpus as it is against the benchmark as it is, then against
the benchmark's views (the corpus is coarser), then the corpus's views against the benchmark (it is finer).
A fingerprint costs one look-up and at most one alignment, so the time is linear in the corpus.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, kernel
from corpus.matching.alignment import ENOUGH, REACH, Side, evidence, grow
from corpus.matching.fingerprints import (
    COMMON,
    ENTRY,
    RARE,
    SEGMENT,
    load,
    plain_entries,
    segments,
    view_entries,
    workspace,
)

STORED_DENSITY, SEARCH_DENSITY = 1 / 6, 1 / 8  # a view of n values has this * sqrt(n) fingerprints
NEIGHBOURS = 4  # entries tried on either side of a key
NEAR, NEAR_VIEW = 300, 60  # squared distance of two windows' projections; strangers average 10,000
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
    present: np.ndarray  # one bit per value of more top bits: most look-ups end here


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
    directory, present = np.zeros((1 << bits) + 1, np.uint32), np.zeros(1 << bits, np.uint64)
    for first in range(0, len(entries), SEGMENT):
        top = entries["key"][first : first + SEGMENT] >> np.uint64(58 - bits)
        np.add.at(directory[1:], top >> 6, np.uint32(1))
        np.bitwise_or.at(present, top >> 6, np.uint64(1) << (top & 63))
    return Table(entries, directory.cumsum(dtype=np.uint32), present)


@kernel
def benchmark_entries(values: np.ndarray, offsets: np.ndarray, views: bool) -> np.ndarray:
    """The plain or the view entries of some series, with positions counted along `values`."""
    work = workspace(offsets)
    entries = work.entries
    kept, total = np.empty(3 * len(values), ENTRY), 0
    for i in range(len(offsets) - 1):
        for start in segments(offsets[i + 1] - offsets[i]):
            first = offsets[i] + start
            x = values[first : min(first + SEGMENT, offsets[i + 1])]
            load(x, work)
            count = view_entries(len(x), STORED_DENSITY, work) if views else plain_entries(len(x), RARE, work)
            for entry in entries[:count]:
                entry.position += first
                kept[total] = entry
                total += 1
    return kept[:total].copy()


@kernel
def search(values: np.ndarray, offsets: np.ndarray, benchmark: Benchmark) -> np.ndarray:
    """The first hit of each series that has one."""
    work = workspace(offsets)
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
                    count = plain_entries(points, COMMON, work)
                elif pairing == 2:
                    count = view_entries(points, SEARCH_DENSITY, work)
                table = benchmark.views if pairing == 1 else benchmark.plain
                matched = _try_entries(x, start, entries[:count], table, benchmark, pairs, passed, hit)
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
    table: Table,
    benchmark: Benchmark,
    pairs: np.ndarray,
    passed: np.ndarray,
    hits: np.ndarray,
) -> bool:
    """Write the first entry that leads to a copy into hits[0]."""
    resume = 0
    for c in range(_candidates(entries, table, passed)):
        entry, nearest = entries[passed[0, c]], passed[1, c]
        view, anchor = np.int64(entry.key & np.uint64(63)), start + np.int64(entry.position)
        if view == 0 and anchor < resume:
            continue
        position = np.int64(table.entries[nearest].position)
        series = np.searchsorted(benchmark.offsets, position, side="right") - 1
        corpus = Side(x, view, anchor)
        other = Side(
            benchmark.values[benchmark.offsets[series] : benchmark.offsets[series + 1]],
            np.int64(table.entries[nearest].key & np.uint64(63)),
            position - benchmark.offsets[series],
        )
        stretch = grow(corpus, other, REACH, pairs)
        bits = evidence(stretch, pairs)
        if bits >= ENOUGH:
            stretch, hit = grow(corpus, other, len(x), pairs), hits[0]
            hit.corpus_view, hit.anchor, hit.first, hit.last = view, anchor, stretch.first, stretch.last
            hit.benchmark, hit.benchmark_view, hit.benchmark_anchor = series, other.resampling, other.anchor
            hit.scale, hit.shift, hit.error, hit.evidence = stretch.scale, stretch.shift, stretch.error, bits
            return True
        if stretch.last > 64:  # a long, dull agreement, such as a shared cycle: do not weigh it at every bend
            resume = anchor + stretch.last // 2
    return False


@inner
def _candidates(entries: np.ndarray, table: Table, passed: np.ndarray) -> int:
    """Fill passed[:, :count] with pairs of an entry and its nearest in the table, and return the count.

    The first two loops have no branches, so that their cache misses overlap.
    """
    top, present, count = np.uint64(64 - int(np.log2(len(table.present)) + 0.5)), 0, 0
    for e in range(len(entries)):
        key = entries[e].key
        passed[0, present] = e
        present += np.int64(table.present[key >> top] >> (key >> (top - np.uint64(6)) & np.uint64(63))) & 1
    for c in range(present):
        passed[1, c] = table.entries[table.directory[entries[passed[0, c]].key >> top]].check  # a prefetch
    for c in range(present):
        entry = entries[passed[0, c]]
        nearest = _nearest(table.entries, table.directory, top, entry.key, entry.check)
        passed[0, count], passed[1, count] = passed[0, c], nearest
        count += nearest >= 0
    return count


@inlined
def _nearest(entries: np.ndarray, directory: np.ndarray, top: np.uint64, key: np.uint64, check: int) -> int:
    """The most similar of the entries around `key` that have its signs, or -1 if none is near.

    Only a few are tried, however crowded the signs: an exact copy is always among them.
    """
    first, stop = np.int64(directory[key >> top]), np.int64(directory[np.int64(key >> top) + 1])
    low, high = first, stop
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if entries[middle].key < key else (low, middle)
    best, least = -1, np.inf
    for e in range(max(low - NEIGHBOURS + 1, first), min(high + NEIGHBOURS, stop)):
        other = entries[e].key
        if (other ^ key) >> np.uint64(32):
            continue
        distance = ((np.int64(other >> np.uint64(18)) - np.int64(key >> np.uint64(18))) / 64) ** 2
        for shift in range(0, 32, 8):
            distance += (np.int64(entries[e].check >> shift & 255) - np.int64(check >> shift & 255)) ** 2
        distance += 0.5 * ((other ^ key) >> np.uint64(6) != 0)  # among equals, the same context wins
        if distance < min(least, NEAR_VIEW if (other | key) & np.uint64(63) else NEAR):
            best, least = e, distance
    return best
