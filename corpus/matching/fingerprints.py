"""Fingerprints of 17-point windows that survive cropping, rescaling, shifting and mild rounding.

Windows are centred on landmarks, the sharpest bends of their neighbourhood, so that a series and its
copy choose the same ones wherever the copy was cut. A view is the series resampled by one factor, as
means or as every k-th point; it is fingerprinted at every phase, but only at a few landmarks.

A key is, from the top: 32 signs of random projections of the window's changes, 14 bits of one more
projection, 12 bits of wider context (which tells apart the identical windows of sparse counts), and the
view. A check holds four more projections, a byte each. Similar windows have neighbouring keys.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, kernel, variable
from corpus.matching.duplicates import fixed_weights

FACTORS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 24, 30, 48, 60, 96, 144, 168, 288)
STEP = np.array([1, *FACTORS, *FACTORS])  # per view: points from one value to the next
SPAN = np.array([1, *FACTORS, *[1] * len(FACTORS)])  # per view: points averaged in a value
USUAL = 24  # larger factors have so many phases that each gets fewer fingerprints
SPACING = 512  # a long view has a fingerprint this often
SHORTEST = np.where(
    STEP <= USUAL, 28, 100
)  # per view: the fewest values that are worth a look at every phase
HALF = 8  # a window is its centre and 8 points on either side
CHANGES = 2 * HALF
RARE, COMMON = 7, 4  # landmark radii: stored (1 point in 15) and looked up (1 in 9, the rare ones too)
TIE = 1.001  # bends closer than this are equal, and the first wins
SHORT = 64  # a series of at most this length may lack a landmark: all its windows are used
SEGMENT, OVERLAP = 1 << 18, 1 << 13  # long series are fingerprinted in overlapping segments
SEARCH = 128  # values of a view that are searched for one landmark
CONTEXT = 32
LANES = 136  # windows described at once, side by side so that it vectorises; no power of two, for the cache

ENTRY = np.dtype([("key", "u8"), ("check", "u4"), ("position", "u4")])
CONTEXT_WEIGHTS = fixed_weights(1, 2 * CONTEXT)[0]


def _directions() -> np.ndarray:
    """[37, 16] unit vectors, blind to drift, and orthogonal in groups of 15 so that signs repeat less."""
    rows = fixed_weights(37, CHANGES)
    rows -= rows.mean(1, keepdims=True)
    for d, row in enumerate(rows):
        for earlier in rows[d - d % 15 : d]:
            row -= (row * earlier).sum() * earlier
        row /= np.sqrt((row * row).sum())
    return rows.astype(np.float32)


DIRECTIONS = _directions()
DRIFT, GAIN, MOVES = CHANGES + 1, CHANGES + 2, CHANGES + 3  # the last rows of Workspace.windows
FILLED, SUMS, SEEN, BEND, RIVAL, LANDMARKS, RUNS, STARTS = range(8)  # Workspace.rows
NORM = CHANGES + len(DIRECTIONS)  # the last row of Workspace.shapes


class Workspace(NamedTuple):
    entries: np.ndarray
    rows: np.ndarray  # [8, segment]
    windows: np.ndarray  # [17 + 3, LANES], flat
    shapes: np.ndarray  # [16 + 37 + 1, LANES], flat
    signs: np.ndarray  # [LANES]


def workspace(offsets: np.ndarray) -> Workspace:
    size = min(np.diff(offsets).max(), SEGMENT) + 2 * SEARCH
    shapes = np.zeros((CHANGES + len(DIRECTIONS) + 1) * LANES, np.float32)
    windows, signs = np.zeros((CHANGES + 4) * LANES), np.zeros(LANES, np.uint32)
    return Workspace(np.empty(3 * size, ENTRY), np.empty((8, size)), windows, shapes, signs)


@kernel
def segments(length: int) -> range:
    return range(0, max(length - OVERLAP, 1), SEGMENT - OVERLAP)


@inner
def load(x: np.ndarray, work: Workspace) -> None:
    """Take in a segment: its values, filled forward, and running sums and counts of those observed."""
    filled, sums, seen = work.rows[FILLED], work.rows[SUMS], work.rows[SEEN]
    level, total, observed = 0.0, 0.0, 0
    for t in range(len(x)):
        if x[t] == x[t]:
            level = np.float64(x[t])
            break
    value = 0.0
    for t in range(len(x)):
        sums[t], seen[t] = total, observed
        if x[t] == x[t]:
            value, observed = x[t] - level, observed + 1
            total += value
        filled[t] = value
    sums[len(x)], seen[len(x)] = total, observed


@inner
def plain_entries(length: int, radius: int, work: Workspace) -> int:
    """Fingerprint the loaded segment at its landmarks; return how many entries were written."""
    x = work.rows[FILLED, :length]
    count, after, moves = _landmark_entries(x, radius, work, variable(0)), x[1:], 0
    for t in range(len(after)):
        moves += after[t] != x[t]
    if not CHANGES < moves < length // 3:
        return count
    # Steps and sparse counts say little in 17 points: also fingerprint them with their repeats removed.
    runs, starts, kept = work.rows[RUNS], work.rows[STARTS], 0
    for t in range(HALF, length - HALF):
        runs[np.uint64(kept)], starts[np.uint64(kept)] = x[t], t
        kept += x[t] != x[t - 1]
    total = _landmark_entries(runs[:kept], radius, work, count)
    for e in range(count, total):
        work.entries[e].position = starts[work.entries[e].position]
    return total


@inner
def _landmark_entries(x: np.ndarray, radius: int, work: Workspace, count: int) -> int:
    centres, entries, windows = len(x) - CHANGES, work.entries, work.windows
    bend, rival = work.rows[BEND], work.rows[RIVAL]
    bent, middle, after = bend[1:], x[1:], x[2:]
    for t in range(len(after)):
        bent[t] = abs(after[t] - 2 * middle[t] + x[t])
    for t in range(centres):
        rival[t] = 0 if len(x) > SHORT else -1
    for j in range(1, radius + 1 if len(x) > SHORT else 0):
        left, right = bend[HALF - j :], bend[HALF + j :]
        for t in range(centres):
            rival[t] = max(rival[t], max(left[t] * TIE, right[t] * (1 / TIE)))
    found, own, landmarks = 0, bend[HALF:], work.rows[LANDMARKS]
    for t in range(centres):
        landmarks[np.uint64(found)] = t
        found += own[t] > rival[t]
    for batch in range(0, found, LANES):
        lanes = min(LANES, found - batch)
        for lane in range(lanes):
            first = np.uint64(np.int64(landmarks[batch + lane]))
            for t in range(CHANGES + 1):
                windows[_at(t, lane)] = x[first + np.uint64(t)]
            entries[count + lane].key, entries[count + lane].position = 0, first + np.uint64(HALF)
        count = _describe(x, work, count, lanes)
    return count


@inner
def view_entries(points: int, density: float, work: Workspace) -> int:
    """Fingerprint each phase of each view of the loaded segment, at density * sqrt(its length) landmarks."""
    x, sums, seen = work.rows[FILLED, :points], work.rows[SUMS], work.rows[SEEN]
    values, bend, entries, windows = work.rows[RIVAL], work.rows[BEND], work.entries, work.windows
    gaps, count, lanes = seen[points] < points, variable(0), variable(0)
    for view in range(1, len(STEP)):
        step, span = STEP[view], SPAN[view]
        length = (points - span + 1) // step  # of the shortest phase
        if length < SHORTEST[view]:
            continue
        probes = max(int(density * np.sqrt(length) + 0.5) if step <= USUAL else 1, length // SPACING)
        for probe in range(probes):
            first = max((2 * probe + 1) * length // (2 * probes) - (20 if probes > 1 else 50), 0)
            room = min(length - first, SEARCH)
            for start in range(first * step, (first + 1) * step):
                # Some tools average the observed points of a group with a gap, and some call it missing.
                for needed in (1, span):
                    centre, partial = _walk(
                        x, sums, seen, gaps, needed, start, step, span, room, values, bend
                    )
                    if centre == 0 and length < SHORT:  # its copy is short too, and so has all its windows
                        centre = HALF
                    if centre:
                        for t in range(CHANGES + 1):
                            windows[_at(t, lanes)] = values[np.uint64(centre - HALF + t)]
                        entries[count + lanes].key, entries[count + lanes].position = (
                            view,
                            start + centre * step,
                        )
                        lanes += 1
                    if lanes == LANES:
                        count, lanes = _describe(x, work, count, lanes), 0
                    if not partial:
                        break
    return _describe(x, work, count, lanes) if lanes else count


@inlined
def _walk(
    x: np.ndarray,
    sums: np.ndarray,
    seen: np.ndarray,
    gaps: bool,
    needed: int,
    start: int,
    step: int,
    span: int,
    room: int,
    values: np.ndarray,
    bend: np.ndarray,
) -> tuple[int, bool]:
    """Fill `values` with a view up to a busy, rare landmark: its index or 0, and if a group had a gap."""
    centre, top, before, last, partial = HALF, -1.0, 0.0, np.nan, False
    best, fewest = 0, CHANGES
    for j in range(room):
        a, b = np.uint64(start + j * step), np.uint64(start + j * step + span)
        value = x[a] if span == 1 else sums[b] - sums[a]
        if gaps:
            observed = seen[b] - seen[a]
            value, partial = value / observed if observed >= needed else last, partial | (0 < observed < span)
        sharpness = abs(value - 2 * last + before)  # of point j - 1
        values[j], bend[j], before, last = value, sharpness, last, value
        if j <= HALF:
            continue
        centre = max(centre, (j - 1) * (sharpness > TIE * top))  # no branch to mispredict
        top = sharpness if sharpness > top else top
        if j == centre + HALF:
            found, own, straight = True, bend[np.uint64(centre + 1)], 0
            for k in range(1, RARE + 1):
                found &= own > TIE * bend[np.uint64(centre + 1 - k)]
                straight += (bend[np.uint64(centre + 1 - k)] == 0) + (bend[np.uint64(centre + 1 + k)] == 0)
            if found and straight < fewest:  # the quiet windows of sparse counts are all alike: look further
                best, fewest = centre, straight
            if fewest <= 2:
                break
            centre, top = j, -1.0
    return best, partial


@kernel
def _at(row: int, lane: int) -> np.uint64:
    """Unsigned, or numba's handling of negative indices would stop the loops from vectorising."""
    return np.uint64(row * LANES + lane)


@inner
def _describe(x: np.ndarray, work: Workspace, count: int, lanes: int) -> int:
    """Complete the entries of the waiting windows, drop the shapeless, and return the new count."""
    entries, shapes, signs, windows = work.entries, work.shapes, work.signs, work.windows
    _project(windows, shapes, signs, (lanes + 7) // 8 * 8)
    waiting = entries[count:]
    for lane in range(lanes):
        gain, moves = windows[_at(GAIN, lane)], windows[_at(MOVES, lane)]
        if moves < 3 or not gain * abs(windows[_at(DRIFT, lane)]) < 1e4:
            continue
        flip = signs[lane] & np.uint32(1)  # a negated copy gets the same key
        code = np.uint32((signs[lane] ^ np.uint32(0xFFFFFFFF * flip)) * np.uint32(0x9E3779B1))  # scattered
        scale, check = (1.0 - 2.0 * flip) * shapes[_at(NORM, lane)], 0
        for d in range(33, 37):
            check = check << 8 | int(128 + 127 * scale * shapes[_at(CHANGES + d, lane)])
        rank = int(8192 + 8191 * scale * shapes[_at(CHANGES + 32, lane)])
        view, centre, context = np.int64(waiting[lane].key), np.int64(waiting[lane].position), 0
        if moves < 14 and view == 0 and CONTEXT <= centre < len(x) - CONTEXT:
            around, total = x[centre - CONTEXT : centre + CONTEXT], 0.0
            for t in range(len(around)):
                total += (around[t] - around[CONTEXT]) * CONTEXT_WEIGHTS[t]
            total *= 16 * gain * (1.0 - 2.0 * flip)
            context = int(np.floor(total)) & 4095 if abs(total) < 1e15 else 0
        entry = entries[np.uint64(count)]
        entry.key = np.uint64(code) << np.uint64(32) | np.uint64(rank << 18 | context << 6 | view)
        entry.check, entry.position = check, centre
        count += 1
    return count


@inner
def _project(windows: np.ndarray, shapes: np.ndarray, signs: np.ndarray, lanes: int) -> None:
    """Free each window's changes of drift and scale, and project them on the directions."""
    for lane in range(lanes):
        drift, size, moves = (windows[_at(CHANGES, lane)] - windows[lane]) / CHANGES, 0.0, 0.0
        for t in range(CHANGES):
            change = windows[_at(t + 1, lane)] - windows[_at(t, lane)]
            size += abs(change - drift)
            moves += 1.0 if change != 0 else 0.0
        windows[_at(DRIFT, lane)], windows[_at(GAIN, lane)], windows[_at(MOVES, lane)] = (
            drift,
            HALF / size,
            moves,
        )
        shapes[_at(NORM, lane)], signs[lane] = 0, 0
    for t in range(CHANGES):
        for lane in range(lanes):
            change = windows[_at(t + 1, lane)] - windows[_at(t, lane)]
            unit = np.float32((change - windows[_at(DRIFT, lane)]) * windows[_at(GAIN, lane)])
            shapes[_at(t, lane)] = unit / (np.float32(1) + abs(unit))  # one spike must not drown the rest
    for lane in range(lanes):
        norm = np.float32(0)
        for t in range(CHANGES):
            norm += shapes[_at(t, lane)] * shapes[_at(t, lane)]
        shapes[_at(NORM, lane)] = np.float32(1) / np.sqrt(norm)
    for d in range(len(DIRECTIONS)):
        for lane in range(lanes):
            projection = np.float32(0)
            for t in range(CHANGES):
                projection += shapes[_at(t, lane)] * DIRECTIONS[d, t]
            shapes[_at(CHANGES + d, lane)] = projection
    for lane in range(lanes):
        bits = np.uint32(0)
        for d in range(32):
            bits |= np.uint32(shapes[_at(CHANGES + d, lane)] > 0) << np.uint32(d)
        signs[lane] = bits
