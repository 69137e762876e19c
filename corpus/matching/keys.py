"""The fingerprint of a 17-point window: a hash of its shape, under which similar windows are neighbours.

For the window's 16 changes c,

    drift = mean(c)
    u     = (c - drift) / (2 * mean|c - drift|)     free of level, trend and scale
    shape = u / (1 + |u|)                           so that one spike does not drown the rest
    p[d]  = shape . DIRECTIONS[d] / |shape|         37 cosines, between -1 and 1

All p are negated if p[0] is positive, so that a negated copy has the same fingerprint. It holds:

    key, from the top   32 bits   signs: those of p[0] to p[31]. Only windows with equal signs are compared
                        14 bits   rank: p[32], which orders the windows that have equal signs
                        12 bits   context: a hash of the 64 points around a window with repeated values
                         6 bits   the view's number
    check               4 bytes   p[33] to p[36]
    position            the window's centre, in points of the series
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import inlined, inner, unsigned
from corpus.matching.hashing import fixed_weights
from corpus.matching.views import PLAIN

FINGERPRINT = np.dtype([("key", "u8"), ("check", "u4"), ("position", "u4")])
HALF = 8  # a window is its centre and this many points on either side
CHANGES = 2 * HALF
WINDOW_POINTS = CHANGES + 1

SIGNS, CHECKS = 32, 4  # numbers of projections; the rank's lies between them
PROJECTIONS = SIGNS + 1 + CHECKS
VIEW_BITS, CONTEXT_BITS, RANK_BITS = 6, 12, 14
CONTEXT_SHIFT = VIEW_BITS
RANK_SHIFT = CONTEXT_SHIFT + CONTEXT_BITS
SIGNS_SHIFT = RANK_SHIFT + RANK_BITS
RANK_ZERO, CHECK_ZERO = 2 ** (RANK_BITS - 1), 2**7  # the codes of a cosine of 0
SPREAD_SIGNS = 0x9E3779B1  # odd, so a bijection: it fills the table's buckets evenly though signs correlate

FEWEST_MOVES = 3  # changes that are not 0. One step or one spike looks the same in every series
STEEPEST = 1e4  # of drift / (2 * mean|c - drift|). A steeper window is a straight line with rounding errors
BUSY_MOVES = 14  # with fewer, as in sparse counts, many windows are identical and need their context
CONTEXT_RADIUS = 32  # points on either side
CONTEXT_CELLS = 32  # grid lines per unit of u, to which the context's projection is rounded
LARGEST_CELL = 2**23  # float32 counts no further
CONTEXT_WEIGHTS = fixed_weights(1, 2 * CONTEXT_RADIUS)[0].astype(np.float32)

VECTOR = 8  # float32 values in a vector register
LANES = 17 * VECTOR  # windows in a batch. With a power of two, the rows would compete for the same cache sets


def _directions() -> np.ndarray:
    """[37, 16] unit vectors that sum to 0, and so ignore drift.

    Such vectors span 15 dimensions. Each run of 15 is made orthogonal, so that its signs repeat less.
    """
    rows = fixed_weights(PROJECTIONS, CHANGES)
    rows -= rows.mean(1, keepdims=True)
    for d, row in enumerate(rows):
        for earlier in rows[d - d % (CHANGES - 1) : d]:
            row -= (row * earlier).sum() * earlier
        row /= np.sqrt((row * row).sum())
    return rows.astype(np.float32)


DIRECTIONS = _directions()


class Lanes(NamedTuple):
    """Windows that wait for their fingerprints, side by side, so that each step of the formula vectorises.

    Each of their arrays has a column for each window. Those with several rows are flat, and indexed by `_at`.
    """

    tally: np.ndarray  # [WAITING, DONE]
    fingerprints: np.ndarray  # the results
    changes: np.ndarray  # CHANGES rows
    view_number: np.ndarray
    position: np.ndarray
    surroundings: np.ndarray  # one random projection of the changes around the window, or 0
    drift: np.ndarray
    gain: np.ndarray  # 1 / (2 * mean|c - drift|)
    shape: np.ndarray  # CHANGES rows
    projections: np.ndarray  # PROJECTIONS rows, not yet divided by |shape|
    signs: np.ndarray
    rank: np.ndarray
    check: np.ndarray


WAITING, DONE = 0, 1


def empty_lanes(fingerprints: np.ndarray) -> Lanes:
    return Lanes(
        tally=np.zeros(2, np.int64),
        fingerprints=fingerprints,
        changes=np.zeros(CHANGES * LANES, np.float32),
        view_number=np.zeros(LANES, np.int64),
        position=np.zeros(LANES, np.int64),
        surroundings=np.zeros(LANES, np.float32),
        drift=np.zeros(LANES, np.float32),
        gain=np.zeros(LANES, np.float32),
        shape=np.zeros(CHANGES * LANES, np.float32),
        projections=np.zeros(PROJECTIONS * LANES, np.float32),
        signs=np.zeros(LANES, np.uint32),
        rank=np.zeros(LANES, np.int32),
        check=np.zeros(LANES, np.uint32),
    )


@inlined
def _at(row: int, lane: int) -> np.uint64:
    return unsigned(row * LANES + lane)


@inlined
def add_window(lanes: Lanes, changes: np.ndarray, first: int, step: int, view: int, position: int) -> None:
    """Queue the window whose changes begin at `first`, and lie `step` apart."""
    lane, moves = unsigned(lanes.tally[WAITING]), 0
    for t in range(CHANGES):
        change = changes[unsigned(first + t * step)]
        lanes.changes[_at(t, np.int64(lane))] = change
        moves += change != 0
    if moves < FEWEST_MOVES:
        return
    surroundings, start = np.float32(0), first + HALF - CONTEXT_RADIUS
    if moves < BUSY_MOVES and view == PLAIN and 0 <= start <= len(changes) - len(CONTEXT_WEIGHTS):
        for t in range(len(CONTEXT_WEIGHTS)):
            surroundings += changes[unsigned(start + t)] * CONTEXT_WEIGHTS[t]
    lanes.view_number[lane], lanes.position[lane], lanes.surroundings[lane] = view, position, surroundings
    lanes.tally[WAITING] += 1
    if lanes.tally[WAITING] == LANES:
        _empty_queue(lanes)


@inlined
def finish_lanes(lanes: Lanes) -> int:
    """How many of lanes.fingerprints are those of the windows added since the last call."""
    _empty_queue(lanes)
    count, lanes.tally[DONE] = lanes.tally[DONE], 0
    return count


@inner
def _empty_queue(lanes: Lanes) -> None:
    """Append the waiting windows' fingerprints. A straight line gets none."""
    waiting, count = lanes.tally[WAITING], lanes.tally[DONE]
    _project(lanes, (waiting + VECTOR - 1) // VECTOR * VECTOR)
    for lane in range(waiting):
        cell = lanes.surroundings[lane] * lanes.gain[lane] * CONTEXT_CELLS
        context = int(abs(cell)) & (2**CONTEXT_BITS - 1) if abs(cell) < LARGEST_CELL else 0
        below_signs = lanes.rank[lane] << RANK_SHIFT | context << CONTEXT_SHIFT | lanes.view_number[lane]
        fingerprint = lanes.fingerprints[unsigned(count)]
        fingerprint.key = np.uint64(lanes.signs[lane]) << np.uint64(SIGNS_SHIFT) | np.uint64(below_signs)
        fingerprint.check, fingerprint.position = lanes.check[lane], lanes.position[lane]
        count += lanes.gain[lane] * abs(lanes.drift[lane]) < STEEPEST
    lanes.tally[WAITING], lanes.tally[DONE] = 0, count


@inner
def _project(lanes: Lanes, used: int) -> None:
    """From the windows' changes, fill in the rest of their lanes."""
    changes, shape, projections = lanes.changes, lanes.shape, lanes.projections
    zero, one = np.float32(0), np.float32(1)
    for lane in range(used):
        drift, deviations = zero, zero
        for t in range(CHANGES):
            drift += changes[_at(t, lane)] * np.float32(1 / CHANGES)
        for t in range(CHANGES):
            deviations += abs(changes[_at(t, lane)] - drift)
        lanes.drift[lane], lanes.gain[lane] = drift, np.float32(CHANGES / 2) / deviations
    for t in range(CHANGES):
        for lane in range(used):
            u = (changes[_at(t, lane)] - lanes.drift[lane]) * lanes.gain[lane]
            shape[_at(t, lane)] = u / (one + abs(u))
    for d in range(PROJECTIONS):
        for lane in range(used):
            projection = zero
            for t in range(CHANGES):
                projection += shape[_at(t, lane)] * DIRECTIONS[d, t]
            projections[_at(d, lane)] = projection
    for lane in range(used):
        signs, negate = np.uint32(0), projections[_at(0, lane)] > 0
        for d in range(SIGNS):
            signs |= np.uint32((projections[_at(d, lane)] > 0) != negate) << np.uint32(d)
        lanes.signs[lane] = signs * np.uint32(SPREAD_SIGNS)
    for lane in range(used):
        squares, check = zero, np.uint32(0)
        for t in range(CHANGES):
            squares += shape[_at(t, lane)] * shape[_at(t, lane)]
        to_cosine = (-one if projections[_at(0, lane)] > 0 else one) / np.sqrt(squares)
        for d in range(SIGNS + 1, PROJECTIONS):
            check = np.uint32(check << 8 | _code(to_cosine * projections[_at(d, lane)], CHECK_ZERO))
        lanes.rank[lane], lanes.check[lane] = (
            _code(to_cosine * projections[_at(SIGNS, lane)], RANK_ZERO),
            check,
        )


@inlined
def _code(cosine: np.float32, zero: int) -> np.int32:
    """A whole number from 1 to 2 * zero - 1."""
    return np.int32(np.float32(zero) + np.float32(zero - 1) * cosine)


@inlined
def signs_of(key: np.uint64) -> np.uint64:
    return key >> np.uint64(SIGNS_SHIFT)


@inlined
def view_of(key: np.uint64) -> np.int64:
    return np.int64(key & np.uint64(2**VIEW_BITS - 1))


@inlined
def distance(key: np.uint64, check: int, other_key: np.uint64, other_check: int) -> float:
    """The squared distance of p[32:] between two windows with equal signs, where a cosine of 1 counts 127.

    Half a unit is added unless rank and context are equal too, so that of identical windows the one with
    the same surroundings is nearest.
    """
    rank_difference = np.int64(other_key >> np.uint64(RANK_SHIFT)) - np.int64(key >> np.uint64(RANK_SHIFT))
    squares = (rank_difference / (RANK_ZERO // CHECK_ZERO)) ** 2
    for shift in range(0, 8 * CHECKS, 8):
        squares += (np.int64(other_check >> shift & 0xFF) - np.int64(check >> shift & 0xFF)) ** 2
    return squares + 0.5 * ((other_key ^ key) >> np.uint64(CONTEXT_SHIFT) != 0)
