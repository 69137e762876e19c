"""The shape of a Kairos model: the paper's presets, ours, and the paper's ablations."""

from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from corpus.errors import UserError

QUANTILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MEDIAN = QUANTILES.index(0.5)

Rollout = Literal["paths", "median", "extend"]  # see forecasting/rollout.py
Intervention = Literal["uniform-routing", "shuffled-routing", "shuffled-spectra"]

PRESETS: dict[str, dict[str, Any]] = {
    "nano": {
        "width": 96,
        "heads": 2,
        "head_size": 32,
        "feed_forward": 240,
        "encoder_layers": 2,
        "decoder_layers": 2,
        "context": 4096,
        "strides": (1, 8, 96),
        "patch_sizes": (24, 48, 96),
        "forecast_patch": 48,
        "forecast_tokens": 16,
        "rope_base": 200.0,
        "seasonal_anchors": True,
        "coarse_anchors": True,
        "covariates": True,
        "summary": True,
        "adjustments": True,
        "rollout": "extend",
    },
    "mini": {},
    "small": {"width": 384, "heads": 8, "feed_forward": 1536},
    "base": {
        "width": 512,
        "heads": 8,
        "feed_forward": 2048,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "patch_sizes": (32, 64, 128, 256),
        "top_k": 4,
    },
}


class KairosConfig(BaseModel):
    """The defaults are the paper's mini."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: PositiveInt = 256
    heads: PositiveInt = 4
    head_size: int = Field(64, gt=0, multiple_of=2)
    feed_forward: PositiveInt = 1024
    encoder_layers: PositiveInt = 4
    decoder_layers: PositiveInt = 4
    context: PositiveInt = 2048  # the newest points, which set the scale and are measured one by one
    # Ours. The encoder reads the last `span` means of each stride's length. Without strides, the context.
    strides: tuple[PositiveInt, ...] = ()
    span: PositiveInt = 192

    patch_sizes: tuple[PositiveInt, ...] = Field((32, 64, 128), min_length=1)
    null_experts: int = Field(2, ge=0)
    top_k: PositiveInt = 3
    routing: Literal["segment", "sequence"] = "segment"
    target_loads: tuple[float, ...] | None = None  # real experts from the finest, then the null ones
    balance_rate: float = Field(0.01, ge=0)

    rope_base: float = Field(10_000.0, gt=1)
    modulate_frequencies: bool = True
    calibrate_positions: bool = True

    forecast_tokens: PositiveInt = 2
    forecast_patch: PositiveInt = 64
    seasonal_anchors: bool = False  # ours, not the paper's
    coarse_anchors: bool = False  # with seasonal anchors: those of the means at the second stride too
    covariates: bool = False  # ours too: the model can use covariates and related series
    summary: bool = False  # ours: trends, bands and tails from measures of the history (summary/)
    adjustments: bool = False  # ours: for codes, faults, new levels, curves and gaps (forecasting/adjusting/)

    # These act on forecasts only, and not in training.
    rollout: Rollout = "paths"
    flip: bool = True  # off for a model that was tuned on one side up, and forecasts negated series worse
    band_scale: float = Field(1.0, gt=0, allow_inf_nan=False)  # stretches forecasts about their median

    @classmethod
    def preset(cls, name: str, /, **changes: Any) -> "KairosConfig":
        if not isinstance(name, str) or name not in PRESETS:
            raise UserError(f"unknown model preset {name!r}: choose from {', '.join(PRESETS)}")
        return cls(**{**PRESETS[name], **changes})

    @property
    def segment(self) -> int:
        return self.patch_sizes[-1]

    @property
    def stride_points(self) -> int:
        """`span`, in whole segments."""
        return self.span + -self.span % self.segment

    @property
    def anchor_stride(self) -> int:
        """That of the coarse anchors, or 1 without any. They need a whole number of means in a patch."""
        stride = self.strides[1] if self.seasonal_anchors and self.coarse_anchors and self.strides[1:] else 1
        return 1 if self.forecast_patch % stride else stride

    @property
    def lookback(self) -> int:
        """All the points that a forecast reads."""
        return max(self.context, self.stride_points * max(self.strides, default=0))

    @property
    def experts(self) -> int:
        return len(self.patch_sizes) + self.null_experts

    @property
    def reach(self) -> int:
        """Points forecast in one round."""
        return self.forecast_tokens * self.forecast_patch

    @property
    def loads(self) -> tuple[float, ...]:
        """The share of the router's weight that balancing steers each expert to."""
        coarser = [0.10] + [0.05] * len(self.patch_sizes)
        shares = self.target_loads or (
            0.55,
            *coarser[: len(self.patch_sizes) - 1],
            *[0.15] * self.null_experts,
        )
        return tuple(share / sum(shares) for share in shares)

    def encoded(self, points: int) -> float:
        """How many values the encoder reads of a history of so many points."""
        return sum(min(points / stride, self.stride_points) for stride in self.strides) or min(
            points, self.context
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(coarse <= fine or coarse % fine for fine, coarse in pairwise(self.patch_sizes)):
            raise ValueError("each of patch_sizes must be a larger multiple of the one before")
        if self.strides[:1] not in ((), (1,)) or any(b <= a or b % a for a, b in pairwise(self.strides)):
            raise ValueError("strides must start with 1, and each be a larger multiple of the one before")
        if self.context % self.segment and not self.strides:
            raise ValueError(f"context must be a multiple of the largest patch, {self.segment}")
        if not self.null_experts < self.top_k <= self.experts:
            raise ValueError(
                f"top_k must be above null_experts ({self.null_experts}), so that every segment is "
                f"encoded, and at most the number of experts ({self.experts})"
            )
        if self.target_loads and (len(self.target_loads) != self.experts or min(self.target_loads) <= 0):
            raise ValueError(f"target_loads needs {self.experts} positive shares, one per expert")
        return self
