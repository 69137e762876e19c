"""Points per CPU-second of every family, beside synforecast's nearest generator.

    pip install synforecast==0.2.0
    python -m benchmarks.corpus.synth

Both sides run on one thread with their default settings, after a warm-up, in turns. Ours includes the
drawn parameters; synforecast's includes the data frame that its public call returns.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

PAPER_POINTS = 15e9
# Family: synforecast's generator, the length, and its series a run.
PEERS = {
    "composite": ("TSIGenerator", 4096, 512),
    "industrial": ("TSIGenerator", 4096, 512),
    "seasonal_arima": ("SARIMAGenerator", 4096, 512),
    "gaussian_process": ("KernelSynthGenerator", 1024, 6),
}


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--points", type=int, default=4_000_000, help="ours in each run")
    args = parser.parse_args()
    for pool in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ[pool] = "1"  # before the imports: idle threads spin, and would count against the peer
    from synforecast import generators

    import synth

    print("family | length | M points/CPU-s | peer | peer's points/CPU-s | ratio | 15B, CPU-minutes")
    for family in synth.FAMILIES:
        name, length, peer_count = PEERS.get(family, ("", 4096, 0))
        length = min(length, synth.SynthSettings().length_of(family))
        count = max(args.points // length, 1)
        runs = [(partial(synth.draw, family, count, length, 0), count * length)]
        if name:
            peer = getattr(generators, name)(
                min_length=length, max_length=length, freq="h", engine="polars", seed=0
            )
            runs.append((partial(peer.generate, peer_count, n_jobs=1), peer_count * length))
        rounds = [[points / cpu_seconds(work) for work, points in runs] for _ in range(args.repeats + 1)]
        ours, *theirs = map(statistics.median, zip(*rounds[1:], strict=True))
        beside = f"{name} | {theirs[0]:,.0f} | {ours / theirs[0]:,.1f}x" if name else "| |"
        print(f"{family} | {length} | {ours / 1e6:.1f} | {beside} | {PAPER_POINTS / ours / 60:.1f}")

    mixes = {"default mix": {}, "paper's mix": {"families": ["composite", "industrial"]}}
    for label, table in mixes.items():
        settings = synth.SynthSettings(series=args.points // 1024, **table)
        counts = settings.counts().items()
        cost = sum(cpu_seconds(partial(settings.draw, family, count)) for family, count in counts)
        rate = sum(count * settings.length_of(family) for family, count in counts) / cost
        print(f"{label} | {settings.length} | {rate / 1e6:.1f} | | | | {PAPER_POINTS / rate / 60:.1f}")


if __name__ == "__main__":
    main()
