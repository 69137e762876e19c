"""Narrowing a corpus without rebuilding it: the kept series that a SQL condition selects, and their weights.

The condition is evaluated once, and its result is a bit for each series, so workers run no SQL and cannot
disagree. That takes a pass over the catalog, as do weights for frequencies. Weights for datasets and
families, and a condition on whole cells, need only the manifest.
"""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import UserError
from corpus.sampling.condition import OF_A_CELL, columns_in, matching_cells, matching_rows
from corpus.sampling.mixture import Census, Mixture, RunMixture
from corpus.sampling.sources import families
from corpus.store.corpus import Corpus
from corpus.store.manifest import SERIES_CAP, TIERS, checksum


@dataclass(frozen=True)
class Selection:
    """What a run may draw. Parts go by their numbers in the manifest."""

    census: Census
    digest: str | None = None  # of the selected series; None if nothing narrowed them
    bits: np.ndarray | None = None  # one for each row of the catalog, packed; None if cells are whole
    first_rows: tuple[int, ...] = ()  # where each part's bits begin
    frequency_weights: dict[str, float] = field(default_factory=dict)  # by the catalog's own spelling
    by_frequency: dict[str | None, np.ndarray] = field(default_factory=dict)  # census.weighted, split up

    def rows(self, part: int, catalog: pa.Table) -> np.ndarray:
        """Which rows of a part's catalog, with its status and tier, are selected. Only kept ones ever are."""
        if self.bits is None:
            counted = self.census.series[part, catalog["tier"].fill_null(1).to_numpy() - 1] > 0
            return counted & pc.equal(catalog["status"], "kept").to_numpy()
        byte, bit = divmod(self.first_rows[part], 8)
        return np.unpackbits(self.bits[byte:], count=bit + len(catalog))[bit:].astype(bool)

    @property
    def series(self) -> int:
        return int(self.census.series.sum())

    def frequency_shares(self, mixture: Mixture) -> dict[str | None, float]:
        """Each frequency's share of the draws. Empty unless frequencies have weights."""
        cells = mixture.part, mixture.tier - 1
        per_point = mixture.share / self.census.weighted[cells]
        return {name: float(points[cells] @ per_point) for name, points in self.by_frequency.items()}


def select(corpus: Corpus, settings: RunMixture) -> Selection:
    """A condition that selects nothing, or a weight for something that the corpus lacks, is refused."""
    factors, where, whole = _part_factors(corpus, settings), settings.where, Census.of(corpus.manifest)
    if settings.frequency_weights or not columns_in(where or "") <= set(OF_A_CELL):
        selection = _scan(corpus, "true" if where is None else where, settings.frequency_weights)
    elif where is not None:
        cells = matching_cells(corpus, where)
        series, points, capped = whole.series * cells, whole.points * cells, whole.capped * cells
        selection = Selection(Census(series, points, capped, capped, factors), checksum(series.tobytes()))
    else:
        selection = Selection(whole)
    if selection.digest and not selection.series:
        what = "the frequency weights leave" if where is None else "the condition selects"
        raise UserError(f"{what} no kept series of {corpus.path}: `kairos audit --sql` shows what it holds")
    return replace(selection, census=replace(selection.census, factor=factors))


def _part_factors(corpus: Corpus, settings: RunMixture) -> np.ndarray:
    origins = {dataset.name: dataset.origin for dataset in corpus.manifest.datasets}
    _refuse_unknown("dataset", settings.dataset_weights, origins)
    for name, weight in settings.dataset_weights.items():
        if origins[name] == "synthetic" and weight:
            raise UserError(f"{name} is generated: set synthetic_share or family_weights, not its own weight")
    factors = np.array([settings.dataset_weights.get(part.dataset, 1.0) for part in corpus.manifest.parts])
    if settings.family_weights:
        of_parts = families(corpus)
        _refuse_unknown("synthetic family", settings.family_weights, set(filter(None, of_parts)))
        factors *= [settings.family_weights.get(family or "", 1.0) for family in of_parts]
    return factors


def _refuse_unknown(kind: str, given: Collection[str], present: Collection[str]) -> None:
    for name in sorted(set(given) - set(present)):
        closest = ", ".join(difflib.get_close_matches(name, sorted(present), 3, 0)) or "there is none"
        raise UserError(f"a weight is set for the {kind} {name!r}, which no series has (closest: {closest})")


def _scan(corpus: Corpus, condition: str, frequency_weights: Mapping[str, float]) -> Selection:
    parts = corpus.manifest.parts
    first_rows = np.cumsum([0, *(part.series for part in parts)])
    chosen, cells = np.zeros(first_rows[-1], bool), len(parts) * TIERS
    series, points, capped = counts = np.zeros((3, cells))
    weights, by_frequency = dict[str | None, float](), dict[str | None, np.ndarray]()
    steps = {_step(name): weight for name, weight in frequency_weights.items()}
    if len(steps) < len(frequency_weights):
        raise UserError(f"two of the frequencies {', '.join(frequency_weights)} are the same: give it once")

    for batch in matching_rows(corpus, condition, ["freq"] if steps else []):
        row, cell, observed = (batch[name].to_numpy() for name in ("_row", "_cell", "_observed"))
        if steps:
            codes, drawn = batch["freq"].dictionary_encode("encode"), np.empty(len(row), bool)
            for code, name in enumerate(codes.dictionary.to_pylist()):
                own = codes.indices.to_numpy() == code
                if name not in weights:
                    weights[name] = steps.get(_step(name), 1.0) if name else 1.0
                    by_frequency[name] = np.zeros(cells)
                drawn[own] = weights[name] > 0
                np.add.at(by_frequency[name], cell[own], np.minimum(observed[own], float(SERIES_CAP)))
            row, cell, observed = row[drawn], cell[drawn], observed[drawn]
        chosen[row] = True
        np.add.at(series, cell, 1.0)
        np.add.at(points, cell, observed.astype(float))
        np.add.at(capped, cell, np.minimum(observed, float(SERIES_CAP)))

    present = {name: weight for name, weight in weights.items() if name}
    if weights:
        lacking = [name for name in frequency_weights if _step(name) not in map(_step, present)]
        _refuse_unknown("frequency", lacking, present)
    # Whole numbers add up alike in any order, and the rest is added in a fixed one, so reruns agree exactly.
    split = {name: by_frequency[name].reshape(-1, TIERS) * weights[name] for name in sorted(weights, key=str)}
    whole = counts.reshape(3, -1, TIERS).astype(np.int64)
    weighted = np.sum(list(split.values()), axis=0) if split else whole[2]
    census, bits = Census(whole[0], whole[1], whole[2], weighted, np.ones(len(parts))), np.packbits(chosen)
    return Selection(census, checksum(bits.tobytes()), bits, tuple(first_rows.tolist()), present, split)


def _step(frequency: str) -> object:
    """Equal for two frequencies of the same step: H, h and 60min; W-SUN and W-FRI; MS and ME."""
    from corpus.readers.time.frequency import canonical, microseconds, months  # here, as it loads the readers

    length = months(frequency), microseconds(frequency)
    return length if any(length) else canonical(frequency)
