"""Which windows of a series are fingerprinted.

A series and its copy must choose the same windows, wherever the copy was cut and however it was scaled.
So windows are centred on landmarks. With bend[t] = |x[t + 1] - 2 x[t] + x[t - 1]|, a landmark is a point
whose bend is the largest within some radius. One point in 2 * radius + 1 is one.

The series as it is gets a fingerprint at every landmark. Its other views have over a thousand phases between
them, so each phase gets only a few.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, kernel, unsigned, variable
from corpus.matching.keys import (
    CHANGES,
    FINGERPRINT,
    HALF,
    LANES,
    Lanes,
    append_fingerprints,
    empty_lanes,
    put_window,
)
from corpus.matching.views import FIRST_REWRITE, PLAIN, SPAN, STEP

# The corpus uses the smaller radius, so its landmarks include the benchmark's even if rounding moves a bend.
BENCHMARK_RADIUS, CORPUS_RADIUS = 7, 4
TIE = 1.001  # bends within this ratio count as equal, and the first wins: rounding must not decide
SHORT = 64  # a series of at most this length may lack a landmark, so all its windows are used
STEPPED = 3  # a series in which under one point in this many moves is made of steps or sparse counts

# Segments bound the memory. They overlap by 28 values of the coarsest view, so every window lies in one.
SEGMENT, OVERLAP = 2**18, 2**13

LARGEST_USUAL_STEP = 24  # larger steps have so many phases that each gets fewer probes
# A view of fewer values is skipped: it could hardly prove a copy or, at a large step, repay its phases.
SHORTEST_VIEW = np.where(STEP <= LARGEST_USUAL_STEP, 28, 100)
PROBE_SPACING = 512  # values between probes at most, which bounds the overlap that can be missed
PROBE_LENGTH = 128  # values that a probe searches for a landmark; about eight lie among them
PROBE_LEAD, LONE_PROBE_LEAD = 20, 50  # it starts this far before its place, to find its landmark near there
BUSY_ENOUGH = 2  # a probe ends at a landmark with at most this many unbent neighbours


class Workspace(NamedTuple):
    """The loaded segment, and arrays that are reused from one segment to the next."""

    filled: np.ndarray  # the segment less its first observed value, with gaps filled forward
    sums: np.ndarray  # sums[t]: of the observed values in filled[:t]
    counts: np.ndarray  # counts[t]: how many those are
    fingerprints: np.ndarray  # the results
    lanes: Lanes
    bends: np.ndarray
    rival_bends: np.ndarray  # the largest within the radius of each point
    landmarks: np.ndarray
    resampled: np.ndarray  # a probe's values, or the segment without its repeats
    run_starts: np.ndarray  # where each value of the latter lies in the segment
    block_hashes: np.ndarray  # for the seeds
    seed_hashes: np.ndarray


def workspace(offsets: np.ndarray) -> Workspace:
    """Large enough for any of the series with these offsets."""
    size = min(np.diff(offsets).max(), SEGMENT) + 2 * PROBE_LENGTH
    return Workspace(
        filled=np.empty(size),
        sums=np.empty(size),
        counts=np.empty(size),
        fingerprints=np.empty(most_fingerprints(size), FINGERPRINT),
        lanes=empty_lanes(),
        bends=np.empty(size),
        rival_bends=np.empty(size),
        landmarks=np.empty(size, np.int64),
        resampled=np.empty(size),
        run_starts=np.empty(size, np.int64),
        block_hashes=np.empty(size, np.uint32),
        seed_hashes=np.empty(size, np.uint32),
    )


@inlined
def most_fingerprints(points: int) -> int:
    """A bound: plain windows number under 2 a point, and the seeds, or the probes of all views, under 3."""
    return 3 * points


@kernel
def segment_starts(length: int) -> range:
    return range(0, max(length - OVERLAP, 1), SEGMENT - OVERLAP)


@inner
def load_segment(x: np.ndarray, work: Workspace) -> None:
    level = 0.0  # taken out, so that the running sums keep their precision
    for t in range(len(x)):
        if x[t] == x[t]:
            level = np.float64(x[t])
            break
    value, total, observed = 0.0, 0.0, 0
    for t in range(len(x)):
        work.sums[t], work.counts[t] = total, observed
        if x[t] == x[t]:
            value, observed = x[t] - level, observed + 1
            total += value
        work.filled[t] = value
    work.sums[len(x)], work.counts[len(x)] = total, observed


@inner
def plain_fingerprints(length: int, radius: int, work: Workspace) -> int:
    """Fingerprint the loaded segment at its landmarks, and return how many fingerprints there are.

    Steps and sparse counts say little in 17 points, so they are also fingerprinted without their repeats.
    """
    x = work.filled[:length]
    count = _at_landmarks(x, radius, work, variable(0))
    following, moves = x[1:], 0
    for t in range(len(following)):
        moves += following[t] != x[t]
    if not CHANGES < moves < length // STEPPED:
        return count
    runs = 0
    for t in range(HALF, length - HALF):  # a repeat is written too, and overwritten: that spares a branch
        work.resampled[unsigned(runs)], work.run_starts[unsigned(runs)] = x[t], t
        runs += x[t] != x[t - 1]
    total = _at_landmarks(work.resampled[:runs], radius, work, count)
    for fingerprint in work.fingerprints[count:total]:
        fingerprint.position = work.run_starts[fingerprint.position]
    return total


@inner
def _at_landmarks(x: np.ndarray, radius: int, work: Workspace, count: int) -> int:
    """Append the fingerprints at x's landmarks to the `count` that there are, and return the new count."""
    found = _find_landmarks(x, radius, work)
    for first in range(0, found, LANES):
        used = min(LANES, found - first)
        for lane in range(used):
            centre = work.landmarks[first + lane]
            put_window(work.lanes, lane, x, centre, variable(PLAIN), centre)
        count = append_fingerprints(work.lanes, used, x, work.fingerprints, count)
    return count


@inlined
def _find_landmarks(x: np.ndarray, radius: int, work: Workspace) -> int:
    """Fill work.landmarks with those that have a whole window around them, and return their number."""
    bends, rivals, centres = work.bends, work.rival_bends, range(len(x) - CHANGES)  # counted from HALF
    if len(x) <= SHORT:
        for t in centres:
            work.landmarks[t] = HALF + t
        return max(len(x) - CHANGES, 0)
    for t in range(len(x) - 2):
        bends[unsigned(t + 1)] = abs(x[unsigned(t + 2)] - 2 * x[unsigned(t + 1)] + x[t])
    for t in centres:
        rivals[t] = 0
    for away in range(1, radius + 1):
        earlier, later = bends[HALF - away :], bends[HALF + away :]
        for t in centres:
            rivals[t] = max(rivals[t], max(earlier[t] * TIE, later[t] * (1 / TIE)))
    found = 0
    for t in centres:  # as above, without a branch
        work.landmarks[unsigned(found)] = HALF + t
        found += bends[unsigned(HALF + t)] > rivals[t]
    return found


@inner
def view_fingerprints(points: int, density: float, work: Workspace) -> int:
    """Fingerprint every phase of every resampled view of the loaded segment, and return the count.

    A view of n values is probed at density * sqrt(n) evenly spaced places, each for one landmark. The other
    side of the comparison is plain and has all its landmarks, so one probe inside a copy is enough.
    """
    x, lanes = work.filled[:points], work.lanes
    has_gaps, count, used = work.counts[points] < points, variable(0), variable(0)
    for view in range(PLAIN + 1, FIRST_REWRITE):
        step, span = STEP[view], SPAN[view]
        length = (points - span + 1) // step  # of the shortest phase
        if length < SHORTEST_VIEW[view]:
            continue
        probes = int(density * np.sqrt(length) + 0.5) if step <= LARGEST_USUAL_STEP else 1
        probes = max(probes, length // PROBE_SPACING)
        for index in range(probes):
            place = (2 * index + 1) * length // (2 * probes)
            first = max(place - (PROBE_LEAD if probes > 1 else LONE_PROBE_LEAD), 0)
            values = min(length - first, PROBE_LENGTH)
            for start in range(first * step, (first + 1) * step):  # each phase
                # Where some of a value's points are missing, some tools average the rest and some give none.
                for needed in (1, span):
                    centre, met_partial_gap = probe(work, has_gaps, needed, start, step, span, values)
                    if centre == 0 and length < SHORT:  # its copy is short too, and so has all its windows
                        centre = HALF
                    if centre:
                        put_window(lanes, used, work.resampled, centre, view, start + centre * step)
                        used += 1
                    if used == LANES:
                        count, used = append_fingerprints(lanes, used, x, work.fingerprints, count), 0
                    if not met_partial_gap:
                        break
    return append_fingerprints(lanes, used, x, work.fingerprints, count) if used else count


@inlined
def probe(
    work: Workspace, has_gaps: bool, needed: int, start: int, step: int, span: int, values: int
) -> tuple[int, bool]:
    """Resample from the point `start` on into work.resampled, only until a good landmark has been passed.

    A value with under `needed` observed points repeats the last. Returns the landmark's index, or 0 for none,
    and whether any value had some of its points missing but not all. The quiet windows of sparse counts are
    all alike, so of several landmarks the one with the fewest unbent neighbours is taken.
    """
    last, before_last, met_partial_gap = np.nan, 0.0, False
    candidate, largest_bend = HALF, -1.0
    best, fewest_unbent = 0, CHANGES
    for j in range(values):
        low, high = unsigned(start + j * step), unsigned(start + j * step + span)
        value = work.filled[low] if span == 1 else work.sums[high] - work.sums[low]  # scale does not matter
        if has_gaps:
            observed = work.counts[high] - work.counts[low]
            value = value / observed if observed >= needed else last
            met_partial_gap |= 0 < observed < span
        bend = abs(value - 2 * last + before_last)  # at j - 1
        work.resampled[j], work.bends[unsigned(max(j - 1, 0))] = value, bend
        last, before_last = value, last
        if j <= HALF:
            continue
        candidate = max(candidate, (j - 1) * (bend > TIE * largest_bend))  # j - 1 if it bends more; no branch
        largest_bend = bend if bend > largest_bend else largest_bend
        if j == candidate + HALF:  # its window is complete, and no later bend has beaten it
            beats_earlier, unbent = True, 0
            for away in range(1, BENCHMARK_RADIUS + 1):
                earlier = work.bends[unsigned(candidate - away)]
                later = work.bends[unsigned(candidate + away)]
                beats_earlier &= work.bends[unsigned(candidate)] > TIE * earlier
                unbent += (earlier == 0) + (later == 0)
            if beats_earlier and unbent < fewest_unbent:
                best, fewest_unbent = candidate, unbent
            if fewest_unbent <= BUSY_ENOUGH:
                break
            candidate, largest_bend = j, -1.0
    return best, met_partial_gap
