"""Running a job on Ray Train workers, which Ray restarts from the last checkpoint when one dies."""

import queue
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kairos.training.metrics_log import Row
from pipelines import cluster
from pipelines.errors import PipelineError
from pipelines.terminal import cause
from pipelines.training.placement import WORKER_CPUS, Placement
from pipelines.training.process_group import OneMachineConfig
from pipelines.training.ray_stream import ray_batches
from pipelines.training.stream import Stream
from pipelines.training.worker import Job, open_unchanged, work

PEER_TIMEOUT = 600  # seconds that a rank waits for another; longer than the patience with a store
FRUITLESS_STARTS = 5  # in a row without a new checkpoint; then the run is given up


def train_on_ray(job: Job, placement: Placement, report: Callable[[Row | str], None]) -> None:
    """Train, passing on what the first rank reports. However this ends, the workers end with it."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    supervisor = (
        ray.remote(Supervisor).options(num_cpus=0, max_concurrency=4, scheduling_strategy=here).remote()
    )
    try:
        fitting = supervisor.fit.remote(job, placement, cluster.is_private(), supervisor)
        starts, last_failure, first_start = 0, "a worker died", True
        while True:
            finished = ray.wait([fitting], timeout=0)[0]
            for kind, content in ray.get(supervisor.collect.remote(0 if finished else 1)):
                if kind == "fatal":
                    raise content
                if kind == "failed":
                    last_failure = content
                elif kind == "started":
                    if (starts := starts + 1) > FRUITLESS_STARTS:
                        raise PipelineError(
                            f"training failed {FRUITLESS_STARTS} times in a row: {last_failure}; "
                            f"Ray's logs are in {cluster.log_folder()}"
                        )
                    if not first_start:
                        report(f"a worker was lost; Ray Train has started {content} anew")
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


class Supervisor:
    """Owns Ray Train's controller, so that killing it stops everything, and holds the workers' messages."""

    def __init__(self) -> None:
        self._messages: queue.Queue[tuple[str, Any]] = queue.Queue()

    def post(self, kind: str, content: Any) -> None:
        self._messages.put((kind, content))

    def collect(self, seconds: float) -> list[tuple[str, Any]]:
        time.sleep(seconds)
        return [self._messages.get() for _ in range(self._messages.qsize())]

    def fit(self, job: Job, placement: Placement, private: bool, handle: Any) -> None:
        workers, fewest = placement.workers, placement.min_workers
        # Checkpoints are the loop's own, in the run. Ray Train keeps only its bookkeeping here.
        with tempfile.TemporaryDirectory() as bookkeeping:
            trainer = TorchTrainer(
                partial(_train_worker, ray.put(job), placement.threads, handle),
                torch_config=OneMachineConfig(timeout_s=PEER_TIMEOUT, folder=bookkeeping)
                if private
                else TorchConfig(timeout_s=PEER_TIMEOUT),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=workers if fewest == workers else (fewest, workers),
                    use_gpu=placement.gpu,
                    resources_per_worker={"CPU": WORKER_CPUS, "GPU": int(placement.gpu)},
                    placement_strategy="PACK" if placement.gpu else "SPREAD",
                ),
                run_config=ray.train.RunConfig(
                    name=f"kairos-{uuid.uuid4().hex[:8]}",
                    storage_path=bookkeeping,
                    failure_config=ray.train.FailureConfig(max_failures=-1, controller_failure_limit=10),
                ),
            )
            try:
                trainer.fit()
            except ray.train.TrainingFailedError as error:
                self.post("fatal", PipelineError(f"Ray Train gave up: {cause(error)}"))


def _train_worker(shipped_job: Any, threads: int | None, supervisor: Any) -> None:
    def post(kind: str, content: Any) -> None:
        ray.get(supervisor.post.remote(kind, content))

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    if rank == 0:
        post("started", f"{ranks} worker{'s' * (ranks > 1)}")
    try:
        job: Job = ray.get(shipped_job)
        node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
        share = int(node["Resources"].get("CPU", 1)) // context.get_local_world_size()
        torch.set_num_threads(threads or max(1, share))
        corpus = open_unchanged(job.corpus, job.fingerprint)
        stream = Stream(corpus, job.recipe)
        batches_from = partial(ray_batches, job, stream, stream.slots(rank, ranks))
        work(job, corpus, batches_from, get_device(), partial(post, "report"), rank, ranks)
    except ValueError as error:  # bad data or settings, or a full disk: another try would end the same way
        post("fatal", PipelineError(cause(error)))
        raise
    except Exception as error:
        post("failed", cause(error))
        raise
