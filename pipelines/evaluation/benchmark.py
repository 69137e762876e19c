"""What GIFT-Eval and TSLib tasks share: files known by content, and the check for leaks against them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import fsspec

from pipelines.evaluation.scoring import Result, Window, score
from pipelines.forecasting.models import Model


def file_digest(path: str) -> str:
    with fsspec.open(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class BenchmarkTask(ABC):
    name: str
    horizon: int
    season: int
    files: tuple[str, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def windows(self) -> Iterable[Window]: ...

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
        return score(predict, self.windows(), self.horizon, self.season)


def leak_verdict(model: Model, tasks: Sequence[BenchmarkTask]) -> str:
    """Whether every corpus behind the model was screened against the very files that the tasks read."""
    if not model.lineage:
        return "not needed, the baseline is not trained"
    screened = set.intersection(*(set((s.get("leak_check") or {}).get("files", ())) for s in model.lineage))
    checked = sum(screened.issuperset(task.digests) for task in tasks)
    if checked == len(tasks):
        return f"checked, the model's corpus was screened against the data of all {checked} tasks"
    if checked:
        return f"PARTLY CHECKED, the model's corpus was screened against {checked} of {len(tasks)} tasks"
    return "UNCHECKED, the model's corpus was not screened against these files (kairos build --exclude)"
