"""What a backtest can write beside its scores: its forecasts, and the history before its windows."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.series import Series
from kairos import QUANTILES
from pipelines.evaluation.backtest_cases import Forecasted
from pipelines.evaluation.scoring import batches
from pipelines.forecasting.files import future_stamps
from pipelines.outputs import as_text

HISTORY = pa.schema(
    {
        "item_id": pa.string(),
        "start": pa.timestamp("us"),
        "freq": pa.string(),
        "target": pa.list_(pa.float64()),
    }
)


def forecast_table(done: Sequence[Forecasted], csv: bool) -> pa.Table:
    """A row per series, model, window and step, where `model` is an index. Windows count from 1."""
    models, _, _, horizon = done[0].forecasts.shape
    histories = [replace(one.case.series, values=w.history) for one in done for w in one.case.windows]
    stamps = iter(future_stamps(histories, horizon, csv))
    tables = []
    for case, forecasts in done:
        own = pa.concat_arrays([next(stamps) for _ in case.windows] * models)
        model, window, step = np.indices((models, len(case.windows), horizon)).reshape(3, -1)
        columns = {
            "item_id": pa.repeat(as_text(case.series.item_id) if csv else case.series.item_id, len(step)),
            "model": model,
            "window": window + 1,
            "step": step + 1,
            "timestamp": own.cast(pa.timestamp("us", "UTC")) if getattr(own.type, "tz", None) else own,
            "actual": pa.array(case.actual[window, step], from_pandas=True),
        }
        levels = {str(level): forecasts[:, :, index].ravel() for index, level in enumerate(QUANTILES)}
        tables.append(pa.table(columns | levels))
    return joined(tables)


def joined(tables: list[pa.Table]) -> pa.Table:
    if len(types := {str(table["timestamp"].type) for table in tables}) > 1:
        raise UserError(
            f"the series' stamps are of types {' and '.join(sorted(types))}, "
            "which no Parquet column holds together: save the forecasts as CSV instead"
        )
    return pa.concat_tables(tables)


def pack(table: pa.Table) -> str:
    """As text, since a task's result is kept as JSON."""
    pq.write_table(table, sink := pa.BufferOutputStream())
    return base64.b64encode(sink.getvalue()).decode()


def save_forecasts(results: list[dict[str, Any]], names: Sequence[str], csv: bool, file: BinaryIO) -> None:
    packed = (text for result in results for text in result["forecasts"])
    table = joined([pq.read_table(pa.BufferReader(base64.b64decode(text))) for text in packed])
    models = pa.array([as_text(name) if csv else name for name in names]).take(table["model"])
    (pyarrow.csv.write_csv if csv else pq.write_table)(table.set_column(1, "model", models), file)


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
