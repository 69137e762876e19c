"""TSLib's long-horizon protocol: every test origin, errors in units of the training split's deviation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.files.stores import locate
from pipelines.evaluation.benchmark import BenchmarkTask
from pipelines.evaluation.datasets import find_files, read_csv, read_targets
from pipelines.evaluation.scoring import Result, Window

TSLIB_HORIZONS = (96, 192, 336, 720)
CONTEXT = 2048
TASK_COUNT = 27  # weekly Saugeen's test split is shorter than 720


class TslibDataset(NamedTuple):
    season: int
    month: int | None  # ETT splits into 12, 4 and 4 months of this many points; the others 70%, 10%, 20%
    csv: str | None  # its file in TSLib's download
    gift_eval: tuple[str, str] | None  # the same series in GIFT-Eval's

    def split(self, n: int) -> tuple[int, int, int]:
        """Of a series of n points: where training ends, and where the test starts and ends."""
        month = self.month
        return (12 * month, 16 * month, 20 * month) if month else (n * 7 // 10, n - n // 5, n)


TSLIB_DATASETS = {
    "ETTh1": TslibDataset(24, 30 * 24, "ETTh1.csv", None),
    "ETTh2": TslibDataset(24, 30 * 24, "ETTh2.csv", None),
    "ETTm1": TslibDataset(96, 30 * 96, "ETTm1.csv", ("ett1", "15T")),
    "ETTm2": TslibDataset(96, 30 * 96, "ETTm2.csv", ("ett2", "15T")),
    "Weather": TslibDataset(144, None, "weather.csv", ("jena_weather", "10T")),
    "Saugeen-D": TslibDataset(1, None, None, ("saugeen", "D")),
    "Saugeen-W": TslibDataset(1, None, None, ("saugeen", "W")),
}


def read_variates(files: Sequence[str]) -> list[np.ndarray]:
    if not files[0].endswith((".csv", ".csv.gz")):
        return list(read_targets(files))
    try:
        # Latin-1, since Weather's header is not UTF-8 in every copy; only the numbers are used.
        return list(read_csv(files[0], index_col=0, encoding="latin-1").to_numpy(np.float64).T.copy())
    except (OSError, EOFError, ValueError) as error:
        raise UserError(f"cannot read the benchmark file {files[0]}: {error}") from error


@dataclass(frozen=True)
class TslibTask(BenchmarkTask):
    dataset: str
    stride: int

    @property
    def identity(self) -> str:
        return f"{super().identity} stride {self.stride}"

    def windows(self, covariates: bool = False) -> Iterator[Window]:
        for values in read_variates(self.files):
            n = len(values)
            train, test, end = TSLIB_DATASETS[self.dataset].split(n)
            if end > n or end - test < self.horizon:
                raise UserError(f"{self.files[0]} has only {n} points, too few for {self.name}")
            # The model sees raw values, so that its clamp at zero means what it should. Dividing its
            # errors by the deviation gives the errors on standardised data.
            deviation = float(np.nanstd(values[:train], dtype=np.float64)) or 1.0
            for origin in range(test, end - self.horizon + 1, self.stride):
                history = values[max(origin - CONTEXT, 0) : origin]
                yield Window(history, values[origin : origin + self.horizon], deviation)


def dataset_files(roots: Sequence[str], dataset: TslibDataset) -> tuple[str, ...]:
    for filesystem, root in map(locate, roots if dataset.csv else ()):
        for folder in (root, f"{root}/ETT-small", f"{root}/weather"):
            for path in filter(filesystem.isfile, (f"{folder}/{dataset.csv}", f"{folder}/{dataset.csv}.gz")):
                return (filesystem.unstrip_protocol(path),)
    found = (find_files(root, *dataset.gift_eval) for root in roots if dataset.gift_eval)
    return next(filter(None, found), ())


def find_tasks(roots: Sequence[str], stride: int) -> list[TslibTask]:
    tasks = [
        TslibTask(f"{name}/{horizon}", horizon, dataset.season, name, stride, files=files)
        for name, dataset in TSLIB_DATASETS.items()
        if (files := dataset_files(roots, dataset))
        for horizon in TSLIB_HORIZONS
        if (name, horizon) != ("Saugeen-W", 720)
    ]
    if not tasks:
        raise UserError(f"no TSLib dataset in {', '.join(roots)}: expected files such as ETTh1.csv")
    return tasks


def result_table(model_name: str, results: Mapping[TslibTask, Result]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "dataset": task.dataset,
            "horizon": task.horizon,
            "stride": task.stride,
            "model": model_name,
            "MSE": result.model["MSSE"],
            "MAE": result.model["MASE"],
            "naive MSE": result.baseline["MSSE"],
            "naive MAE": result.baseline["MASE"],
        }
        for task, result in results.items()
    )


def summary_table(table: pd.DataFrame) -> pd.DataFrame:
    """Means over each dataset's horizons, then over all dataset-horizon pairs."""
    scores = table.set_index("dataset")[["MSE", "MAE", "naive MSE", "naive MAE"]]
    summary = scores.groupby("dataset", sort=False).mean()
    summary.loc["all"] = scores.mean()
    return summary
