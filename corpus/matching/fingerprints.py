"""Fingerprints of 17-point windows that survive cropping, rescaling, shifting and mild rounding.

Windows are centred on landmarks, the sharpest bends of their neighbourhood, so that a series and its
copy choose the same ones wherever the copy was cut. A view is the series resampled by one factor, as
means or as every k-th point; it is fingerprinted at every phase, but only at a few landmarks.

A key is, from the top: 32 signs of random projections of the window's changes, 14 bits of one more
projection, 12 bits of wider context (which tells apart the identical windows of sparse counts), and the
view. A check holds four more projections, a byte each. Similar windows have neighbouring keys.
"""

import numpy as np

from corpus.jit import kernel
from corpus.matching.duplicates import fixed_weights

FACTORS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 24, 30, 48, 60, 96, 144, 168, 288)
STEP = np.array([1, *FACTORS, *FACTORS])  # per view: points from one value to the next
SPAN = np.array([1, *FACTORS, *[1] * len(FACTORS)])  # per view: points averaged in a value
HALF = 8  # a window is its centre and 8 points on either side
RARE, COMMON = 7, 4  # landmark radii: stored (1 point in 15) and looked up (1 in 9, the rare ones too)
TIE = 1.001  # bends closer than this are equal, and the first wins
SHORT = 64  # a series of at most this length may lack a landmark: all its windows are used
SHORTEST_VIEW = 24
SEGMENT, OVERLAP = 1 << 18, 1 << 13  # long series are fingerprinted in overlapping segments
SEARCH = 96  # values of a view that are searched for one landmark
CONTEXT = 32

ENTRY = np.dtype([("key", "u8"), ("check", "u4"), ("position", "u4")])
DIRECTIONS = fixed_weights(2 * HALF, 40)
DIRECTIONS -= DIRECTIONS.mean(0)
DIRECTIONS = (DIRECTIONS / np.linalg.norm(DIRECTIONS, axis=0)).astype(np.float32)
CONTEXT_WEIGHTS = fixed_weights(1, 2 * CONTEXT)[0]


@kernel
def segments(length: int) -> range:
    return range(0, max(length - OVERLAP, 1), SEGMENT - OVERLAP)


@kernel
def plain_entries(x: np.ndarray, radius: int, entries: np.ndarray, work: np.ndarray) -> int:
    """Fingerprint x, at most a segment, at its landmarks; return how many entries were written."""
    centres = len(x) - 2 * HALF
    if centres <= 0:
        return 0
    bend, rival, scratch = work[0, : len(x)], work[1, :centres], np.empty(56, np.float32)
    bent, middle, after = bend[1:], x[1:], x[2:]
    for t in range(len(after)):
        bent[t] = abs(np.float64(after[t]) - 2.0 * middle[t] + x[t])
    rival[:] = 0 if len(x) > SHORT else -1
    for j in range(1, radius + 1 if len(x) > SHORT else 0):
        left, right = bend[HALF - j :], bend[HALF + j :]
        for t in range(centres):
            rival[t] = max(rival[t], max(left[t] * TIE, right[t] * (1 / TIE)))
    landmarks, found, own = work[2], 0, bend[HALF:]
    for t in range(centres):
        landmarks[np.uint64(found)] = t + HALF
        found += own[t] > rival[t]
    count = 0
    for i in range(found):
        centre = int(landmarks[i])
        key, check, gain = _describe(x, centre, scratch)
        if gain:
            entry = entries[count]
            entry.key, entry.check, entry.position = key | _context(x, centre, gain), check, centre
            count += 1
    return count


@kernel
def view_entries(x: np.ndarray, entries: np.ndarray, work: np.ndarray) -> int:
    """Fingerprint every view of x, at most a segment, at every phase; return how many were written."""
    if len(x) < 2 * SHORTEST_VIEW:
        return 0
    sums, seen, level = work[0], work[1], np.nan
    total = observed = sums[0] = seen[0] = 0.0
    for t in range(len(x)):
        if x[t] == x[t]:
            level = level if observed else np.float64(x[t])
            total += x[t] - level
            observed += 1
        sums[t + 1], seen[t + 1] = total, observed
    values, bend, scratch = work[2, :SEARCH], work[2, SEARCH:], np.empty(56, np.float32)
    count, gaps = 0, observed < len(x)
    for view in range(1, len(STEP)):
        step, span = STEP[view], SPAN[view]
        if len(x) // step < SHORTEST_VIEW:
            continue
        length = (len(x) - span + 1) // step  # of the shortest phase
        probes = max(int(np.sqrt(length) / 8 + 0.5), length // 384, 1)
        for probe in range(probes):
            first = max((2 * probe + 1) * length // (2 * probes) - 2 * HALF - 4, 0)
            room = min(length - first, SEARCH)
            for start in range(first * step, (first + 1) * step):
                # Walk to the first rare landmark, computing values of the view only as they are needed.
                centre, filled, found = HALF, 0, False
                while not found and centre + HALF < room:
                    upto = min(centre + 2 * HALF, room)
                    for j in range(filled, upto):
                        a, b = np.uint64(start + j * step), np.uint64(start + j * step + span)
                        if span == 1:
                            values[np.uint64(j)] = x[a]
                        else:
                            mean = sums[b] - sums[a]
                            values[np.uint64(j)] = mean / (seen[b] - seen[a]) if gaps else mean
                    for j in range(max(filled, 2), upto):
                        a, b, c = np.uint64(j - 2), np.uint64(j - 1), np.uint64(j)
                        bend[b] = abs(values[c] - 2 * values[b] + values[a])
                    filled = upto
                    centre, found = _climb(bend, centre, filled)
                if not found:  # a short view may have no landmark; its copy is short too, and has all windows
                    if length > SHORT:
                        continue
                    centre = HALF
                key, check, gain = _describe(values, centre, scratch)
                if gain:
                    entry = entries[count]
                    entry.key, entry.check, entry.position = (
                        key | np.uint64(view),
                        check,
                        start + centre * step,
                    )
                    count += 1
    return count


@kernel
def _climb(bend: np.ndarray, centre: int, filled: int) -> tuple[int, bool]:
    """Move right to a rare landmark, or to the first centre whose window is not filled yet."""
    while centre + HALF < filled:
        own, left, right, jump, total = bend[np.uint64(centre)], 0.0, 0.0, 0, 0.0
        for j in range(1, RARE + 1):
            behind, ahead = bend[np.uint64(centre - j)], bend[np.uint64(centre + j)]
            jump = j if ahead > TIE * right else jump
            left, right, total = max(left, behind), max(right, ahead), total + behind + ahead
        if right > TIE * own:
            centre += jump
        elif own > TIE * left and total == total:
            return centre, True
        else:
            centre += RARE + 1
    return centre, False


@kernel
def _describe(x: np.ndarray, centre: int, scratch: np.ndarray) -> tuple[np.uint64, np.uint32, float]:
    """A window's key and check, and the signed gain that normalises it: 0 if it has a gap or no shape."""
    first, one = np.uint64(centre - HALF), np.uint64(1)
    drift = (np.float64(x[first + np.uint64(2 * HALF)]) - x[first]) / (2 * HALF)
    size, moves = 0.0, 0
    for t in range(2 * HALF):
        change = np.float64(x[first + np.uint64(t) + one]) - x[first + np.uint64(t)]
        size += abs(change - drift)
        moves += change != 0
    if moves < 3 or not size > 1e-4 * abs(drift):
        return np.uint64(0), np.uint32(0), 0.0
    gain, norm = HALF / size, np.float32(0)
    for t in range(2 * HALF):
        change = np.float64(x[first + np.uint64(t) + one]) - x[first + np.uint64(t)]
        unit = np.float32((change - drift) * gain)
        scratch[40 + t] = unit / (np.float32(1) + abs(unit))  # so that one spike does not drown the rest
        norm += scratch[40 + t] * scratch[40 + t]
    for d in range(40):
        projection = np.float32(0)
        for t in range(2 * HALF):
            projection += scratch[40 + t] * DIRECTIONS[t, d]
        scratch[d] = projection
    signs = np.uint32(0)
    for d in range(32):
        signs |= np.uint32(scratch[d] > 0) << np.uint32(d)
    flip = signs & np.uint32(1)  # a negated copy gets the same key
    code = np.uint32((signs ^ np.uint32(0xFFFFFFFF * flip)) * np.uint32(0x9E3779B1))  # scattered, one to one
    sign = np.float32(1.0 - 2.0 * flip)
    scale, check = sign / np.sqrt(norm), np.uint32(0)
    for d in range(4):
        check = np.uint32(check << 8 | np.uint32(128 + 127 * scale * scratch[33 + d]))
    rank = np.uint64(8192 + 8191 * scale * scratch[32])
    return np.uint64(code) << np.uint64(32) | rank << np.uint64(18), check, gain * sign


@kernel
def _context(x: np.ndarray, centre: int, gain: float) -> np.uint64:
    if not CONTEXT <= centre < len(x) - CONTEXT:
        return np.uint64(0)
    first, level, total = np.uint64(centre - CONTEXT), np.float64(x[centre]), 0.0
    for t in range(2 * CONTEXT):
        total += (x[first + np.uint64(t)] - level) * CONTEXT_WEIGHTS[t]
    total *= 16 * gain
    return np.uint64((np.int64(np.floor(total)) & 4095) << 6 if abs(total) < 1e15 else 0)
