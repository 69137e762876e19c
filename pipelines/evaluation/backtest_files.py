"""What a backtest can write beside its scores: its forecasts, and the history before its windows."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.readers.layouts.series_columns import GLUONTS_FEATURES
from corpus.readers.time import frequency
from corpus.series import Series
from pipelines.evaluation.backtest_cases import Forecasted
from pipelines.evaluation.scoring import batches
from pipelines.forecasting.files import future_stamps
from pipelines.outputs import as_text


def forecast_table(done: Sequence[Forecasted], csv: bool) -> pa.Table:
    """A row per series, model, window and step, where `model` is an index. Windows count from 1.

    A total has the number and the stamp of its last step.
    """
    (models, _, _, steps), horizon = done[0].forecasts.shape, done[0].case.horizon
    histories = [replace(one.case.series, values=w.history) for one in done for w in one.case.windows]
    stamps = iter(future_stamps(histories, horizon, csv))
    tables = []
    for case, _, levels in done:
        own = pa.concat_arrays([next(stamps)[-steps:] for _ in case.windows] * models)
        model, window, step = np.indices((models, len(case.windows), steps)).reshape(3, -1)
        columns = {
            "item_id": pa.repeat(as_text(case.series.item_id) if csv else case.series.item_id, len(step)),
            "model": model,
            "window": window + 1,
            "step": horizon - steps + step + 1,
            "timestamp": own.cast(pa.timestamp("us", "UTC")) if getattr(own.type, "tz", None) else own,
            "actual": pa.array(case.actual[window, step], from_pandas=True),
        }
        tables.append(pa.table(columns | {str(level): found.ravel() for level, found in levels.items()}))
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


def save_history(groups: Callable[[], Iterable[list[Series]]], points: int, file: BinaryIO) -> list[str]:
    """Parquet of the series without their last `points`: what a model may train on before the backtest.

    A row per target, with its group's covariates in GluonTS's columns. The groups are read twice, since they
    decide the columns. Returns the ids of the targets that have nothing left.
    """
    schema, too_short, written = history_schema(groups()), list[str](), 0
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches(groups(), 256):
            rows = []
            for members in batch:
                end = len(members[0].values) - points
                for target in (member for member in members if member.role == "target"):
                    if end > 0:
                        rows.append(history_row(target, members, end, "timestamp" in schema.names))
                    else:
                        too_short.append(target.item_id)
            if rows:
                writer.write_table(pa.Table.from_pylist(rows, schema))
            written += len(rows)
    if not written:
        raise UserError(f"no history to save: no series is longer than {points} points; lower --windows")
    return too_short


def history_schema(groups: Iterable[list[Series]]) -> pa.Schema:
    """Every stamp is listed where a start and a frequency cannot give them, as for opening hours."""
    features, calendars, dated = set[str](), False, True
    for members in groups:
        features |= {feature_column(member) for member in members if member.role != "target"}
        calendars, dated = (
            calendars or bool(members[0].calendar),
            dated and bool(members[0].start and members[0].freq),
        )
    stamp, values = pa.timestamp("us"), pa.list_(pa.float64())
    time = {"timestamp": pa.list_(stamp)} if calendars and dated else {"start": stamp, "freq": pa.string()}
    return pa.schema(
        {"item_id": pa.string(), **time, "target": values} | dict.fromkeys(sorted(features), pa.list_(values))
    )


def history_row(target: Series, members: list[Series], end: int, list_stamps: bool) -> dict[str, Any]:
    row: dict[str, Any] = {"item_id": target.item_id, "target": target.values[:end].astype(np.float64)}
    if list_stamps:
        row["timestamp"] = frequency.stamps(target, 0, end).tz_localize(None).as_unit("us").to_numpy()
    else:
        row |= {"start": target.start and target.start.replace(tzinfo=None), "freq": target.freq}
    row |= {name: [] for name in GLUONTS_FEATURES}
    for member in members:
        if member.role != "target":
            row[feature_column(member)].append(member.values[:end].astype(np.float64))
    return row


def feature_column(member: Series) -> str:
    return "past_" * (member.role == "past") + "feat_dynamic_" + ("cat" if member.categorical else "real")
