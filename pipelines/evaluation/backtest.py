"""A rolling backtest on the user's own series, beside seasonal naive."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.readers import Piece, read_piece
from corpus.series import Series
from kairos.forecasting.metrics import Errors
from pipelines.evaluation.scoring import BATCH_POINTS, Window, batches, forecast_windows, last_windows
from pipelines.forecasting.models import Model, baseline_season

WINDOWS = 3
METRICS = ("MASE", "MAE", "RMSE", "CRPS", "coverage")
HISTORY = pa.schema(
    {
        "item_id": pa.string(),
        "start": pa.timestamp("us"),
        "freq": pa.string(),
        "target": pa.list_(pa.float64()),
    }
)


@dataclass(frozen=True)
class BacktestTask:
    """One piece of the user's source."""

    piece: Piece
    horizon: int
    windows: int
    season: int | None  # None: by each series' frequency

    @property
    def name(self) -> str:
        return self.piece.label

    @property
    def identity(self) -> str:
        return f"backtest {self.piece.key} {self.horizon} {self.windows} {self.season}"

    def season_of(self, series: Series) -> int:
        return self.season or baseline_season(series.freq)

    def scorable_windows(self, series: Series, season: int) -> list[Window]:
        windows = last_windows(series.values, self.horizon, self.windows, season)
        return [w for w in windows if np.isfinite(w.history).any() and np.isfinite(w.target).any()]

    def run(self, models: Sequence[Model]) -> dict[str, list[Any]]:
        rows, skipped, notes = list[dict[str, Any]](), list[str](), list[str]()
        for season, group in groupby(read_piece(self.piece, notes), self.season_of):
            for batch in batches(group, max(BATCH_POINTS // (self.horizon * self.windows), 1)):
                cut = [(series.item_id, self.scorable_windows(series, season)) for series in batch]
                skipped += [item_id for item_id, windows in cut if not windows]
                rows += score_series(models, [item for item in cut if item[1]], season)
        return {"rows": rows, "skipped": skipped, "notes": notes}


def score_series(
    models: Sequence[Model], series: list[tuple[str, list[Window]]], season: int
) -> Iterator[dict[str, Any]]:
    """A row per series and model, where `model` is an index into `models`."""
    if not series:
        return
    every_window = [window for _, windows in series for window in windows]
    forecasts = [forecast_windows(partial(model.predict, season=season), every_window) for model in models]
    first = 0
    for item_id, windows in series:
        targets, scales = np.stack([w.target for w in windows]), np.array([w.scale for w in windows])
        for index, forecast in enumerate(forecasts):
            errors = Errors()
            errors.add(forecast[first : first + len(windows)], targets, scales)
            metrics = errors.metrics()
            yield {
                "item_id": item_id,
                "model": index,
                "season": season,
                "windows": len(windows),
                "points": int(np.isfinite(targets).sum()),
            } | {name: metrics[name] for name in (*METRICS, "pinball", "size")}
        first += len(windows)


def merge(results: list[dict[str, Any]], horizon: int) -> tuple[pd.DataFrame, list[str]]:
    """All pieces' rows, and the ids of the series that could not be scored."""
    rows = pd.DataFrame(row for result in results for row in result["rows"])
    if rows.empty:
        raise UserError(f"no series has observed values both in its last {horizon} points and before them")
    return rows, [item_id for result in results for item_id in result["skipped"]]


def summary_table(rows: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A row per model. The last model is the baseline that the others are divided by."""

    def pooled(column: str) -> pd.Series:
        return (rows[column] * rows.points).groupby(rows.model).sum()

    table = pd.DataFrame(
        {"MASE": rows.groupby("model").MASE.mean(), "CRPS": 2 * pooled("pinball") / pooled("size")}
    )
    table[["MASE / naive", "CRPS / naive"]] = table / table.iloc[-1]
    table["coverage"] = pooled("coverage") / rows.groupby("model").points.sum()
    return table.set_axis(pd.Index(names, name="model"))


def wins(rows: pd.DataFrame, model: int, other: int) -> int:
    """On how many series `model` has the lower quantile loss."""
    losses, others = (rows.pinball[rows.model == index].to_numpy() for index in (model, other))
    return int((losses < others).sum())


def save_history(series: Iterable[Series], points: int, file: BinaryIO) -> list[str]:
    """Parquet of the series without their last `points`: what a model may train on before the backtest.

    Returns the ids of those that have nothing left.
    """
    too_short, written = list[str](), 0
    with pq.ParquetWriter(file, HISTORY) as writer:
        for batch in batches(series, 256):
            too_short += [one.item_id for one in batch if len(one.values) <= points]
            rows = [
                (one.item_id, one.start and one.start.replace(tzinfo=None), one.freq, one.values[:-points])
                for one in batch
                if len(one.values) > points
            ]
            if rows:
                writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=HISTORY))
            written += len(rows)
    if not written:
        raise UserError(f"no history to save: no series is longer than {points} points; lower --windows")
    return too_short
