"""Ray as the commands use it: connecting, running tasks, and checking shared paths."""

from pipelines.cluster.connecting import PRIVATE, connect, is_private, quiet_datasets
from pipelines.cluster.ray_private import log_folder
from pipelines.cluster.shared_paths import check_shared, lasting_output, shared_output
from pipelines.cluster.tasks import map_tasks

__all__ = [
    "PRIVATE",
    "check_shared",
    "connect",
    "is_private",
    "lasting_output",
    "log_folder",
    "map_tasks",
    "quiet_datasets",
    "shared_output",
]
