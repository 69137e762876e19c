"""Mixture-of-size encoding: each segment of a history chooses the patch sizes that describe it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kairos.config import KairosConfig
from kairos.model.linear import Linear, linear
from kairos.model.tokens import Layout
from kairos.precision import float32


class PatchMLP(nn.Module):
    """Two layers beside a linear path. Encodes a patch, and decodes a forecast token."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden = Linear(inputs, hidden)
        self.output = Linear(hidden, outputs)
        self.skip = Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu_()) + self.skip(x)

    def of_patches(self, values: Tensor, observed: Tensor) -> Tensor:
        """The same for values beside their mask. A mask without gaps is a bias, which halves the work."""
        gaps = (observed.view(torch.uint8).amin(1) == 0).nonzero()[:, 0]
        missing = (~observed[gaps]).float()

        def first_layer(layer: nn.Linear) -> Tensor:
            of_values, of_mask = layer.weight.chunk(2, 1)
            bias = of_mask.sum(1) if layer.bias is None else of_mask.sum(1) + layer.bias
            return linear(values, of_values, bias).index_add_(0, gaps, linear(missing, -of_mask))

        return self.output(first_layer(self.hidden).relu_()).add_(first_layer(self.skip))


class Routing(NamedTuple):
    weights: Tensor  # [batch, segments, sizes] the paper's c_i: 0 where not chosen, summing to 1
    load: Tensor  # [experts] softmax weight summed over the segments that have data


class Router(nn.Module):
    bias: Tensor
    target: Tensor

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.config = config
        self.score = nn.Linear(config.segment, config.experts, bias=False)
        self.register_buffer("target", torch.tensor(config.loads), persistent=False)
        self.register_buffer("bias", self.target.log())

    def forward(self, segments: Tensor, occupied: Tensor) -> Routing:
        """segments [batch, segments, points]; occupied [batch, segments] marks those with data."""
        with float32(segments.device):  # rounding would flip choices
            logits = self.score(segments)
        if self.config.routing == "sequence":
            count = occupied.sum(1).clamp_min(1)[:, None, None]
            logits = (logits.sum(1, keepdim=True) / count).expand_as(logits)
        logits = logits + self.bias
        # A stable sort breaks ties the same way in every batch and on every device.
        best = logits.argsort(dim=-1, descending=True, stable=True)[..., : self.config.top_k]
        chosen = torch.zeros_like(logits, dtype=torch.bool).scatter_(-1, best, True)
        # s_i / sum of s_j over the chosen real experts, as a softmax, which cannot underflow to 0 / 0.
        weights = logits.masked_fill(~chosen, -torch.inf)[..., : len(self.config.patch_sizes)].softmax(-1)
        return Routing(weights, (logits.detach().softmax(-1) * occupied[..., None]).sum((0, 1)))

    @torch.no_grad()
    def balance(self, load: Tensor) -> None:
        """Loss-free balancing: one move towards the target shares, given a whole step's load."""
        total = load.sum()
        self.bias += self.config.balance_rate * torch.where(total > 0, self.target - load / total, 0)


class MixtureOfSize(nn.Module):
    spans: Tensor

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.config = config
        self.router = Router(config)
        self.experts: Any = nn.ModuleList(
            PatchMLP(2 * size, config.feed_forward, config.width) for size in config.patch_sizes
        )
        # A slot is the span of the finest patch; these are the patch sizes in slots.
        spans = torch.tensor(config.patch_sizes) // config.patch_sizes[0]
        self.register_buffer("spans", spans, persistent=False)
        self.resolutions = None  # what tells a token the stride of its means
        if config.strides:
            self.resolutions = nn.Parameter(0.3 * torch.randn(len(config.strides), config.width))

    def route(self, values: Tensor, observed: Tensor) -> Routing:
        shape = (len(values), -1, self.config.segment)
        return self.router(values.view(shape), _any_of(observed, self.config.segment))

    def token_starts(self, observed: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Which slots start a token, and how many slots a token spans there: both [batch, slots].

        A segment's tokens have its finest chosen size. One without an observed point is left out,
        which is what makes left padding free and invisible.
        """
        finest = (weights > 0).int().argmax(-1).repeat_interleave(self.config.segment // self._slot, 1)
        starts = torch.zeros_like(finest, dtype=torch.bool)
        for expert, size in enumerate(self.config.patch_sizes):
            step = size // self._slot
            filled = _any_of(observed, size)
            starts[:, ::step] |= filled & (finest[:, ::step] == expert)
        starts[:, -1] |= ~starts.any(1)  # attention needs a token, even for an empty history
        return starts, self.spans[finest]

    def forward(
        self, values: Tensor, observed: Tensor, weights: Tensor, static: bool
    ) -> tuple[Tensor, Layout]:
        """[batch, time] in whole segments -> tokens [N, width].

        With `static`, every expert runs on every patch and unused slots are masked, not removed:
        the same result, with shapes that do not depend on the data.
        """
        starts, _ = self.token_starts(observed, weights)
        batch, slots = starts.shape
        every = torch.arange(batch * slots, device=values.device)
        where = every if static else starts.flatten().nonzero()[:, 0]
        shares = weights.flatten(0, 1)[where // (self.config.segment // self._slot)]  # [N, sizes]

        tokens = values.new_zeros(len(where), self.config.width)
        for index, (size, expert) in enumerate(zip(self.config.patch_sizes, self.experts, strict=True)):
            patches = values.view(-1, size), observed.view(-1, size)
            patch, share = where // (size // self._slot), shares[:, index, None]
            if static:
                tokens = tokens + share * expert(torch.cat(patches, 1)).repeat_interleave(
                    size // self._slot, 0
                )
            else:  # once per patch, only where chosen, then repeated to the tokens that it covers
                users = share[:, 0].nonzero()[:, 0]
                needed, repeat = patch[users].unique_consecutive(return_inverse=True)
                encoded = expert.of_patches(*(x.index_select(0, needed) for x in patches))
                tokens.index_add_(0, users, share.index_select(0, users) * encoded.index_select(0, repeat))

        # Attention sees only differences of position, so both kinds count back from the forecast's start.
        # A token's slot is the sum of the spans before it: the paper's calibrated position.
        if self.resolutions is not None:  # the sequence is that of each stride in turn, the finest last
            each = slots // len(self.resolutions)
            resolution = (slots - 1 - where % slots) // each
            tokens = tokens + self.resolutions.index_select(0, resolution)
        if self.config.calibrate_positions and self.resolutions is not None:
            positions = where % each - each
        elif self.config.calibrate_positions:
            positions = where % slots - slots
        else:
            positions = -starts.flip(1).cumsum(1).flip(1).flatten()[where]
        if static:
            return tokens, Layout(batch, where // slots, positions.float(), starts)
        return tokens, Layout.of(starts.sum(1), where // slots, positions.float())

    @property
    def _slot(self) -> int:
        return self.config.patch_sizes[0]


def _any_of(observed: Tensor, size: int) -> Tensor:
    """[batch, time / size]: which stretches have an observed point. `any` itself is slower."""
    return observed.view(torch.uint8).unflatten(1, (-1, size)).amax(-1) > 0
