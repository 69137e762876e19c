"""Planning and reading each layout, beside the few lines of pyarrow or pandas that it replaces.

python -m benchmarks.reading [--points N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from corpus.readers import plan_source, read_piece


def ours(path: Path) -> int:
    return sum(len(series.values) for piece in plan_source(path).pieces for series in read_piece(piece))


def arrow_rows(path: Path) -> int:
    table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
    return sum(len(row.values.to_numpy()) for row in table["target"])


def pandas_long(path: Path) -> int:
    frame = pd.read_csv(path, parse_dates=["ds"]) if path.suffix == ".csv" else pd.read_parquet(path)
    return sum(len(rows.set_index("ds")["y"].sort_index().asfreq("h")) for _, rows in frame.groupby("id"))


def write_arrow(path: Path, values: np.ndarray, length: int) -> None:
    count = len(values) // length
    target = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * length, values)
    columns = {
        "item_id": np.arange(count).astype(str),
        "start": np.zeros(count, "M8[s]"),
        "freq": ["H"] * count,
    }
    table = pa.table(columns | {"target": target})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1000)


def write_long(path: Path, values: np.ndarray, length: int) -> None:
    row = np.arange(len(values) // length * length)
    stamps = np.datetime64("2020", "s") + (row % length).astype("m8[h]")
    frame = pd.DataFrame({"id": (row // length).astype(str), "ds": stamps, "y": values[row]})
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)


def timed(read: Callable[[Path], int], path: Path) -> tuple[int, float]:
    began = time.process_time()
    return read(path), time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=40_000_000)
    values = np.random.default_rng(0).random(parser.parse_args().points, np.float32)
    cases = [
        ("lists.arrow", 4096, 1, write_arrow, arrow_rows),
        ("lists.arrow", 64, 4, write_arrow, arrow_rows),
        ("long.parquet", 1000, 10, write_long, pandas_long),
        ("long.csv", 1000, 40, write_long, pandas_long),
    ]
    print(f"{'file':14}{'length':>7}{'points':>12}{'M/CPU-s':>9}{'time / peer':>13}")
    for name, length, share, write, peer in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path, values[: len(values) // share], length)
            (points, seconds), (expected, peer_seconds) = timed(ours, path), timed(peer, path)
            assert points == expected
            print(
                f"{name:14}{length:7}{points:12,}{points / seconds / 1e6:9.1f}{seconds / peer_seconds:13.2f}"
            )


if __name__ == "__main__":
    main()
