"""Reading tables into series on one core, beside polars and DuckDB reading and grouping the same file.

python -m benchmarks.corpus.reading [--points N]

The peers are told the columns and the date format, and end with a numpy array for each series. They
check no stamp. `plan` is what a build and a forecast run, and also hashes the file.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from corpus.readers import plan_source, read_piece, read_series

Arrays = list[np.ndarray]
SPELLING = "%Y-%m-%d %H:%M:%S"


def series(path: Path) -> Arrays:
    return [one.values for one in read_series(path)]


def plan(path: Path) -> Arrays:
    return [one.values for piece in plan_source(path).pieces for one in read_piece(piece)]


def rows_of(lists: pa.ChunkedArray) -> Arrays:
    return [row for chunk in lists.chunks for row in np.split(chunk.values.to_numpy(), chunk.offsets[1:-1])]


def with_polars(path: Path) -> Arrays:
    if path.suffix == ".csv":
        frame = pl.read_csv(path).with_columns(pl.col("ds").str.to_datetime(SPELLING))
    else:
        frame = pl.read_parquet(path)
    if "store" not in frame.columns:
        return [column.to_numpy() for column in frame.drop("ds")]
    return rows_of(frame.group_by("store").agg(pl.col("y").sort_by("ds")).to_arrow()["y"])


def with_duckdb(path: Path) -> Arrays:
    connection = duckdb.connect(config={"threads": 1})
    table = connection.read_csv(str(path)) if path.suffix == ".csv" else connection.read_parquet(str(path))
    if "store" not in table.columns:
        return list(table.select("* EXCLUDE (ds)").fetchnumpy().values())
    return rows_of(table.aggregate("list(y ORDER BY ds) AS y", "store").to_arrow_table()["y"])


def with_pyarrow(path: Path) -> Arrays:
    return rows_of(pa.ipc.open_stream(pa.memory_map(str(path))).read_all()["target"])


def hours(numbers: np.ndarray) -> np.ndarray:
    return np.datetime64("2020", "us") + numbers.astype("m8[h]")


def save(frame: pl.DataFrame, path: Path) -> None:
    if path.suffix == ".csv":
        frame.write_csv(path, datetime_format=SPELLING)
    else:
        frame.to_pandas().to_parquet(path)


def write_long(path: Path, values: np.ndarray, by_time: bool = False) -> None:
    store, step = np.indices(values.shape).reshape(2, -1)
    frame = pl.DataFrame({"store": store, "ds": hours(step), "y": values.ravel()})
    frame = frame.with_columns(store="store_" + pl.col("store").cast(pl.String))
    save(frame.sort("ds", maintain_order=True) if by_time else frame, path)


def write_wide(path: Path, values: np.ndarray) -> None:
    columns = {f"sensor_{number}": row for number, row in enumerate(values)}
    save(pl.DataFrame({"ds": hours(np.arange(values.shape[1]))} | columns), path)


def write_lists(path: Path, values: np.ndarray) -> None:
    count, length = values.shape
    target = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * length, values.ravel())
    names, starts = np.arange(count).astype(str), np.zeros(count, "M8[s]")
    table = pa.table({"item_id": names, "start": starts, "freq": ["H"] * count, "target": target})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1000)


def seconds(read: Callable[[Path], Arrays], path: Path, points: int) -> float:
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        began = time.process_time()
        found = read(path)
        times.append(time.process_time() - began)
        assert sum(map(len, found)) == points
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=4_000_000)
    parser.add_argument("--only", default="", help="the files whose names hold this")
    args = parser.parse_args()
    pa.set_cpu_count(1)
    both, by_time = (with_polars, with_duckdb), partial(write_long, by_time=True)
    cases = [
        ("long.csv", 1000, write_long, both),
        ("long-short.csv", 100, write_long, both),
        ("long-by-time.csv", 1000, by_time, both),
        ("long.parquet", 1000, write_long, both),
        ("long-short.parquet", 100, write_long, both),
        ("long-by-time.parquet", 1000, by_time, both),
        ("wide.csv", 20_000, write_wide, both),
        ("wider.csv", 2000, write_wide, both),
        ("widest.csv", 40, write_wide, (with_polars,)),
        ("lists.arrow", 4096, write_lists, (with_pyarrow,)),
        ("lists-short.arrow", 64, write_lists, (with_pyarrow,)),
    ]
    print("file                    series  length  M points/s  series / peer  plan / peer  peer")
    for name, length, write, peers in (case for case in cases if args.only in case[0]):
        values = np.random.default_rng(0).normal(100, 20, (args.points // length, length)).round(3)
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), values)
            ours, planned = (seconds(read, path, values.size) for read in (series, plan))
            best, peer = min((seconds(read, path, values.size), read.__name__[5:]) for read in peers)
        figures = f"{values.size / ours / 1e6:12.1f}{ours / best:15.2f}{planned / best:13.2f}"
        print(f"{name:22}{len(values):8,}{length:8,}{figures}  {peer}", flush=True)


if __name__ == "__main__":
    main()
