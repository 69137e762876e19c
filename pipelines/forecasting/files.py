"""Forecasts as CSV or Parquet, written a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from corpus.errors import UserError
from corpus.readers.time import frequency
from corpus.series import Series
from pipelines.outputs import as_text

Write = Callable[[Sequence[Series], np.ndarray], None]


@contextmanager
def forecast_writer(file: BinaryIO, csv: bool, horizon: int, names: Sequence[str]) -> Iterator[Write]:
    """A function that appends some series' forecasts [n, names, steps], those of the horizon's last steps.

    The first batch sets the schema.
    """
    writer, stamp_type = None, None

    def write(batch: Sequence[Series], forecasts: np.ndarray) -> None:
        nonlocal writer, stamp_type
        steps = forecasts.shape[2]
        stamps = [each[-steps:] for each in future_stamps(batch, horizon, csv)]
        stamp_type = stamp_type or stamps[0].type
        for series, each in zip(batch, stamps, strict=True):
            if each.type != stamp_type and not all(getattr(t, "tz", None) for t in (each.type, stamp_type)):
                raise UserError(
                    f"{series.item_id!r} has stamps of type {each.type} and others have {stamp_type}, "
                    "which no Parquet column holds together: write CSV instead"
                )
        ids = pa.array([as_text(series.item_id) if csv else series.item_id for series in batch], pa.string())
        table = pa.table(
            {
                "item_id": ids.take(np.repeat(np.arange(len(batch)), steps)),
                "timestamp": pa.concat_arrays(
                    [s if s.type == stamp_type else s.cast(stamp_type) for s in stamps]
                ),
            }
            | {name: forecasts[:, index].ravel() for index, name in enumerate(names)}
        )
        if writer is None:
            writer = stack.enter_context(
                (pyarrow.csv.CSVWriter if csv else pq.ParquetWriter)(file, table.schema)
            )
        writer.write_table(table)

    with ExitStack() as stack:
        yield write


def future_stamps(batch: Sequence[Series], horizon: int, text: bool) -> list[pa.Array]:
    def compute(series: Series) -> pa.Array:
        stamps = frequency.future_stamps(series, horizon)
        return pa.array(spelled(stamps, series.freq), pa.string()) if text else pa.array(stamps)

    return frequency.for_each_end(batch, compute)


def spelled(stamps: pd.Index, freq: str | None) -> list[str]:
    """ISO 8601, as precise as the frequency, so that a midnight among hours keeps its time."""
    if freq is None or not isinstance(stamps, pd.DatetimeIndex) or stamps.tz:
        return list(stamps.astype(str))
    common = np.gcd.reduce(stamps.asi8, initial=frequency.microseconds(freq))
    unit = "us" if common % frequency.SECOND else "s" if common % frequency.DAY else "D"
    return [text.replace("T", " ") for text in stamps.to_numpy().astype(f"M8[{unit}]").astype(str)]
