"""Speed of the spectral entropy against scipy applied series by series, in CPU time.

python -m benchmarks.corpus.entropy
"""

import time
from collections.abc import Callable

import numpy as np
import scipy.signal
import scipy.stats

from corpus.entropy import WINDOW, spectral_entropy
from corpus.matching import duplicate_keys
from corpus.packed import Packed
from corpus.predictability import score


def by_scipy(values: np.ndarray) -> float:
    power = scipy.signal.spectrogram(values, window="hann", nperseg=WINDOW, noverlap=0)[2][1:]
    power[-1] *= 2  # scipy doubles every one-sided bin but the last
    return scipy.stats.entropy(power, base=len(power)).mean()


def fastest(function: Callable[[], object]) -> float:
    seconds = []
    for _ in range(4):
        started = time.process_time()
        function()
        seconds.append(time.process_time() - started)
    return min(seconds)


def main() -> None:
    series = list(np.random.default_rng(0).normal(size=(500, 4096)).cumsum(1).astype(np.float32))
    packed = Packed.of(series)
    np.testing.assert_allclose(spectral_entropy(packed), [by_scipy(x) for x in series], atol=1e-4)
    peer = fastest(lambda: [by_scipy(x) for x in series])
    timings = {
        "scipy": peer,
        "entropy": fastest(lambda: spectral_entropy(packed)),
        "entropy and predictability": fastest(lambda: score(packed)),
        "duplicate keys": fastest(lambda: duplicate_keys(packed)),
    }
    for name, seconds in timings.items():
        print(f"{name:28} {seconds / len(packed.values) * 1e9:6.1f} ns a point  {peer / seconds:5.1f}x")


if __name__ == "__main__":
    main()
