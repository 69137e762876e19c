"""Forecasts of a pandas frame, long or wide."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from corpus.errors import UserError
from kairos.config import QUANTILES
from kairos.time_grid import fit_grids

TIME_NAMES = ("ds", "timestamp", "date", "datetime", "time")
ID_NAMES = ("unique_id", "item_id", "id")
TARGET_NAMES = ("y", "target")
DATED = ("datetime64", "datetime", "date", "period")

Names = str | Sequence[Hashable] | None


def predict_frame(
    predict: Callable[..., np.ndarray],
    frame: pd.DataFrame | pd.Series,
    horizon: int,
    time_column: Hashable | None = None,
    id_columns: Names = None,
    value_columns: Names = None,
    freq: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A row per series and future stamp, with columns "0.1" to "0.9". `options` go to `predict`.

    Id and time columns keep their names and types. Unless a long frame has a single value column,
    `variate` says which column a row continues. `freq` resamples, by the mean.
    """
    frame = flatten(frame)
    time = find_time(frame) if time_column is None else named(frame, [time_column])[0]
    ids = find_ids(frame, time, value_columns) if id_columns is None else named(frame, id_columns)
    targets = find_values(frame, time, ids) if value_columns is None else named(frame, value_columns)
    stamps, values = read_stamps(frame, time, ids), read_values(frame, targets)

    series_of = frame.groupby(ids, sort=False, dropna=False).ngroup() if ids else np.zeros(len(frame), int)
    order = np.lexsort((stamps.asi8 if isinstance(stamps, pd.DatetimeIndex) else stamps, series_of))
    groups = np.split(order, np.cumsum(np.bincount(series_of))[:-1])
    keys = frame[ids].iloc[[rows[0] for rows in groups]].reset_index(drop=True)
    labels = [repr("/".join(map(str, key))) if ids else "the frame" for key in keys.to_numpy(object)]
    grids = fit_grids(labels, [stamps[rows] for rows in groups], freq)
    histories = [
        column
        for label, grid, rows in zip(labels, grids, groups, strict=True)
        for column in place(label, grid.cells, values[rows], resampling=freq is not None).T
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no observed value")  # named below, by id rather than by position
        forecasts = predict(histories, horizon, **options)

    series = keys.iloc[np.repeat(np.arange(len(keys)), len(targets))].reset_index(drop=True)
    if len(targets) > 1 or not ids:
        series.insert(len(ids), "variate", pd.Index(targets * len(keys), tupleize_cols=False))
    empty = np.isnan(forecasts).all(axis=(1, 2))
    if empty.any():
        names = ", ".join("/".join(map(str, key)) for key in series[empty][:20].to_numpy(object))
        warnings.warn(f"{empty.sum()} series with no observed value got no forecast: {names}", stacklevel=3)
    by_grid = {grid: grid.future(horizon) for grid in set(grids)}
    futures = [by_grid[grid] for grid in grids for _ in targets]
    future = futures[0].append(futures[1:])
    if time is not None and isinstance(frame[time].dtype, pd.PeriodDtype):
        future = pd.DatetimeIndex(future).to_period(freq or frame[time].dt.freq)
    result = series.iloc[np.repeat(np.arange(len(series)), horizon)].reset_index(drop=True)
    result["timestamp" if time is None else time] = future
    result[[str(level) for level in QUANTILES]] = forecasts.transpose(0, 2, 1).reshape(-1, len(QUANTILES))
    return result[~np.repeat(empty, horizon)].reset_index(drop=True)


def flatten(frame: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """The frame with its index as columns, where that holds stamps or has a name."""
    frame = pd.DataFrame(frame)
    if frame.empty:
        raise UserError("the frame is empty")
    if frame.columns.nlevels > 1 or not frame.columns.is_unique:
        raise UserError("the frame's columns need one level of distinct names")
    if frame.index.names == [None] and frame.index.inferred_type in DATED:
        frame = frame.rename_axis(index="timestamp")
    unwanted = frame.index.names == [None] or any(name in frame for name in frame.index.names)
    return frame.reset_index(drop=unwanted)


def named(frame: pd.DataFrame, names: Names) -> list[Hashable]:
    wanted: list[Hashable] = [names] if isinstance(names, str) else list(names or ())
    if absent := [name for name in wanted if name not in frame]:
        raise UserError(f"there is no column {absent[0]!r}; the columns are {list(frame)[:12]}")
    return wanted


def called(frame: pd.DataFrame, names: Sequence[str]) -> list[Hashable]:
    return [column for name in names for column in frame if str(column).lower() == name]


def find_time(frame: pd.DataFrame) -> Hashable | None:
    dated = [name for name in frame if infer_dtype(frame[name]) in DATED]
    candidates = called(frame, TIME_NAMES[:2])[:1] or [*dated, *called(frame, TIME_NAMES[2:])]
    return max(candidates, key=lambda name: frame[name].nunique(), default=None)


def find_ids(frame: pd.DataFrame, time: Hashable | None, value_columns: Names) -> list[Hashable]:
    """A column named like an id, and the text columns that tell the rows of one stamp apart."""
    ids, taken = called(frame, ID_NAMES)[:1], [time, *named(frame, value_columns)]
    text = [name for name in frame if not is_numeric_dtype(frame[name]) and name not in (*ids, *taken)]
    if time is None:
        if text and not ids:
            raise UserError(
                f"cannot tell what {text[0]!r} is: pass it as time_column or id_columns, or drop it"
            )
        return ids
    if ids and len(frame) > 2 and frame[ids[0]].is_unique and frame[time].is_unique:
        ids = []  # row numbers
    repeats = frame.duplicated([time, *ids]).sum()
    for name in text:
        left = frame.duplicated([time, *ids, name]).sum() if repeats else 0
        # An id splits off rows that shared a stamp; a label, such as the weather, splits off many others.
        if 2 * (repeats - left) >= len(frame) - frame[name].value_counts().max() > 0:
            ids, repeats = [*ids, name], left
    return [name for name in frame if name in ids]


def find_values(frame: pd.DataFrame, time: Hashable | None, ids: list[Hashable]) -> list[Hashable]:
    """The target of a Nixtla or Chronos frame, whose other numbers are covariates; else all numbers."""
    if {*ids} & {*called(frame, ID_NAMES)} and (target := called(frame, TARGET_NAMES)):
        return target[:1]
    taken = {time, *ids, *called(frame, ID_NAMES)}
    if numbers := [name for name in frame if is_numeric_dtype(frame[name]) and name not in taken]:
        return numbers
    raise UserError(f"no column holds numbers to forecast; the columns are {list(frame)[:12]}")


def read_stamps(frame: pd.DataFrame, time: Hashable | None, ids: list[Hashable]) -> pd.Index:
    """Datetimes in microseconds, or step numbers."""
    if time is None:
        return pd.Index(frame.groupby(ids, dropna=False).cumcount() if ids else np.arange(len(frame)))
    column = frame[time]
    if column.isna().any():
        raise UserError(f"{time!r} is empty in row {column.isna().argmax()}: fill it in or drop the row")
    if is_numeric_dtype(column):
        if (column % 1).any():
            raise UserError(f"{time!r} must hold stamps or whole step numbers")
        return pd.Index(column.to_numpy(np.int64))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    try:
        return pd.DatetimeIndex(pd.to_datetime(column, format="ISO8601")).as_unit("us")
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{time!r} is not ISO 8601 in one time zone: convert it with pandas.to_datetime, giving "
            "its format, or utc=True and then .dt.tz_convert(zone)"
        ) from error


def read_values(frame: pd.DataFrame, names: list[Hashable]) -> np.ndarray:
    try:
        return frame[names].astype(np.float64).to_numpy()
    except (TypeError, ValueError) as error:
        raise UserError(f"a value is not a number: {error}") from error


def place(label: str, cells: np.ndarray, values: np.ndarray, resampling: bool) -> np.ndarray:
    """[steps, variates]: NaN where no row falls, the mean where several do."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    if len(starts) < len(cells):
        values = np.where(np.isfinite(values), values, np.nan)
        differs = np.fmin.reduceat(values, starts) < np.fmax.reduceat(values, starts)
        if not resampling and differs.sum(axis=0).max() > max(2, len(starts) // 2):
            raise UserError(
                f"most stamps of {label} repeat with different values: pass the id_columns that tell "
                "the series apart, or a freq to average the rows over"
            )
        values = pd.DataFrame(values).groupby(cells).mean().to_numpy()
    placed = np.full((cells[-1] + 1, values.shape[1]), np.nan)
    placed[cells[starts]] = values
    return placed
