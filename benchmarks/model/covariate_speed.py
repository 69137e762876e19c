"""Forecasts a CPU-second with five known covariates, 2,048 points and a horizon of 48, beside Chronos-2.

    python -m benchmarks.model.covariate_speed MODEL [--no-peer]      # the peer needs chronos-forecasting

One thread, each library's defaults. All five covariates move the target, which is our slowest case.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

import synth
from kairos import Covariates, Forecaster

POINTS, HORIZON, COVARIATES = 2048, 48, 5
OURS, PEERS = 64, 2  # series in a call
RANGES = {"periods": 24, "causes": COVARIATES, "kinds": "driver", "decoys": 0, "effect": 8}


def rate(work: Callable[[], object], series: int) -> float:
    started = time.process_time()
    work()
    return series / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    length = POINTS + HORIZON
    groups = synth.generate_groups(
        OURS, 7 * length, ranges=RANGES | {"past_probability": 0, "gap_probability": 0}
    )
    values = np.array([group.values[:, :length] for group in groups])
    histories, covariates = values[:, 0, :POINTS], [Covariates(rows) for rows in values[:, 1:]]
    forecaster = Forecaster.load(args.model, "cpu")
    work = {
        "with covariates": (lambda: forecaster.predict(histories, HORIZON, covariates=covariates), OURS),
        "without them": (lambda: forecaster.predict(histories, HORIZON), OURS),
    }
    if not args.no_peer:
        from chronos import BaseChronosPipeline

        peer = BaseChronosPipeline.from_pretrained("amazon/chronos-2", use_kernels=False)
        inputs = [
            {
                "target": group[0, :POINTS],
                "past_covariates": {str(number): row[:POINTS] for number, row in enumerate(group[1:])},
                "future_covariates": {str(number): row[POINTS:] for number, row in enumerate(group[1:])},
            }
            for group in values[:PEERS]
        ]
        work["amazon/chronos-2"] = (lambda: peer.predict(inputs, HORIZON), PEERS)

    turns = [{name: rate(*one) for name, one in work.items()} for _ in range(1 + args.repeats)][1:]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in work}
    for name, median in medians.items():
        print(f"{name:18}{median:8.2f} forecasts a CPU-second")
    if not args.no_peer:
        print(f"with covariates: {medians['with covariates'] / medians['amazon/chronos-2']:.0f}x the peer")


if __name__ == "__main__":
    main()
