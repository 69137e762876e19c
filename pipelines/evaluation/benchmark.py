"""What benchmarks share: files known by content, the check for leaks against them, and published scores."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.files.stores import read_file
from kairos.forecasting.seasonal_naive import seasonal_naive
from pipelines.evaluation.datasets import read_csv
from pipelines.evaluation.scoring import Result, Window, score_beside
from pipelines.forecasting.models import Model


def file_digest(path: str) -> str:
    return hashlib.sha256(read_file(path)).hexdigest()


@dataclass(frozen=True)
class BenchmarkTask(ABC):
    name: str
    horizon: int
    season: int
    files: tuple[str, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def windows(self, covariates: bool = False) -> Iterable[Window]:
        """With `covariates`, each carries those that the benchmark allows."""

    @property
    def source(self) -> str:
        """The dataset that its series come from, at whatever frequency."""
        return self.name.partition("/")[0]

    def baseline(self, histories: Sequence[np.ndarray], horizon: int) -> np.ndarray:
        return seasonal_naive(histories, horizon, self.season)

    @cached_property
    def digests(self) -> list[str]:
        return [file_digest(path) for path in self.files]

    @property
    def identity(self) -> str:
        # Not the files' paths: a benchmark that was moved is the same benchmark.
        return f"{self.name} {self.digests}"

    def run(self, models: Sequence[Model]) -> Result:
        (model,) = models
        predict = partial(model.predict, season=self.season) if model.forecaster else None
        return score_beside(predict, self.baseline, self.windows(model.uses_covariates), self.horizon)


AnyTask = TypeVar("AnyTask", bound=BenchmarkTask)


def screened_tasks(model: Model, tasks: Sequence[BenchmarkTask]) -> int:
    """How many of the tasks read only files against which all the model's real data was screened."""
    screened = [set((stage.get("leak_check") or {}).get("files", ())) for stage in model.real_stages]
    return sum(all(files.issuperset(task.digests) for files in screened) for task in tasks)


def leak_verdict(model: Model, tasks: Sequence[BenchmarkTask]) -> str:
    if not model.lineage:
        return "not needed, the baseline is not trained"
    if not model.real_stages:
        return "none, the model was trained on generated series alone"
    if (checked := screened_tasks(model, tasks)) == len(tasks):
        return f"checked, the model's corpus was screened against the data of all {checked} tasks"
    if checked:
        return f"PARTLY CHECKED, the model's corpus was screened against {checked} of {len(tasks)} tasks"
    return "UNCHECKED, the model's corpus was not screened against these files (kairos build --exclude)"


def read_published(path: str, metrics: list[str], leaderboard_columns: Mapping[str, str]) -> pd.DataFrame:
    """Other models' scores: columns task, model and `metrics`, or the leaderboard's names for them."""
    try:
        table = read_csv(path, dtype=str).rename(columns=leaderboard_columns)
        table = table[["task", "model", *metrics]].astype(dict.fromkeys(metrics, float))
    except (OSError, KeyError, ValueError) as error:
        raise UserError(f"cannot read task, model, {' and '.join(metrics)} from {path}: {error}") from error
    if (repeated := table[table.duplicated(["task", "model"])]).size:
        raise UserError(f"{path} scores {repeated.model.iloc[0]} twice on {repeated.task.iloc[0]}")
    return table


def published_by_model(published: pd.DataFrame | None, tasks: Iterable[str]) -> dict[str, pd.DataFrame]:
    """[task, metric] of each model, NaN where it lacks a task."""
    models = () if published is None else published.set_index("task").groupby("model")
    return {str(name): rows.drop(columns="model").reindex(list(tasks)) for name, rows in models}


def published_scores(
    model_name: str, results: Mapping[AnyTask, Result], published: pd.DataFrame | None, metrics: list[str]
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """By model, this run's first: [task, metric] over seasonal naive's. And the models that lack a task."""
    own, baseline = (
        pd.DataFrame(scores, [task.name for task in results])[metrics]
        for scores in zip(*results.values(), strict=True)
    )
    ratios, incomplete = {f"{model_name} (this run)": own / baseline}, []
    for name, scores in published_by_model(published, baseline.index).items():
        if scores.isna().any(axis=None):
            incomplete.append(name)
        else:
            ratios[name] = scores[metrics] / baseline
    return ratios, incomplete
