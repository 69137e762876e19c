"""Linear maps through the quicker of torch's two CPU libraries.

torch's default, MKL, uses AVX-512 only on Intel's processors, and oneDNN on any. Without AVX-512, MKL is as
fast. Training keeps the default, since bf16 already goes through oneDNN.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
FEWEST_PRODUCTS = 2**24  # oneDNN builds a kernel for each new shape, which less work does not repay


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        ONEDNN
        and x.is_cpu
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and x.numel() * len(weight) >= FEWEST_PRODUCTS
    ):
        # What torch.compile calls. The public way, `to_mkldnn`, copies the input and the result.
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
