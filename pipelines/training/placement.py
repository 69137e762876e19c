"""Choosing the number of workers, and waiting until they fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray

from corpus.errors import UserError
from pipelines import cluster
from pipelines.training.compute import Compute

if TYPE_CHECKING:  # the supervisor imports this file, and must not wait for torch
    from pipelines.training.dial import Rate
    from pipelines.training.job import TrainingJob

WORKER_CPUS = 0.5  # reserved for each worker; under 1, so that a machine can run more workers than cores
DEFAULT_CPU_WORKERS = 4
MOST_READERS = 8  # of a GPU, by default: each takes a core and about a gigabyte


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


def place(compute: Compute, batch_size: int | None) -> Placement:
    """Without a batch size, the batch will be chosen to suit the workers."""
    batch_size = batch_size or 2**16
    if (compute.workers or 0) > batch_size:
        raise UserError(f"{compute.workers} workers cannot share a batch of {batch_size}: raise --batch-size")
    gpus = cluster.usable_gpus(compute.device)
    cluster.wait_for_a_node()
    cpus = int(ray.cluster_resources().get("CPU", 1))
    workers = compute.workers or min(gpus or min(cpus, DEFAULT_CPU_WORKERS), batch_size)
    fewest = compute.min_workers or workers
    if fewest > workers:
        raise UserError(f"--min-workers {fewest} is more than the {workers} workers")
    readers = compute.readers or (min(max(cpus // gpus - 1, 1), MOST_READERS) if gpus else 1)
    placement = Placement(workers, fewest, gpus > 0, compute.threads, readers)
    cluster.wait_for_room(f"--workers {fewest}", fewest, placement.resources)
    return placement


def plan_on_a_worker(placement: Placement, job: "TrainingJob") -> "tuple[TrainingJob, Rate | None]":
    """A cluster's head may have another processor than its workers, and no GPU."""
    from pipelines.training import dial

    threads = placement.threads or max(int(ray.cluster_resources().get("CPU", 1)) // placement.workers, 1)
    machine = dial.Machine(
        placement.workers, "cuda" if placement.gpu else "cpu", threads, readers=placement.readers
    )
    if cluster.is_private() and not placement.gpu:
        return dial.planned(job, machine)
    task = ray.remote(num_cpus=WORKER_CPUS, num_gpus=int(placement.gpu), max_calls=1)(dial.planned)
    try:
        return ray.get(task.remote(job, machine))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
