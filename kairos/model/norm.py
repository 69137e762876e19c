"""RMS norm. torch fuses it on a GPU only: on a CPU it passes over the tokens four times as often as this."""

from typing import Any

import torch
from torch import Tensor, nn

EPSILON = 1e-6


class RMSNorm(nn.RMSNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(x)
        return _Normalise.apply(x, self.weight)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, x: Tensor, weight: Tensor) -> Tensor:
        factor = (x.norm(dim=-1, keepdim=True).square_() / x.shape[-1] + EPSILON).rsqrt_()
        saved.save_for_backward(x, weight, factor)
        return (x * factor).mul_(weight)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """That of a layer norm about a mean of 0, plus the term that it takes off for its centring."""
        x, weight, factor = saved.saved_tensors
        of_x, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, torch.zeros_like(factor), factor, weight, None, [True, True, False]
        )
        return of_x.add_(factor * (gradient @ (weight / len(weight)))[:, None]), of_weight
