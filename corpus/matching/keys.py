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
CONTEXT_CELLS = 16  # grid lines per unit of u, to which the context's projection is rounded
CONTEXT_WEIGHTS = fixed_weights(1, 2 * CONTEXT_RADIUS)[0]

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
    """A batch of windows side by side, so that each step of the formula vectorises over the windows.

    Every array has a column for each window. Those with several rows are flat, and indexed through `_at`.
    """

    values: np.ndarray  # WINDOW_POINTS rows
    view_number: np.ndarray
    position: np.ndarray
    drift: np.ndarray
    gain: np.ndarray  # 1 / (2 * mean|c - drift|)
    moves: np.ndarray
    shape: np.ndarray  # CHANGES rows
    inverse_norm: np.ndarray  # 1 / |shape|
    projections: np.ndarray  # PROJECTIONS rows, not yet divided by |shape|
    signs: np.ndarray


def empty_lanes() -> Lanes:
    return Lanes(
        values=np.zeros(WINDOW_POINTS * LANES),
        view_number=np.zeros(LANES, np.int64),
        position=np.zeros(LANES, np.int64),
        drift=np.zeros(LANES),
        gain=np.zeros(LANES),
        moves=np.zeros(LANES),
        shape=np.zeros(CHANGES * LANES, np.float32),
        inverse_norm=np.zeros(LANES, np.float32),
        projections=np.zeros(PROJECTIONS * LANES, np.float32),
        signs=np.zeros(LANES, np.uint32),
    )


@inlined
def _at(row: int, lane: int) -> np.uint64:
    return unsigned(row * LANES + lane)


@inlined
def put_window(lanes: Lanes, lane: int, values: np.ndarray, centre: int, view: int, position: int) -> None:
    """Copy the window around values[centre] into a lane."""
    for t in range(WINDOW_POINTS):
        lanes.values[_at(t, lane)] = values[unsigned(centre - HALF + t)]
    lanes.view_number[unsigned(lane)], lanes.position[unsigned(lane)] = view, position


@inner
def append_fingerprints(lanes: Lanes, used: int, series: np.ndarray, out: np.ndarray, count: int) -> int:
    """Write the fingerprints of the first `used` lanes to out[count:], and return the new count.

    Windows without a shape get none. `series` is where the plain windows' context is read.
    """
    _project(lanes, (used + VECTOR - 1) // VECTOR * VECTOR)
    for lane in range(used):
        gain, moves = lanes.gain[lane], lanes.moves[lane]
        view, centre = lanes.view_number[lane], lanes.position[lane]
        if moves < FEWEST_MOVES or not gain * abs(lanes.drift[lane]) < STEEPEST:
            continue
        negate = lanes.signs[lane] & np.uint32(1)
        sign = 1.0 - 2.0 * negate
        signs = np.uint32((lanes.signs[lane] ^ np.uint32(0xFFFFFFFF * negate)) * np.uint32(SPREAD_SIGNS))
        to_cosine = sign * lanes.inverse_norm[lane]
        rank = int(RANK_ZERO + (RANK_ZERO - 1) * to_cosine * lanes.projections[_at(SIGNS, lane)])
        check = 0
        for d in range(SIGNS + 1, PROJECTIONS):
            check = check << 8 | int(
                CHECK_ZERO + (CHECK_ZERO - 1) * to_cosine * lanes.projections[_at(d, lane)]
            )
        context = 0
        if moves < BUSY_MOVES and view == PLAIN and CONTEXT_RADIUS <= centre < len(series) - CONTEXT_RADIUS:
            context = _context(series[centre - CONTEXT_RADIUS : centre + CONTEXT_RADIUS], sign * gain)
        below_signs = rank << RANK_SHIFT | context << CONTEXT_SHIFT | view
        fingerprint = out[unsigned(count)]
        fingerprint.key = np.uint64(signs) << np.uint64(SIGNS_SHIFT) | np.uint64(below_signs)
        fingerprint.check, fingerprint.position = check, centre
        count += 1
    return count


@inlined
def _context(around: np.ndarray, gain: float) -> int:
    """The low bits of one random projection of the points around a window, in that window's units."""
    total = 0.0
    for t in range(len(around)):
        total += (around[t] - around[CONTEXT_RADIUS]) * CONTEXT_WEIGHTS[t]
    cell = total * (CONTEXT_CELLS * gain)
    is_exact_integer = abs(cell) < 1e15  # not NaN, and within float64's 53 bits
    return int(np.floor(cell)) & (2**CONTEXT_BITS - 1) if is_exact_integer else 0


@inner
def _project(lanes: Lanes, used: int) -> None:
    """From the windows' values, fill in the rest of their lanes."""
    values, shape, projections = lanes.values, lanes.shape, lanes.projections
    for lane in range(used):
        drift, deviations, moves = (values[_at(CHANGES, lane)] - values[_at(0, lane)]) / CHANGES, 0.0, 0.0
        for t in range(CHANGES):
            change = values[_at(t + 1, lane)] - values[_at(t, lane)]
            deviations += abs(change - drift)
            moves += 1.0 if change != 0 else 0.0
        lanes.drift[lane], lanes.gain[lane], lanes.moves[lane] = drift, CHANGES / 2 / deviations, moves
    for t in range(CHANGES):
        for lane in range(used):
            change = values[_at(t + 1, lane)] - values[_at(t, lane)]
            u = np.float32((change - lanes.drift[lane]) * lanes.gain[lane])
            shape[_at(t, lane)] = u / (np.float32(1) + abs(u))
    for lane in range(used):
        squares = np.float32(0)
        for t in range(CHANGES):
            squares += shape[_at(t, lane)] * shape[_at(t, lane)]
        lanes.inverse_norm[lane] = np.float32(1) / np.sqrt(squares)
    for d in range(PROJECTIONS):
        for lane in range(used):
            projection = np.float32(0)
            for t in range(CHANGES):
                projection += shape[_at(t, lane)] * DIRECTIONS[d, t]
            projections[_at(d, lane)] = projection
    for lane in range(used):
        signs = np.uint32(0)
        for d in range(SIGNS):
            signs |= np.uint32(projections[_at(d, lane)] > 0) << np.uint32(d)
        lanes.signs[lane] = signs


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
