"""Ray as the commands use it: connecting, waiting for room, running tasks, and checking shared paths."""

from pipelines.cluster.connecting import PRIVATE, connect, is_private, quiet_datasets
from pipelines.cluster.ray_private import log_folder
from pipelines.cluster.room import gpu_share, usable_gpus, wait_for_a_node, wait_for_room
from pipelines.cluster.shared_paths import check_shared, lasting_output, shared_output
from pipelines.cluster.tasks import map_tasks

__all__ = [
    "PRIVATE",
    "check_shared",
    "connect",
    "gpu_share",
    "is_private",
    "lasting_output",
    "log_folder",
    "map_tasks",
    "quiet_datasets",
    "shared_output",
    "usable_gpus",
    "wait_for_a_node",
    "wait_for_room",
]
