"""Choosing between the CPU and a GPU, by what the installed torch can really use."""

import warnings
from functools import cache

import torch

from corpus.errors import UserError


@cache
def cuda_fault() -> str | None:
    """Why torch cannot compute on a GPU here, or None if it can.

    A card may be visible and still lack kernels in this build of torch, so one is run.
    """
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            (torch.ones(2, device="cuda") + 1).sum().item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0][:200]
    return None


def choose_device(name: str | None = "auto") -> torch.device:
    """`auto` is a GPU if there is one that works. Any other name is one of torch's."""
    if name in (None, "auto"):
        return torch.device("cpu" if cuda_fault() else "cuda")
    device = torch.device(name)
    if device.type == "cuda" and (fault := cuda_fault()):
        raise UserError(
            f"--device {name} needs a GPU that torch can use, and this machine has none ({fault})"
        )
    return device
