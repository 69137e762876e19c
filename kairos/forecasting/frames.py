"""Forecasts of a pandas, polars or Arrow frame. The file reader finds its series."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from corpus.errors import UserError
from corpus.readers import ReadOptions, read_table
from corpus.readers.formats.csv_head import distinct_names
from corpus.readers.formats.memory import InMemory
from corpus.readers.future import Future
from corpus.readers.layouts.tables import as_columns, read_blocks
from corpus.readers.options import LeftOut, listed, with_keywords
from corpus.readers.time import frequency
from corpus.series import Series
from kairos.forecasting.groups import case_batches, forecast_cases
from kairos.forecasting.notes import Notes
from kairos.forecasting.outputs import MAX_HORIZON, Outputs

BATCH_CASES = 4096
DATED = ("datetime64", "datetime", "date", "period")


def predict_frame(
    predict: Callable[..., np.ndarray],
    frame: Any,
    horizon: int,
    uses_covariates: bool = False,
    future_df: Any = None,
    holidays: str | None = None,
    notes: list[str] | None = None,
    **options: Any,
) -> Any:
    """A frame of the same kind, with a row per series and future stamp and a column per quantile.

    Id and time columns keep their names and types. Unless a long frame has a single value column, `variate`
    says which column a row continues. A total has one row, with the horizon's last stamp. Options that
    `predict` does not have go to the reader.
    """
    if not 1 <= horizon <= MAX_HORIZON:
        raise UserError(f"the horizon must be from 1 to {MAX_HORIZON:,}, not {horizon}")
    settings: dict[str, Any] = {
        name: options.pop(name) for name in ("flip", "clamp", "adjust") if name in options
    }
    asked = {name: options.pop(name) for name in Outputs._fields if name in options}
    outputs = Outputs.checked(**asked)
    settings |= outputs._asdict() if asked else {}
    table = Frame(frame)
    reading = ReadOptions(
        **{name: table.spelled(name, value) for name, value in options.items() if value is not None}
    )
    if not uses_covariates and (
        future_df is not None or holidays or reading.past_columns or reading.known_columns
    ):
        raise UserError(
            "this model was trained without covariates and cannot use them: leave them out, or train anew"
        )
    try:
        future = (
            None
            if future_df is None
            else Future(Frame(future_df, "future_df").columns(), "future_df", reading)
        )
        reading = reading.model_copy(
            update={"future_columns": future and future.known, "future_rows": horizon}
        )
        read: list[str] = []
        series = read_table(table.arrow, "the frame", reading, read, uses_covariates)
        cases = forecast_cases(series, horizon, uses_covariates, future, holidays)
        targets, batches, done = list[Series](), [], Notes()
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "no observed value"
            )  # named below, by id rather than by position
            for batch in case_batches(cases, BATCH_CASES):
                covariates = [case.covariates for case in batch]
                given: dict[str, Any] = {"covariates": covariates} if any(covariates) else {}
                given |= {} if notes is None else {"notes": done, "ids": [one.item_id for one, _ in batch]}
                batches.append(predict([case.target.values for case in batch], horizon, **settings, **given))
                targets += [case.target for case in batch]
    except UserError as error:
        raise UserError(with_keywords(str(error))) from None
    if future and (unused := future.unused_ids()):
        read.append(
            LeftOut(f"future_df has ids without a history, which got no forecast: {listed(unused, 20)}")
        )
    if notes is not None:
        notes += [*dict.fromkeys(read), *done.lines()]
    for note in dict.fromkeys(read if notes is None else ()):
        if isinstance(note, LeftOut):
            warnings.warn(with_keywords(note), stacklevel=3)
    forecasts = np.concatenate(batches)
    empty = np.isnan(forecasts).all(axis=(1, 2))
    if empty.any():
        names = ", ".join(targets[row].item_id for row in np.flatnonzero(empty)[:20])
        warnings.warn(f"{empty.sum()} series with no observed value got no forecast: {names}", stacklevel=3)
    return table.result(targets, forecasts, np.flatnonzero(~empty), horizon, outputs.columns)


class Frame:
    """A user's frame as an Arrow table with the names that a file would have, and the way back."""

    def __init__(self, frame: Any, name: str = "the frame") -> None:
        if type(frame).__module__.startswith("polars") and hasattr(frame, "__arrow_c_stream__"):
            frame = _for_arrow(frame)
        self.kind, self.pandas = type(frame), None
        if isinstance(frame, pd.DataFrame | pd.Series):
            self.pandas = _with_index(pd.DataFrame(frame))
            labels, arrays = list(self.pandas), [_as_arrow(column) for _, column in self.pandas.items()]
        elif hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pa.ChunkedArray):
            labels, arrays = (table := pa.table(frame)).column_names, table.columns
        else:
            raise UserError(f"a {self.kind.__name__} is not a frame: pass one of pandas, polars or Arrow")
        self.labels = dict(zip(distinct_names([_text(label) for label in labels]), labels, strict=True))
        self.arrow = pa.table(arrays, names=list(self.labels))
        if not self.arrow.num_rows:
            raise UserError(f"{name} is empty")

    def columns(self) -> dict[str, pa.Array]:
        container = InMemory(self.arrow, "the frame")
        return as_columns([table for _, table in read_blocks(container, container.blocks(0))])

    def spelled(self, option: str, value: Any) -> Any:
        """Options name columns by their labels, which need not be text."""
        if "column" not in option and option != "target":
            return getattr(value, "freqstr", value)
        one = isinstance(value, Hashable) and (not isinstance(value, tuple) or value in self.labels.values())
        return _text(value) if one else [_text(label) for label in value]

    def result(
        self,
        targets: Sequence[Series],
        forecasts: np.ndarray,
        kept: np.ndarray,
        horizon: int,
        names: list[str],
    ) -> Any:
        """The `kept` targets' forecasts, of the horizon's last steps, as a frame of the kind given."""
        steps, origins = forecasts.shape[2], [target.origin for target in targets if target.origin]
        ids, time, each = origins[0].id_columns, origins[0].time_columns, np.repeat(kept, steps)
        rows = np.array([origin.row for origin in origins])
        columns = {_plain(self.labels[name]): self._cells(name, rows[each]) for name in ids}
        if not ids or len(set(rows)) < len(rows) or len({origin.column for origin in origins}) > 1:
            columns["variate"] = pd.Index(list(map(self._variate, targets)), tupleize_cols=False)[each]
        futures = frequency.for_each_end(
            targets, lambda one: self._as_given(one, frequency.future_stamps(one, horizon))
        )
        stamps = futures[0].append(futures[1:])[
            (kept[:, None] * horizon + np.arange(horizon)[-steps:]).ravel()
        ]
        if len(time) == 1:
            columns[_plain(self.labels[time[0]])] = self._in_type_of(time[0], stamps)
        else:
            columns["timestamp"] = stamps
        columns |= {name: forecasts[kept, at].ravel() for at, name in enumerate(names)}
        if self.pandas is not None:
            return pd.DataFrame(columns)
        return (
            self.kind(pa.table(columns)) if self.kind.__module__.startswith("polars") else pa.table(columns)
        )

    def _cells(self, name: str, rows: np.ndarray) -> Any:
        """In the column's own type."""
        if self.pandas is not None:
            return self.pandas.iloc[rows, list(self.labels).index(name)].array
        column = self.arrow[name]
        return (column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column).take(rows)

    def _in_type_of(self, name: str, stamps: pd.Index) -> Any:
        """Arrow's dates stay dates, and its stamps keep their unit."""
        kind = self.arrow[name].type
        dated = isinstance(stamps, pd.DatetimeIndex) and (
            pa.types.is_date(kind) or pa.types.is_timestamp(kind)
        )
        return pa.array(stamps).cast(kind) if dated and self.pandas is None else stamps

    def _variate(self, target: Series) -> Hashable:
        assert target.origin
        label = self.labels.get(target.origin.column, target.origin.column)
        within_cell = self.arrow.schema.get_field_index(target.origin.column) >= 0 and pa.types.is_nested(
            self.arrow[target.origin.column].type
        )
        return target.item_id.removeprefix(f"{target.origin.key}/") if within_cell else label

    def _as_given(self, target: Series, stamps: pd.Index) -> pd.Index:
        """Periods stay periods. Whole numbers stay numbers if they were years, Unix time or serial days."""
        assert target.origin
        if len(target.origin.time_columns) != 1 or not isinstance(stamps, pd.DatetimeIndex):
            return stamps
        name = target.origin.time_columns[0]
        if self.pandas is not None:
            dtype = self.pandas.dtypes.iloc[list(self.labels).index(name)]
            if isinstance(dtype, pd.PeriodDtype):
                return stamps.to_period(dtype.freq)
        if not pa.types.is_integer(self.arrow[name].type):
            return stamps
        given, both = (
            self.arrow[name][target.origin.row].as_py(),
            frequency.stamps(target, 0, 1).append(stamps),
        )
        micro = pd.DatetimeIndex(both).as_unit("us").asi8
        spellings = [
            pd.DatetimeIndex(both).year,
            *(micro // 10**digits for digits in (6, 3, 0)),
            micro * 1000,
            micro // frequency.DAY + 25_569,
        ]
        return next(
            (
                pd.Index(each[1:], np.int64)
                for each in spellings
                if each[0] == given and len(set(each)) == len(each)
            ),
            stamps,
        )


def _for_arrow(frame: Any) -> Any:
    """A polars frame or series as a frame. Arrow has decimals, but no integers, of 128 bits."""
    import polars as pl

    frame = frame.to_frame(frame.name or "value") if isinstance(frame, pl.Series) else frame
    wide = [name for name, kind in frame.schema.items() if str(kind).endswith("Int128")]
    return frame.cast(dict.fromkeys(wide, pl.Decimal(38, 0)), strict=False)


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index as columns, where that holds stamps or text, or has a name."""
    if frame.index.names == [None] and frame.index.inferred_type in DATED and "timestamp" not in frame:
        frame = frame.rename_axis(index="timestamp")
    numbers_rows = frame.index.names == [None] and frame.index.inferred_type != "string"
    return frame.reset_index(drop=numbers_rows or any(name in frame for name in frame.index.names))


def _as_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):  # cells of several types
        return pa.array(column.astype("string"))


def _text(label: Hashable) -> str:
    return "/".join(str(level) for level in label if level != "") if isinstance(label, tuple) else str(label)


def _plain(label: Hashable) -> Hashable:
    """("Date", "") is how a frame with two levels of columns labels its index."""
    return label[0] if isinstance(label, tuple) and not any(label[1:]) else label
