"""How much memory training takes, and so how many windows fit in one pass."""

import ctypes
import platform

import torch
from torch import Tensor

from kairos.model.network import KairosModel

CPU_ACTIVATIONS = 2**30  # bytes; larger passes are no faster on a CPU


def keep_freed_memory() -> None:
    """Make glibc keep one batch's memory for the next, which would otherwise fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, size in ((trim_threshold, CPU_ACTIVATIONS), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


def state_bytes(model: KairosModel) -> int:
    """Weights, gradients and two optimiser moments."""
    return 4 * sum(parameter.nbytes for parameter in model.parameters())


def bytes_per_window(model: KairosModel) -> int:
    """What the backward pass keeps for one full window with every expert chosen, by counting it."""

    def saved(windows: int) -> int:
        sizes = {}

        def note(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(model.forecast_tokens.new_ones(windows, model.config.lookback), static=True)
        return sum(sizes.values())

    return saved(2) - saved(1)


def windows_that_fit(model: KairosModel, gpu_bytes: int = 0) -> int:
    """From the device's whole memory, not what is free now, so that a rerun splits its batch the same way."""
    if (device := model.forecast_tokens.device).type == "cuda":
        gpu_bytes = torch.cuda.get_device_properties(device).total_memory
    room = (gpu_bytes - state_bytes(model)) // 2 if gpu_bytes else CPU_ACTIVATIONS
    return max(1, room // bytes_per_window(model))
