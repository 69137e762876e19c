"""A run's workers, device and threads. Unlike its recipe, these may change when the run continues."""

from dataclasses import dataclass
from typing import Literal

import torch

from corpus.errors import UserError


@dataclass(frozen=True)
class Compute:
    workers: int | None = None
    min_workers: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray: bool = True
    threads: int | None = None  # for each worker; by default, its share of its node's CPUs

    def local_device(self) -> torch.device:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UserError("--device cuda needs 1 GPU, and this machine has 0")
        return torch.device("cuda" if self.device != "cpu" and torch.cuda.is_available() else "cpu")
