"""Does the mix that `kairos mix` learns beat the default, on series that its search did not see?

    python -m benchmarks.training.mix CORPUS DATA/train --out DIR [--steps 2400 --batch-size 256] [PROOF...]

Every run is nano without covariates, on one core, with all targets held out. A search starts from the run
that it is to beat. Run it again to continue: finished runs, searches and scores are kept.
"""

import argparse
import json
import time
import tomllib
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.model.validation import HELD_OUT, add_data_arguments, draw_windows, read_dataset, score_suite
from benchmarks.training.planted import FAULTS, with_planted
from corpus import Corpus
from corpus.readers import read_series
from corpus.sampling.sources import source_shares
from kairos.storage.model_files import load_model
from kairos.training.loop import train
from kairos.training.memory import keep_freed_memory
from pipelines.evaluation.gift_eval import TERM_FACTORS
from pipelines.evaluation.scoring import aggregate, score
from pipelines.forecasting.models import ForecastSettings, Model
from pipelines.mixing.recipe_file import learnt_settings, toml_lines
from pipelines.mixing.search import ROUNDS, Estimate, Sources, search
from pipelines.mixing.target import Target
from pipelines.training.job import initial_model
from pipelines.training.pretrain import make_job
from pipelines.training.recipe import Tables
from pipelines.training.stream import Stream

# The search sees half of each dataset's series. Each task is (dataset, horizon, season, windows).
TASKS = {
    "planted": [("m1_yearly", 6, 1, 600), ("m1_quarterly", 8, 4, 600)],
    "server": [("asd_servers", 48, 288, 1000), ("asd_servers", 480, 288, 400)],
    "sales": [("favorita_sales", 30, 7, 2000)],
}
PROOFS = (*TASKS, "general")  # for that one, the search sees the first half of every series in the suite
SEEDS = range(3)


class Proofs:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out = args, args.out
        held_out = sorted({*HELD_OUT, *(task[0] for tasks in TASKS.values() for task in tasks)})
        self.corpus = with_planted(Corpus.open(args.corpus), self.out / "corpus", held_out)
        self.common: Tables = {
            "model": {"covariates": False},
            "train": {"steps": args.steps, "batch_size": args.batch_size},
            "stream": {"held_out": held_out},
        }
        shares = source_shares(self.corpus, self.stream({}, 0).sampler.mixture)
        real = 1 - self.stream({}, 0).recipe.mixture.synthetic_share
        scale = (real - sum(shares[name] for name in FAULTS)) / (real - 1 / 3)
        self.mixtures = {
            "default": {"dataset_weights": dict.fromkeys(FAULTS, 0)},
            "misled": {"dataset_weights": {name: scale / 9 / shares[name] for name in FAULTS}},
        }

    def job(self, mixture: dict[str, Any], seed: int) -> Any:
        return make_job(self.corpus, "unused", self.common, {"mixture": mixture, "train": {"seed": seed}})

    def stream(self, mixture: dict[str, Any], seed: int) -> Stream:
        return Stream(self.corpus, self.job(mixture, seed).recipe)

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        if not (path := self.out / f"{name}.json").exists():
            began = time.process_time()
            path.write_text(json.dumps({"result": compute(), "cpu_seconds": time.process_time() - began}))
            print(f"{name}: {time.process_time() - began:.0f} CPU-seconds", flush=True)
        return json.loads(path.read_text())["result"]

    def run(self, name: str, mixture: dict[str, Any], seed: int) -> str:
        def trained() -> str:
            job, stream, run = (
                self.job(mixture, seed),
                self.stream(mixture, seed),
                f"{self.out}/{name}-{seed}",
            )
            train(
                initial_model(job), job.recipe.train, run, partial(stream.from_step, slots=stream.slots(0, 1))
            )
            return run

        return self.kept(f"run-{name}-{seed}", trained)

    def learn(self, proof: str, start: str, seed: int) -> dict[str, Any]:
        def searched() -> dict[str, Any]:
            stream, model = self.stream(self.mixtures[start], seed), load_model(run)[0]
            estimates = search(Sources.of(stream), model, self.target(proof), self.args.rounds)
            recipe = "\n".join(toml_lines({"mixture": learnt_settings(stream, estimates)}))
            return {"estimates": [vars(estimate) for estimate in estimates], "recipe": recipe}

        run = self.run(start, self.mixtures[start], seed)
        return self.kept(f"search-{proof}-{seed}", searched)

    def target(self, proof: str) -> Target:
        if proof == "general":
            suite = (read_dataset(self.args.data / name, self.args.cache) for name in HELD_OUT)
            return Target([[values[: len(values) // 2] for values in series] for series in suite])
        return Target(
            [halves(self.args.data / name)[0] for name in sorted({task[0] for task in TASKS[proof]})]
        )

    def crps(self, proof: str, run: str) -> float:
        def scored() -> float:
            model, data = Model(run, ForecastSettings()), self.args.data
            if proof == "general":
                return aggregate([*score_suite(model, data, self.args.cache, TERM_FACTORS, 2).values()])[
                    "CRPS"
                ]
            results = []
            for name, horizon, season, count in TASKS[proof]:
                windows = draw_windows(halves(data / name)[1], horizon, season, count)
                results.append(score(partial(model.predict, season=season), windows, horizon, season))
            return aggregate(results)["CRPS"]

        return self.kept(f"crps-{proof}-{Path(run).name}", scored)

    def prove(self, proof: str, seed: int) -> dict[str, Any]:
        start = "misled" if proof == "planted" else "default"
        learnt = self.learn(proof, start, seed if self.args.search_each_seed or proof == "planted" else 0)
        mixtures = {name: self.mixtures[name] for name in ("default", start)}
        mixtures[proof] = tomllib.loads(learnt["recipe"])["mixture"]
        row: dict[str, Any] = {
            "learnt" if name == proof else name: self.crps(proof, self.run(name, mixture, seed))
            for name, mixture in mixtures.items()
        }
        if proof == "planted":
            estimates = [Estimate(**fields) for fields in learnt["estimates"]]
            row["won back"] = (row["misled"] - row["learnt"]) / (row["misled"] - row["default"])
            for measure in ("effect", "score"):
                last = sorted(estimates, key=attrgetter(measure))[: len(FAULTS)]
                row[f"last by {measure}"] = sum(estimate.source in FAULTS for estimate in last)
            row["their share"] = sum(estimate.after for estimate in estimates if estimate.source in FAULTS)
        return row | {"gain %": 100 * (1 - row["learnt"] / row["default"])}


@cache
def halves(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Every other series, and the rest. All metrics of one server stay together."""
    series = [(one.item_id.partition("_m")[0], one.values) for one in read_series(str(folder))]
    seen = set(sorted({name for name, _ in series})[::2])
    return [x for name, x in series if name in seen], [x for name, x in series if name not in seen]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus")
    add_data_arguments(parser)
    parser.add_argument("proofs", nargs="*", default=PROOFS, metavar="PROOF", help=", ".join(PROOFS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=560)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--search-each-seed", action="store_true", help="default: for `planted` only")
    args = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    proofs = Proofs(args)
    for proof in args.proofs:
        table = pd.DataFrame([proofs.prove(proof, seed) for seed in SEEDS]).rename_axis("seed")
        table.loc["mean"] = table.mean()
        print(f"{proof}: CRPS relative to seasonal naive\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
