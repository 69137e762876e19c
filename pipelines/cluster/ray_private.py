"""Every use of a name that Ray does not publish. Recheck these when Ray is upgraded."""

import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch


def log_folder() -> Path:
    from ray._private.worker import global_worker

    return Path(global_worker.node.get_logs_dir_path())


def node_warnings_to_log() -> AbstractContextManager[Any]:
    """Ray prints its nodes' warnings to standard output whatever the logging settings."""
    return patch(
        "ray._private.worker.print_to_stdstream", lambda data, **_: logging.getLogger("ray").warning(data)
    )


def execution_callback() -> Any:
    """The base class of Ray Data's hooks into its scheduling loop."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    return ExecutionCallback
