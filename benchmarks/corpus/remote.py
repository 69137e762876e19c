"""What reading from the Hub costs in bytes and requests, against a loopback server with the Hub's API limit.

python -m benchmarks.corpus.remote      # writes 800 MB in TMPDIR
"""

import tempfile
import time
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.corpus.hub_server import SOURCE, Hub, serving
from corpus.readers import plan_source, read_piece
from pipelines.building import plan

LATENCY, DATASETS = 0.02, 240  # LOTSA and the Chronos datasets have about so many folders together


def table(rows: int, length: int) -> pa.Table:
    values = np.random.default_rng(0).random(rows * length, np.float32)
    target = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * length, values)
    return pa.table({"item_id": [f"s{n}" for n in range(rows)], "target": target})


def write_arrow(path: Path, rows: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(path, rows.schema) as writer:
        writer.write_table(rows)


def transfer(hub: Hub, name: str) -> None:
    hub.counts.clear()
    size, pieces = (hub.folder / name).stat().st_size, plan_source(f"{SOURCE}/{name}").pieces
    planning = hub.counts.copy()
    for piece in pieces:
        list(read_piece(piece))
    print(
        f"{name:22}{size / 1e6:4.0f} MB in {len(pieces)} pieces: "
        f"{hub.counts['bytes'] / size:.2f}x transferred, {planning['bytes'] / 1e6:.2f} MB of it to plan; "
        f"tasks made {hub.counts['api'] - planning['api']} API calls"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, serving(Hub(folder := Path(temporary), LATENCY)) as hub:
        huggingface_hub.constants.ENDPOINT, huggingface_hub.constants.HF_HUB_OFFLINE = hub.endpoint, False
        large = table(1000, 66_750)
        write_arrow(folder / "large/one-batch.arrow", large)
        pq.write_table(large, folder / "large/groups.parquet", row_group_size=100, use_dictionary=False)
        pq.write_table(large, folder / "large/one-group.parquet", use_dictionary=False)
        rows = np.random.default_rng(0).random((100_000, 10))
        np.savetxt(folder / "large/table.csv", rows, "%.4f", ",", header=",".join("abcdefghij"), comments="")
        for number in range(DATASETS):
            write_arrow(folder / f"collection/{number}/data.arrow", table(10, 1000))
        for file in sorted((folder / "large").iterdir()):
            transfer(hub, f"large/{file.name}")

        hub.counts.clear()
        started = time.perf_counter()
        plan(f"{temporary}/out", {"datasets": [{"source": f"{SOURCE}/collection", "collection": True}]})
        seconds, requests = time.perf_counter() - started, hub.counts.total() - hub.counts["bytes"]
        print(
            f"a collection of {DATASETS} datasets: planned with {hub.counts['api']} API calls "
            f"({hub.counts['refused']} refused) and {hub.counts['downloads']} downloads, in {seconds:.0f} s; "
            f"its requests' latencies add up to {requests * LATENCY:.0f} s"
        )


if __name__ == "__main__":
    main()
