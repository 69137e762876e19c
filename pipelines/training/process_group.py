"""Ray Train's torch backend, with a rendezvous that listens on one address.

torch's own TCPStore binds every interface, even for a private instance on loopback.
"""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

PEER_TIMEOUT = timedelta(minutes=10)
_listeners: list[socket.socket] = []


@dataclass
class ProcessGroupConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return ProcessGroup


class ProcessGroup(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        address, ranks = worker_group.execute_single(0, _listen), len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend, address, rank, ranks)
                for rank in range(ranks)
            ]
        )


def _listen() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    _listeners.append(socket.create_server((host, 0), family=family))
    return host, _listeners[-1].getsockname()[1]


def _join(backend: str, address: tuple[str, int], rank: int, ranks: int) -> None:
    listener = _listeners.pop().detach() if rank == 0 else None
    store = dist.TCPStore(*address, ranks, rank == 0, PEER_TIMEOUT, master_listen_fd=listener)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=PEER_TIMEOUT)
