"""The fingerprints of a series and of its resampled views.

The series as it is gets one at every landmark. Its other views have over a thousand phases between them, so
each phase is only probed at a few places, for one landmark each. A view is always compared with a series as
it is, so one probe inside a copy is enough.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, kernel, unsigned, variable
from corpus.matching.keys import CHANGES, FINGERPRINT, HALF, Lanes, add_window, empty_lanes, finish_lanes
from corpus.matching.landmarks import Marks, best_landmark, empty_marks, mark, take_changes
from corpus.matching.views import FIRST_REWRITE, PLAIN, SPAN, STEP

SHORT = 64  # a series of at most this length may lack a landmark, so all its windows are used
STEPPED = 3  # a series in which under one point in this many moves is made of steps or sparse counts

# Segments bound the memory. They overlap by 28 values of the coarsest view, so every window lies in one.
SEGMENT, OVERLAP = 2**18, 2**13
LOADED_SIZE = 2.0**50  # of a loaded segment's mean value: float32 then holds its largest and smallest changes

LARGEST_USUAL_STEP = 24  # larger steps have so many phases that each gets fewer probes
# A view of fewer values is skipped: it could hardly prove a copy or, at a large step, repay its phases.
SHORTEST_VIEW = np.where(STEP <= LARGEST_USUAL_STEP, 28, 100)
PROBE_SPACING = 512  # values between probes at most, which bounds the overlap that can be missed
PROBE_LENGTH = 128  # values that a probe searches; about eight landmarks lie among them
PROBE_LEAD, LONE_PROBE_LEAD = 20, 50  # it starts this far before its place, to find its landmark near there


class Probing(NamedTuple):
    density: float  # a view of n values is probed at density * sqrt(n) evenly spaced places
    shortest: int  # the probes of a view may share PROBE_LENGTH, down to this many values each


class Workspace(NamedTuple):
    """The loaded segment, and arrays that are reused from one segment to the next."""

    filled: np.ndarray  # the segment, shifted and scaled, with gaps filled forward
    changes: np.ndarray  # of `filled`
    sums: np.ndarray  # sums[t]: of the observed values in filled[:t]
    counts: np.ndarray  # counts[t]: how many those are
    lanes: Lanes  # they hold the results too
    marks: Marks
    places: np.ndarray  # of landmarks or seeds
    resampled: np.ndarray  # a probe's values
    other_changes: np.ndarray  # a probe's, or the segment's without those of 0
    run_starts: np.ndarray  # the point to which each of the latter leads
    block_hashes: np.ndarray  # for the seeds
    seed_hashes: np.ndarray


def workspace(offsets: np.ndarray) -> Workspace:
    """Large enough for any of the series with these offsets."""
    size = min(np.diff(offsets).max(), SEGMENT) + 2 * PROBE_LENGTH
    return Workspace(
        filled=np.empty(size),
        changes=np.empty(size, np.float32),
        sums=np.empty(size),
        counts=np.empty(size),
        lanes=empty_lanes(np.empty(most_fingerprints(size), FINGERPRINT)),
        marks=empty_marks(size),
        places=np.empty(size, np.int64),
        resampled=np.empty(size),
        other_changes=np.empty(size, np.float32),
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
    size = 0.0
    for t in range(len(x)):
        size += abs(x[t] - level) if x[t] == x[t] else 0.0
    gain = LOADED_SIZE / 2 ** np.floor(np.log2(size / len(x))) if size else 1.0  # a power of 2 rounds nothing
    filled, sums, counts = work.filled, work.sums, work.counts
    value, total, observed = 0.0, 0.0, 0
    for t in range(len(x)):
        sums[t], counts[t] = total, observed
        if x[t] == x[t]:
            value, observed = (x[t] - level) * gain, observed + 1
            total += value
        filled[t] = value
    sums[len(x)], counts[len(x)] = total, observed
    take_changes(filled[: len(x)], 1, work.changes)


@inner
def plain_fingerprints(points: int, work: Workspace) -> int:
    """Fingerprint the loaded segment at its landmarks, and return how many fingerprints there are.

    Steps and sparse counts say little in 17 points, so they are also fingerprinted without their repeats.
    """
    changes, moves = work.changes[: max(points - 1, 0)], 0
    for first in work.places[: _find_landmarks(changes, work)]:
        add_window(work.lanes, changes, first, 1, PLAIN, first + HALF)
    for t in range(len(changes)):
        moves += changes[t] != 0
    if CHANGES < moves < points // STEPPED:
        runs = 0
        for t in range(HALF, points - HALF):  # a repeat is written too, and overwritten: that spares a branch
            work.other_changes[unsigned(runs)], work.run_starts[unsigned(runs)] = changes[t - 1], t
            runs += changes[t - 1] != 0
        moving = work.other_changes[:runs]
        for first in work.places[: _find_landmarks(moving, work)]:
            add_window(work.lanes, moving, first, 1, PLAIN, work.run_starts[first + HALF - 1])
    return finish_lanes(work.lanes)


@inlined
def _find_landmarks(changes: np.ndarray, work: Workspace) -> int:
    """Fill work.places with the first change of each, and return their number."""
    found, places, quality = 0, work.places, work.marks.quality
    for t in range(mark(changes, variable(1), work.marks)):  # as above, without a branch
        places[unsigned(found)] = t
        found += (quality[t] > 0) | (len(changes) < SHORT)
    return found


@inner
def view_fingerprints(points: int, probing: Probing, work: Workspace) -> int:
    """Fingerprint every phase of every resampled view of the loaded segment, and return the count."""
    for view in range(PLAIN + 1, FIRST_REWRITE):
        step, span = STEP[view], SPAN[view]
        length = (points - span + 1) // step  # of the shortest phase
        if length < SHORTEST_VIEW[view]:
            continue
        probes = int(probing.density * np.sqrt(length) + 0.5) if step <= LARGEST_USUAL_STEP else 1
        probes = max(probes, length // PROBE_SPACING)
        for index in range(probes):
            place = (2 * index + 1) * length // (2 * probes)
            first = max(place - (PROBE_LEAD if probes > 1 else LONE_PROBE_LEAD), 0)
            values = min(length - first, max(PROBE_LENGTH // probes, probing.shortest))
            start, resampled = first * step, work.resampled[: values * step]
            # Where some of a value's points are missing, some tools average the rest and some give none.
            for needed in (1, span):
                met_partial_gap = _resample(work, start, step, span, needed, resampled)
                changes = work.other_changes[: take_changes(resampled, step, work.other_changes)]
                windows = mark(changes, step, work.marks)
                for phase in range(step):
                    best = best_landmark(work.marks, phase, windows, step)
                    if best < 0 and length < SHORT:  # its copy is short too, and so has all its windows
                        best = phase
                    if best >= 0:
                        add_window(work.lanes, changes, best, step, view, start + best + HALF * step)
                if not met_partial_gap:
                    break
    return finish_lanes(work.lanes)


@inlined
def _resample(work: Workspace, start: int, step: int, span: int, needed: int, out: np.ndarray) -> bool:
    """Fill `out` with all phases of a view, from the point `start` on. Their scale does not matter.

    A value with under `needed` observed points repeats the last of its phase. Returns whether any value had
    some of its points missing but not all.
    """
    filled, sums, counts = work.filled[start:], work.sums[start:], work.counts[start:]
    if span == 1:
        for t in range(len(out)):
            out[t] = filled[t]
    else:
        for t in range(len(out)):
            out[t] = sums[unsigned(t + span)] - sums[t]
    met_partial_gap, covered = False, len(out) + span - 1
    for t in range(len(out) if counts[covered] - counts[0] < covered else 0):
        observed = counts[unsigned(t + span)] - counts[t]
        out[t] = out[t] / observed if observed >= needed else out[t - step] if t >= step else np.nan
        met_partial_gap |= 0 < observed < span
    return met_partial_gap
