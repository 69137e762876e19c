"""Find copies of benchmark series in a corpus, by content alone."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError
from corpus.matching.fingerprints import workspace
from corpus.matching.keys import FINGERPRINT
from corpus.matching.search import BenchmarkArrays, benchmark_fingerprints, search
from corpus.matching.table import Table, sorted_table
from corpus.matching.views import SPAN, STEP
from corpus.matching.whole import WholeSeries
from corpus.packed import Packed

MATCHER_VERSION = 1  # raise it whenever the same inputs could match differently
MOST_POINTS = 2**31  # positions and the tables' bucket starts have 32 bits
INDEXED_AT_ONCE = 2**21  # points, whose fingerprints take 100 MB of room
LEVEL_SAMPLE = 64  # values whose median is a series' level
# For describing a match in words only:
NOTICEABLE = 0.01  # a relative change of scale or level that is more than the fit's own error
ROUNDED_ERROR = 1e-5  # an error above that of storing both sides as float32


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
    arrays: BenchmarkArrays
    whole: WholeSeries

    @classmethod
    def build(cls, series: Iterable[tuple[str, np.ndarray]]) -> "LeakIndex":
        """Index (name, values) pairs, in time and memory linear in their points."""
        digest = hashlib.sha256(f"leak index {MATCHER_VERSION}".encode())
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
        resampled = _table(packed, resampled=True)  # the larger table first, while there is most room to sort
        arrays = BenchmarkArrays(packed.values, packed.offsets, _table(packed, resampled=False), resampled)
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
        values, offsets, plain, resampled = self.arrays
        arrays = BenchmarkArrays(
            _frozen(values), _frozen(offsets), Table(*map(_frozen, plain)), Table(*map(_frozen, resampled))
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
        """A hit as a match: in points, and in the benchmark's own units. `length` is the corpus series'."""
        series = int(hit["benchmark_series"])
        ours = _extent(hit, hit["corpus_view"], hit["corpus_anchor"])
        theirs = _extent(hit, hit["benchmark_view"], hit["benchmark_anchor"])
        their_length = self.arrays.offsets[series + 1] - self.arrays.offsets[series]
        scale = float(hit["scale"] / self.units[series])
        shift = float(hit["shift"] - scale * self.levels[series])

        span, step = max(ours.span, theirs.span), max(ours.step, theirs.step)  # one side is plain
        summed = span > 1 and abs(scale * ours.span / theirs.span - 1) < NOTICEABLE
        resampled = f"{'sum' if summed else 'mean'} of {span}" if span > 1 else f"1 point in {step}"
        spread_and_level = abs(hit["scale"]) + abs(scale * self.levels[series])
        words = {  # resampling alone can lose up to a step at either end
            "cropped": theirs.stop - theirs.start <= their_length - 2 * theirs.step,
            "embedded": ours.stop - ours.start <= length - 2 * ours.step,
            f"corpus is {resampled}": theirs.step > 1,
            f"benchmark is {resampled}": ours.step > 1,
            "rescaled": not summed and abs(scale - 1) > NOTICEABLE,
            "shifted": abs(shift) > NOTICEABLE * spread_and_level,
            "rounded": hit["error"] > ROUNDED_ERROR,
        }
        return Match(
            series=int(hit["series"]),
            benchmark=self.names[series],
            transform=", ".join(word for word, holds in words.items() if holds) or "exact",
            start=ours.start,
            stop=ours.stop,
            benchmark_start=theirs.start,
            benchmark_stop=theirs.stop,
            scale=scale,
            shift=shift,
            error=float(hit["error"]),
            evidence=float(hit["evidence"]),
            benchmark_series=series,
            step=ours.step,
            span=ours.span,
            benchmark_step=theirs.step,
            benchmark_span=theirs.span,
        )


def _standardise(values: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Take out a typical level and size, so that float32 holds a series of any offset or magnitude."""
    observed = values[~np.isnan(values)]
    if not len(observed):
        return 0.0, 1.0, np.full(len(values), np.nan, np.float32)
    sample = np.sort(observed[:: 1 + len(observed) // LEVEL_SAMPLE])
    level = float(sample[len(sample) // 2])
    unit = float(np.abs(observed - level).mean()) or 1.0
    return level, unit, ((values - level) / unit).astype(np.float32)


def _table(packed: Packed, resampled: bool) -> Table:
    """The table of these series' plain fingerprints, or of their resampled views'."""
    cuts = np.searchsorted(packed.offsets, np.arange(0, len(packed.values), INDEXED_AT_ONCE))
    stored = bytearray()  # grows in place, where a list and a concatenation would need twice the memory
    for first, stop in pairwise(np.unique([*cuts, len(packed)])):
        offsets = packed.offsets[first : stop + 1]
        found = benchmark_fingerprints(
            _frozen(packed.values[offsets[0] : offsets[-1]]),
            offsets - offsets[0],
            resampled,
            workspace(offsets),
        )
        found["position"] += np.uint32(offsets[0])
        stored += found.view(np.uint8).data
    return sorted_table(np.frombuffer(stored, FINGERPRINT))


def _frozen(array: np.ndarray) -> np.ndarray:
    """Shared memory is read-only, and numba compiles once per kind of array: make them all that kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


class Extent(NamedTuple):
    """One side of a match, in points of its series."""

    start: int
    stop: int
    step: int
    span: int


def _extent(hit: np.void, view: int, anchor: int) -> Extent:
    step, span = int(STEP[view]), int(SPAN[view])
    return Extent(int(anchor + hit["first"] * step), int(anchor + hit["last"] * step + span), step, span)


def _means(values: np.ndarray, starts: np.ndarray, span: int) -> np.ndarray:
    """The mean of the observed points among the `span` from each start."""
    points = values[starts[:, None] + np.arange(span)].astype(np.float64)
    observed = (~np.isnan(points)).sum(1)
    return np.nansum(points, 1) / np.where(observed, observed, np.nan)
