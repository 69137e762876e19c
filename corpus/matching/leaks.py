"""Find copies of benchmark series in a corpus, by content alone."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from corpus.errors import UserError
from corpus.matching.fingerprints import ENTRY, SPAN, STEP, workspace
from corpus.matching.search import Benchmark, Table, benchmark_entries, search, sorted_table
from corpus.matching.whole import WholeSeries
from corpus.packed import Packed

VERSION = 1  # raise it whenever the same inputs could match differently
MOST_POINTS = 2**31
BATCH_POINTS = 1 << 21


@dataclass(frozen=True)
class Match:
    """corpus[start:stop] is scale * benchmark[benchmark_start:benchmark_stop] + shift, once resampled.

    The finer side has a step above 1: each of its values is the mean of `span` points, every `step`.
    """

    series: int  # index into the packed series
    benchmark: str
    transform: str  # in words
    start: int
    stop: int
    benchmark_start: int
    benchmark_stop: int
    scale: float
    shift: float
    error: float  # root mean square misfit, over the stretch's standard deviation
    evidence: float  # bits
    benchmark_series: int  # index into the benchmark's series
    step: int
    span: int
    benchmark_step: int
    benchmark_span: int


@dataclass(frozen=True, eq=False, repr=False)
class LeakIndex:
    names: list[str]
    fingerprint: str  # of the names, the values and the matcher's version
    levels: np.ndarray  # a benchmark series is level + unit * its stored values
    units: np.ndarray
    arrays: Benchmark
    whole: WholeSeries

    @classmethod
    def build(cls, series: Iterable[tuple[str, np.ndarray]]) -> "LeakIndex":
        """Index (name, values) pairs, in time and memory linear in their points."""
        digest = hashlib.sha256(f"leak index {VERSION}".encode())
        names, levels, units, keys, offsets, stored = [], [], [], [], [0], bytearray()
        for name, values in series:
            if offsets[-1] + len(values) >= MOST_POINTS:
                raise UserError(f"The data to exclude passes 2 billion points at {name}: exclude less.")
            values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
            level, unit, standard = _standardise(values)
            keys.append(WholeSeries.keys_of(values))
            digest.update(repr((name, len(standard), level, unit)).encode())
            digest.update(standard.data)
            names.append(name)
            levels.append(level)
            units.append(unit)
            offsets.append(offsets[-1] + len(standard))
            stored += standard.data
        packed = Packed(np.frombuffer(stored, np.float32), np.array(offsets))
        views = _table(packed, views=True)  # the larger table first, while there is most room to sort
        arrays = Benchmark(packed.values, packed.offsets, _table(packed, views=False), views)
        whole = WholeSeries.build(keys, np.diff(offsets))
        return cls(names, digest.hexdigest(), np.array(levels), np.array(units), arrays, whole)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def points(self) -> int:
        return len(self.arrays.values)

    def match(self, packed: Packed) -> list[Match]:
        """One match for each series that holds a copy, in series order. It does not depend on the others."""
        if not len(packed) or not self.points:
            return []
        values, offsets, plain, views = self.arrays
        arrays = Benchmark(
            _frozen(values), _frozen(offsets), Table(*map(_frozen, plain)), Table(*map(_frozen, views))
        )
        hits = search(_frozen(packed.values), _frozen(packed.offsets), arrays, workspace(packed.offsets))
        rest = np.setdiff1d(np.arange(len(packed)), hits["series"])
        hits = np.concatenate([hits, self.whole.search(packed, rest, Packed(values, offsets))])
        return [self._explain(hit, len(packed[hit["series"]])) for hit in hits[np.argsort(hits["series"])]]

    def overlay(self, match: Match, values: np.ndarray, points: int = 300) -> tuple[np.ndarray, np.ndarray]:
        """The matched stretches of the corpus series `values` and of the benchmark, for drawing.

        Both are in the corpus series' units and at the coarser resolution, thinned to at most `points`.
        """
        i = match.benchmark_series
        length = (match.stop - match.start - match.span) // match.step + 1
        picks = np.arange(0, length, -(-length // points))
        first = self.arrays.offsets[i] + match.benchmark_start
        stored = _means(self.arrays.values, first + picks * match.benchmark_step, match.benchmark_span)
        return (
            _means(values, match.start + picks * match.step, match.span),
            match.scale * (self.levels[i] + self.units[i] * stored) + match.shift,
        )

    def _explain(self, hit: np.void, length: int) -> Match:
        i = int(hit["benchmark"])
        start, stop, step, span = _extent(hit, hit["corpus_view"], hit["anchor"])
        other = _extent(hit, hit["benchmark_view"], hit["benchmark_anchor"])
        other_start, other_stop, other_step, other_span = other
        other_length = self.arrays.offsets[i + 1] - self.arrays.offsets[i]
        scale = float(hit["scale"] / self.units[i])
        shift = float(hit["shift"] - scale * self.levels[i])

        summed = span * other_span > 1 and abs(scale * span / other_span - 1) < 0.01
        resampled = f"{'sum' if summed else 'mean'} of {span * other_span}"
        resampled = resampled if span * other_span > 1 else f"1 point in {step * other_step}"
        words = {
            "cropped": other_stop - other_start <= other_length - 2 * other_step,
            "embedded": stop - start <= length - 2 * step,
            f"corpus is {resampled}": other_step > 1,
            f"benchmark is {resampled}": step > 1,
            "rescaled": not summed and abs(scale - 1) > 0.01,
            "shifted": abs(shift) > 0.01 * (abs(hit["scale"]) + abs(scale * self.levels[i])),
            "rounded": hit["error"] > 1e-5,
        }
        return Match(
            int(hit["series"]),
            self.names[i],
            ", ".join(word for word, holds in words.items() if holds) or "exact",
            *(start, stop, other_start, other_stop),
            *(scale, shift, float(hit["error"]), float(hit["evidence"])),
            *(i, step, span, other_step, other_span),
        )


def _standardise(values: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Take out a typical level and size, so that float32 holds a series of any offset or magnitude."""
    observed = values[~np.isnan(values)]
    if not len(observed):
        return 0.0, 1.0, np.full(len(values), np.nan, np.float32)
    sample = np.sort(observed[:: 1 + len(observed) // 64])
    level = float(sample[len(sample) // 2])
    unit = float(np.abs(observed - level).mean()) or 1.0
    return level, unit, ((values - level) / unit).astype(np.float32)


def _table(packed: Packed, views: bool) -> Table:
    cuts = np.searchsorted(packed.offsets, np.arange(0, len(packed.values), BATCH_POINTS))
    stored = bytearray()  # grows in place, where a list and a concatenation would need twice the memory
    for first, stop in pairwise(np.unique([*cuts, len(packed)])):
        offsets = packed.offsets[first : stop + 1]
        entries = benchmark_entries(
            _frozen(packed.values[offsets[0] : offsets[-1]]), offsets - offsets[0], views, workspace(offsets)
        )
        entries["position"] += np.uint32(offsets[0])
        stored += entries.view(np.uint8).data
    return sorted_table(np.frombuffer(stored, ENTRY))


def _frozen(array: np.ndarray) -> np.ndarray:
    """Shared memory is read-only, and numba compiles once per kind of array: make them all that kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _extent(hit: np.void, view: int, anchor: int) -> tuple[int, int, int, int]:
    step, span = int(STEP[view]), int(SPAN[view])
    return int(anchor + hit["first"] * step), int(anchor + hit["last"] * step + span), step, span


def _means(values: np.ndarray, starts: np.ndarray, span: int) -> np.ndarray:
    groups = values[starts[:, None] + np.arange(span)].astype(np.float64)
    seen = (~np.isnan(groups)).sum(1)
    return np.nansum(groups, 1) / np.where(seen, seen, np.nan)
