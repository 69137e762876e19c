"""Nano's default recipe beside its ablations, each trained on one core and scored on the validation suite.

    python -m benchmarks.ablations CORPUS DATA/train --out FOLDER [--jobs 2]

Run it again to continue: finished runs are only scored.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.validation import HELD_OUT, add_data_arguments, score_suite
from kairos import KairosConfig
from pipelines.commands.options import positive
from pipelines.evaluation.gift_eval import TERM_FACTORS
from pipelines.evaluation.scoring import aggregate
from pipelines.forecasting.models import ForecastSettings, Model

FINEST = KairosConfig.preset("nano").patch_sizes[0]
RUNS = {  # each as the lines of its recipe
    **{f"full-seed-{seed}": [f"train.seed = {seed}"] for seed in range(3)},
    "fixed-patches": [f"model.patch_sizes = [{FINEST}]", "model.null_experts = 0", "model.top_k = 1"],
    "standard-rope": ["model.modulate_frequencies = false", "model.calibrate_positions = false"],
    "no-tiers": ["mixture.tier_weights = [1, 1, 1, 1, 1]"],
    "no-synthetic": ["mixture.synthetic_share = 0"],
    "no-anchors": ["model.seasonal_anchors = false"],
}
TIMES = 4  # the suite's windows


def train(corpus: str, run: Path) -> None:
    recipe, log = run.with_suffix(".toml"), run.with_suffix(".log")
    recipe.write_text("\n".join(RUNS[run.name]))
    options = ["--out", str(run), "--recipe", str(recipe), "--no-ray", "--threads", "1", "--hold-out"]
    with log.open("a") as output:
        command = [sys.executable, "-m", "pipelines", "pretrain", corpus, *options, *HELD_OUT]
        if subprocess.call(command, stdout=output, stderr=output):
            raise SystemExit(f"error: {run.name} failed; see {log}")
    print(f"trained {run.name}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=positive, default=2, help="runs at a time")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda name: train(args.corpus, args.out / name), RUNS))

    table = {}
    for name in RUNS:
        model = Model(str(args.out / name), ForecastSettings())
        results = score_suite(model, args.data, args.cache, TERM_FACTORS, TIMES)
        rows = [json.loads(line) for line in (args.out / name / "metrics.jsonl").read_text().splitlines()]
        table[name] = {
            **aggregate(list(results.values())),
            "minutes": sum(row["seconds"] for row in rows) / 60,
            "tokens": sum(row["tokens_per_series"] for row in rows) / len(rows),
        }
    print(pd.DataFrame(table).T.round(3))


if __name__ == "__main__":
    main()
