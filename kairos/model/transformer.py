"""Pre-norm encoder and decoder layers over packed tokens: RMS norm, ReLU, no biases."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.config import KairosConfig
from kairos.model.drope import rotate, turns
from kairos.model.linear import Linear
from kairos.model.norm import RMSNorm
from kairos.model.tokens import Layout


class Attention(nn.Module):
    def __init__(self, config: KairosConfig, causal: bool = False) -> None:
        super().__init__()
        self.heads, self.size, self.causal = config.heads, config.head_size, causal
        inner = config.heads * config.head_size
        self.norm = RMSNorm(config.width)
        self.query = Linear(config.width, inner, bias=False)
        self.key = Linear(config.width, inner, bias=False)
        self.value = Linear(config.width, inner, bias=False)
        self.output = Linear(inner, config.width, bias=False)

    def forward(
        self, x: Tensor, layout: Layout, frequencies: Tensor, memory: tuple[Tensor, Layout] | None = None
    ) -> Tensor:
        """x [N, width] attends to itself, or to `memory`; frequencies are [batch, head size / 2]."""
        normed = self.norm(x)
        source, source_layout = memory or (normed, layout)
        layout = replace(layout, batch=source_layout.batch)  # all of a series' origins read its memory
        turn = turns(_angles(layout, frequencies))
        source_turn = turns(_angles(source_layout, frequencies)) if memory else turn
        heads = (-1, self.heads, self.size)
        query = layout.pad(rotate(self.query(normed).view(heads), turn)).transpose(1, 2)
        key = source_layout.pad(rotate(self.key(source).view(heads), source_turn)).transpose(1, 2)
        mask = None if source_layout.mask is None else source_layout.mask[:, None, None]
        queries = query.shape[2]
        if memory and 4 * queries <= self.size:
            # So few queries that it is cheaper to mix the memory first, and project only the mixtures.
            shares = self._shares(query, key, mask).flatten(1, 2)
            mixtures = (shares @ source_layout.pad(source)).unflatten(1, (self.heads, queries))
            weight = self.value.weight.view(self.heads, self.size, -1)
            mixed = torch.einsum("bhqw,hsw->bhqs", mixtures, weight)
        else:
            value = source_layout.pad(self.value(source).view(heads)).transpose(1, 2)
            if x.device.type == "cpu":  # where the fused kernel is the slower one for so few tokens
                mixed = self._shares(query, key, mask) @ value
            else:
                mixed = F.scaled_dot_product_attention(query, key, value, mask, is_causal=self.causal)
        return x + self.output(layout.pack(mixed.transpose(1, 2)).flatten(1))

    def _shares(self, query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
        """[batch, heads, queries, keys]"""
        scores = (query @ key.contiguous().mT).mul_(self.size**-0.5)
        if self.causal:
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if mask is not None:
            scores += torch.where(mask, 0, -torch.inf)
        return scores.softmax(-1)


def _angles(layout: Layout, frequencies: Tensor) -> Tensor:
    return layout.positions[:, None] * torch.index_select(frequencies, 0, layout.series)


class FeedForward(nn.Module):
    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.norm = RMSNorm(config.width)
        self.hidden = Linear(config.width, config.feed_forward, bias=False)
        self.output = Linear(config.feed_forward, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.output(self.hidden(self.norm(x)).relu_())


class EncoderLayer(nn.Module):
    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.feed_forward = FeedForward(config)

    def forward(self, x: Tensor, layout: Layout, frequencies: Tensor) -> Tensor:
        return self.feed_forward(self.attention(x, layout, frequencies))


class DecoderLayer(nn.Module):
    """Causal among forecast tokens, so a short horizon needs only the first of them."""

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.attention = Attention(config, causal=True)
        self.cross_attention = Attention(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self, x: Tensor, layout: Layout, frequencies: Tensor, memory: tuple[Tensor, Layout]
    ) -> Tensor:
        x = self.attention(x, layout, frequencies[0])
        return self.feed_forward(self.cross_attention(x, layout, frequencies[1], memory))
