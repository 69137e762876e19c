"""Kairos: mixture-of-size encoding, a DRoPE transformer, and a multi-patch decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kairos.config import QUANTILES, Intervention, KairosConfig
from kairos.model.drope import FrequencyModulation, spectrum
from kairos.model.mixture_of_size import MixtureOfSize, PatchMLP
from kairos.model.norm import RMSNorm
from kairos.model.resolutions import last_points, pooled, resolutions
from kairos.model.tokens import Layout
from kairos.model.transformer import DecoderLayer, EncoderLayer
from kairos.regression.blending import Blending
from kairos.seasonal.anchors import FEATURES, Anchors
from kairos.seasonal.coarse import CoarseAnchoring
from kairos.seasonal.head import Anchoring
from kairos.seasonal.periods import calendar_marks
from kairos.summary.features import SUMMARY_FEATURES, Summary, summarise
from kairos.summary.head import Extrapolation
from kairos.summary.tails import TailForecast, Tails


class Encoding(NamedTuple):
    memory: Tensor  # [N, width]
    layout: Layout
    frequencies: Tensor  # [decoder layers, 2, batch, pairs]
    load: Tensor  # [experts]


class LaterOrigins(NamedTuple):
    """More origins to forecast from, after the history that the encoder reads."""

    values: Tensor  # [batch, span] what follows the history, in its scale and in whole coarse means
    offsets: Tensor  # [batch, origins] how many of those lie before each origin


class Measures(NamedTuple):
    """What the forecast tokens are given beside the encoder's. Nothing in it is learned."""

    tokens: int  # forecast tokens at each origin
    offsets: Tensor
    anchors: Anchors | None
    coarse_anchors: Anchors | None
    summary: Summary | None


class Output(NamedTuple):
    quantiles: Tensor  # [batch, 9, horizon], standardised and not sorted
    load: Tensor  # [experts], for `router.balance`
    tokens: Tensor  # how many tokens the whole batch became
    tail_forecast: (
        TailForecast | None
    )  # the deciles, if the model has learned any more; of the first origin only


class KairosModel(nn.Module):
    """Maps standardised histories to standardised quantiles. A call changes no state."""

    def __init__(self, config: KairosConfig) -> None:
        super().__init__()
        self.config = config
        self.tokenizer = MixtureOfSize(config)
        self.drope = FrequencyModulation(config, config.encoder_layers + 2 * config.decoder_layers)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.encoder_norm = RMSNorm(config.width)
        self.forecast_tokens = nn.Parameter(0.5 * torch.randn(config.forecast_tokens, config.width))
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.decoder_norm = RMSNorm(config.width)
        self.head = PatchMLP(config.width, config.feed_forward, len(QUANTILES) * config.forecast_patch)
        self.anchoring = None
        if config.seasonal_anchors:
            self.anchoring = Anchoring(config.width, config.forecast_patch, config.context, calendar_marks())
        self.coarse = CoarseAnchoring(config) if config.anchor_stride > 1 else None
        self.blending = Blending() if config.covariates else None
        self.extrapolation = Extrapolation(config.width) if config.summary else None
        statistics = SUMMARY_FEATURES + FEATURES * config.seasonal_anchors
        self.tails = Tails(config.width + statistics) if config.summary else None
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
        later: LaterOrigins | None = None,
        flip: bool = False,
    ) -> Output:
        """One round for history [batch, time], NaN where missing; the horizon is at most `config.reach`.

        With `later`, each series has a row of output for each origin. With `flip`, the rows for the negated
        histories follow all the others.
        """
        horizon = horizon or self.config.reach
        series = self.resolutions(history)
        measures = self.measure(series, -(-horizon // self.config.forecast_patch), later, flip)
        memory, layout, _, load = encoding = self.encode(series, static, intervention, flip)
        x, statistics = self.decode(encoding, measures)
        anchors, summary = measures.anchors, measures.summary
        patches = self.head(x).unflatten(-1, (len(QUANTILES), -1))
        if self.anchoring and anchors:
            patches = self.anchoring(x, patches, anchors)
        if self.coarse and measures.coarse_anchors:
            patches = self.coarse(x, patches, measures.coarse_anchors)

        def by_step(patched: Tensor) -> Tensor:
            return patched.movedim(1, -2).flatten(-2)[..., :horizon].float()

        tail_forecast = None
        if self.extrapolation and self.tails and summary:
            patches = self.extrapolation(x, patches, summary)
            spread = anchors.spread.mean(2) if anchors else torch.zeros_like(patches[:, :, 0])
            first = slice(None, None, measures.offsets.shape[1])
            inputs = torch.cat([each[first] for each in (x, *statistics)], -1)
            of_first = Summary(*(each[first] for each in summary))
            tail_forecast = TailForecast(
                *map(by_step, self.tails(inputs, patches[first], spread[first], of_first))
            )
        tokens = load.new_full((), len(memory)) if layout.mask is None else layout.mask.sum()
        return Output(by_step(patches), load, tokens, tail_forecast)

    def embed(self, history: Tensor, intervention: Intervention | None = None) -> Tensor:
        """The encoder's mean token. With a summary, also the first forecast token and its statistics."""
        series = self.resolutions(history)
        encoding = self.encode(series, intervention=intervention)
        parts = [encoding.layout.mean(encoding.memory)]
        if self.config.summary:
            x, statistics = self.decode(encoding, self.measure(series, 1))
            parts += [each[:, 0] for each in (x, *statistics)]
        return torch.cat(parts, 1)

    @property
    def embedding_size(self) -> int:
        return self.config.width + (self.tails.hidden.in_features if self.tails else 0)

    def resolutions(self, history: Tensor) -> list[Tensor]:
        """What the model reads of a history: its points, then its means at each further stride."""
        return resolutions(history[:, -self.config.lookback :], self.config.strides)

    def measure(
        self, series: list[Tensor], count: int, later: LaterOrigins | None = None, flip: bool = False
    ) -> Measures:
        """For `count` forecast tokens at each origin."""
        history = series[0][:, -self.config.context :]
        whole = torch.cat([history, later.values], 1) if later else history
        offsets = later.offsets if later else history.new_zeros((len(history), 1), dtype=torch.long)
        ends, coarse = offsets + history.shape[1], None
        anchors = self.anchoring.find(whole, history.shape[1], ends, count) if self.anchoring else None
        summary = summarise(whole, ends) if self.extrapolation else None
        if self.coarse:
            means, known, stride = series[1], series[1].shape[1], self.coarse.stride
            if later:
                means = torch.cat([means, pooled(later.values, stride)], 1)
            coarse = self.coarse.anchoring.find(means, known, known + offsets // stride, count)
        if flip:
            offsets = offsets.repeat(2, 1)
            anchors, coarse = (
                x and Anchors(*map(torch.cat, zip(x, x.negated(), strict=True))) for x in (anchors, coarse)
            )
            summary = summary and Summary(*map(torch.cat, zip(summary, summary.negated(), strict=True)))
        return Measures(count, offsets, anchors, coarse, summary)

    def decode(self, encoding: Encoding, measures: Measures) -> tuple[Tensor, list[Tensor]]:
        """The forecast tokens [rows, count, width], and their statistics: each [rows, count, features]."""
        config, (count, offsets, anchors, coarse_anchors, summary) = self.config, measures
        rows, slot = offsets.numel(), config.patch_sizes[0]
        index = torch.arange(rows * count, device=offsets.device)
        span = config.forecast_patch / slot if config.calibrate_positions else 1.0
        positions = index % count * span + offsets.flatten()[index // count] / slot
        queries = Layout(rows, index // (count * offsets.shape[1]), positions)
        x, statistics = self.forecast_tokens[:count].repeat(rows, 1), []
        if self.anchoring and anchors:
            x = x + self.anchoring.embed(anchors.features).flatten(0, 1)
            statistics.append(anchors.features)
        if self.coarse and coarse_anchors:
            x = x + self.coarse.anchoring.embed(coarse_anchors.features).flatten(0, 1)
        if self.extrapolation and summary:
            x = x + self.extrapolation.embed(summary.features).repeat_interleave(count, 0)
            statistics.append(summary.features[:, None].expand(-1, count, -1))
        for layer, frequencies in zip(self.decoder, encoding.frequencies, strict=True):
            x = layer(x, queries, frequencies, (encoding.memory, encoding.layout))
        return self.decoder_norm(x).view(rows, count, -1), statistics

    def encode(
        self,
        series: list[Tensor],
        static: bool = False,
        intervention: Intervention | None = None,
        flip: bool = False,
    ) -> Encoding:
        values, observed = self.segments(series)
        spectra = spectrum(series[0][:, -self.config.context :].nan_to_num(0.0), self.config.context)
        if intervention == "shuffled-spectra":  # every series gets that of another in its batch
            spectra = spectra.roll(len(spectra) // 2, 0)
        frequencies, depth = self.drope(spectra), len(self.encoder)
        if flip:  # which changes no spectrum
            values, observed = torch.cat([values, -values]), observed.repeat(2, 1)
            frequencies = frequencies.repeat(1, 2, 1)
        weights, load = self.tokenizer.route(values, observed)
        if intervention == "uniform-routing":
            chosen = weights > 0
            weights = chosen / chosen.sum(-1, keepdim=True)
        elif intervention == "shuffled-routing":  # every size gets the weight of the next finer one
            weights = weights.roll(1, -1)

        # Packing tokens needs their count on the host. A GPU does better with masks than with that wait.
        x, layout = self.tokenizer(values, observed, weights, static or not values.is_cpu)
        for layer, layer_frequencies in zip(self.encoder, frequencies[:depth], strict=True):
            x = layer(x, layout, layer_frequencies)
        return Encoding(self.encoder_norm(x), layout, frequencies[depth:].unflatten(0, (-1, 2)), load)

    def segments(self, series: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The encoder's values (0 where missing) and observed mask, padded on the left to whole segments."""
        config = self.config
        points = (
            config.stride_points
            if config.strides
            else series[0].shape[1] + -series[0].shape[1] % config.segment
        )
        joined = torch.cat([last_points(each, points) for each in reversed(series)], 1)
        return joined.nan_to_num(0.0), ~joined.isnan()
