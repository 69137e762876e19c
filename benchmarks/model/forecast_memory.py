"""Peak memory and CPU time of `kairos forecast` as the number of series grows.

python -m benchmarks.model.forecast_memory MODEL [--series 25000 100000] [--layout csv|parquet]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

GROUP = 1000


def daily_series(first: int, count: int, length: int, layout: str) -> pa.Table:
    """Weekly counts: a long table for CSV, a row per series for Parquet."""
    rates = 20 + 10 * np.sin(2 * np.pi * np.arange(length) / 7)
    values = np.random.default_rng(first).poisson(rates, (count, length)).astype(np.float32)
    ids = pa.array([f"s{number}" for number in range(first, first + count)])
    days = np.datetime64("2024-01-01") + np.arange(length)
    if layout == "csv":
        rows = ids.take(np.repeat(np.arange(count), length))
        return pa.table({"unique_id": rows, "ds": np.tile(days, count), "y": values.ravel()})
    return pa.table(
        {"item_id": ids, "start": days[:1].repeat(count), "freq": ["D"] * count, "target": list(values)}
    )


def write_source(path: Path, count: int, length: int, layout: str) -> None:
    writer_type = pyarrow.csv.CSVWriter if layout == "csv" else pq.ParquetWriter
    with writer_type(path, daily_series(0, 1, length, layout).schema) as writer:
        for first in range(0, count, GROUP):
            writer.write_table(daily_series(first, min(GROUP, count - first), length, layout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--series", type=int, nargs="+", default=[1, 25_000, 100_000])
    parser.add_argument("--length", type=int, default=365)
    parser.add_argument("--horizon", type=int, default=28)
    parser.add_argument("--layout", choices=("csv", "parquet"), default="parquet")
    args = parser.parse_args()
    print(f"{'series':>8} {'input MB':>9} {'output MB':>10} {'peak MB':>8} {'CPU-s':>7}")
    for count in args.series:
        with tempfile.TemporaryDirectory() as folder:
            source, out = Path(folder, f"in.{args.layout}"), Path(folder, f"out.{args.layout}")
            write_source(source, count, args.length, args.layout)
            options = [args.model, str(source), "--horizon", str(args.horizon), "--out", str(out)]
            child = subprocess.Popen([sys.executable, "-m", "pipelines", "forecast", *options])
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise SystemExit("the forecast failed")
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            sizes = f"{source.stat().st_size / 1e6:9.0f} {out.stat().st_size / 1e6:10.0f} {peak / 1e6:8.0f}"
            print(f"{count:8,} {sizes} {usage.ru_utime + usage.ru_stime:7.1f}", flush=True)


if __name__ == "__main__":
    main()
