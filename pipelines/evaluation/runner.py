"""Runs a model's tasks here or on Ray, and keeps each result so that a rerun skips it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.stores import expect_answer
from pipelines.forecasting.models import ForecastSettings, Model
from pipelines.terminal import progress, say

RESULTS_FORMAT = 1


class Task(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """Everything but the models that the result depends on, the data's content included."""

    def run(self, models: Sequence[Model]) -> Any:
        """The result, as JSON values."""


class SavedResults:
    """One JSON file per finished task, named by a hash of the models, their settings and the task."""

    def __init__(self, folder: str, models: Sequence[Model]) -> None:
        self._folder, self._models = Folder(folder), [model.identity for model in models]
        self._folder.remove_drafts()

    def _name(self, task: Task) -> str:
        key = json.dumps([RESULTS_FORMAT, self._models, task.identity])
        return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def get(self, task: Task) -> Any:
        try:
            return json.loads(self._folder.read(self._name(task)) or "")["result"]
        except (ValueError, KeyError):
            return None

    def put(self, task: Task, result: Any) -> None:
        record = {"format_version": RESULTS_FORMAT, "task": task.name, "result": result}
        self._folder.write(self._name(task), json.dumps(record).encode())


@lru_cache(maxsize=2)
def load_on_worker(source: str, settings: ForecastSettings, identity: str) -> Model:
    expect_answer(source)
    model = Model(source, settings)
    if model.identity != identity:
        raise UserError(f"a worker sees another model at {source}: keep it unchanged, on shared storage")
    return model


def run_on_worker(
    models: list[tuple[str, ForecastSettings, str]], tasks: dict[int, Task], index: int
) -> tuple[int, str]:
    """The tasks come with the function, so that what they share is sent to a worker once."""
    return index, json.dumps(tasks[index].run([load_on_worker(*model) for model in models]))


def finish_tasks(
    tasks: dict[int, Task], models: Sequence[Model], on_ray: bool, workers: int | None, device: str
) -> Iterator[tuple[int, str]]:
    if on_ray and tasks:
        from pipelines import cluster

        with cluster.connect():
            gpus = cluster.usable_gpus(device) if any(model.forecaster for model in models) else 0
            placed = {"device": "cuda" if gpus else "cpu"}
            given = [(one.source, one.settings.model_copy(update=placed), one.identity) for one in models]
            share = cluster.gpu_share(gpus, workers)
            yield from cluster.map_tasks(partial(run_on_worker, given, tasks), list(tasks), workers, share)
    else:
        yield from ((index, json.dumps(task.run(models))) for index, task in tasks.items())


def run_tasks(
    tasks: Sequence[Task],
    models: Sequence[Model],
    saved: SavedResults | None = None,
    on_ray: bool = False,
    workers: int | None = None,
    device: str = "auto",  # of tasks on Ray
    label: str = "evaluating",
) -> list[Any]:
    """Every task's result, in the tasks' order."""
    results = [saved.get(task) if saved else None for task in tasks]
    pending = {index: task for index, task in enumerate(tasks) if results[index] is None}
    if finished := len(tasks) - len(pending):
        say(f"reusing {finished} of {len(tasks)} results from an earlier run")
    with progress(label, len(tasks)) as bar:
        bar.update(finished)
        for index, text in finish_tasks(pending, models, on_ray, workers, device):
            results[index] = json.loads(text)
            if saved:
                saved.put(tasks[index], results[index])
            bar.advance(note=tasks[index].name)
    return results
