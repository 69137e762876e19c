"""Worker processes on this machine, which end with the command however it ends.

Each has a pipe of its own. In the standard library's pools all share one, and a worker that is killed while
it answers leaves the parent waiting for ever.
"""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from corpus.errors import UserError

# A forked worker starts at once, with torch and the model loaded. Only Linux's system libraries allow it.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

Submit = Callable[..., Future[Any]]


def usable_cores() -> int:
    """Those that this process may run on, within its container's limit."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no limit
        quota, period = map(int, CPU_QUOTA.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


@contextmanager
def processes(count: int, *shared: Any) -> Iterator[Submit]:
    """`submit(function, *arguments)` has the next free worker call `function(*shared, *arguments)`."""
    context: Any = multiprocessing.get_context(START_METHOD)
    idle = SimpleQueue[Connection]()

    def call(*request: Any) -> Any:
        pipe = idle.get()
        try:
            pipe.send(request)
            result, error = pipe.recv()
        except (EOFError, OSError):
            raise UserError(
                "a worker process was killed, perhaps for lack of memory: run the command again, "
                "or on fewer cores, as in `taskset -c 0,1 kairos ...`"
            ) from None
        finally:
            idle.put(pipe)
        if error:
            raise error
        return result

    with ExitStack() as pipes, ThreadPoolExecutor(count) as callers, ExitStack() as workers:
        for _ in range(count):
            ours, theirs = context.Pipe()
            idle.put(pipes.enter_context(ours))
            worker = context.Process(target=_serve, args=(theirs, shared), daemon=True)
            with theirs, _interrupts_blocked():  # for good in the worker: Ctrl-C is the parent's to handle
                worker.start()
                workers.callback(worker.join)
                workers.callback(worker.kill)
        yield lambda *request: callers.submit(call, *request)


def in_order(
    submit: Submit, function: Callable[..., Any], items: Iterable[Any], at_once: int
) -> Iterator[Any]:
    """`function` of each item. No more than `at_once` are under way or waiting to be taken."""
    waiting = deque[Future[Any]]()
    for item in items:
        waiting.append(submit(function, item))
        if len(waiting) == at_once:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Connection, shared: tuple[Any, ...]) -> None:
    gc.freeze()  # a collection would visit, and so copy, every page that is shared with the parent
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_answer(shared, *pipe.recv()))


def _answer(shared: tuple[Any, ...], function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    try:
        return function(*shared, *arguments), None
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return None, error


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
