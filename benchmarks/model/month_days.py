"""What the days of the month do to real dated series: the loss with and without them, and their cost in time.

python -m benchmarks.model.month_days MODEL DATA/train [--windows 256]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from corpus.readers import read_series
from kairos import QUANTILES, Forecaster
from kairos.forecasting.groups import cases_at
from kairos.forecasting.metrics import geometric_mean

DAILY = "wiki_web_traffic favorita_sales m5_sample nn5_daily madrid_transit chicago_l_ridership sp500_2022"
DATASETS = [*DAILY.split(), "french_catchments", "pjm_load", "melbourne_pedestrians", "airport_weather"]
HORIZON = 35


def compare(forecaster: Forecaster, folder: Path, count: int) -> dict[str, float]:
    series, random = list(read_series(str(folder))), np.random.default_rng(0)
    drawn = [series[index] for index in random.integers(len(series), size=count)]
    pairs = [(one, int(random.integers(len(one.values) // 2, len(one.values) - HORIZON))) for one in drawn]
    pairs = [(one, origin) for one, origin in pairs if np.isfinite(one.values[origin - 9 : origin + 9]).all()]
    histories = [one.values[:origin] for one, origin in pairs]
    targets = np.array([one.values[origin : origin + HORIZON] for one, origin in pairs])
    times = [time.process_time()]
    plain = forecaster.predict(histories, HORIZON)
    times.append(time.process_time())
    given = [next(cases_at([one], 0, origin, HORIZON)).covariates for one, origin in pairs]
    times.append(time.process_time())
    errors = targets[:, None] - np.array([forecaster.predict(histories, HORIZON, covariates=given), plain])
    levels = np.array(QUANTILES)[:, None]
    losses = np.nanmean(np.maximum(levels * errors, (levels - 1) * errors), (2, 3))
    share, (forecasting, testing) = np.nanmean((losses[0] + 1e-30) / (losses + 1e-30).sum(0)), np.diff(times)
    picked = np.mean([one is not None for one in given])
    return {"picked": picked, "loss": share / (1 - share), "rate": forecasting / (forecasting + testing)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--windows", type=int, default=256, help="of each dataset")
    args = parser.parse_args()
    forecaster = Forecaster.load(args.model)
    forecaster.predict(np.eye(256), HORIZON)  # a first call is slower
    table = pd.DataFrame({name: compare(forecaster, args.data / name, args.windows) for name in DATASETS}).T
    table.loc["all"] = table.picked.mean(), geometric_mean(table.loss), geometric_mean(table.rate)
    print(table.to_string(float_format="{:.3f}".format))
    print("Over the same without dates. The rate is for series that are not picked, each with other dates.")


if __name__ == "__main__":
    main()
