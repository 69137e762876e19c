"""Running a job on Ray Train workers, which Ray restarts from the last checkpoint when one dies."""

import pickle
from collections.abc import Callable
from functools import partial

import ray
import ray.train
import torch
from ray.train.torch import get_device
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from corpus.errors import UserError
from kairos.training.metrics_log import Row
from pipelines import cluster
from pipelines.training.placement import Placement
from pipelines.training.ray_stream import ray_batches
from pipelines.training.stream import Stream, open_unchanged
from pipelines.training.supervisor import Supervisor
from pipelines.training.worker import TrainingJob, work

FRUITLESS_STARTS = 5  # the run fails after this many starts in a row that write no new checkpoint


def train_on_ray(job: TrainingJob, placement: Placement, report: Callable[[Row | str], None]) -> None:
    """Train, and pass rank 0's metrics and messages to `report`. The workers are always ended on exit."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    supervisor = (
        ray.remote(Supervisor).options(num_cpus=0, max_concurrency=4, scheduling_strategy=here).remote()
    )
    reservation = None
    try:
        pickled_work = pickle.dumps(partial(_train_worker, job, placement.threads))
        fitting = supervisor.fit.remote(pickled_work, placement, cluster.is_private())
        starts, last_failure, first_start = 0, "a worker died", True
        while True:
            finished = ray.wait([fitting], timeout=0)[0]
            for kind, content in ray.get(supervisor.collect.remote(0 if finished else 1)):
                if kind == "fatal":
                    raise content
                if kind == "reserved":
                    reservation = content
                elif kind == "failed":
                    last_failure = content
                elif kind == "started":
                    if (starts := starts + 1) > FRUITLESS_STARTS:
                        raise UserError(
                            f"training failed {FRUITLESS_STARTS} times in a row: {last_failure}; "
                            f"Ray's logs are in {cluster.log_folder()}"
                        )
                    if not first_start:
                        report(f"the workers changed: Ray Train has started {content} anew")
                    first_start = False
                else:
                    if isinstance(content, dict) and content["step"] % job.recipe.train.checkpoint_every == 0:
                        starts = 0
                    report(content)
            if finished:
                ray.get(fitting)
                return
    finally:
        ray.kill(supervisor)
        if reservation:  # the workers' placement group would keep its resources after the controller dies
            ray.util.remove_placement_group(reservation)


def _train_worker(job: TrainingJob, threads: int | None, report: Callable[[Row | str], None]) -> None:
    context, here = ray.train.get_context(), ray.get_runtime_context().get_node_id()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    cpus = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    torch.set_num_threads(threads or max(1, int(cpus) // context.get_local_world_size()))
    corpus = open_unchanged(job.corpus, job.fingerprint)
    stream = Stream(corpus, job.recipe, selection=job.selection)
    work(
        job,
        corpus,
        partial(ray_batches, stream, stream.slots(rank, ranks)),
        get_device(),
        report,
        rank,
        ranks,
    )
