"""A run's workers, device and threads. Unlike its recipe, these may change when the run continues."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Compute:
    workers: int | None = None
    min_workers: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray: bool = True
    threads: int | None = None  # for each worker; by default, its share of its node's CPUs
    readers: int | None = None  # processes for each worker; by default one, or a GPU's spare cores
    tflops: float | None = None  # of each GPU, for a dry run that times none
