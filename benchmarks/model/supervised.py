"""The paper's `mini`, trained from scratch on TSLib's Weather and scored on its test split.

    python -m benchmarks.model.supervised DATA --out FOLDER [--steps N] [--stride 96]  # repeat it to continue

The corpus is the first 70% of each variate and nothing else. The score is that of the last step's model.
"""

import argparse
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.model.accuracy import kairos
from pipelines.evaluation.tslib import TSLIB_DATASETS, dataset_files, read_variates

STEPS = 2100  # about an hour on one core
RECIPE = """
model.preset = "mini"
train = { batch_size = 64, optimizer = "muon", learning_rate = 1e-3, checkpoint_every = 200 }
stream = { shapes = [[512, 128], [1024, 128], [2048, 128]], validate_by_source = false }
mixture.tier_weights = [1, 1, 1, 1, 1]  # the score counts all variates alike
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has tslib/ or gift_eval/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--stride", type=int, default=96)
    args = parser.parse_args()
    roots, out = [str(args.data / name) for name in ("tslib", "gift_eval")], args.out
    out.mkdir(parents=True, exist_ok=True)
    weather = TSLIB_DATASETS["Weather"]
    training = [x[: weather.split(len(x))[0]] for x in read_variates(dataset_files(roots, weather))]
    rows = [
        {"item_id": str(number), "start": "2020-01-01", "freq": "10min", "target": x}
        for number, x in enumerate(training)
    ]
    pq.write_table(pa.Table.from_pylist(rows), out / "weather.parquet")
    (out / "recipe.toml").write_text(RECIPE)

    kairos("build", out / "weather.parquet", "--out", out / "corpus", "--no-ray")
    started, recipe = time.monotonic(), ("--recipe", out / "recipe.toml", "--steps", args.steps)
    kairos("pretrain", out / "corpus", "--out", out / "run", *recipe, "--no-ray", "--threads", 1)
    print(f"kairos pretrain took {(time.monotonic() - started) / 60:.1f} minutes", flush=True)
    tasks = ("--tslib", *roots, "--tasks", "Weather/*", "--stride", args.stride)
    kairos("evaluate", out / "run", *tasks, "--rollout", "median", "--out", out / "scores.csv")


if __name__ == "__main__":
    main()
