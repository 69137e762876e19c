"""Windows of 2,176 points a second: our stream beside zarr-python and `datasets`, then inside Ray Train.

python -m benchmarks.training.loader CORPUS  # needs `datasets`; starts a private Ray instance
python -m benchmarks.training.loader BIG --no-peers --readers 1 2 4  # BIG from benchmarks.corpus.large_corpus
"""

import argparse
import hashlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import zarr

from corpus import Corpus
from corpus.store.catalog import read_catalog
from pipelines import cluster
from pipelines.training.job import TrainingJob
from pipelines.training.pretrain import make_job
from pipelines.training.stream import Stream
from synth.augment import AugmentSettings

WINDOW, BATCH, LATENCY_MS = 2176, 512, 20
WARM_UP, STEPS = 64, 320
RECIPE = {
    "model": {"preset": "mini"},
    "stream": {"shapes": [[2048, 128]]},
    "train": {"steps": WARM_UP + STEPS},
}


def rate(read: Callable[[], int]) -> float:
    read()
    started = time.process_time()
    return read() / (time.process_time() - started)


def peers(corpus: Corpus) -> dict[str, float]:
    """Each reads windows at random from the series that are long enough."""
    import datasets

    places, values, random = [], [], np.random.default_rng(0)
    for part in corpus.manifest.parts:
        array = zarr.open_array(f"{corpus.path}/parts/{part.id}", mode="r")
        whole = corpus.store.read([(part, 0, part.points)])[0].astype(np.float32)
        for row in read_catalog(corpus.folder, part, ["offset", "length"]).to_pylist():
            if row["length"] >= WINDOW:
                places.append((array, row["offset"]))
                values.append(whole[row["offset"] : row["offset"] + row["length"]])

    def windows(read: Callable[[int, int], Any], count: int) -> int:
        for row in random.integers(len(values), size=count).tolist():
            assert len(np.array(read(row, int(random.integers(len(values[row]) - WINDOW + 1))))) == WINDOW
        return count

    with tempfile.TemporaryDirectory() as folder:
        datasets.disable_progress_bars()
        datasets.Dataset(pa.table({"target": pa.array(values)}), fingerprint="0").save_to_disk(folder)
        rows = datasets.load_from_disk(folder).with_format("numpy")
        column = rows.data.column("target")
        readers = {
            "zarr-python": (lambda i, t: places[i][0][places[i][1] + t : places[i][1] + t + WINDOW], 500),
            "datasets, numpy rows": (lambda i, t: rows[i]["target"][t : t + WINDOW], 4000),
            "datasets, zero-copy": (lambda i, t: column[i].values.slice(t, WINDOW).to_numpy(), 20_000),
        }
        return {name: rate(partial(windows, *reader)) for name, reader in readers.items()}


def ours(corpus: Corpus, job: TrainingJob, augment: AugmentSettings) -> float:
    stream = Stream(corpus, job.recipe.model_copy(update={"augment": augment}))
    return rate(lambda: sum(BATCH * len(stream.round(number, range(BATCH))) for number in range(2)))


def drain(job: TrainingJob, readers: int, driver: int, results: Any) -> None:
    """A Train worker that only takes its batches. CPU time is that of every Ray process."""
    from pipelines.training.ray_stream import ray_batches

    def clocks() -> np.ndarray:
        processes = [
            p
            for p in psutil.Process(driver).children(True)
            if "benchmarks.training.slow_store" not in p.cmdline()
        ]
        return np.array([time.perf_counter(), sum(sum(process.cpu_times()[:4]) for process in processes)])

    # Timed from the second pipeline's first request, so that nothing read ahead counts as free.
    stream = Stream(Corpus.open(job.corpus), job.recipe)
    warm_up = job.recipe.model_copy(update={"train": job.recipe.train.model_copy(update={"steps": WARM_UP})})
    first = list(ray_batches(Stream(stream.corpus, warm_up), range(BATCH), 0))
    before = clocks()
    windows = sum(
        len(batch.history) for batch in islice(ray_batches(stream, range(BATCH), WARM_UP, readers), STEPS)
    )
    seconds, cpu = clocks() - before
    results.put((windows / seconds, windows / cpu, hashlib.sha256(first[-1].history).hexdigest()))


def in_train_worker(job: TrainingJob, readers: int) -> tuple[float, float, str]:
    from ray.train import RunConfig, ScalingConfig
    from ray.util.queue import Queue

    from pipelines.cluster.ray_private import lean_trainer
    from pipelines.training.placement import WORKER_CPUS
    from pipelines.training.process_group import OneMachineConfig

    results = Queue(actor_options={"num_cpus": 0})
    with tempfile.TemporaryDirectory() as folder:
        lean_trainer()(
            partial(drain, job, readers, os.getpid(), results),
            backend_config=OneMachineConfig(folder, 60),
            scaling_config=ScalingConfig(resources_per_worker={"CPU": WORKER_CPUS}),
            run_config=RunConfig(storage_path=folder),
        ).fit()
    return results.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--no-peers", action="store_true", help="they load the whole corpus into memory")
    parser.add_argument("--readers", type=int, nargs="+", default=[1], help="for the runs from S3")
    parser.add_argument("--windows-per-visit", type=int, help="the recipe's setting of that name")
    args = parser.parse_args()
    corpus = Corpus.open(args.corpus)
    job = make_job(corpus, "unused", RECIPE, {"stream": {"windows_per_visit": args.windows_per_visit}})
    rates = {} if args.no_peers else peers(corpus)
    plain, augmented = (ours(corpus, job, augment) for augment in (AugmentSettings.none(), AugmentSettings()))
    for name, value in (rates | {"ours": plain, "ours, augmented": augmented}).items():
        print(f"{name:28}{value:8,.0f} windows a CPU-second; ours is {plain / value:.2f}x", flush=True)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.pop("AWS_ENDPOINT_URL_S3", None)
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_REGION="eu-west-1")
    os.environ.update(
        AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none", AWS_EC2_METADATA_DISABLED="true"
    )
    server = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.training.slow_store", corpus.path, str(port), str(LATENCY_MS)]
    )
    try:
        with cluster.connect():
            runs, remote = {"local": in_train_worker(job, 1)}, replace(job, corpus="s3://bucket/corpus")
            for readers in args.readers:
                runs[f"S3 +{LATENCY_MS} ms, {readers} reader(s)"] = in_train_worker(remote, readers)
        requests = int(urllib.request.urlopen(f"http://127.0.0.1:{port}/requests").read())
    finally:
        server.kill()
    for name, (per_second, per_cpu, _) in runs.items():
        print(f"{'Train worker, ' + name:40}{per_cpu:8,.0f} windows a CPU-second, {per_second:,.0f} a second")
    print(f"{requests / (len(args.readers) * BATCH * (WARM_UP + STEPS)):.3f} requests a window on S3")
    print(f"the same batch as from local disk: {len({run[2] for run in runs.values()}) == 1}")


if __name__ == "__main__":
    main()
