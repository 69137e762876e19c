"""Five tiers of predictability. The thresholds are fixed, so no series' tier depends on other series."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator


class TierSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    thresholds: tuple[float, float, float, float] = (0.5, 0.3, 0.15, 0.03)  # the floors of tiers 1 to 4
    pinned: dict[str, Annotated[int, Field(ge=1, le=5)]] = {}  # dataset -> the tier of all its series

    @field_validator("thresholds")
    @classmethod
    def _falling(cls, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        if not (all(a > b for a, b in pairwise(thresholds)) and thresholds[0] <= 1 and thresholds[-1] >= 0):
            raise ValueError("give four falling numbers between 1 and 0, the floors of tiers 1 to 4")
        return thresholds


def assign_tiers(
    predictability: np.ndarray,
    settings: TierSettings | None = None,
    datasets: str | Sequence[str] | np.ndarray | None = None,
) -> np.ndarray:
    """Each score's tier as int8, or 0 where the score is NaN.

    `datasets` is one name for all the series, or a name for each. With it, the series of a dataset in
    `settings.pinned` get that dataset's tier.
    """
    settings = settings or TierSettings()
    scores = np.asarray(predictability, np.float64)
    tiers = 1 + (scores[..., None] < np.array(settings.thresholds)).sum(-1)
    if datasets is not None and settings.pinned:
        names = np.asarray(datasets)
        for name, tier in settings.pinned.items():
            tiers = np.where(names == name, tier, tiers)
    return np.where(np.isnan(scores), 0, tiers).astype(np.int8)
