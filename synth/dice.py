"""Counter-based random numbers: each is a hash of (seed, family, series, name, position).

Nothing has state, so a series is the same in any block, thread or worker, and a new draw in a family
leaves its other draws unchanged. The hash is SplitMix64 (Steele, Lea and Flood, 2014).
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from synth.jit import kernel
from synth.ranges import Span

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# The normal quantile at 128 tail probabilities an octave, from 2^-32 to 1/2, so that a probability's
# float32 bits index the table. Interpolating is within 1e-5, and faster than Box-Muller.
_TAILS = (np.arange(127 << 7, (158 << 7) + 2, dtype=np.int32) << 16).view(np.float32)
_QUANTILES = ndtri(_TAILS.astype(np.float64) * 2.0**-32)


@kernel
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _fill(out: np.ndarray, indices: np.ndarray, key: np.uint64) -> None:
    for row in range(out.shape[0]):
        state = _mix(key + indices[row] * _GOLDEN)
        for position in range(out.shape[1]):
            state += _GOLDEN
            # 23 bits and a half fit float32 exactly, and are never 0 or 1.
            bits = np.int32(_mix(state) >> np.uint64(41))
            out[row, position] = (np.float32(bits) + np.float32(0.5)) * np.float32(2.0**-23)


@kernel
def _fill_normal(out: np.ndarray, indices: np.ndarray, key: np.uint64, quantiles: np.ndarray) -> None:
    for row in range(out.shape[0]):
        state = _mix(key + indices[row] * _GOLDEN)
        for position in range(out.shape[1]):
            state += _GOLDEN
            bits = np.int64(_mix(state) >> np.uint64(32))
            tail = np.float32(bits >> 1 | 1).view(np.int32) - (127 << 23)
            cell = np.uint64(tail >> 16)
            low, high = quantiles[cell], quantiles[cell + np.uint64(1)]
            out[row, position] = (low + (high - low) * (tail & 0xFFFF) * 2.0**-16) * (1 - 2 * (bits & 1))


@lru_cache(maxsize=4096)
def _key(seed: int, family: str, name: str) -> np.uint64:
    digest = hashlib.blake2b(f"{seed}/{family}/{name}".encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


class Dice:
    """The random numbers of some series of one family. Equal names give equal numbers.

    Parameters come as columns [series, 1], ready to broadcast over time, and are kept in `parameters`.
    """

    def __init__(self, seed: int, family: str, indices: np.ndarray) -> None:
        self.seed, self.family, self.indices = seed, family, indices.astype(np.uint64)
        self.parameters: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.indices)

    def rows(self, rows: np.ndarray | slice) -> "Dice":
        """The same numbers for fewer series, to spare work that the others do not need."""
        return Dice(self.seed, self.family, self.indices[rows])

    def uniforms(self, name: str, width: int = 1) -> np.ndarray:
        """float32 [series, width] inside (0, 1). A wider draw extends a narrower one."""
        out = np.empty((len(self), width), np.float32)
        _fill(out, self.indices, _key(self.seed, self.family, name))
        return out

    def noise(self, name: str, width: int = 1, degrees: np.ndarray | None = None) -> np.ndarray:
        """float32 [series, width] of variance 1: Student's t where `degrees` is above 0, else Gaussian."""
        out = np.empty((len(self), width), np.float32)
        _fill_normal(out, self.indices, _key(self.seed, self.family, name + "/normal"), _QUANTILES)
        if degrees is not None and degrees.any():
            # Bailey's polar method (1994), rescaled to variance 1.
            heavy = np.flatnonzero(degrees)
            radius, angle = (self.rows(heavy).uniforms(name + part, width) for part in ("/radius", "/angle"))
            radius = (np.exp(np.log(radius) * (-2 / degrees[heavy])) - 1) * (degrees[heavy] - 2)
            out[heavy] = np.sqrt(radius) * np.cos(2 * np.pi * angle)
        return out

    def keep(self, name: str, column: np.ndarray) -> np.ndarray:
        self.parameters[name] = column[:, 0]
        return column

    def uniform(self, name: str, span: Span) -> np.ndarray:
        return self.keep(name, span[0] + (span[1] - span[0]) * self.uniforms(name))

    def log_uniform(self, name: str, span: Span) -> np.ndarray:
        value = span[0] * (span[1] / span[0]) ** self.uniforms(name).astype(np.float64)
        return self.keep(name, value.astype(np.float32))

    def sometimes(self, name: str, probability: float, span: Span) -> np.ndarray:
        """Log-uniform with this probability, and otherwise 0."""
        return self.keep(name, self.log_uniform(name, span) * (self.uniforms(name + "/on") < probability))

    def chance(self, name: str, probability: float) -> np.ndarray:
        return self.keep(name, self.uniforms(name) < probability)

    def below(self, name: str, count: int | np.ndarray) -> np.ndarray:
        """A whole number from 0 to count - 1."""
        return self.keep(name, (self.uniforms(name).astype(np.float64) * count).astype(np.int64))

    def choice(self, name: str, options: Sequence[Any]) -> np.ndarray:
        return self.keep(name, np.asarray(options)[self.below(name, len(options))])
