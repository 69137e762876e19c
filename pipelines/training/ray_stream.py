"""One rank's batches as a Ray Data pipeline: a task per round, in order, from any step."""

import pickle
from collections.abc import Iterator
from functools import lru_cache

import pyarrow as pa
import ray.data

from pipelines.cluster import quiet_datasets
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream, Windows, open_unchanged

ROUNDS_PER_DATASET = 256  # Ray Data is slow to start on a long range, so short ones are chained
TASK_CPUS = 0.25
CONCURRENT_TASKS = 2


def ray_batches(stream: Stream, slots: range, step: int) -> Iterator[Windows]:
    quiet_datasets()
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    first, skip = divmod(step, stream.steps_per_round)
    last = -(-stream.recipe.train.steps // stream.steps_per_round)
    for start in range(first, last, ROUNDS_PER_DATASET):
        # Not `range`, whose read tasks each want a whole CPU, which the workers may not leave.
        numbers = list(range(start, min(start + ROUNDS_PER_DATASET, last)))
        rounds = ray.data.from_items(numbers, override_num_blocks=len(numbers)).map_batches(
            _read_rounds,
            fn_args=[stream.corpus.path, stream.corpus.fingerprint, stream.recipe, slots],
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=TASK_CPUS,
            compute=ray.data.TaskPoolStrategy(size=CONCURRENT_TASKS),
        )
        for block in rounds.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=1):
            for cell in block["step"]:
                windows = pickle.loads(cell.as_buffer())
                if isinstance(windows, Exception):
                    raise windows
                if skip:
                    skip -= 1
                else:
                    yield windows


@lru_cache(maxsize=1)
def _stream(corpus: str, fingerprint: str, recipe: Recipe) -> Stream:
    """A task's process keeps the manifest, and the catalogs that it has read, for its next task."""
    return Stream(open_unchanged(corpus, fingerprint), recipe)


def _read_rounds(block: pa.Table, corpus: str, fingerprint: str, recipe: Recipe, slots: range) -> pa.Table:
    steps: list[Windows | ValueError] = []
    try:
        for number in block["item"].to_pylist():
            steps += _stream(corpus, fingerprint, recipe).round(number, slots)
    except ValueError as error:  # damage is for the user to read, not for Ray to retry
        steps.append(error)
    return pa.table({"step": pa.array([pickle.dumps(step, 5) for step in steps], pa.large_binary())})
