"""A task as the fev library defines it in `tasks.yaml`, and where its files lie."""

from glob import escape
from pathlib import PurePosixPath
from typing import Any, Literal, Self

import pandas as pd
import yaml
from pandas.tseries.frequencies import to_offset
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from corpus.errors import UserError
from corpus.files.stores import locate, read_file
from kairos import QUANTILES
from pipelines.evaluation.datasets import all_shards

FORMER_NAMES = {
    "num_rolling_windows": "num_windows",
    "rolling_step_size": "window_step_size",
    "cutoff": "initial_cutoff",
    "target_column": "target",
    "multiple_target_columns": "generate_univariate_targets_from",
}


class Definition(BaseModel):
    """The fields of `fev.Task`, with its defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dataset_path: str
    dataset_config: str | None = None
    task_name: str | None = None
    horizon: PositiveInt = 1
    num_windows: PositiveInt = 1
    initial_cutoff: int | str | None = None  # an index, or the last stamp of the first history
    window_step_size: PositiveInt | str | None = None  # points, or a pandas offset after a stamp
    min_context_length: PositiveInt = 1
    max_context_length: PositiveInt | None = None
    seasonality: PositiveInt = 1
    id_column: str = "id"
    timestamp_column: str = "timestamp"
    target: str | tuple[str, ...] = "target"
    generate_univariate_targets_from: Literal["__ALL__"] | tuple[str, ...] | None = None
    known_dynamic_columns: tuple[str, ...] = ()
    past_dynamic_columns: tuple[str, ...] = ()
    static_columns: tuple[str, ...] = ()  # no model here reads them

    @model_validator(mode="before")
    @classmethod
    def without_metrics(cls, given: Any) -> Any:
        """Tasks are scored by SQL and MASE on the deciles; one that defines those otherwise is refused."""
        if not isinstance(given, dict):
            return given
        fields = {FORMER_NAMES.get(name, name): value for name, value in given.items() if name != "lead_time"}
        if sorted(fields.pop("quantile_levels", None) or QUANTILES) != list(QUANTILES):
            raise ValueError("quantile_levels must be 0.1, 0.2, ... 0.9")
        for metric in [fields.pop("eval_metric", None), *(fields.pop("extra_metrics", None) or ())]:
            if isinstance(metric, dict) and metric.get("name") in ("SQL", "MASE") and metric.get("epsilon"):
                raise ValueError(f"{metric['name']} is computed without an epsilon")
        if not isinstance(fields.get("initial_cutoff"), int | None):
            fields["initial_cutoff"] = pd.Timestamp(fields["initial_cutoff"]).isoformat()
        return fields

    @model_validator(mode="after")
    def check(self) -> Self:
        if isinstance(self.step, str) and not (
            isinstance(self.initial_cutoff, str) and to_offset(self.step).n > 0
        ):
            raise ValueError("window_step_size must be a number, or a positive offset after a date cutoff")
        if isinstance(self.initial_cutoff, int) and self.latest_start < self.initial_cutoff < 0:
            raise ValueError(f"a negative initial_cutoff must be {self.latest_start} or less")
        if not self.target or (self.generate_univariate_targets_from and not isinstance(self.target, str)):
            raise ValueError("give one target, or several without generate_univariate_targets_from")
        return self

    @property
    def name(self) -> str:
        path = PurePosixPath(self.dataset_path)
        return self.task_name or self.dataset_config or "/".join(path.parts[-3:-1]) or path.stem

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target

    @property
    def step(self) -> int | str:
        return self.window_step_size or self.horizon

    @property
    def latest_start(self) -> int:
        """The first cutoff, from the end, with which the last window ends at the series' end."""
        return -self.horizon - (self.num_windows - 1) * int(self.step)

    def cutoffs(self, freq: str) -> list[int] | list[pd.Timestamp]:
        windows = range(self.num_windows)
        if not isinstance(self.initial_cutoff, str):
            first = self.latest_start if self.initial_cutoff is None else self.initial_cutoff
            return [first + window * int(self.step) for window in windows]
        offset = to_offset(self.step) if isinstance(self.step, str) else to_offset(freq) * self.step
        stamp = pd.Timestamp(self.initial_cutoff)
        # Adding zero month-ends would still move the first stamp to its month's end.
        return [stamp + window * offset if window else stamp for window in windows]


def read_definitions(path: str) -> list[Definition]:
    try:
        text = read_file(path)
    except UserError as error:
        raise UserError(
            f"{error}; fev-bench's is benchmarks/fev_bench/tasks.yaml in fev's repository"
        ) from None
    try:
        tasks = list(yaml.safe_load(text)["tasks"])
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise UserError(f"cannot read a list of `tasks` from {path}: {error}") from error
    definitions = dict[str, Definition]()
    for number, fields in enumerate(tasks, 1):
        try:
            definition = Definition.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ", ".join([f"task {number}", *map(str, fault["loc"][:1])])
            raise UserError(f"{path}, {where}: {fault['msg'].removeprefix('Value error, ')}") from error
        if definitions.setdefault(definition.name, definition) is not definition:
            raise UserError(f"{path} has two tasks named {definition.name!r}: give each its own task_name")
    return list(definitions.values())


def task_files(root: str, definition: Definition) -> tuple[str, ...]:
    """The task's files; none if they are absent.

    The configuration `entsoe_1H` is a folder of that name in a mirror, and `entsoe/1H` in the Hub's
    repository. A task without a configuration names its files itself, relative to `root`.
    """
    filesystem, folder = locate(root)
    if name := definition.dataset_config:
        places = [name, "/".join(name.rsplit("_", 1))]
        patterns = [escape(f"{folder}/{place}") + "/*.parquet" for place in places]
    elif "://" in (path := definition.dataset_path) or path.startswith("/"):
        filesystem, pattern = locate(path)
        patterns = [pattern]
    else:
        patterns = [f"{escape(folder)}/{path}"]
    files: list[str] = next(filter(None, map(filesystem.glob, patterns)), [])
    return tuple(map(filesystem.unstrip_protocol, all_shards(sorted(files))))
