"""How often each part of a corpus is drawn, from its manifest's counts alone."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from corpus.store.manifest import TIERS, Manifest

STRATA = (*(f"tier_{tier}" for tier in range(1, TIERS + 1)), "synthetic")
SYNTHETIC = STRATA.index("synthetic")

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class MixtureSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    synthetic_share: float = Field(0.2, ge=0, le=1)
    group_share: float = Field(0.1, ge=0, le=1)  # of the synthetic draws, for targets with covariates
    tier_weights: tuple[Weight, Weight, Weight, Weight, Weight] = (1.0, 0.85, 0.7, 0.5, 0.3)
    dataset_power: float = Field(0.5, ge=0, le=1)  # a dataset weighs its size to this power
    dataset_cap: float = Field(0.1, gt=0, le=1)  # its size counts up to this share of all real points


@dataclass(frozen=True)
class Mixture:
    """One entry per cell: the kept series of one tier in one part. Ordered by stratum, then by part."""

    part: np.ndarray  # index into the manifest's parts
    dataset: np.ndarray  # index into its datasets
    tier: np.ndarray  # 1 to 5
    stratum: np.ndarray  # index into STRATA
    series: np.ndarray
    points: np.ndarray  # observed
    share: np.ndarray  # of all draws; sums to 1, or is all 0 if nothing can be drawn

    def strata(self) -> dict[str, float]:
        """The shares really used: an empty stratum's go to the others."""
        return dict(zip(STRATA, np.bincount(self.stratum, self.share, len(STRATA)).tolist(), strict=True))


def mixture_of(
    manifest: Manifest, settings: MixtureSettings | None = None, without: Collection[str] = ()
) -> Mixture:
    """The draws of a run, by the corpus's own settings unless others are given.

    A real dataset weighs min(size, cap) ** power, times its own weight. That is spread over its cells
    by size, and multiplied by the tier's weight. Tiers multiply and hold no fixed quota, so that a tier
    of three series is not repeated for a third of the run. Of the synthetic draws,
    `group_share` goes to the targets of groups; within each of the two kinds, all series are equally likely.
    """
    settings = settings or MixtureSettings(**manifest.mixture)
    number = {dataset.name: index for index, dataset in enumerate(manifest.datasets)}
    all_series = np.array([part.kept_series for part in manifest.parts], np.int64).reshape(-1, TIERS)
    all_points = np.array([part.kept_points for part in manifest.parts], np.int64).reshape(-1, TIERS)
    all_capped = np.array([part.capped_points for part in manifest.parts], np.int64).reshape(-1, TIERS)
    tier, part = all_series.T.nonzero()
    series, points = all_series[part, tier], all_points[part, tier]
    dataset = np.array([number[part.dataset] for part in manifest.parts], np.int64)[part]
    synthetic = np.array([d.origin == "synthetic" for d in manifest.datasets], bool)[dataset]
    weight = np.array([d.weight * (d.name not in without) for d in manifest.datasets], float)[dataset]

    size = all_capped[part, tier] * ~synthetic * (weight > 0)
    dataset_size = np.bincount(dataset, size)[dataset]
    tempered = np.minimum(dataset_size, settings.dataset_cap * size.sum()) ** settings.dataset_power
    real = _normalised(
        weight * tempered * size / np.maximum(dataset_size, 1) * np.array(settings.tier_weights)[tier]
    )
    grouped = np.array([part.covariates > 0 for part in manifest.parts], bool)[part]
    alone, in_groups = (_normalised(weight * series * synthetic * kind) for kind in (~grouped, grouped))
    made = _blend(alone, in_groups, settings.group_share)
    share = _blend(real, made, settings.synthetic_share)

    stratum = np.where(synthetic, SYNTHETIC, tier)
    order = np.lexsort((part, stratum))
    return Mixture(*(array[order] for array in (part, dataset, tier + 1, stratum, series, points, share)))


def _blend(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """`share` of the draws go to the second and the rest to the first. An empty one's go to the other."""
    share = share if first.any() and second.any() else float(second.any())
    return (1 - share) * first + share * second


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or 1)
