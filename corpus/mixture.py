"""How often each part of a corpus is drawn, from its manifest's counts alone."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class MixtureSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    synthetic_share: float = Field(0.2, ge=0, le=1)
    tier_weights: tuple[Weight, Weight, Weight, Weight, Weight] = (1.0, 0.85, 0.7, 0.5, 0.3)
    dataset_power: float = Field(0.5, ge=0, le=1)  # a dataset weighs its size to this power
    dataset_cap: float = Field(0.1, gt=0, le=1)  # its size counts up to this share of all real points
    series_cap: int = Field(65_536, ge=1)  # a series counts as at most this many points
