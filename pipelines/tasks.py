"""How a command runs its tasks: as a Ray Data job or in its own process, under a progress bar."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from corpus.audit.text import compact
from corpus.tasks import MapTasks
from pipelines import cluster
from pipelines.options import positive
from pipelines.terminal import Bar, progress, say

LARGE_PLAN = 100e6  # points, from which the size on disk is worth a line
BYTES_A_POINT = 2.7  # of float32 under zstd, in a corpus of real and generated series


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=positive, help="tasks at a time (default: one per CPU)")
    where.add_argument("--no-ray", action="store_true", help="run the tasks one by one in this process")


def announce(points: int, bytes_a_point: float = BYTES_A_POINT) -> None:
    """Before a large job starts, say what it will write."""
    if points >= LARGE_PLAN:
        size = points * bytes_a_point
        rounded = f"{size / 1e12:.1f} TB" if size >= 1e12 else f"{size / 1e9:.1f} GB"
        say(f"plan    about {compact(points)} points, and {rounded} on disk")


@contextmanager
def task_runner(out: str, workers: int | None, no_ray: bool) -> Iterator[tuple[str, MapTasks]]:
    """The output's path as the tasks name it, and the function that runs them."""
    with progress("starting", None) as bar, nullcontext() if no_ray else cluster.connect():
        if no_ray:
            yield cluster.lasting_output(out), partial(_counted, map, bar)
        else:
            yield (
                cluster.shared_output(out),
                partial(_counted, partial(cluster.map_tasks, workers=workers), bar),
            )


def _counted(
    map_tasks: MapTasks, bar: Bar, function: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[Any]:
    bar.begin("tasks", len(items))
    bar.update(0)
    for result in map_tasks(function, items):
        bar.advance()
        yield result
    bar.begin("finishing", None)
