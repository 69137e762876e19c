"""The number format that a processor is fastest in, and float32 for the parts of the model that need it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

Precision = Literal["fp32", "tf32", "bf16"]


def processor(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return (
        f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')} ({torch.backends.cpu.get_cpu_capability()})"
    )


def fastest_precision(device: torch.device) -> Precision:
    """bf16 where it has instructions of its own. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """For a GPU's matrix products. The setting is the whole process's, so it is put back afterwards."""
    matmul = torch.backends.cuda.matmul
    if ((before := matmul.fp32_precision) == "tf32") == allowed:
        yield
        return
    matmul.allow_tf32 = allowed  # this sets torch's older flag too, which its compiler reads
    try:
        yield
    finally:
        matmul.allow_tf32, matmul.fp32_precision = not allowed, before


@contextmanager
def float32(device: torch.device) -> Iterator[None]:
    """Without bf16, and without TF32, which leaving autocast does not end."""
    with torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False), tf32(False):
        yield
