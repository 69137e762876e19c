"""Token sequences of unequal length, kept end to end so that padding costs no matrix products."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Where each of N packed tokens sits in the [batch, longest] grid that attention needs."""

    batch: int
    series: Tensor  # [N] the series that each token belongs to
    positions: Tensor  # [N] float; 0 is where the forecast starts
    mask: Tensor | None = None  # [batch, longest] cells that hold a token; None if all do
    cells: Tensor | None = None  # [N] each token's cell; None if there is a row for every cell

    @classmethod
    def of(cls, counts: Tensor, series: Tensor, positions: Tensor) -> "Layout":
        """For tokens in order of series, `counts` [batch] of each."""
        batch, longest = len(counts), int(counts.max())
        if batch * longest == len(series):
            return cls(batch, series, positions)
        mask = torch.arange(longest, device=counts.device) < counts[:, None]
        return cls(batch, series, positions, mask, mask.flatten().nonzero()[:, 0])

    def pad(self, packed: Tensor) -> Tensor:
        """[N, ...] -> [batch, longest, ...]"""
        if self.cells is not None and self.mask is not None:
            packed = packed.new_zeros(self.mask.numel(), *packed.shape[1:]).index_copy_(0, self.cells, packed)
        return packed.unflatten(0, (self.batch, -1))

    def pack(self, padded: Tensor) -> Tensor:
        """[batch, longest, ...] -> [N, ...]"""
        flat = padded.flatten(0, 1)
        return flat if self.cells is None else flat.index_select(0, self.cells)

    def mean(self, packed: Tensor) -> Tensor:
        """[N, width] -> [batch, width]"""
        padded = self.pad(packed)
        if self.mask is None:
            return padded.mean(1)
        return (padded * self.mask[..., None]).sum(1) / self.mask.sum(1, keepdim=True)
