"""Score a model on datasets held out of training. Choose settings here, never on a benchmark.

python -m benchmarks.model.validation MODEL DATA/train [--rollout median] [--by-task]
"""

import argparse
import hashlib
import time
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from pipelines.evaluation.gift_eval import TERM_FACTORS
from pipelines.evaluation.reports import layout
from pipelines.evaluation.scoring import Result, Window, aggregate, score, window_at
from pipelines.forecasting.models import Model, add_model_arguments, forecast_settings
from pipelines.options import positive
from pipelines.outputs import create

# name: (short horizon, season). Datasets with a season of a day also get medium and long horizons.
HELD_OUT = {
    "ms_cloud_minutely": (48, 1440),
    "la_loop_speed": (48, 288),
    "vic_electricity": (48, 48),
    "pjm_load": (48, 24),
    "valencia_air": (48, 24),
    "smf_weather": (48, 24),
    "melbourne_pedestrians": (48, 24),
    "nn5_daily": (30, 1),
    "sf_traffic_weekly": (8, 1),
    "pbs_scripts": (12, 12),
    "m1_quarterly": (8, 4),
    "m1_yearly": (6, 1),
}
# These have series of fev-bench, so they must not help to choose a setting.
IN_FEV = ("epex_de", "gefcom12_load", "gefcom12_temp", "gefcom12_wind", "walmart_weekly")
VALUE_COLUMNS = {"ms_cloud_minutely": ["Value"], "vic_electricity": ["Demand"]}
LEFT_OUT = ("Flagstaff Station",)  # probably the sensor behind a series of M4 Hourly, in GIFT-Eval
WINDOWS = {"short": 192, "medium": 48, "long": 48}
HISTORY = 18_432  # all that our family reads


def read_dataset(folder: Path, cache: Path) -> list[np.ndarray]:
    """The dataset's series, parsed once for each state of its files."""
    if not folder.is_dir():
        raise SystemExit(f"error: no dataset at {folder}")
    files = [(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(folder.resolve().rglob("*"))]
    saved = cache / f"{folder.name}-{hashlib.sha256(repr((files, LEFT_OUT)).encode()).hexdigest()[:12]}.npz"
    if not saved.exists():
        from corpus.readers import read_series

        options = {"value_columns": VALUE_COLUMNS[folder.name]} if folder.name in VALUE_COLUMNS else {}
        series = [one.values for one in read_series(str(folder), **options) if one.item_id not in LEFT_OUT]
        with create(str(saved), overwrite=True) as file:
            np.savez(file, values=np.concatenate(series), ends=np.cumsum([len(values) for values in series]))
    with np.load(saved) as arrays:
        return np.split(arrays["values"], arrays["ends"][:-1])


def draw_windows(series: list[np.ndarray], horizon: int, season: int, count: int) -> list[Window]:
    """Series take turns; origins are seeded draws from each one's second half."""
    rng, windows = np.random.default_rng(horizon), list[Window]()
    series = [series[i] for i in rng.permutation(len(series)) if len(series[i]) >= 2 * horizon]
    for turn in range(10 * count):
        values = series[turn % len(series)]
        origin = int(rng.integers(len(values) // 2, len(values) - horizon + 1))
        first = max(origin - HISTORY, 0)
        window = window_at(values[first:], origin - first, horizon, season)
        if window.scale > 0 and np.isfinite(values[max(origin - horizon, 0) : origin + horizon]).mean() > 0.8:
            windows.append(window)
        if len(windows) == count:
            break
    return windows


def suite_windows(
    data: Path, cache: Path, terms: Collection[str], times: int
) -> Iterator[tuple[tuple[str, str], list[Window]]]:
    """Each task's dataset and term, and its windows."""
    for name, (short, season) in HELD_OUT.items():
        series = read_dataset(data / name, cache)
        for term in terms:
            if term == "short" or season >= 24:
                yield (
                    (name, term),
                    draw_windows(series, short * TERM_FACTORS[term], season, WINDOWS[term] * times),
                )


def score_suite(
    model: Model, data: Path, cache: Path, terms: Collection[str], times: int
) -> dict[tuple[str, str], Result]:
    """By dataset and term."""
    results = {}
    for (name, term), windows in suite_windows(data, cache, terms, times):
        horizon, season = len(windows[0].target), HELD_OUT[name][1]
        results[name, term] = score(partial(model.predict, season=season), windows, horizon, season)
    return results


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder that holds the held-out datasets")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/kairos-pretrain/validation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    add_data_arguments(parser)
    parser.add_argument("--terms", nargs="+", choices=TERM_FACTORS, default=list(TERM_FACTORS))
    parser.add_argument(
        "--times", type=positive, default=1, help="this many times the windows, for less noise"
    )
    parser.add_argument("--by-task", action="store_true", help="also print every task")
    args = parser.parse_args()
    model, began = Model(args.model, forecast_settings(args)), time.process_time()
    results = score_suite(model, args.data, args.cache, args.terms, args.times)
    groups = {f"{name}/{term}": [result] for (name, term), result in results.items() if args.by_task}
    groups |= {term: [r for (_, t), r in results.items() if t == term] for term in args.terms}
    groups["all"] = list(results.values())
    print(layout(pd.DataFrame({name: aggregate(members) for name, members in groups.items()}).T))
    print(f"MASE and CRPS relative to seasonal naive; {time.process_time() - began:.1f} CPU-seconds")
    if seen := sorted({name for stage in model.lineage for name in stage.get("datasets", ())} & {*HELD_OUT}):
        print(f"NOT HELD OUT: the model was trained on {', '.join(seen)}")


if __name__ == "__main__":
    main()
