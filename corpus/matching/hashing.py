"""Fixed pseudo-random numbers, the same on every machine."""

import numpy as np

from corpus.jit import kernel


@kernel
def scatter(state: np.uint64) -> np.uint64:
    """One step of SplitMix64: a bijection under which similar inputs get unrelated outputs."""
    z = np.uint64(state) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def fixed_weights(rows: int, columns: int) -> np.ndarray:
    """Uniform weights of unit variance. Raw PCG64 output is the same in every numpy version."""
    bits = np.random.PCG64(rows * columns).random_raw((rows, columns))
    return (bits / 2.0**64 - 0.5) * np.sqrt(12)
