"""Ray Train's backend for a private instance: the workers find each other through a shared file.

torch's usual rendezvous, a TCPStore, listens on every network interface and looks up its clients in DNS.
A private instance must do neither. Only the workers import torch, which takes each process seconds.
"""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


@dataclass
class OneMachineConfig(BackendConfig):
    folder: str
    timeout_s: int

    @property
    def backend_cls(self) -> type[Backend]:
        return OneMachineBackend


class OneMachineBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: OneMachineConfig) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        meeting, ranks = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)
        timeout = timedelta(seconds=backend_config.timeout_s)
        ray.get(
            [
                worker_group.execute_single_async(r, _join, backend, meeting, timeout, ranks, r)
                for r in range(ranks)
            ]
        )


def _join(*arguments: Any) -> None:
    import torch.distributed as dist

    dist.init_process_group(*arguments)
