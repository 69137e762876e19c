"""Forecasting time with one thread, with all of torch's, and with those chosen by the work.

    python -m benchmarks.model.threads MODEL

Run it on an idle machine and on a busy one.
"""

import argparse
import time
from unittest.mock import patch

import numpy as np

from kairos import Forecaster
from kairos.forecasting import threads

WORK_PER_THREAD = {"one thread": np.inf, "all threads": 1, "chosen": threads.WORK_PER_THREAD}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    forecaster = Forecaster.load(parser.parse_args().model, "cpu")
    histories = np.random.default_rng(0).normal(size=(256, 2000))
    seconds: dict[str, list[float]] = {name: [] for name in WORK_PER_THREAD}
    for _ in range(5):
        for name, work in WORK_PER_THREAD.items():
            with patch.object(threads, "WORK_PER_THREAD", work):
                began = time.perf_counter()
                forecaster.predict(histories, 48)
                seconds[name].append(time.perf_counter() - began)
    for name, times in seconds.items():
        print(f"{name:12} {np.median(times) / np.median(seconds['one thread']):.2f}x")


if __name__ == "__main__":
    main()
