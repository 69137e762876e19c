"""Running a function over items as a Ray Data job."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from pipelines.cluster.room import wait_for_a_node

Argument = TypeVar("Argument")
Returned = TypeVar("Returned")

TASKS_PER_DATASET = 1000  # Ray Data's planning time grows faster than the number of blocks


def map_tasks(
    function: Callable[[Argument], Returned],
    items: Iterable[Argument],
    workers: int | None = None,
    gpus: float = 0,
) -> Iterator[Returned]:
    """`function` of each item as a Ray Data job, in order of completion. The function is shipped once.

    Each task holds `gpus` of a GPU, and sees only that one. Such tasks run on actors, since Ray would start
    a process for each of them, and so load the model anew.
    """
    import ray
    from ray import cloudpickle

    wait_for_a_node()
    shipped = ray.put(function)
    remaining, compute = iter(items), ray.data.TaskPoolStrategy(size=workers)
    if gpus:
        compute = ray.data.ActorPoolStrategy(min_size=1, max_size=workers, max_tasks_in_flight_per_actor=1)
    while chunk := [{"item": cloudpickle.dumps(item)} for item in islice(remaining, TASKS_PER_DATASET)]:
        outcomes = ray.data.from_items(chunk, override_num_blocks=len(chunk)).map_batches(
            _BlockRunner if gpus else _run_block,
            fn_args=[[shipped]],
            batch_size=1 if gpus else None,  # a block has one item, and Ray asks for a size with GPUs
            batch_format="pyarrow",
            compute=compute,
            num_cpus=1,
            num_gpus=gpus,
        )
        for block in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for outcome in block["outcome"].to_pylist():
                result, error = pickle.loads(outcome)
                if error is not None:
                    raise error
                yield result


@lru_cache(maxsize=1)
def _fetch(reference: Any) -> Any:
    import ray

    return ray.get(reference)


def _run_block(block: Any, shipped: list[Any]) -> Any:
    """Errors travel as values: Ray Data would wrap them and print their tracebacks."""
    import pyarrow as pa
    from ray import cloudpickle

    outcomes = []
    for item in block["item"].to_pylist():
        try:
            outcomes.append(cloudpickle.dumps((_fetch(shipped[0])(pickle.loads(item)), None)))
        except Exception as error:
            logging.getLogger(__name__).exception("task failed")
            outcomes.append(cloudpickle.dumps((None, error)))
    return pa.table({"outcome": pa.array(outcomes, pa.large_binary())})


class _BlockRunner:
    def __call__(self, block: Any, shipped: list[Any]) -> Any:
        return _run_block(block, shipped)
