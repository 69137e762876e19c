"""What a build costs, on generated Arrow files in LOTSA's layout.

    python -m benchmarks.corpus.build ratio --exclude DATA/gift_eval  # CPU beside a plain copy
    python -m benchmarks.corpus.build scale --exclude DATA/gift_eval  # 200M and 2B points
    python -m benchmarks.corpus.build skewed --exclude DATA/gift_eval  # one huge series among tiny ones
    python -m benchmarks.corpus.build duplicates  # grouping the keys of 20M series

Scores, duplicates and the leak check are on. `scale` needs 15 GB in TMPDIR. Memory is read from /proc.
"""

import argparse
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorstore as ts

import synth
from corpus.build.duplicates import KEY_NAMES, Duplicates
from corpus.store.shards import array_metadata
from pipelines.building import build

LENGTH, BATCH_SERIES, FILE_BATCHES = 4096, 650, 45  # files of about 500 MB, as `datasets` writes them
FAMILIES = ("calendar", "seasonal_arima", "composite", "intermittent", "regimes")


def write_arrow(path: Path, batches: Iterable[np.ndarray]) -> None:
    fields = {"item_id": pa.string(), "start": pa.timestamp("s"), "freq": pa.string()}
    schema, first = pa.schema(fields | {"target": pa.list_(pa.float32())}), 0
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(path, schema) as writer:
        for values in batches:
            count, length = values.shape
            ids = [f"{path.stem}-{i}" for i in range(first, first + count)]
            target = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * length, values.ravel())
            writer.write(
                pa.record_batch([ids, [datetime(2020, 1, 1)] * count, ["H"] * count, target], schema)
            )
            first += count


def generate(folder: Path, points: float, first_file: int = 0) -> int:
    """Files of lifelike series, one in fifty a copy of its neighbour. Returns the points in them."""

    def batch(number: int) -> np.ndarray:
        values = synth.generate(FAMILIES[number % len(FAMILIES)], BATCH_SERIES, LENGTH, seed=number)
        values[1::50] = values[::50]
        return values

    batches = max(1, round(points / (BATCH_SERIES * LENGTH)))
    for file in range(first_file, -(-batches // FILE_BATCHES)):
        numbers = range(file * FILE_BATCHES, min((file + 1) * FILE_BATCHES, batches))
        write_arrow(folder / f"data-{file:05}.arrow", map(batch, numbers))
    return batches * BATCH_SERIES * LENGTH


def copy_to_zarr(source: Path, out: Path) -> None:
    """The floor: pyarrow reads, TensorStore writes, with the corpus's chunks and codecs."""
    for path in sorted(source.iterdir()):
        values = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()["target"].combine_chunks().values
        spec = {"driver": "zarr3", "kvstore": f"file://{out / path.stem}"}
        spec["metadata"] = array_metadata("float32", len(values))
        ts.open(spec, create=True).result().write(values.to_numpy()).result()


def ratio(scratch: Path, exclude: str, points: float) -> None:
    generate(scratch / "warm", 1)
    build(
        scratch / "warm-corpus", {"datasets": [scratch / "warm"], "exclude": [exclude]}
    )  # compiles, indexes
    points = generate(scratch / "source", points)
    stages = {
        "read + write": lambda: copy_to_zarr(scratch / "source", scratch / "out"),
        "build": lambda: build(scratch / "out", {"datasets": [scratch / "source"], "exclude": [exclude]}),
        "unchecked": lambda: build(scratch / "out", {"datasets": [scratch / "source"]}),
    }
    seconds: dict[str, list[float]] = {name: [] for name in stages}
    for _ in range(3):
        for name, stage in stages.items():
            started = time.process_time()
            stage()
            seconds[name].append(time.process_time() - started)
            shutil.rmtree(scratch / "out", ignore_errors=True)
    print(f"{points / 1e6:.0f}M points, median of 3")
    medians = {name: float(np.median(times)) for name, times in seconds.items()}
    for name, median in medians.items():
        rate, times = points / median / 1e6, median / medians["read + write"]
        print(f"{name:13} {median:6.2f} CPU-s  {rate:5.1f}M points/CPU-s  {times:.2f}x")


def family_of(pid: int) -> list[int]:
    children = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += [int(child) for child in (task / "children").read_text().split()]
    return [pid, *(one for child in children for one in family_of(child))]


def watched_build(source: Path, out: Path, exclude: str, points: int) -> tuple[float, float, int]:
    """Run the command on Ray, watching each of its processes. Returns seconds, CPU-seconds and bytes."""
    command = [sys.executable, "-m", "pipelines", "build", source, "--out", out, "--exclude", exclude]
    started, cpu, peak = time.monotonic(), {}, {}
    with subprocess.Popen(command) as driver:
        while driver.poll() is None:
            for pid in family_of(driver.pid):
                with suppress(OSError, TypeError):  # it has just ended
                    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
                    cpu[pid] = sum(map(int, ticks)) / 100
                    own = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
                    peak[pid] = max(peak.get(pid, 0), int(own[1]) * 1024)
            time.sleep(0.1)
    if driver.returncode:
        sys.exit("the build failed")
    seconds, size = time.monotonic() - started, sum(p.stat().st_size for p in out.rglob("*") if p.is_file())
    print(f"{points / 1e6:,.0f}M points: {seconds:.0f} s, {sum(cpu.values()):.0f} CPU-s, {size / 1e9:.2f} GB")
    print(f"own memory: driver {peak.pop(driver.pid) / 1e9:.2f} GB, others {max(peak.values()) / 1e9:.2f} GB")
    shutil.rmtree(out)
    return seconds, sum(cpu.values()), size


def scale(scratch: Path, exclude: str, points: float) -> None:
    source = scratch / "source"
    watched_build(source, scratch / "out", exclude, generate(source, 1))  # compiles; also the fixed cost
    few = generate(source, points)
    small = watched_build(source, scratch / "out", exclude, few)
    many = generate(source, 10 * few, first_file=len(list(source.iterdir())) - 1)
    seconds, cpu, size = watched_build(source, scratch / "out", exclude, many)
    print(f"{many / few:.1f}x the points: {seconds / small[0]:.1f}x the time, {cpu / small[1]:.1f}x the CPU")
    each = (cpu - small[1]) / (many - few)  # without the cost of starting
    print(f"300B points: {each * 300e9 / 3600:.1f} core-hours, {size / many * 0.3:.2f} TB")


def skewed(scratch: Path, exclude: str, _: float) -> None:
    walk = np.random.default_rng(0).standard_normal((1, 50_000_000), np.float32).cumsum(axis=1)
    tiny = synth.generate("growth", 100_000, 30, seed=0)
    write_arrow(scratch / "source/data.arrow", [tiny[:50_000], walk, tiny[50_000:]])
    watched_build(scratch / "source", scratch / "out", exclude, walk.size + tiny.size)


def duplicates(scratch: Path, pieces: int = 10_000, size: int = 2000) -> None:
    """One series in twenty copies a series of the piece before."""
    random, rows, earlier = np.random.default_rng(0), np.arange(size), None
    grouping, started = Duplicates(scratch), time.process_time()
    for piece in range(pieces):
        keys = random.integers(0, 2**63, (len(KEY_NAMES), size), np.uint64)
        if earlier is not None:
            keys[:, ::20] = earlier[:, 1::20]
        ids, earlier = pa.array(rows + piece * size).cast(pa.string()), keys
        names = {"series_id": ids, "name": ids, "leak": pa.nulls(size, pa.string())}
        grouping.add(piece, pa.table({"rank": rows} | dict(zip(KEY_NAMES, keys, strict=True)) | names))
    grouping.resolve()
    found = sum(len(verdicts or ()) for verdicts in grouping.verdicts(pieces))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{pieces * size:,} series: {found:,} of {(pieces - 1) * size // 20:,} planted copies found")
    print(f"{time.process_time() - started:.0f} CPU-s, peak memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    builds = {"ratio": ratio, "scale": scale, "skewed": skewed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=[*builds, "duplicates"])
    parser.add_argument("--exclude", help="benchmark data to check against")
    parser.add_argument("--points", type=float, default=200e6, help="`scale` also builds ten times as many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.mode == "duplicates":
            duplicates(Path(folder))
        elif arguments.exclude:
            builds[arguments.mode](Path(folder), arguments.exclude, arguments.points)
        else:
            parser.error("give --exclude")
