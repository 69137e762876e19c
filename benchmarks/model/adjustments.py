"""Each adjustment on random windows of real series: how often it fires, and what it does to the loss there.

    python -m benchmarks.model.adjustments MODEL DATA/train [--windows 2500] [--seed 0]

A rule is compared with no rule, on the windows where its variants take a weight that a note would report.
Losses are in units of the mean of the two, so that no window counts for more than another.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks.model.validation import HISTORY, IN_FEV, add_data_arguments, read_dataset
from kairos import QUANTILES, Forecaster
from kairos.forecasting.adjusting.adjust import RULES, adjusted
from kairos.forecasting.adjusting.variants import Variant
from kairos.forecasting.batch import forecast_series
from kairos.forecasting.notes import WORTH_A_NOTE
from kairos.forecasting.outputs import DECILES_ONLY
from kairos.forecasting.univariate import forecast_univariate

HORIZON, BATCH = 48, 128


def windows(series: list[np.ndarray], count: int, seed: int) -> Iterator[tuple[Variant, np.ndarray]]:
    """Histories of any length, with targets that are NaN after a horizon of at most a quarter of that."""
    random, series = np.random.default_rng(seed), [values for values in series if len(values) >= 20]
    for row in range(count):
        values = series[random.integers(len(series))]
        origin = int(random.integers(16, len(values) - 3))
        history = values[max(origin - int(random.choice([200, 1000, HISTORY, HISTORY])), 0) : origin]
        future = values[origin : origin + min(HORIZON, len(history) // 4)]
        if np.isfinite(history[-HORIZON:]).any() and np.isfinite(future).any():
            target = np.r_[future, np.full(HORIZON - len(future), np.nan)]
            yield Variant(row, history, np.arange(HORIZON)), target


@torch.inference_mode()
def scores(forecaster: Forecaster, series: Sequence[list[Variant]], targets: np.ndarray) -> np.ndarray:
    """[2, windows]: the quantile loss, and the 80% band's coverage."""
    model = forecaster.model
    univariate = partial(forecast_univariate, model=model, rollout=forecaster.rollout, intervention=None)
    floors = np.array([-np.inf if (own[0].history < 0).any() else 0.0 for own in series])
    deciles = DECILES_ONLY.of(forecast_series(series, model, univariate, True)[0], floors)
    errors, levels = targets[:, None] - deciles, np.array(QUANTILES)[:, None]
    inside = ((errors[:, 0] >= 0) & (errors[:, -1] <= 0)).sum(1) / np.isfinite(targets).sum(1)
    return np.array([np.nanmean(np.maximum(levels * errors, (levels - 1) * errors), (1, 2)), inside])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    add_data_arguments(parser)
    parser.add_argument("--windows", type=int, default=2500, help="of each dataset")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="a CSV file for every window on which a rule fired")
    args = parser.parse_args()
    forecaster, rows, total = Forecaster.load(args.model), [], 0
    context = forecaster.model.config.context
    for folder in sorted(path for path in args.data.iterdir() if path.name not in IN_FEV):
        drawn = list(windows(read_dataset(folder, args.cache), args.windows, args.seed))
        drawn.sort(key=lambda pair: len(pair[0].history))
        total += len(drawn)
        for rule in RULES:
            fired = []
            for first in range(0, len(drawn), BATCH):
                given, targets = zip(*drawn[first : first + BATCH], strict=True)
                pairs = zip(adjusted(given, context, [rule]), targets, strict=True)
                fired += [(own, target) for own, target in pairs if own[0].weight <= 1 - WORTH_A_NOTE]
            for first in range(0, len(fired), BATCH):
                series, targets = zip(*fired[first : first + BATCH], strict=True)
                plain = [[own[0]._replace(weight=1.0)] for own in series]
                found = np.concatenate([scores(forecaster, x, np.array(targets)) for x in (series, plain)])
                weights = [1 - own[0].weight for own in series]
                rows += [(rule.__name__, folder.name, *each) for each in zip(weights, *found, strict=True)]
    table = pd.DataFrame(
        rows, columns=["rule", "dataset", "weight", "loss", "covered", "loss_without", "covered_without"]
    )
    if args.out:
        table.to_csv(args.out, index=False)
    table["share"] = (table.loss / (table.loss + table.loss_without)).fillna(0.5)
    by_rule = table.groupby("rule", sort=False)
    summary = by_rule[["covered", "covered_without"]].mean()
    summary.insert(0, "loss", by_rule.share.mean() / (1 - by_rule.share.mean()))
    summary.insert(0, "windows", by_rule.size())
    print(summary.to_string(float_format="{:.3f}".format), f"of {total:,} windows", sep="\n")


if __name__ == "__main__":
    main()
