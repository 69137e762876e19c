"""A run's metrics in MLflow or Weights & Biases. Each finds its server by its own environment variables."""

import importlib.util
import json
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from corpus.errors import UserError
from corpus.files.folder import Folder
from kairos.training.metrics_log import Row, scalars
from pipelines.terminal import cause, say
from pipelines.training.job import TrainingJob

PROJECT = "kairos-pretrain"  # unless MLFLOW_EXPERIMENT_NAME or WANDB_PROJECT names another
IDS = "trackers.json"  # so that a continued run continues its charts
REST = 900  # seconds for which a tracker that failed is left alone, as training waits for each try

Send = Callable[[dict[str, float], int], object]


@contextmanager
def _mlflow(name: str, settings: dict[str, Any], earlier: str | None) -> Iterator[tuple[str, Send]]:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own default takes minutes
    import mlflow

    def send(metrics: dict[str, float], step: int) -> None:
        allowed = {re.sub(r"[^\w./ -]|\.(?=\.)", "_", key)[:250]: value for key, value in metrics.items()}
        mlflow.log_metrics(allowed, step)

    mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT))
    known = earlier and mlflow.search_runs(filter_string=f"run_id = '{earlier}'", output_format="list")
    with mlflow.start_run(earlier if known else None, run_name=name) as run:
        if not known:
            mlflow.log_params(settings)
        yield run.info.run_id, send


@contextmanager
def _wandb(name: str, settings: dict[str, Any], earlier: str | None) -> Iterator[tuple[str, Send]]:
    import wandb

    project, key = os.environ.get("WANDB_PROJECT", PROJECT), earlier or uuid.uuid4().hex
    # Without the console, the command line and the machine's details, which may hold a signed URL.
    quiet = wandb.Settings(console="off", silent=True, x_disable_meta=True)
    with wandb.init(
        project=project, name=name, id=key, resume="allow", config=settings, settings=quiet
    ) as run:
        run.define_metric("*", step_metric="step")  # its own steps cannot go back, as a restart's do
        yield key, lambda metrics, step: run.log(metrics | {"step": step})


TRACKERS: dict[str, Callable[..., AbstractContextManager[tuple[str, Send]]]] = {
    "mlflow": _mlflow,
    "wandb": _wandb,
}


def check_installed(names: Sequence[str]) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise UserError(f"--track {name} needs its client: run `pip install '.[{name}]'` in the checkout")


@contextmanager
def tracking(names: Sequence[str], job: TrainingJob) -> Iterator[Callable[[Row], None]]:
    """A tracker that cannot be started is an error. One that fails later is named, and the run goes on."""
    folder, senders, failed = Folder(job.run), dict[str, Send](), dict[str, float]()
    ids = json.loads((names and folder.read(IDS)) or "{}")

    def attempt(name: str, call: Callable[..., object], *arguments: object) -> None:
        try:
            call(*arguments)
        except Exception as error:  # each client has errors of its own
            if name not in failed:
                say(f"warning: {name} is missing metrics from here on: {cause(error)}")
            failed[name] = time.monotonic()

    def send(row: Row) -> None:
        for name, sender in senders.items():
            if time.monotonic() > failed.get(name, -math.inf) + REST:
                attempt(name, sender, scalars(row), row["step"])

    with ExitStack() as stack:
        for name in dict.fromkeys(names):
            tracker = TRACKERS[name](PurePosixPath(job.run).name, job.recipe.identity(), ids.get(name))
            try:
                ids[name], senders[name] = tracker.__enter__()
            except Exception as error:
                raise UserError(f"--track {name} could not start: {cause(error)}") from error
            stack.push(partial(attempt, name, tracker.__exit__))
            folder.write_json(IDS, ids)
        yield send
