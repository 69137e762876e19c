"""Joining a Ray cluster or starting a private one, and running tasks on it."""

import logging
import os
import pickle
import secrets
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from fsspec.core import split_protocol

from pipelines.errors import PipelineError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Ray reads these when it is imported. Together they keep a private instance on loopback.
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # Ray's default of 15 lets any busy program on a laptop starve the workers
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
TASKS_PER_DATASET = 1000  # Ray Data's planning time grows faster than the number of blocks


def is_private() -> bool:
    """Whether commands start their own Ray. A job always has RAY_ADDRESS."""
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def connect() -> Iterator[None]:
    """Be connected to Ray, with its logs in a file. Does nothing where a connection exists."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    if is_private():
        os.environ.update(PRIVATE)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray
    import ray.data

    warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    _log_to(logging.NullHandler())
    # Ray prints its nodes' warnings to standard output whatever the logging settings.
    to_log = patch(
        "ray._private.worker.print_to_stdstream", lambda data, **_: logging.getLogger("ray").warning(data)
    )
    with tempfile.TemporaryDirectory() as home, to_log:
        try:
            if is_private():
                _start_private(Path(home))
            else:
                _join()
            _log_to(logging.FileHandler(log_folder() / f"kairos-{os.getpid()}.log", delay=True))
            quiet_datasets()
            yield
        finally:
            ray.shutdown()


def _start_private(home: Path) -> None:
    import ray

    # Ray asks the cloud metadata addresses who hosts it, unless its HOME has this file.
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    workers = {"HOME": str(Path.home())}
    with patch.dict(os.environ, HOME=str(home)):
        ray.init(
            address="local",
            include_dashboard=False,
            configure_logging=False,
            log_to_driver=False,
            runtime_env={"env_vars": workers},
        )


def _join() -> None:
    import ray

    try:
        ray.init(configure_logging=False, log_to_driver=False)
    except ConnectionError as error:
        raise PipelineError(
            f"no Ray cluster answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: "
            "start one, or unset it for a private instance"
        ) from error


def _log_to(handler: logging.Handler) -> None:
    for name in ("ray", "ray.data", "ray.train"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False


def log_folder() -> Path:
    from ray._private.worker import global_worker

    return Path(global_worker.node.get_logs_dir_path())


def quiet_datasets() -> None:
    from ray.data import DataContext

    context = DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False


def lasting_output(path: str) -> str:
    """`path` as an absolute path or a URL, unless it would vanish with a job. Needs no Ray."""
    if split_protocol(path)[0] not in (None, "file"):
        return path.rstrip("/")
    folder = Path(split_protocol(path)[1]).expanduser().resolve()
    if "runtime_resources" in folder.parts:
        raise PipelineError(
            f"{path} would land in Ray's temporary copy of the working directory and be lost: "
            "give an absolute path on shared storage, or an s3:// URL"
        )
    return str(folder)


def shared_output(path: str) -> str:
    """`path` as every node names it, once it is known that what they write there is kept."""
    check_shared(path := lasting_output(path))
    return path


def check_shared(path: str) -> None:
    """Refuse a local path that some node does not see. An output need not exist yet."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others or split_protocol(path)[0]:
        return
    folder = Path(path)
    existing = next(parent for parent in (folder, *folder.parents) if parent.is_dir())
    sees = ray.remote(num_cpus=0)(lambda name: os.path.exists(name))
    with ExitStack() as stack:
        probe = str(existing)  # for a read-only input, being there is enough
        if os.access(existing, os.W_OK):
            probe = stack.enter_context(
                tempfile.NamedTemporaryFile(dir=existing, prefix=".kairos-probe-")
            ).name
        answers = [
            sees.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(
                probe
            )
            for node in others
        ]
        for node, answer in zip(others, answers, strict=True):
            with suppress(ray.exceptions.RayError):  # a node that has just died writes nothing
                if not ray.get(answer):
                    raise PipelineError(
                        f"node {node['NodeManagerAddress']} does not share {folder}: "
                        "use storage that every node mounts, or an s3:// URL"
                    )


def map_tasks(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`function` of each item as a Ray Data job, in order of completion. The function is shipped once."""
    import ray
    from ray import cloudpickle

    shipped = ray.put(function)
    remaining = iter(items)
    while chunk := [{"item": cloudpickle.dumps(item)} for item in islice(remaining, TASKS_PER_DATASET)]:
        outcomes = ray.data.from_items(chunk, override_num_blocks=len(chunk)).map_batches(
            _run_block,
            fn_args=[[shipped]],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=workers),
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
