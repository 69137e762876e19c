"""The actor that runs Ray Train. It imports little, because a run waits for it to start."""

import pickle
import queue
import uuid
from functools import partial
from typing import Any

import ray
import ray.train

from corpus.errors import StoreUnreachable, UserError
from corpus.files.scratch import scratch_folder
from pipelines.cluster.ray_private import lean_trainer
from pipelines.terminal import cause
from pipelines.training.placement import Placement
from pipelines.training.process_group import OneMachineConfig

PEER_TIMEOUT = 600  # seconds that a rank waits for another; longer than a failing store is retried


class Supervisor:
    """Runs Ray Train's `fit`, and queues the workers' messages until the driver collects them.

    Ray ends an actor when its owner dies, so killing this one also ends Ray Train's controller and workers.
    """

    def __init__(self) -> None:
        self._messages: queue.Queue[tuple[str, Any]] = queue.Queue()

    def post(self, kind: str, content: Any) -> None:
        self._messages.put((kind, content))

    def collect(self, seconds: float) -> list[tuple[str, Any]]:
        """All that is queued, after waiting at most so long for a first message."""
        try:
            first = self._messages.get(timeout=seconds)
        except queue.Empty:
            return []
        return [first, *(self._messages.get() for _ in range(self._messages.qsize()))]

    def fit(self, pickled_work: bytes, placement: Placement, private: bool) -> None:
        workers, fewest = placement.workers, placement.min_workers
        # The training loop writes its checkpoints to the run's folder. This one is for Ray Train's own files.
        with scratch_folder("train") as bookkeeping:
            trainer = _trainer(private, str(bookkeeping))(
                partial(_call, ray.put(pickled_work), ray.get_runtime_context().current_actor),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=workers if fewest == workers else (fewest, workers),
                    use_gpu=placement.gpu,
                    resources_per_worker=placement.resources,
                    placement_strategy="PACK" if placement.gpu else "SPREAD",
                ),
                run_config=ray.train.RunConfig(
                    name=f"kairos-{uuid.uuid4().hex[:8]}",
                    storage_path=str(bookkeeping),
                    # Ray would count failures over the whole run. The driver sets limits for each outage.
                    failure_config=ray.train.FailureConfig(max_failures=-1, controller_failure_limit=-1),
                ),
            )
            try:
                trainer.fit()
            except ray.train.TrainingFailedError as error:
                self.post("fatal", UserError(f"Ray Train gave up: {cause(error)}"))


def _trainer(private: bool, folder: str) -> Any:
    if private:
        return partial(lean_trainer(), backend_config=OneMachineConfig(folder, PEER_TIMEOUT))
    from ray.train.torch import TorchConfig, TorchTrainer

    return partial(TorchTrainer, torch_config=TorchConfig(timeout_s=PEER_TIMEOUT))


def _call(pickled_work: Any, supervisor: Any) -> None:
    """What each worker runs: announce the start, do the work, and pass any error to the supervisor.

    The work is unpickled only after the announcement, so that a worker that fails to import it still
    counts as a failed start, and its error still reaches the user.
    """

    def post(kind: str, content: Any) -> None:
        ray.get(supervisor.post.remote(kind, content))

    context = ray.train.get_context()
    if context.get_world_rank() == 0:
        post("reserved", ray.util.get_current_placement_group())
        post("started", context.get_world_size())
    try:
        pickle.loads(ray.get(pickled_work))(partial(post, "report"))
    except (UserError, StoreUnreachable) as error:  # another try would end the same way
        post("fatal", error)
        raise
    except Exception as error:
        post("failed", cause(error))
        raise
    if context.get_world_rank() == 0:
        post("done", None)
