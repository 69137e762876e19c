"""Kairos: mixture-of-size encoding, a DRoPE transformer, and a multi-patch decoder."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.anchoring import Anchoring
from kairos.anchors import FEATURES, Anchors
from kairos.blending import Blending
from kairos.config import QUANTILES, KairosConfig
from kairos.drope import FrequencyModulation, spectrum
from kairos.extrapolation import Extrapolation
from kairos.mixture_of_size import MixtureOfSize, PatchMLP
from kairos.summary import SUMMARY_FEATURES, Summary, summarise
from kairos.tails import Beyond, Tails
from kairos.tokens import Layout
from kairos.transformer import DecoderLayer, EncoderLayer, rms_norm

Intervention = Literal["uniform-routing", "shuffled-routing", "shuffled-spectra"]


class Encoding(NamedTuple):
    memory: Tensor  # [N, width]
    layout: Layout
    frequencies: Tensor  # [decoder layers, 2, batch, pairs]
    load: Tensor  # [experts]


class Decoding(NamedTuple):
    tokens: Tensor  # [batch, count, width]
    told: list[Tensor]  # what they were told of the history, each [batch, count, features]
    anchors: Anchors | None
    summary: Summary | None


class Output(NamedTuple):
    quantiles: Tensor  # [batch, 9, horizon], standardised and not sorted
    load: Tensor  # [experts], for `router.balance`
    tokens: Tensor  # how many tokens the whole batch became
    beyond: Beyond | None  # the deciles, if the model has learned any more


class KairosModel(nn.Module):
    """Maps standardised histories to standardised quantiles. A call changes no state."""

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.config = config
        self.tokenizer = MixtureOfSize(config)
        self.drope = FrequencyModulation(config, config.encoder_layers + 2 * config.decoder_layers)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.encoder_norm = rms_norm(config)
        self.forecast_tokens = nn.Parameter(0.5 * torch.randn(config.forecast_tokens, config.width))
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.decoder_norm = rms_norm(config)
        self.head = PatchMLP(config.width, config.feed_forward, len(QUANTILES) * config.forecast_patch)
        self.anchoring = Anchoring(config) if config.seasonal_anchors else None
        self.blending = Blending() if config.covariates else None
        self.extrapolation = Extrapolation(config.width) if config.summary else None
        told = SUMMARY_FEATURES + FEATURES * config.seasonal_anchors
        self.tails = Tails(config.width + told) if config.summary else None
        # Start from the quantiles of a standard normal, which is all that a standardised history promises.
        with torch.no_grad():
            self.head.output.weight.mul_(0.1)
            self.head.skip.weight.mul_(0.1)
            normal = torch.special.ndtri(torch.tensor(QUANTILES))
            self.head.output.bias.copy_(normal.repeat_interleave(config.forecast_patch))

    def forward(
        self,
        history: Tensor,
        horizon: int | None = None,
        static: bool = False,
        intervention: Intervention | None = None,
    ) -> Output:
        """One round for history [batch, time], NaN where missing; the horizon is at most `config.reach`."""
        horizon = horizon or self.config.reach
        memory, layout, _, load = encoding = self.encode(history, static, intervention)
        x, told, anchors, summary = self.decode(history, encoding, -(-horizon // self.config.forecast_patch))
        patches = self.head(x).unflatten(-1, (len(QUANTILES), -1))
        if self.anchoring and anchors:
            patches = self.anchoring(x, patches, anchors)

        def by_step(patched: Tensor) -> Tensor:
            return patched.movedim(1, -2).flatten(-2)[..., :horizon].float()

        beyond = None
        if self.extrapolation and self.tails and summary:
            patches = self.extrapolation(x, patches, summary)
            spread = anchors.spread.mean(2) if anchors else torch.zeros_like(patches[:, :, 0])
            beyond = Beyond(*map(by_step, self.tails(torch.cat([x, *told], -1), patches, spread, summary)))
        tokens = load.new_full((), len(memory)) if layout.mask is None else layout.mask.sum()
        return Output(by_step(patches), load, tokens, beyond)

    def embed(self, history: Tensor, intervention: Intervention | None = None) -> Tensor:
        """The encoder's mean token. With a summary, also the first forecast token and what it is told."""
        encoding = self.encode(history, intervention=intervention)
        parts = [encoding.layout.mean(encoding.memory)]
        if self.config.summary:
            x, told, *_ = self.decode(history, encoding, 1)
            parts += [each[:, 0] for each in (x, *told)]
        return torch.cat(parts, 1)

    @property
    def embedding_size(self) -> int:
        return self.config.width + (self.tails.hidden.in_features if self.tails else 0)

    def decode(self, history: Tensor, encoding: Encoding, count: int) -> Decoding:
        config, batch = self.config, len(history)
        index = torch.arange(batch * count, device=history.device)
        span = config.forecast_patch / config.patch_sizes[0] if config.calibrate_positions else 1.0
        queries = Layout(batch, index // count, index % count * span)
        x, told, anchors, summary = self.forecast_tokens[:count].repeat(batch, 1), [], None, None
        if self.anchoring:
            anchors = self.anchoring.find(*self.segments(history), count)
            x = x + self.anchoring.embed(anchors.features).flatten(0, 1)
            told.append(anchors.features)
        if self.extrapolation:
            summary = summarise(history[:, -config.context :])
            x = x + self.extrapolation.embed(summary.features).repeat_interleave(count, 0)
            told.append(summary.features[:, None].expand(-1, count, -1))
        for layer, frequencies in zip(self.decoder, encoding.frequencies, strict=True):
            x = layer(x, queries, frequencies, (encoding.memory, encoding.layout))
        return Decoding(self.decoder_norm(x).view(batch, count, -1), told, anchors, summary)

    def encode(
        self, history: Tensor, static: bool = False, intervention: Intervention | None = None
    ) -> Encoding:
        values, observed = self.segments(history)
        weights, load = self.tokenizer.route(values, observed)
        spectra = spectrum(values, self.config.context)
        if intervention == "uniform-routing":
            chosen = weights > 0
            weights = chosen / chosen.sum(-1, keepdim=True)
        elif intervention == "shuffled-routing":  # every size gets the weight of the next finer one
            weights = weights.roll(1, -1)
        elif intervention == "shuffled-spectra":  # every series gets that of another in its batch
            spectra = spectra.roll(len(spectra) // 2, 0)

        x, layout = self.tokenizer(values, observed, weights, static)
        frequencies, depth = self.drope(spectra), len(self.encoder)
        for layer, layer_frequencies in zip(self.encoder, frequencies[:depth], strict=True):
            x = layer(x, layout, layer_frequencies)
        return Encoding(self.encoder_norm(x), layout, frequencies[depth:].unflatten(0, (-1, 2)), load)

    def segments(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Values (0 where missing) and the observed mask, padded on the left to whole segments."""
        history = history[:, -self.config.context :]
        history = F.pad(history, (-history.shape[1] % self.config.segment, 0), value=torch.nan).contiguous()
        return history.nan_to_num(0.0), ~history.isnan()
