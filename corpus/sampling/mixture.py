"""How often each part of a corpus is drawn, from counts of its series and points alone."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from corpus.store.manifest import TIERS, Manifest

STRATA = (*(f"tier_{tier}" for tier in range(1, TIERS + 1)), "synthetic")
SYNTHETIC = STRATA.index("synthetic")

Weight = Annotated[float, Field(ge=0, le=1e100)]  # products of a few stay finite


class MixtureSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    synthetic_share: float = Field(0.2, ge=0, le=1)
    group_share: float = Field(0.1, ge=0, le=1)  # of the synthetic draws, for targets with covariates
    tier_weights: tuple[Weight, Weight, Weight, Weight, Weight] = (1.0, 0.85, 0.7, 0.5, 0.3)
    dataset_power: float = Field(0.5, ge=0, le=1)  # a dataset weighs its size to this power
    dataset_cap: float = Field(0.1, gt=0, le=1)  # its size counts up to this share of all real points
    # A generated series weighs its length to this power. A corpus that records none was built with 0.
    length_power: float = Field(0.0, ge=0, le=1)

    def recorded(self) -> dict[str, Any]:
        """For a manifest, whose fingerprint a setting that is not in use must leave as it was."""
        return self.model_dump(mode="json", exclude=None if self.length_power else {"length_power"})


class RunMixture(MixtureSettings):
    """A run can also narrow and reweigh its corpus. `selection.select` applies these."""

    where: str | None = None  # SQL over the view `series`
    dataset_weights: dict[str, Weight] = {}
    family_weights: dict[str, Weight] = {}
    frequency_weights: dict[str, Weight] = {}


@dataclass(frozen=True)
class Census:
    """The series that may be drawn, counted by [part, tier]."""

    series: np.ndarray
    points: np.ndarray  # observed
    capped: np.ndarray  # the same, with each series cut to SERIES_CAP
    weighted: np.ndarray  # those, each times the weight of its frequency
    factor: np.ndarray  # [part] the run's weight for its dataset or family

    @classmethod
    def of(cls, manifest: Manifest) -> "Census":
        """Every kept series, unweighted."""
        series, points, capped = (
            np.array([getattr(part, name) for part in manifest.parts], np.int64).reshape(-1, TIERS)
            for name in ("kept_series", "kept_points", "capped_points")
        )
        return cls(series, points, capped, capped, np.ones(len(series)))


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
    settings: MixtureSettings

    def strata(self) -> dict[str, float]:
        """The shares really used: an empty stratum's go to the others."""
        return dict(zip(STRATA, np.bincount(self.stratum, self.share, len(STRATA)).tolist(), strict=True))


def mixture_of(
    manifest: Manifest,
    settings: MixtureSettings | None = None,
    without: Collection[str] = (),
    census: Census | None = None,
) -> Mixture:
    """The draws of a run, by the corpus's own settings unless others are given.

    A real dataset weighs min(size, cap) ** power, times its own weight. That is spread over its cells
    by size, and multiplied by the weights of tier and frequency. Tiers multiply and hold no fixed quota, so
    that a tier of three series is not repeated for a third of the run. Of the synthetic draws, `group_share`
    goes to the targets of groups, which are equally likely; any other series weighs length ** length_power.
    The families' weights multiply the result, and leave the synthetic share as it is.
    """
    settings = settings or MixtureSettings(**manifest.mixture)
    number = {dataset.name: index for index, dataset in enumerate(manifest.datasets)}
    census = census or Census.of(manifest)
    tier, part = census.series.T.nonzero()
    series, points, factor = census.series[part, tier], census.points[part, tier], census.factor[part]
    dataset = np.array([number[part.dataset] for part in manifest.parts], np.int64)[part]
    synthetic = np.array([d.origin == "synthetic" for d in manifest.datasets], bool)[dataset]
    weight = np.array([d.weight * (d.name not in without) for d in manifest.datasets], float)[dataset]

    drawn = ~synthetic * (weight * factor > 0)
    size, weighted = census.capped[part, tier] * drawn, census.weighted[part, tier] * drawn
    dataset_size = np.bincount(dataset, size)[dataset]
    tempered = np.minimum(dataset_size, settings.dataset_cap * size.sum()) ** settings.dataset_power
    tier_weight = np.array(settings.tier_weights)[tier]
    real = _normalised(weight * tempered * weighted / np.maximum(dataset_size, 1) * tier_weight * factor)
    grouped = np.array([part.covariates > 0 for part in manifest.parts], bool)[part]
    by_length = ~grouped * (points / series) ** settings.length_power
    alone, in_groups = (_normalised(weight * series * synthetic * kind) for kind in (by_length, grouped))
    made = _normalised(_blend(alone, in_groups, settings.group_share) * factor)
    share = _blend(real, made, settings.synthetic_share)

    stratum = np.where(synthetic, SYNTHETIC, tier)
    order = np.lexsort((part, stratum))
    part, dataset, tier, stratum = part[order], dataset[order], tier[order], stratum[order]
    return Mixture(part, dataset, tier + 1, stratum, series[order], points[order], share[order], settings)


def _blend(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """`share` of the draws go to the second and the rest to the first. An empty one's go to the other."""
    share = share if first.any() and second.any() else float(second.any())
    return (1 - share) * first + share * second


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or 1)
