"""Choosing the number of workers, and waiting until they fit."""

from dataclasses import dataclass

import ray

from corpus.errors import UserError
from pipelines import cluster
from pipelines.training.compute import Compute

WORKER_CPUS = 0.5  # reserved for each worker; under 1, so that a machine can run more workers than cores
DEFAULT_CPU_WORKERS = 4


@dataclass(frozen=True)
class Placement:
    workers: int
    min_workers: int
    gpu: bool
    threads: int | None
    readers: int

    @property
    def resources(self) -> dict[str, float]:
        """Of each worker."""
        return {"CPU": WORKER_CPUS} | ({"GPU": 1} if self.gpu else {})


def place(compute: Compute, batch_size: int) -> Placement:
    if (compute.workers or 0) > batch_size:
        raise UserError(f"{compute.workers} workers cannot share a batch of {batch_size}: raise --batch-size")
    gpus = cluster.usable_gpus(compute.device)
    cluster.wait_for_a_node()
    cpus = int(ray.cluster_resources().get("CPU", 1))
    workers = compute.workers or min(gpus or min(cpus, DEFAULT_CPU_WORKERS), batch_size)
    fewest = compute.min_workers or workers
    if fewest > workers:
        raise UserError(f"--min-workers {fewest} is more than the {workers} workers")
    placement = Placement(workers, fewest, gpus > 0, compute.threads, compute.readers)
    cluster.wait_for_room(f"--workers {fewest}", fewest, placement.resources)
    return placement
