"""Joining a Ray cluster or starting a private one."""

import logging
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from corpus.errors import UserError
from corpus.files.scratch import scratch_folder
from pipelines.cluster.ray_private import log_folder, node_warnings_to_log

# Ray reads these when it is imported. Together they keep a private instance on loopback.
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # Ray's default of 15 lets any busy program on a laptop starve the workers
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",  # for a dashboard, which a private instance does not have
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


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
    with scratch_folder("ray") as home, node_warnings_to_log():
        try:
            if is_private():
                _start_private(home)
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
    except ray.exceptions.AuthenticationError as error:
        raise UserError(
            f"the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']} wants its token: "
            "set RAY_AUTH_TOKEN to the one that its head was started with"
        ) from error
    except ConnectionError as error:
        raise UserError(
            f"no Ray cluster answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: "
            "start one, or unset it for a private instance"
        ) from error


def _log_to(handler: logging.Handler) -> None:
    for name in ("ray", "ray.data", "ray.train"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False


def quiet_datasets() -> None:
    from ray.data import DataContext

    context = DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
