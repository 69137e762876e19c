"""GIFT-Eval's 97 tasks, its leaderboard's CSV, and scores beside published ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from corpus.errors import UserError
from kairos.forecasting.metrics import geometric_mean
from pipelines.evaluation.benchmark import BenchmarkTask, published_scores, screened_tasks
from pipelines.evaluation.datasets import DATASETS, find_files, read_targets
from pipelines.evaluation.scoring import Result, Window, aggregate, last_windows
from pipelines.forecasting.models import Model

SEASON_LENGTHS = {
    "10S": 360,
    "5T": 288,
    "10T": 144,
    "15T": 96,
    "H": 24,
    "D": 1,
    "W": 1,
    "M": 12,
    "Q": 4,
    "A": 1,
}
HORIZONS = {"10S": 60, "5T": 48, "10T": 48, "15T": 48, "H": 48, "D": 30, "W": 8, "M": 12}
M4_HORIZONS = {"H": 48, "D": 14, "W": 13, "M": 18, "Q": 8, "A": 6}
TERM_FACTORS = {"short": 1, "medium": 10, "long": 15}
TEST_SHARE, MAX_WINDOWS = 0.1, 20
GIFT_METRICS = ["MASE", "CRPS"]

# The leaderboard's columns, in its order. A quantile forecast's "mean" is its median there too.
COLUMNS = {
    "eval_metrics/MSE[mean]": "MSE",
    "eval_metrics/MSE[0.5]": "MSE",
    "eval_metrics/MAE[0.5]": "MAE",
    "eval_metrics/MASE[0.5]": "MASE",
    "eval_metrics/MAPE[0.5]": "MAPE",
    "eval_metrics/sMAPE[0.5]": "sMAPE",
    "eval_metrics/MSIS": "MSIS",
    "eval_metrics/RMSE[mean]": "RMSE",
    "eval_metrics/NRMSE[mean]": "NRMSE",
    "eval_metrics/ND[0.5]": "ND",
    "eval_metrics/mean_weighted_sum_quantile_loss": "CRPS",
}


@dataclass(frozen=True)
class GiftTask(BenchmarkTask):
    dataset: str
    frequency: str
    term: str

    @property
    def domain(self) -> str:
        return DATASETS[self.dataset].domain

    def window_count(self, shortest: int) -> int:
        if self.dataset.startswith("m4"):
            return 1
        return min(max(math.ceil(TEST_SHARE * shortest / self.horizon), 1), MAX_WINDOWS)

    def windows(self, covariates: bool = False) -> Iterator[Window]:
        series = list(read_targets(self.files))
        count = self.window_count(min(map(len, series), default=0))
        for values in series:
            yield from last_windows(values, self.horizon, count, self.season)


def define_task(dataset: str, frequency: str, term: str) -> GiftTask:
    horizon = TERM_FACTORS[term] * (M4_HORIZONS if dataset.startswith("m4") else HORIZONS)[frequency]
    return GiftTask(
        f"{dataset}/{frequency}/{term}", horizon, SEASON_LENGTHS[frequency], dataset, frequency, term
    )


TASKS = [
    define_task(name, frequency.rstrip("*"), term)
    for name, dataset in DATASETS.items()
    for frequency in dataset.frequencies.split()
    for term in (TERM_FACTORS if frequency.endswith("*") else ["short"])
]


def find_tasks(root: str) -> list[GiftTask]:
    """The tasks whose data is under `root`."""
    tasks = [replace(task, files=find_files(root, task.dataset, task.frequency)) for task in TASKS]
    if not any(task.files for task in tasks):
        raise UserError(f"no GIFT-Eval dataset in {root}: expected folders such as ett1/H or m4_weekly")
    return [task for task in tasks if task.files]


def leaderboard_table(model_name: str, results: Mapping[GiftTask, Result]) -> pd.DataFrame:
    return pd.DataFrame(
        {"dataset": task.name, "model": model_name}
        | {column: result.model[metric] for column, metric in COLUMNS.items()}
        | {"domain": task.domain, "num_variates": DATASETS[task.dataset].variates}
        for task, result in results.items()
    )


def submission_config(model: Model, model_name: str, tasks: Sequence[GiftTask]) -> dict[str, str]:
    """The leaderboard's config.json. What only the submitter can know is left empty."""
    kind = "pretrained" if model.real_stages else "zero-shot" if model.lineage else "statistical"
    return {
        "model": model_name,
        "model_type": kind,
        "model_dtype": "float32",
        **dict.fromkeys(("model_link", "code_link", "org"), ""),
        "testdata_leakage": "No" if screened_tasks(model, tasks) == len(tasks) else "",
        "replication_code_available": "",
    }


def breakdown(results: Mapping[GiftTask, Result], by: str) -> pd.DataFrame:
    """Aggregates by `term`, `domain` or `frequency`."""
    groups = {getattr(task, by) for task in results}
    order = [name for name in (*TERM_FACTORS, *SEASON_LENGTHS) if name in groups] or sorted(groups)
    rows = [aggregate([r for task, r in results.items() if getattr(task, by) == name]) for name in order]
    return pd.DataFrame(rows, index=pd.Index(order, name=by))


def beside_published(
    model_name: str, results: Mapping[GiftTask, Result], published: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Normalised scores on exactly these tasks, best first, and the models that lack one of them."""
    ratios, incomplete = published_scores(model_name, results, published, GIFT_METRICS)
    table = pd.DataFrame({name: scores.apply(geometric_mean) for name, scores in ratios.items()}).T
    return table.rename_axis("model").sort_values("MASE"), incomplete
