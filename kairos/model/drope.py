"""Dynamic rotary positions: a history's spectrum sets each attention module's frequencies."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.config import KairosConfig
from kairos.precision import float32

SPECTRUM_BINS = 128
# Radians a patch, far above any that means something. A frequency's gradient grows with the frequency, so
# without a limit one that strays upwards runs on until it overflows.
HIGHEST_FREQUENCY = 100


def spectrum(values: Tensor, context: int) -> Tensor:
    """Low-frequency magnitudes [batch, 128] of histories that are 0 where missing.

    The transform always has the full context's length, and a shift in time changes no magnitude,
    so padding cannot change the result.
    """
    return torch.fft.rfft(values, n=max(context, 2 * SPECTRUM_BINS))[:, :SPECTRUM_BINS].abs()


class FrequencyModulation(nn.Module):
    """One MLP per attention module (128 -> 128 -> 64 -> gamma and beta), all run as one batched product."""

    log_base: Tensor

    def __init__(self, config: KairosConfig, modules: int) -> None:
        super().__init__()
        self.count, pairs = modules, config.head_size // 2
        log_base = -torch.arange(pairs) / pairs * math.log(config.rope_base)
        self.register_buffer("log_base", log_base, persistent=False)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        if config.modulate_frequencies:
            for inputs, outputs, gain in ((SPECTRUM_BINS, 128, 1), (128, 64, 1), (64, 2 * pairs, 0.01)):
                self.weights.append(torch.randn(modules, inputs, outputs) * gain / math.sqrt(inputs))
                self.biases.append(torch.zeros(modules, 1, outputs))
            self.biases[-1].data[..., :pairs] = 1  # gamma 1 and beta 0: standard RoPE

    def forward(self, spectra: Tensor) -> Tensor:
        """[batch, 128] -> frequencies [modules, batch, pairs]"""
        if not self.weights:
            return self.log_base.exp().expand(self.count, len(spectra), -1)
        with float32(spectra.device):  # angles need float32
            x = F.layer_norm(spectra, (SPECTRUM_BINS,)).expand(self.count, -1, -1)
            for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
                x = torch.baddbmm(bias, x.relu() if layer else x, weight)
        gamma, beta = x.chunk(2, -1)
        return (gamma * self.log_base + beta).clamp_max(math.log(HIGHEST_FREQUENCY)).exp()


def turns(angles: Tensor) -> Tensor:
    """[N, pairs] -> cosines and sines [N, 1, pairs, 2]"""
    return torch.stack([angles.cos(), angles.sin()], -1)[:, None]


def rotate(x: Tensor, turn: Tensor) -> Tensor:
    """(z_2d + i z_2d+1) e^(i angle_d), for x [N, heads, size] and the angles' `turns`."""
    pairs = x.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # the compiler fuses real arithmetic but not complex
        (real, imaginary), (cos, sin) = pairs.unbind(-1), turn.unbind(-1)
        turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turn))
    return turned.flatten(-2).to(x.dtype)
