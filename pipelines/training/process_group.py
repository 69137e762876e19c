"""Ray Train's torch backend for a private instance: the workers meet in a file.

torch's usual TCPStore listens on every interface, and asks the name server who its clients are.
"""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class OneMachineConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return OneMachineBackend


class OneMachineBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        meeting, ranks = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)
        timeout = timedelta(seconds=backend_config.timeout_s)
        join = dist.init_process_group
        ray.get(
            [
                worker_group.execute_single_async(r, join, backend, meeting, timeout, ranks, r)
                for r in range(ranks)
            ]
        )
