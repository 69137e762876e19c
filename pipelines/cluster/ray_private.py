"""Every use of a name that Ray does not publish. tests/pipelines/test_ray_private.py pins them."""

import json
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


def nodes_are_coming() -> bool:
    """Whether an autoscaler, of either version, has ordered nodes that have not joined yet."""
    import ray
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2():
        report = vars(get_cluster_status(ray.get_runtime_context().gcs_address))
    else:
        report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report", {})
    return bool(report.get("pending_launches") or report.get("pending_nodes"))


def is_placed(placement_group: Any) -> bool:
    """False once a node of the group has died, or the group was given up."""
    from ray.util import placement_group_table

    return placement_group_table(placement_group).get("state") == "CREATED"


def start_coordinator() -> None:
    """Start now an actor that Ray Train would otherwise start late, and wait for."""
    from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator

    default_autoscaling_coordinator.get_or_create_autoscaling_coordinator()


def lean_trainer() -> Any:
    """The class of Ray Train's trainer, without torch and without two actors that a run would wait for.

    One hands out `datasets`, which we do not pass. The other frees the workers' resources if the controller
    dies, which the driver does too.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class LeanTrainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            unused = DatasetsCallback | PlacementGroupCleanerCallback
            return [each for each in super()._create_default_callbacks() if not isinstance(each, unused)]

    return LeanTrainer
