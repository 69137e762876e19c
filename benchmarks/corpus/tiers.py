"""Forecast error relative to a naive forecast, tier by tier, on points that the score did not see.

    python -m benchmarks.corpus.tiers DATA/train

The last fifth of each series (at most 2,000 points) is held out, and the rest is scored. The forecaster
shares no code with the score: it is the best on the history of exponential smoothing, drift, seasonal
averages and an autoregression. Errors are mean absolute errors, one step ahead.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from corpus.packed import Packed
from corpus.predictability import score
from corpus.readers import read_series
from corpus.readers.time.frequency import season
from corpus.tiers import assign_tiers


def smoothed(x: np.ndarray, rate: float, lag: int = 1) -> np.ndarray:
    """For each point, the exponential average of those 1, 2, ... lags before it."""
    table = np.resize(x, (len(x) // lag + 1, lag))
    averages = lfilter([0, rate], [1, rate - 1], table - table[0], axis=0) + table[0]
    return averages.ravel()[: len(x)]


def relative_error(values: np.ndarray, cut: int, period: int) -> float:
    x = pd.Series(values, dtype=float).ffill().bfill().to_numpy()
    changes = np.diff(x, prepend=x[0])
    naive = x - changes
    forecasts = [naive, naive + changes[:cut].mean(), *(smoothed(x, rate) for rate in (0.05, 0.2, 0.5))]
    lags = [1, 2]
    for lag in {period, 7} - {1}:
        if 3 * lag <= cut:
            lags += [lag, lag + 1]
            forecasts += [smoothed(x, 0.3, lag), naive + smoothed(changes, 0.2, lag)]
            forecasts += [
                smoothed(x, 1, lag),
                smoothed(x, 0.2, lag) + smoothed(x - smoothed(x, 0.2, lag), 0.3),
            ]
    if cut >= 20 * len(lags):
        past = np.stack([np.pad(changes, (lag, 0))[: len(x)] for lag in lags], 1)
        forecasts.append(naive + past @ np.linalg.lstsq(past[:cut], changes[:cut])[0])
    errors = np.abs(np.array(forecasts) - values)
    if not np.nansum(errors[0, cut:]) > 0:
        return np.nan
    best = np.nansum(errors[:, cut // 3 : cut], 1).argmin()
    return np.nansum(errors[best, cut:]) / np.nansum(errors[0, cut:])


def measure(data: Path) -> pd.DataFrame:
    rows = []
    for path in sorted(data.iterdir()):
        found = [(s.values[-10_000:], season(s.freq)) for s in read_series(str(path)) if len(s.values) >= 20]
        cuts = [len(values) * 4 // 5 for values, _ in found]
        scores = score(Packed.of([values[:cut] for (values, _), cut in zip(found, cuts, strict=True)]))
        for i in np.flatnonzero(np.isfinite(scores.predictability)):
            error = relative_error(found[i][0], cuts[i], found[i][1])
            rows.append((path.name, len(found[i][0]), scores.entropy[i], scores.predictability[i], error))
    return pd.DataFrame(rows, columns=["dataset", "points", "entropy", "predictability", "error"]).dropna()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of datasets")
    table = measure(parser.parse_args().data)
    table["tier"] = assign_tiers(table.predictability.to_numpy())
    # The rival: tiers of the same sizes, cut on entropy alone.
    table["by_entropy"] = np.sort(table.tier)[table.entropy.rank(method="first").astype(int) - 1]
    tiers = table.groupby("tier")
    summary = {
        "series": tiers.size(),
        "datasets": tiers.dataset.nunique(),
        "median error": tiers.error.median(),
        "datasets alike": table.groupby(["tier", "dataset"]).error.median().groupby("tier").median(),
        "entropy alone": table.groupby("by_entropy").error.median(),
    }
    print(pd.DataFrame(summary).round(3).to_string())
    for name, values in (("predictability", -table.predictability), ("entropy", table.entropy)):
        print(f"rank correlation of error with {name}: {values.corr(table.error, method='spearman'):.2f}")


if __name__ == "__main__":
    main()
