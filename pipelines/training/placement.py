"""Choosing the number of workers, and checking that they fit before Ray Train waits for room for them."""

import time
from dataclasses import dataclass

import ray

from corpus.errors import UserError
from pipelines.training.compute import Compute

WORKER_CPUS = 0.5  # reserved for each worker; under 1, so that a machine can run more workers than cores
DEFAULT_CPU_WORKERS = 4
WAIT_FOR_RESOURCES = 30  # seconds; Ray takes a moment to free what a killed run's workers held


@dataclass(frozen=True)
class Placement:
    workers: int
    min_workers: int
    gpu: bool
    threads: int | None


def place(compute: Compute, batch_size: int) -> Placement:
    total = ray.cluster_resources()
    cpus, gpus = total.get("CPU", 0), int(total.get("GPU", 0))
    gpu = compute.device == "cuda" or (compute.device == "auto" and gpus > 0)
    workers = compute.workers or min(max(1, gpus if gpu else min(int(cpus), DEFAULT_CPU_WORKERS)), batch_size)
    fewest = compute.min_workers or workers
    if fewest > workers:
        raise UserError(f"--min-workers {fewest} is more than the {workers} workers")
    if workers > batch_size:
        raise UserError(f"{workers} workers cannot share a batch of {batch_size}: raise --batch-size")

    needs = {"CPU": fewest * WORKER_CPUS, "GPU": fewest * gpu}
    deadline = time.monotonic() + WAIT_FOR_RESOURCES
    for name, need in needs.items():
        if need > total.get(name, 0):
            raise UserError(
                f"--workers {fewest} needs {need:g} {name}s, and Ray has {total.get(name, 0):g} in all"
            )
        while need > (free := ray.available_resources().get(name, 0)):
            if time.monotonic() > deadline:
                raise UserError(f"--workers {fewest} needs {need:g} {name}s, and other jobs leave {free:g}")
            time.sleep(0.5)
    return Placement(workers, fewest, gpu, compute.threads)
