"""Fingerprints of a benchmark series' rewritten views: differences, logarithms, totals and so on.

Only the benchmark is rewritten, once, so a corpus pays nothing for them but a larger table. A rewritten copy
has a fingerprint at every landmark, like any corpus series. So a few probes of each view are enough.
"""

import numpy as np

from corpus.jit import inlined, inner, variable
from corpus.matching.fingerprints import PROBE_LEAD, PROBE_LENGTH, PROBE_SPACING, SHORT, Workspace
from corpus.matching.keys import HALF, WINDOW_POINTS, add_window, finish_lanes
from corpus.matching.landmarks import best_landmark, mark, take_changes
from corpus.matching.views import (
    FIRST_REWRITE,
    LOG_ABOVE_MINIMUM,
    MONDAY,
    REVERSED,
    TOTALS,
    WEEK,
    WORKING_DAYS,
    Side,
    origin_for,
    point_at,
    room,
    value_at,
)

REWRITE_DENSITY = 1 / 4  # a view of n values is probed at this many times sqrt(n) places


@inner
def rewrite_fingerprints(points: np.ndarray, origins: np.ndarray, work: Workspace) -> int:
    """Fingerprint every rewritten view of these points, and return the count."""
    for number in range(FIRST_REWRITE, MONDAY + WEEK):  # without stamps, any day may be the first Monday
        view, first_monday = min(number, MONDAY), max(number - MONDAY, 0)
        # A total begins after its first point.
        anchor = len(points) - 1 if view == REVERSED else 1 if view == TOTALS else first_monday
        side = Side(points, np.int64(view), np.int64(anchor), origin_for(view, origins))
        length = room(side, variable(1)) + 1
        if length < WINDOW_POINTS or (view == LOG_ABOVE_MINIMUM and side.origin == origins[1]):
            continue
        probes = max(int(REWRITE_DENSITY * np.sqrt(length) + 0.5), length // PROBE_SPACING)
        for index in range(probes):
            place = (2 * index + 1) * length // (2 * probes)
            first = max(min(place - PROBE_LEAD, length - WINDOW_POINTS), 0)
            values = work.resampled[: min(length - first, PROBE_LENGTH)]
            _load_view(side, first, values)
            changes = work.other_changes[: take_changes(values, 1, work.other_changes)]
            best = best_landmark(work.marks, 0, mark(changes, variable(1), work.marks), 1)
            if best < 0 and length <= SHORT:  # its copy is short too, and so has all its windows
                best = 0
            if best >= 0:
                centre = first + best + HALF
                day = centre % WORKING_DAYS if view == MONDAY else 0
                add_window(work.lanes, changes, best, 1, view + day, point_at(view, anchor, centre))
    return finish_lanes(work.lanes)


@inlined
def _load_view(side: Side, first: int, out: np.ndarray) -> None:
    """As a corpus series is loaded: a gap repeats the last value. So in a total, a gap adds zero."""
    last = 0.0 if side.view_number == TOTALS else np.nan
    for j in range(len(out)):
        value = value_at(side, first + j)
        if side.view_number == TOTALS:
            out[j] = last
            last += value if value == value else side.origin
        else:
            out[j] = last = value if value == value else last
