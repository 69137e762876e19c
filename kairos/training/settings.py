"""The settings of the optimiser and the loop."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

# These change how a run is carried out, not what it computes, so they may differ when it continues.
OPERATIONAL = {"micro_batch_size", "compile", "checkpoint_every", "keep_checkpoints", "log_every"}


class TrainSettings(BaseModel):
    """The defaults are the paper's where it gives them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: PositiveInt = 300_000
    batch_size: int = Field(512, ge=1, le=65_536)  # windows a step, over all workers
    seed: int = Field(0, ge=0, lt=2**32)

    optimizer: Literal["adamw", "muon"] = "adamw"
    newton_schulz_steps: Literal[3, 5] = 5  # of Muon
    learning_rate: PositiveFloat = 1e-3
    drope_learning_rate: NonNegativeFloat = 1e-5
    warmup_share: float = Field(0.01, ge=0, lt=1)
    decay_share: float = Field(1.0, gt=0, le=1)  # the last share of the steps, over which the rate falls to 0
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0
    sharpness_power: float = Field(0.0, ge=0, le=1)  # a window weighs its band's width to minus this power
    equal_steps: bool = False  # the horizon's steps weigh alike; in the paper, near ones weigh more
    origins: int = Field(1, ge=1, le=64)  # the most forecasts that a window is trained on; see origins.py
    precision: Literal["fp32", "tf32", "bf16"] = "tf32"  # tf32 is fp32 on a CPU

    validate_every: PositiveInt = 1000
    micro_batch_size: PositiveInt | None = None  # by default, as many as fit
    compile: bool = False
    checkpoint_every: PositiveInt = 1000
    keep_checkpoints: int = Field(3, ge=2)
    log_every: PositiveInt = 50

    @property
    def decay_start(self) -> int:
        """The steps that are done when the rate begins to fall. Up to there, a longer run is the same."""
        return int(self.steps * (1 - self.decay_share) + 1e-6)

    def with_steps(self, steps: int) -> Self:
        """Another length, with the same steps of warm-up."""
        warmup_share = min(self.warmup_share * self.steps / steps, 0.99)
        return self.model_copy(update={"steps": steps, "warmup_share": warmup_share})

    def rate_factor(self, step: int) -> float:
        """Of the full learning rate, for the step counted from 0: up linearly, then down linearly."""
        warm_up = (step + 1) / max(self.warmup_share * self.steps, 1)
        return min(1.0, warm_up, (self.steps - step) / (self.decay_share * self.steps))
