"""Do a model's bands, means and totals hold what they say? On the validation suite, and on rare demand.

python -m benchmarks.model.planning MODEL DATA/train [--times 4]
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.model.validation import add_data_arguments, draw_windows, read_dataset, suite_windows
from kairos import Forecaster
from pipelines.evaluation.gift_eval import TERM_FACTORS
from pipelines.evaluation.scoring import Window, last_windows
from pipelines.options import positive

LEVELS = (0.01, 0.1, 0.5, 0.9, 0.99)
FEWEST_TOTALS = 20  # a task with fewer targets that have no gap says nothing of totals
SERVERS = "ms_cloud_minutely"
DEMAND, DAYS = "m5_sample", 28


def measure(forecaster: Forecaster, windows: list[Window]) -> dict[str, float]:
    """Coverages, then sums of forecasts over the sum of what happened."""
    histories, targets = [w.history for w in windows], np.stack([w.target for w in windows]).astype(float)
    steps, totals = (
        forecaster.predict(histories, targets.shape[1], quantiles=LEVELS, mean=True, total=total)
        for total in (False, True)
    )
    lowest, low, median, high, highest, mean = np.moveaxis(steps, 1, 0)
    seen, sums = np.isfinite(targets), targets.sum(1)
    in_total = (totals[:, 1, 0] <= sums) & (sums <= totals[:, 3, 0])
    return {
        "80% band": ((low <= targets) & (targets <= high))[seen].mean(),
        "98% band": ((lowest <= targets) & (targets <= highest))[seen].mean(),
        "total's 80% band": in_total[seen.all(1)].mean() if seen.all(1).sum() >= FEWEST_TOTALS else np.nan,
        "summed medians": median[seen].sum() / targets[seen].sum(),
        "summed means": mean[seen].sum() / targets[seen].sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    add_data_arguments(parser)
    parser.add_argument("--times", type=positive, default=1, help="this many times the windows")
    args = parser.parse_args()
    forecaster = Forecaster.load(args.model)
    suite = suite_windows(args.data, args.cache, TERM_FACTORS, args.times)
    tasks = pd.DataFrame({task: measure(forecaster, windows) for task, windows in suite}).T
    rows = {term: tasks.xs(term, level=1).mean() for term in TERM_FACTORS}
    rows |= {f"{SERVERS}/{term}": tasks.loc[SERVERS, term] for term in TERM_FACTORS}
    demand = read_dataset(args.data / DEMAND, args.cache)
    last = [window for values in demand for window in last_windows(values, DAYS, 1, 1)]
    rows[f"{DEMAND}, last {DAYS} days"] = pd.Series(measure(forecaster, last))
    rows[f"{DEMAND}, any {DAYS} days"] = pd.Series(measure(forecaster, draw_windows(demand, DAYS, 1, 1600)))
    print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
