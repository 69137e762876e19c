"""A model beside its ablations, each trained on one core and scored on the validation suite.

    python -m benchmarks.model.ablations CORPUS DATA/train --out FOLDER [--paper] [--jobs 2]

Run it again to continue: finished runs are only scored.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from benchmarks.model.validation import HELD_OUT, add_data_arguments, score_suite
from kairos import KairosConfig
from kairos.config import Intervention
from pipelines.evaluation.gift_eval import TERM_FACTORS
from pipelines.evaluation.scoring import aggregate
from pipelines.forecasting.models import ForecastSettings, Model
from pipelines.options import positive

Settings = dict[str, Any]  # of a recipe, by dotted name

PAPER_SIZES = {
    "width": 64,
    "heads": 2,
    "head_size": 32,
    "feed_forward": 192,
    "encoder_layers": 2,
    "decoder_layers": 2,
}
TIMES = 4  # the suite's windows


def runs(paper: bool) -> dict[str, Settings]:
    """Nano's default recipe, or the paper's model at a small size and with nano's optimiser."""
    config = KairosConfig() if paper else KairosConfig.preset("nano")
    changes: dict[str, Settings] = {
        **{f"full-seed-{seed}": {"train.seed": seed} for seed in range(3)},
        "fixed-patches": {
            "model.patch_sizes": config.patch_sizes[:1],
            "model.null_experts": 0,
            "model.top_k": 1,
        },
        "standard-rope": {"model.modulate_frequencies": False, "model.calibrate_positions": False},
    }
    if not paper:  # benchmarks.training.ladder has the ablations of our additions and of the data
        return changes
    changes["equal-loads"] = {"model.target_loads": [1] * config.experts}
    changes["faster-drope"] = {"train.drope_learning_rate": 1e-3}
    model = {f"model.{k}": v for k, v in (config.model_dump(exclude_none=True) | PAPER_SIZES).items()}
    return {name: model | each for name, each in changes.items()}


def train(corpus: str, run: Path, settings: Settings) -> None:
    recipe, log = run.with_suffix(".toml"), run.with_suffix(".log")
    recipe.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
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
    parser.add_argument("--paper", action="store_true", help="the paper's model, with none of our additions")
    parser.add_argument("--jobs", type=positive, default=2, help="runs at a time")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    planned = runs(args.paper)
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda name: train(args.corpus, args.out / name, planned[name]), planned))

    def scores(name: str, intervention: Intervention | None = None) -> dict[str, float]:
        model = Model(str(args.out / name), ForecastSettings(intervention=intervention))
        return aggregate(list(score_suite(model, args.data, args.cache, TERM_FACTORS, TIMES).values()))

    table = {}
    for name in planned:
        rows = [json.loads(line) for line in (args.out / name / "metrics.jsonl").read_text().splitlines()]
        table[name] = {
            **scores(name),
            "validation loss": rows[-1]["validation_loss"],
            "minutes": sum(row["seconds"] for row in rows) / 60,
            "tokens": sum(row["tokens_per_series"] for row in rows) / len(rows),
        }
    table |= {f"full-seed-0, {each}": scores("full-seed-0", each) for each in get_args(Intervention)}
    print(pd.DataFrame(table).T.round(4).to_string())


if __name__ == "__main__":
    main()
