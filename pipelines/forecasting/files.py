"""Forecasts as CSV or Parquet. Workers encode a batch each, and one writer joins them."""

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

KEYS = ["item_id", "timestamp"]


def encoded_rows(
    batch: Sequence[Series], forecasts: np.ndarray, horizon: int, names: Sequence[str], csv: bool
) -> bytes:
    """Forecasts [n, names, steps], of the horizon's last steps, as headless CSV or an Arrow stream."""
    steps, stamps = forecasts.shape[2], future_stamps(batch, horizon, csv)
    stamps = [
        _as_type(each[-steps:] if steps < horizon else each, stamps[0].type, series.item_id)
        for series, each in zip(batch, stamps, strict=True)
    ]
    ids = pa.array([as_text(series.item_id) if csv else series.item_id for series in batch], pa.string())
    keys = [ids.take(np.repeat(np.arange(len(batch)), steps)), pa.concat_arrays(stamps)]
    table = pa.table([*keys, *(column.ravel() for column in forecasts.swapaxes(0, 1))], [*KEYS, *names])
    sink = pa.BufferOutputStream()
    if csv:
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    else:
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
    return sink.getvalue().to_pybytes()


@contextmanager
def forecast_writer(file: BinaryIO, csv: bool, names: Sequence[str]) -> Iterator[Callable[[bytes], object]]:
    """A function that appends encoded rows. In Parquet, the first set the schema."""
    if csv:
        file.write((",".join(f'"{name}"' for name in (*KEYS, *names)) + "\n").encode())
        yield file.write
        return
    writer = None

    def write(rows: bytes) -> None:
        nonlocal writer
        table = pa.ipc.open_stream(rows).read_all()
        writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema, use_dictionary=KEYS))
        stamps = _as_type(table["timestamp"], writer.schema.types[1], table["item_id"][0].as_py())
        writer.write_table(table.set_column(1, "timestamp", stamps))

    with ExitStack() as stack:
        yield write


def _as_type(stamps: pa.Array, kind: pa.DataType, item_id: str) -> pa.Array:
    if stamps.type == kind:
        return stamps
    if not all(getattr(each, "tz", None) for each in (stamps.type, kind)):
        raise UserError(
            f"{item_id!r} has stamps of type {stamps.type} and others have {kind}, "
            "which no Parquet column holds together: write CSV instead"
        )
    return stamps.cast(kind)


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
