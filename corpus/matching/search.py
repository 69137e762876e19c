"""The search of a corpus against the benchmark's tables.

Four pairings are tried for each series, in this order, until one finds a copy:

1. the series as it is, against the benchmark as it is;
2. the series as it is, against the benchmark's resampled and rewritten views;
3. the series' resampled views, against the benchmark as it is: the corpus is the finer;
4. the series' seeds, against the benchmark's: one of the two was patched.

A fingerprint costs one look-up and at most one alignment, so the time is linear in the corpus.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inner, kernel, variable
from corpus.matching.alignment import REACH, Aligned, grow
from corpus.matching.evidence import ENOUGH, EXACT, evidence
from corpus.matching.fingerprints import (
    PROBE_LENGTH,
    SEGMENT,
    Probing,
    Workspace,
    load_segment,
    most_fingerprints,
    plain_fingerprints,
    segment_starts,
    view_fingerprints,
)
from corpus.matching.keys import FINGERPRINT, HALF, view_of
from corpus.matching.rewrites import rewrite_fingerprints
from corpus.matching.seeds import (
    BENCHMARK_SEEDS,
    BENCHMARK_SHARE,
    BENCHMARK_TIES,
    CORPUS_SEEDS,
    CORPUS_SHARE,
    CORPUS_TIES,
    seeds,
)
from corpus.matching.table import Table, find_pairs
from corpus.matching.views import DIFFERENCES, PLAIN, TOTALS, Side, origin_for, room

BOTH_PLAIN, BENCHMARK_VIEWS, CORPUS_FINER, PATCHED = PAIRINGS = 0, 1, 2, 3
# The corpus is much the larger, so it gets fewer and shorter probes. Nearly any 48 values hold a landmark.
BENCHMARK_PROBING, CORPUS_PROBING = Probing(1 / 6, PROBE_LENGTH), Probing(1 / 8, 48)
# An agreement of more values that is no copy, such as a shared cycle, is not weighed again at every bend.
LONG_AGREEMENT = 64

HIT = np.dtype(
    [
        ("series", "i8"),  # in the corpus
        ("corpus_view", "i8"),
        ("corpus_anchor", "i8"),
        ("benchmark_series", "i8"),
        ("benchmark_view", "i8"),
        ("benchmark_anchor", "i8"),
        ("first", "i8"),  # these five as in a Stretch
        ("last", "i8"),
        ("scale", "f8"),
        ("shift", "f8"),
        ("error", "f8"),
        ("evidence", "f8"),  # bits
        ("patched", "?"),
    ]
)


class BenchmarkArrays(NamedTuple):
    values: np.ndarray  # float32, the series end to end
    offsets: np.ndarray
    origins: np.ndarray  # [series, 3], as `origins_of` gives them
    plain: Table  # the positions in the tables are counted along `values`
    views: Table
    seeds: Table


class Scratch(NamedTuple):
    """Arrays that are reused from one series to the next."""

    ours: np.ndarray  # as `find_pairs` fills them
    theirs: np.ndarray
    aligned: Aligned


@kernel
def benchmark_fingerprints(
    values: np.ndarray, offsets: np.ndarray, origins: np.ndarray, pairing: int, work: Workspace
) -> np.ndarray:
    """What a pairing needs of some benchmark series, with positions counted along `values`."""
    found, total = np.empty(2 * most_fingerprints(len(values)), FINGERPRINT), 0
    fingerprints = work.lanes.fingerprints
    for series in range(len(offsets) - 1):
        for start in segment_starts(offsets[series + 1] - offsets[series]):
            first = offsets[series] + start
            segment = values[first : min(first + SEGMENT, offsets[series + 1])]
            load_segment(segment, work)
            if pairing == BENCHMARK_VIEWS:
                count = view_fingerprints(len(segment), BENCHMARK_PROBING, work)
                total = _append(fingerprints[:count], first, found, total)
                count = rewrite_fingerprints(segment, origins[series], work)
            elif pairing == PATCHED:
                count = seeds(len(segment), variable(BENCHMARK_SEEDS), BENCHMARK_SHARE, BENCHMARK_TIES, work)
            else:
                count = plain_fingerprints(len(segment), work)
            total = _append(fingerprints[:count], first, found, total)
    return found[:total]


@inner
def _append(fingerprints: np.ndarray, first: int, found: np.ndarray, total: int) -> int:
    for fingerprint in fingerprints:
        fingerprint.position += first
        found[total] = fingerprint
        total += 1
    return total


@kernel
def search(
    values: np.ndarray, offsets: np.ndarray, benchmark: BenchmarkArrays, work: Workspace
) -> np.ndarray:
    """A HIT for each series that holds a copy."""
    hits, found = np.empty(len(offsets) - 1, HIT), 0
    fingerprints = work.lanes.fingerprints
    most_pairs, aligned = (
        len(fingerprints),
        Aligned(np.empty(2 * REACH + 1), np.empty(2 * REACH + 1)),
    )
    scratch = Scratch(np.empty(most_pairs, np.int64), np.empty(most_pairs, np.int64), aligned)
    for series in range(len(offsets) - 1):
        x, hit, matched = values[offsets[series] : offsets[series + 1]], hits[found:], False
        for start in segment_starts(len(x)):
            points = min(SEGMENT, len(x) - start)
            load_segment(x[start : start + points], work)
            count = plain_fingerprints(points, work)
            for pairing in PAIRINGS:
                if pairing == CORPUS_FINER:
                    count = view_fingerprints(points, CORPUS_PROBING, work)
                elif pairing == PATCHED:
                    count = seeds(points, variable(CORPUS_SEEDS), CORPUS_SHARE, CORPUS_TIES, work)
                matched = _find_copy(x, start, fingerprints[:count], pairing, benchmark, scratch, hit)
                if matched:
                    break
            if matched:
                hits[found].series = series
                found += 1
                break
    return hits[:found]


@kernel
def _find_copy(
    x: np.ndarray,
    start: int,
    fingerprints: np.ndarray,
    pairing: int,
    benchmark: BenchmarkArrays,
    scratch: Scratch,
    out: np.ndarray,
) -> bool:
    """Whether these fingerprints of x[start:] lead to a copy. If so, out[0] describes it.

    Among resampled copies, a neighbouring phase or factor can fit nearly as well as the true one. So unless
    a fit is exact, the remaining pairs are tried too, and the one with the most evidence is kept.
    """
    patched = pairing == PATCHED
    table = benchmark.seeds if patched else benchmark.views if pairing == BENCHMARK_VIEWS else benchmark.plain
    hit, most_bits, skip_until = out[0], 0.0, 0
    for pair in range(find_pairs(table, fingerprints, pairing == BOTH_PLAIN, scratch.ours, scratch.theirs)):
        ours, theirs = fingerprints[scratch.ours[pair]], table.fingerprints[scratch.theirs[pair]]
        # A running total is compared by its differences, in which neither its start nor its size matters.
        view = DIFFERENCES if view_of(theirs.key) == TOTALS else view_of(ours.key)
        corpus = Side(x, np.int64(view), start + np.int64(ours.position), np.float64(0))
        if (view == PLAIN and corpus.anchor < skip_until) or room(corpus, variable(1)) < HALF:
            continue
        series = np.searchsorted(benchmark.offsets, np.int64(theirs.position), side="right") - 1
        first, stop = benchmark.offsets[series], benchmark.offsets[series + 1]
        origin = origin_for(view_of(theirs.key), benchmark.origins[series])
        other = Side(
            benchmark.values[first:stop], view_of(theirs.key), np.int64(theirs.position) - first, origin
        )
        bits, agreed = evidence(corpus, other, patched, scratch.aligned)
        if bits >= ENOUGH and bits > most_bits:
            stretch, most_bits = grow(corpus, other, len(x), patched, scratch.aligned), bits
            hit.corpus_view, hit.corpus_anchor = corpus.view_number, corpus.anchor
            hit.benchmark_view, hit.benchmark_anchor = other.view_number, other.anchor
            hit.benchmark_series, hit.patched = series, patched
            hit.first, hit.last, hit.evidence = stretch.first, stretch.last, bits
            hit.scale, hit.shift, hit.error = stretch.scale, stretch.shift, stretch.error
            if stretch.error < EXACT or pairing == BOTH_PLAIN or patched:
                break
        elif agreed > LONG_AGREEMENT:
            skip_until = corpus.anchor + agreed // 2
    return most_bits > 0
