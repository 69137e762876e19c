"""One rank's batches as a Ray Data pipeline: a task per round, in order, from any step."""

import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import ray.data

from corpus.errors import StoreUnreachable, UserError
from corpus.sampling.selection import Selection
from kairos.training.preparing import Prepared
from pipelines.cluster import quiet_datasets
from pipelines.cluster.ray_private import execution_callback
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream, open_unchanged

ROUNDS_PER_DATASET = 512  # Ray Data is slow to start on a long range, so short ones are chained
READ_AHEAD_BYTES = 256 * 2**20  # for each reader

_round_wanted = threading.Event()


class OnDemand(execution_callback()):  # type: ignore[misc]
    """Rests Ray Data's scheduler, a thread of the training process, until a round is wanted.

    Once it is ahead of its consumer it loops without a pause, and every torch operation then has to
    wait for the interpreter's lock: a step takes several times as long.
    """

    def on_execution_step(self, executor: object) -> None:
        time.sleep(0.01)
        _round_wanted.wait(timeout=5)


class Reader:
    """Lives as long as its pipeline, and so keeps the manifest and the catalogs that it has read."""

    def __init__(
        self, corpus: str, fingerprint: str, recipe: Recipe, selection: Selection, slots: range
    ) -> None:
        self.source, self.recipe, self.selection, self.slots = (corpus, fingerprint), recipe, selection, slots
        self.stream: Stream | None = None

    def __call__(self, block: pa.Table) -> pa.Table:
        steps: list[Prepared | Exception] = []
        try:
            self.stream = self.stream or Stream(
                open_unchanged(*self.source), self.recipe, selection=self.selection
            )
            for number in block["item"].to_pylist():
                steps += self.stream.prepared(number, self.slots)
        except (UserError, StoreUnreachable) as error:  # for the user to read, not for Ray to retry
            steps.append(error)
        return pa.table({"step": pa.array([pickle.dumps(step, 5) for step in steps], pa.large_binary())})


def ray_batches(stream: Stream, slots: range, step: int, readers: int = 1) -> Iterator[Prepared]:
    """The first round is read in this process, so that training begins while Ray Data starts."""
    first, skip = divmod(step, stream.steps_per_round)
    return _steps(lambda: stream.prepared(first, slots)[skip:], _blocks(stream, slots, first + 1, readers))


def _steps(first_round: Callable[[], list[Prepared]], blocks: Iterator[pa.Table]) -> Iterator[Prepared]:
    """The next block is fetched while this one is trained on."""

    def fetch() -> pa.Table | None:
        _round_wanted.set()
        block = next(blocks, None)
        _round_wanted.clear()
        return block

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(fetch)
        yield from first_round()
        while (block := ahead.result()) is not None:
            ahead = pool.submit(fetch)
            for cell in block["step"]:
                windows = pickle.loads(cell.as_buffer())
                if isinstance(windows, Exception):
                    raise windows
                yield windows


def _blocks(stream: Stream, slots: range, first: int, readers: int) -> Iterator[pa.Table]:
    quiet_datasets()
    context = ray.data.DataContext.get_current()
    context.custom_execution_callback_classes = [OnDemand]
    context.execution_options = ray.data.ExecutionOptions(
        resource_limits=ray.data.ExecutionResources.for_limits(
            object_store_memory=readers * READ_AHEAD_BYTES
        ),
        preserve_order=True,
    )
    last = stream.rounds
    for start in range(first, last, ROUNDS_PER_DATASET):
        # Nothing here reserves a CPU, so workers that hold them all cannot starve their own data.
        numbers = list(range(start, min(start + ROUNDS_PER_DATASET, last)))
        rounds = ray.data.from_items(numbers, override_num_blocks=len(numbers)).map_batches(
            Reader,
            fn_constructor_args=[
                stream.corpus.path,
                stream.corpus.fingerprint,
                stream.recipe,
                stream.selection,
                slots,
            ],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=readers),
            num_cpus=0,
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
        )
        yield from rounds.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
