"""fev-bench: tasks with covariates and several targets, scored by SQL, skill and win rate."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.time import frequency
from kairos.forecasting.groups import MOST_RELATED
from kairos.forecasting.metrics import geometric_mean, seasonal_scale
from kairos.forecasting.seasonal_naive import seasonal_naive
from pipelines.evaluation.benchmark import BenchmarkTask, published_scores
from pipelines.evaluation.fev_data import FevItem, read_items
from pipelines.evaluation.fev_tasks import Definition, read_definitions, task_files
from pipelines.evaluation.scoring import Metrics, Result, Window, group_windows
from pipelines.forecasting.models import BASELINE

FEV_METRICS = ["SQL", "MASE"]
TASK_KINDS = ("known covariates", "past covariates", "related targets", "lone series")
# As on the leaderboard:
BASELINE_CONTEXT = 1000
RATIO_LIMITS = (0.01, 100)


@dataclass(frozen=True)
class FevTask(BenchmarkTask):
    definition: Definition

    @property
    def identity(self) -> str:
        return f"{super().identity} {self.definition.model_dump_json(exclude={'dataset_path'})}"

    @property
    def source(self) -> str:
        return re.sub(r"_\d*[A-Z]\Z", "", self.definition.dataset_config or super().source)  # ETT_15T is ETT

    @property
    def kind(self) -> str:
        """The first of TASK_KINDS that the task has."""
        task = self.definition
        has = [task.known_dynamic_columns, task.past_dynamic_columns, task.targets[1:], True]
        return next(kind for kind, present in zip(TASK_KINDS, has, strict=True) if present)

    @property
    def has_covariates(self) -> bool:
        return self.kind in TASK_KINDS[:2] or 1 < len(self.definition.targets) <= MOST_RELATED

    @cached_property
    def freq(self) -> str:
        for item in read_items(self.files, self.definition):
            if freq := pd.DatetimeIndex(item.stamps, freq="infer").freqstr:
                return freq
        raise UserError(f"task {self.name} has no series with regular stamps")

    def baseline(self, histories: Sequence[np.ndarray], horizon: int) -> np.ndarray:
        """The leaderboard's repeats a week of days and a year of months even where the seasonality is 1."""
        daily, months = frequency.split(self.freq) == (1, "D"), frequency.months(self.freq)
        season = max(self.season, 7 if daily else frequency.season(self.freq) if months else 1)
        recent = [h[-BASELINE_CONTEXT:] if np.isfinite(h[-BASELINE_CONTEXT:]).any() else h for h in histories]
        return seasonal_naive(recent, horizon, season)

    def windows(self, covariates: bool = False) -> Iterator[Window]:
        """Each cutoff and target is a part of its own, since fev averages over them last."""
        cutoffs = self.definition.cutoffs(self.freq)
        for item in read_items(self.files, self.definition):
            for number, cutoff in enumerate(cutoffs):
                for target, window in enumerate(self.windows_at(item, cutoff, covariates)):
                    scale = seasonal_scale(window.history, self.season)
                    yield window._replace(
                        scale=scale if len(window.history) > self.season else np.nan, part=(number, target)
                    )

    def windows_at(self, item: FevItem, cutoff: int | pd.Timestamp, covariates: bool) -> Iterator[Window]:
        task, length = self.definition, len(item.stamps)
        if isinstance(cutoff, int):
            origin = cutoff if cutoff >= 0 else length + cutoff
        else:
            origin = int(item.stamps.searchsorted(cutoff.to_datetime64(), side="right"))
        if task.min_context_length <= origin <= length - self.horizon:
            first = max(origin - (task.max_context_length or origin), 0)
            yield from group_windows(item.members, first, origin, self.horizon, covariates)


def find_tasks(source: str) -> tuple[list[FevTask], list[str]]:
    """The tasks whose data is there, and the others' names. `source` is a YAML file, or its folder."""
    named = source.endswith((".yaml", ".yml"))
    root = (source.rpartition("/")[0] or ".") if named else source.rstrip("/")
    tasks = [
        FevTask(task.name, task.horizon, task.seasonality, task, files=task_files(root, task))
        for task in read_definitions(source if named else f"{root}/tasks.yaml")
    ]
    if not any(task.files for task in tasks):
        raise UserError(f"no task's data is in {root}: expected Parquet files in folders such as epf_de")
    return [task for task in tasks if task.files], [task.name for task in tasks if not task.files]


def skill(ratios: Sequence[float]) -> float:
    """By how many percent the error is below seasonal naive's, in the geometric mean over tasks."""
    return 100 * (1 - geometric_mean(np.clip(ratios, *RATIO_LIMITS)))


def skills(results: Sequence[Result]) -> Metrics:
    return {
        "tasks": len(results),
        **{f"{name} skill": skill([result.normalised(name) for result in results]) for name in FEV_METRICS},
        "coverage": float(np.mean([result.model["coverage"] for result in results])),
    }


def result_table(model_name: str, results: Mapping[FevTask, Result], covariates: bool) -> pd.DataFrame:
    return pd.DataFrame(
        {"task": task.name, "model": model_name}
        | {name: result.model[name] for name in (*FEV_METRICS, "coverage")}
        | {f"naive {name}": result.baseline[name] for name in FEV_METRICS}
        | {"skill": skill([result.normalised("SQL")]), "kind": task.kind}
        | {"covariates_used": covariates and task.has_covariates}
        for task, result in results.items()
    )


def breakdown(results: Mapping[FevTask, Result]) -> pd.DataFrame:
    groups = {kind: [result for task, result in results.items() if task.kind == kind] for kind in TASK_KINDS}
    return pd.DataFrame({kind: skills(group) for kind, group in groups.items() if group}).T


def leaderboard(
    model_name: str, results: Mapping[FevTask, Result], published: pd.DataFrame | None
) -> tuple[pd.DataFrame, list[str]]:
    """Skill and win rate on exactly these tasks, best first, and the models that lack one of them.

    The win rate is the share of (task, other model) pairs in which a model has the lower SQL; a tie is half.
    Without published scores, the other model is seasonal naive.
    """
    ratios, incomplete = published_scores(model_name, results, published, FEV_METRICS)
    if len(ratios) == 1:
        ratios[BASELINE] = pd.DataFrame(1.0, [task.name for task in results], FEV_METRICS)
    known = [task.name for task in results if task.kind == TASK_KINDS[0]]
    sql = pd.DataFrame({name: scores.SQL for name, scores in ratios.items()}).clip(*RATIO_LIMITS)
    table = pd.DataFrame(
        {f"{metric} skill": {name: skill(ratios[name][metric]) for name in ratios} for metric in FEV_METRICS}
    )
    table["win rate"] = (sql.rank(axis="columns", ascending=False) - 1).mean() / (len(ratios) - 1)
    if 0 < len(known) < len(results):
        table["SQL skill, known covariates"] = sql.loc[known].apply(skill)
    return table.rename_axis("model").sort_values("SQL skill", ascending=False), incomplete
