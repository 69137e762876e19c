"""Waiting until the cluster has room for some work, and finding out whether its GPUs work."""

import time
from functools import cache

from corpus.errors import UserError
from pipelines.cluster.connecting import is_private
from pipelines.cluster.ray_private import nodes_are_coming
from pipelines.terminal import duration, say

WAIT_FOR_ROOM = 30  # seconds in which Ray frees what a killed run held, or an autoscaler orders nodes
WAIT_FOR_NODES = 600  # seconds for which nodes that are ordered, or that were lost, are waited for


def wait_for_room(purpose: str, count: int, each: dict[str, float]) -> None:
    """Until `count` workers with these resources fit. The request itself makes an autoscaler add nodes."""
    import ray

    def refusal() -> UserError:
        total, free = ray.cluster_resources(), ray.available_resources()
        name = min(
            each, key=lambda name: (total.get(name, 0) >= count * each[name], free.get(name, 0) / each[name])
        )
        need, there = count * each[name], total.get(name, 0)
        supply = f"Ray has {there:g} in all" if need > there else f"other jobs leave {free.get(name, 0):g}"
        return UserError(f"{purpose} needs {need:g} {name}{'s' * (need != 1)}, and {supply}")

    if is_private() and any(
        count * need > ray.cluster_resources().get(name, 0) for name, need in each.items()
    ):
        raise refusal()
    request = ray.util.placement_group([each] * count)
    started = hopeful = time.monotonic()
    try:
        while not request.wait(2):
            now = time.monotonic()
            if not is_private() and nodes_are_coming():
                if hopeful == started:
                    say(f"wait   for the autoscaler's new nodes, up to {duration(WAIT_FOR_NODES)}")
                hopeful = now
            if now > min(hopeful + WAIT_FOR_ROOM, started + WAIT_FOR_NODES):
                raise refusal()
    finally:
        ray.util.remove_placement_group(request)


def wait_for_a_node() -> None:
    """An autoscaling cluster may have only its head, which takes no work."""
    import ray

    if not ray.cluster_resources().get("CPU"):
        wait_for_room("this command", 1, {"CPU": 1})


def usable_gpus(device: str) -> int:
    """How many GPUs to plan with for `auto`, `cpu` or `cuda`.

    Ray also counts Apple's and AMD's chips, and cards that the installed torch cannot use. So torch is asked,
    on one of them.
    """
    import ray

    if device == "auto":
        wait_for_a_node()
    if device == "cpu" or (device == "auto" and not ray.cluster_resources().get("GPU")):
        return 0
    wait_for_room(f"--device {device}", 1, {"GPU": 1})
    if fault := _cuda_fault(ray.get_runtime_context().get_node_id()):
        if device == "cuda":
            raise UserError(f"--device cuda: Ray counts a GPU, but torch cannot use it ({fault})")
        say(f"device cpu, because torch cannot use the GPU that Ray counts ({fault})")
        return 0
    return int(ray.cluster_resources()["GPU"])


def gpu_share(gpus: int, tasks: int | None) -> float:
    """What each of so many tasks at a time must hold, for Ray to spread them evenly over the GPUs."""
    return 100 // min(100, -(-(tasks or gpus) // gpus)) / 100 if gpus else 0


@cache
def _cuda_fault(cluster: str) -> str | None:
    """Asked once for each cluster, because the task has to import torch."""
    import ray

    def ask() -> str | None:
        from kairos.devices import cuda_fault

        return cuda_fault()

    return ray.get(ray.remote(num_cpus=0, num_gpus=1)(ask).remote())
