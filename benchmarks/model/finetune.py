"""Fine-tune on ten datasets that the model has not seen, and score on a later period that tuning never got.

python -m benchmarks.model.finetune MODEL DATA/train [--datasets NAME...] [--seed N] [--earlier]

The datasets are those of the validation suite, less `pjm_load` and `m1_yearly` (too short to spare two
periods). Choose settings with `--earlier`, which drops the scored period first.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.model.validation import HELD_OUT, LEFT_OUT
from corpus.readers import PIECE_POINTS, ReadOptions, plan_source
from kairos.training.memory import keep_freed_memory
from pipelines.evaluation.backtest import group_cases, read_groups
from pipelines.evaluation.scoring import Metrics, score
from pipelines.finetuning.sample import Members, cut, sample_targets
from pipelines.finetuning.tuning import TUNING, fine_tune
from pipelines.finetuning.windows import split
from pipelines.forecasting.models import Model, add_model_arguments, forecast_settings

# How many horizons at the end of each series are scored.
SCORED = {
    "ms_cloud_minutely": 60,
    "la_loop_speed": 6,
    "vic_electricity": 180,
    "valencia_air": 60,
    "smf_weather": 60,
    "melbourne_pedestrians": 30,
    "nn5_daily": 3,
    "sf_traffic_weekly": 2,
    "pbs_scripts": 2,
    "m1_quarterly": 1,
}
OPTIONS: dict[str, dict[str, Any]] = {
    "ms_cloud_minutely": {"value_columns": ["Value"], "ignore_columns": ["Label"]},
    "vic_electricity": {"target": ["Demand"], "known": ["Temperature", "Holiday"]},
}


def read(folder: Path) -> Iterator[Members]:
    plan = plan_source(str(folder), ReadOptions(**OPTIONS.get(folder.name, {})), PIECE_POINTS)
    for piece in plan.pieces:
        yield from (group for group in read_groups(piece, None, []) if group[0].item_id not in LEFT_OUT)


def without_last(groups: list[Members], points: int) -> list[Members]:
    return [cut(group, 0, len(group[0].values) - points) for group in groups if len(group[0].values) > points]


def backtest(model: Model, groups: list[Members], horizon: int, count: int) -> Metrics:
    cases = [case for group in groups for case in group_cases(group, horizon, count, model.uses_covariates)]
    windows = [window for case in cases for window in case.windows]
    return score(partial(model.predict, season=1), windows, horizon, 1).model


def trial(model: Model, folder: Path, seed: int, earlier: bool) -> dict[str, Any]:
    assert model.forecaster
    horizon, count = HELD_OUT[folder.name][0], SCORED[folder.name]
    groups = without_last(list(read(folder)), earlier * count * horizon)
    began = time.process_time()
    sample = sample_targets(without_last(groups, count * horizon), model.uses_covariates, horizon, seed)
    windows = split(sample.targets, horizon, model.forecaster.model.config, seed)
    outcome = fine_tune(model, *windows, TUNING.model_copy(update={"seed": seed}))
    seconds = time.process_time() - began
    tuned = model.with_weights(outcome.final.model)
    before, after = (backtest(each, groups, horizon, count) for each in (model, tuned))
    return {
        "step": outcome.final.step,
        "band factor": outcome.band_factor,
        "held-back %": -100 * outcome.final.scores.gain(outcome.start).value,
        **{f"{name} %": 100 * (after[name] / before[name] - 1) for name in ("MASE", "CRPS")},
        "coverage before": 100 * before["coverage"],
        "coverage after": 100 * after["coverage"],
        "CPU-seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("--datasets", nargs="+", choices=SCORED, default=list(SCORED))
    parser.add_argument("--seed", type=int, default=TUNING.seed)
    parser.add_argument("--earlier", action="store_true", help="move every period back by the scored one")
    args = parser.parse_args()
    model = Model(args.model, forecast_settings(args))
    if seen := {name for stage in model.lineage for name in stage.get("datasets", ())} & {*args.datasets}:
        raise SystemExit(f"error: the model was trained on {', '.join(sorted(seen))}")
    keep_freed_memory()
    rows = {}
    for name in args.datasets:
        rows[name] = trial(model, args.data / name, args.seed, args.earlier)
        print(name, *(f"{key} {value:.4g}" for key, value in rows[name].items()), sep=", ", flush=True)
    table = pd.DataFrame(rows).T
    print(pd.concat([table, table.agg(["mean", "max"])]).round(2).to_string())
    before, after = (np.mean(abs(table[f"coverage {when}"] - 80)) for when in ("before", "after"))
    print(f"coverage's mean distance from 80%: {before:.2f} points before, {after:.2f} after")


if __name__ == "__main__":
    main()
