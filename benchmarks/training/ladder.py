"""Does more compute, or real data, buy a better model? Runs of `--hours` on one core each, and their law.

    python -m benchmarks.training.ladder CORPUS DATA/train --out FOLDER [--minutes 2 8 32 128] [--jobs 2]

Each run is scored on the validation suite, whose datasets none of them draws. Run it again to continue.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import nnls

from benchmarks.model.validation import HELD_OUT, add_data_arguments, score_suite
from corpus import Corpus
from kairos.training.metrics_log import read_metrics
from pipelines.evaluation.gift_eval import TERM_FACTORS
from pipelines.evaluation.scoring import aggregate
from pipelines.forecasting.models import ForecastSettings, Model
from pipelines.options import positive
from pipelines.training.compute import Compute
from pipelines.training.pretrain import make_job, pretrain
from pipelines.training.recipe import Tables, merged

# These hold copies of the suite's series, or the same grid's load.
KIN = ("eia_demand_2018_2019", "eia_demand_2020_2024", "pjm_zones_2024", "m3_quarterly", "m3_yearly", "tsdl")
# The mix of a corpus of generated series alone. Each kind of run has covariates in one window of a hundred.
GENERATED: Tables = {
    "mixture": {"synthetic_share": 1, "group_share": 0.01, "length_power": 0.5},
    "stream": {"held_out": (*HELD_OUT, *KIN), "validate_by_source": False},
}
REAL: Tables = {"mixture": {"synthetic_share": 0.5, "group_share": 0.02}}
CHANGES: dict[str, Tables] = {  # each is tried on the second rung
    "real-no-tiers": merged(REAL, {"mixture": {"tier_weights": [1] * 5}}),
    "real-last": merged(REAL, {"mixture": {"synthetic_share": 0.4}}),
    "no-origins": {"train": {"origins": 1}},
    "no-summary": {"model": {"summary": False}},
    "no-anchors": {"model": {"seasonal_anchors": False}},
}
GENERATED_FIRST = 0.5  # of the steps of `real-last`
TIMES = 2  # the suite's windows


class Run(NamedTuple):
    kind: str
    minutes: float
    seed: int
    tables: Tables

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.minutes:g}-{self.seed}"


def runs(minutes: list[float]) -> list[Run]:
    """The longest comes first, so that the others run beside it."""
    first, second, third, fourth = minutes
    seeds = [(fourth, 0), *((rung, seed) for seed in range(3) for rung in (first, second)), (third, 0)]
    return [
        *(Run("generated", rung, seed, {}) for rung, seed in seeds),
        *(Run("real", rung, 0, REAL) for rung in (second, third)),
        *(Run(kind, second, 0, tables) for kind, tables in CHANGES.items()),
    ]


def train_and_score(args: argparse.Namespace, run: Run) -> None:
    """In a new process whose clocks count its CPU time, so that a busy machine takes no steps away."""
    time.time = time.perf_counter = time.process_time
    started, out, corpus = time.time(), args.out / run.name, Corpus.open(args.corpus)
    tables = merged(
        GENERATED, run.tables, {"budget": {"hours": run.minutes / 60}, "train": {"seed": run.seed}}
    )
    if run.kind == "real-last":
        steps = json.loads((args.out / f"{run._replace(kind='generated').name}.json").read_text())["steps"]
        tables["stream"]["real_from_step"] = round(GENERATED_FIRST * steps)
    with (args.out / f"{run.name}.log").open("a", 1) as log, redirect_stdout(log), redirect_stderr(log):
        pretrain(
            corpus,
            make_job(corpus, str(out), tables),
            Compute(device="cpu", ray=False, threads=1),
            started=started,
        )
    minutes, model, rows = (
        (time.time() - started) / 60,
        Model(str(out), ForecastSettings()),
        read_metrics(str(out)),
    )
    results = score_suite(model, args.data, args.cache, TERM_FACTORS, TIMES)
    found = {
        "kind": run.kind,
        "minutes": run.minutes,
        "seed": run.seed,
        "took": minutes,
        "parameters": sum(parameter.numel() for parameter in model.forecaster.model.parameters()),
        "steps": rows[-1]["step"],
        "batch": model.forecaster.provenance["recipe"]["train"]["batch_size"],
        **aggregate(list(results.values())),
        "by task": {"/".join(task): result.normalised("CRPS") for task, result in results.items()},
    }
    (args.out / f"{run.name}.json").write_text(json.dumps(found))


def fitted_law(minutes: np.ndarray, errors: np.ndarray) -> tuple[float, float, float]:
    """floor + size x minutes^-power by least squares, with a floor of at least 0."""

    def at(power: float) -> tuple[float, float, float, float]:
        (floor, size), misfit = nnls(np.column_stack([np.ones(len(minutes)), minutes**-power]), errors)
        return misfit, floor, size, power

    return min(map(at, np.geomspace(0.003, 3, 2000)))[1:]


def draw(table: pd.DataFrame, law: tuple[float, float, float], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes, (floor, size, power), rungs = figure.subplots(), law, sorted(set(table.minutes))
    span = np.geomspace(rungs[0] / 1.3, rungs[-1] * 1.3)
    axes.plot(
        span, floor + size * span**-power, "--", color="grey", label="law fitted to the first three rungs"
    )
    for kind, label, marker in (
        ("generated", "generated series alone", "o"),
        ("real", "half of them real", "s"),
    ):
        axes.plot("minutes", "CRPS", marker, data=table[table.kind == kind], label=label, alpha=0.8)
    axes.set(xscale="log", xlabel="CPU-minutes", ylabel="CRPS over seasonal naive's, on held-out datasets")
    axes.set_xticks(rungs, [f"{rung:g}" for rung in rungs])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, nargs=4, default=[2, 8, 32, 128])
    parser.add_argument("--jobs", type=positive, default=2, help="runs at a time")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="train these, and draw nothing")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    planned = [run for run in runs(args.minutes) if run.name in (args.only or [run.name])]
    left = [run for run in planned if not (args.out / f"{run.name}.json").exists()]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        list(pool.map(train_and_score, [args] * len(left), left))

    table = pd.DataFrame(json.loads((args.out / f"{run.name}.json").read_text()) for run in planned)
    print(
        table.drop(columns=["tasks", "by task"])
        .sort_values(["kind", "minutes"])
        .round(4)
        .to_string(index=False)
    )
    if args.only:
        return
    errors = table[table.kind == "generated"].groupby("minutes").CRPS.mean()
    minutes, errors = errors.index.to_numpy(), errors.to_numpy()
    floor, size, power = law = fitted_law(minutes[:3], errors[:3])
    predicted, slope = (
        floor + size * minutes[3] ** -power,
        np.polyfit(np.log10(minutes), np.log(errors), 1)[0],
    )
    print(f"ten times the compute changes CRPS by {np.expm1(slope):+.1%}, by a line through all four rungs")
    print(
        f"{floor:.4f} + {size:.4f} x minutes^-{power:.3f} gives {predicted:.4f} for the fourth, "
        f"which has {errors[3]:.4f}"
    )
    draw(table, law, args.out / "ladder.png")


if __name__ == "__main__":
    main()
