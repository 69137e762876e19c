"""Real runs on a private Ray instance: start-up, two workers beside one, and a very large corpus.

python -m benchmarks.training.speed CORPUS [--large LARGE]      # LARGE from benchmarks.corpus.large_corpus
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress

import psutil

from corpus import Corpus
from kairos.training.metrics_log import Row
from pipelines import cluster
from pipelines.training.compute import Compute
from pipelines.training.pretrain import make_job

WARM_UP, TIMED = 196, 504  # steps; the readers fill their buffers in the warm-up, and then keep pace
KINDS = {"RayTrainWorker": "Train worker", "MapWorker": "reader"}


class Enough(Exception):
    pass


def observe(
    path: str, workers: int, batch_size: int, steps: int, log_every: int
) -> tuple[list[Row], float, dict[str, int]]:
    """The first steps of a 300,000-step nano run: metrics, when the workers started, and peak memory."""
    from pipelines.training.placement import place
    from pipelines.training.ray_train import train_on_ray

    rows: list[Row] = []
    started, memory = time.time(), dict[str, int]()

    def report(row: Row | str) -> None:
        nonlocal started
        assert isinstance(row, dict), row
        row["cpu"] = Counter[str]()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                name = " ".join(process.cmdline())
                kind = next((kind for title, kind in KINDS.items() if title in name), "other Ray process")
                row["cpu"][kind] += sum(process.cpu_times()[:2])
                memory[kind] = max(memory.get(kind, 0), process.memory_info().rss)
                started = process.create_time() if kind == "Train worker" else started
        rows.append(row)
        if row["step"] >= steps:
            raise Enough

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as run, suppress(Enough):
        job = make_job(
            Corpus.open(path),
            run,
            {"train": {"steps": 300_000, "batch_size": batch_size, "log_every": log_every}},
        )
        train_on_ray(
            job, place(Compute(workers, device="cpu", threads=1), job.recipe.train.batch_size), report
        )
    return rows, started, memory


def start_up(corpus: str) -> None:
    """The whole command for one step, with and without Ray. A first run fills numba's cache."""
    seconds = []
    for options in (["--no-ray"], ["--no-ray"], []):
        with tempfile.TemporaryDirectory() as run:
            started, command = time.perf_counter(), [sys.executable, "-m", "pipelines", "pretrain", corpus]
            subprocess.run(
                [*command, "--out", run, "--steps", "1", *options], check=True, capture_output=True
            )
            seconds.append(time.perf_counter() - started)
    print(f"one step: {seconds[2]:.1f} s on Ray, {seconds[1]:.1f} s without: {seconds[2] / seconds[1]:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--large")
    args = parser.parse_args()
    start_up(args.corpus)
    with cluster.connect():
        rates = []
        for workers, batch in ((1, 128), (2, 256), (2, 128)):
            rows = [
                r for r in observe(args.corpus, workers, batch, WARM_UP + TIMED, 28)[0] if r["step"] > WARM_UP
            ]
            seconds = sum(row["seconds"] for row in rows)
            rates.append(batch * TIMED / seconds)
            waiting = sum(row["data_wait_share"] * row["seconds"] for row in rows) / seconds
            print(
                f"{workers} one-thread worker(s), batch {batch}: {rates[-1]:.0f} windows/s, "
                f"{rates[-1] / rates[0]:.2f}x one; {waiting:.1%} of the time waiting for data"
            )
            spent, steps = rows[-1]["cpu"] - rows[0]["cpu"], rows[-1]["step"] - rows[0]["step"]
            shares = ", ".join(f"{kind} {1000 * cpu / steps:.0f}" for kind, cpu in spent.items())
            print(f"    a step takes {1000 * seconds / TIMED:.0f} ms; ms of CPU in it: {shares}")
        if args.large:
            rows, started, memory = observe(args.large, 2, 128, 40, 1)
            print(f"large corpus: first step done {rows[0]['time'] - started:.1f} s after the workers' start")
            print("; ".join(f"largest {kind} {size / 1e9:.2f} GB" for kind, size in memory.items()))


if __name__ == "__main__":
    main()
