"""Running a job on Ray Train workers, which Ray restarts from the last checkpoint when one dies."""

import pickle
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import ray
import ray.train
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from corpus.errors import UserError
from corpus.files.folder import Claim
from kairos.training.metrics_log import Row
from pipelines import cluster
from pipelines.cluster.ray_private import is_placed, start_coordinator
from pipelines.cluster.room import WAIT_FOR_NODES, WAIT_FOR_ROOM
from pipelines.terminal import duration
from pipelines.training.job import TrainingJob
from pipelines.training.placement import Placement
from pipelines.training.ray_stream import ray_batches
from pipelines.training.run_folder import as_recorded
from pipelines.training.stream import Stream, open_unchanged
from pipelines.training.supervisor import Supervisor
from pipelines.training.worker import work

FRUITLESS_STARTS = 5  # the run fails after this many starts in a row that write no new checkpoint


class Watch:
    """Follows the workers' starts and stops. Its limits hold for each outage, however long the run."""

    def __init__(self, placement: Placement, report: Callable[[Row | str], None]) -> None:
        self.placement, self.report = placement, report
        self.reservation: Any = None  # the workers' placement group
        self.starts, self.last_failure = 0, "a worker died"
        self._seen, self._first_start, self._told = time.monotonic(), True, False

    def started(self, workers: int) -> None:
        if (starts := self.starts + 1) > FRUITLESS_STARTS:
            raise UserError(
                f"training failed {FRUITLESS_STARTS} times in a row: {self.last_failure}; "
                f"Ray's logs are in {cluster.log_folder()}"
            )
        if not self._first_start:
            self.report(f"the workers changed: Ray Train has started {workers} anew")
        self.starts, self._first_start = starts, False

    def check(self) -> None:
        if self.reservation and is_placed(self.reservation):
            self._seen, self._told = time.monotonic(), False
        waited, fewest = time.monotonic() - self._seen, self.placement.min_workers
        if waited > WAIT_FOR_NODES:
            raise UserError(
                f"{fewest} workers could not be started for {duration(WAIT_FOR_NODES)}: run the same command "
                f"when the nodes are back, or with fewer --workers; Ray's logs are in {cluster.log_folder()}"
            )
        if waited > WAIT_FOR_ROOM and not (self._told or self._first_start):
            self._told = True
            self.report(f"waiting up to {duration(WAIT_FOR_NODES)} for {fewest} workers to start")


def train_on_ray(
    job: TrainingJob, placement: Placement, report: Callable[[Row | str], None], claim: Claim | None = None
) -> None:
    """Train, and pass rank 0's metrics and messages to `report`. The workers are always ended on exit."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    supervisor = (
        ray.remote(Supervisor).options(num_cpus=0, max_concurrency=4, scheduling_strategy=here).remote()
    )
    watch, private = Watch(placement, report), cluster.is_private()
    try:
        pickled_work = pickle.dumps(partial(_train_worker, job, placement, claim))
        fitting = supervisor.fit.remote(pickled_work, placement, private)
        start_coordinator()
        while True:
            finished = ray.wait([fitting], timeout=0)[0]
            for kind, content in ray.get(supervisor.collect.remote(0 if finished else 1)):
                if kind == "fatal":
                    raise content
                if kind == "done" and private:  # a cluster's dashboard should see Ray Train finish
                    return
                if kind == "reserved":
                    watch.reservation = content
                elif kind == "failed":
                    watch.last_failure = content
                elif kind == "started":
                    watch.started(content)
                elif kind == "report":
                    step = content["step"] if isinstance(content, dict) else 0
                    if step and step % job.recipe.train.checkpoint_every == 0:
                        watch.starts = 0
                    report(content)
            if finished:
                ray.get(fitting)
                return
            watch.check()
    finally:
        ray.kill(supervisor)
        if watch.reservation:  # it would keep its resources after the controller dies
            ray.util.remove_placement_group(watch.reservation)


def _train_worker(
    job: TrainingJob, placement: Placement, claim: Claim | None, report: Callable[[Row | str], None]
) -> None:
    context, here = ray.train.get_context(), ray.get_runtime_context().get_node_id()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    cpus = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    torch.set_num_threads(placement.threads or max(1, int(cpus) // context.get_local_world_size()))
    device = torch.device("cpu")
    if placement.gpu:
        from ray.train.torch import get_device

        torch.cuda.set_device(device := get_device())
    if claim:
        claim.check()  # every rank reads the checkpoint, and one that saw none would start from step 0
    job = as_recorded(job)
    corpus = open_unchanged(job.corpus, job.fingerprint)
    stream = Stream(corpus, job.recipe, selection=job.selection)
    batches = partial(ray_batches, stream, stream.slots(rank, ranks), readers=placement.readers)
    with claim.enforced() if claim else nullcontext():
        work(job, corpus, batches, device, report, rank, ranks)
