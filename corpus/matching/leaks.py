"""Find copies of benchmark series in a corpus, by content alone."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError
from corpus.matching.fingerprints import workspace
from corpus.matching.keys import FINGERPRINT
from corpus.matching.months import by_month
from corpus.matching.search import (
    BENCHMARK_VIEWS,
    BOTH_PLAIN,
    PATCHED,
    BenchmarkArrays,
    benchmark_fingerprints,
    search,
)
from corpus.matching.seeds import without_common
from corpus.matching.table import Table, sorted_table
from corpus.matching.views import (
    DIFFERENCES,
    FIRST_REWRITE,
    RATIOS,
    REWRITES,
    SPAN,
    STEP,
    TOTALS,
    WEEK,
    Side,
    fill_with_values,
    origin_for,
    origins_of,
    point_at,
)
from corpus.matching.whole import WholeSeries
from corpus.packed import Packed

MATCHER_VERSION = 3  # raise it whenever the same inputs could match differently
MOST_POINTS = 2**31  # positions and the tables' bucket starts have 32 bits
INDEXED_AT_ONCE = 2**20  # points, whose fingerprints take 100 MB of room
LEVEL_SAMPLE = 64  # values whose median is a series' level
# For describing a match in words only:
NOTICEABLE = 0.01  # a relative change of scale or level that is more than the fit's own error
ROUNDED_ERROR = 1e-5  # an error above that of storing both sides as float32


# A name and values; and perhaps the first point of each calendar month, as `month_starts` gives them.
Named = tuple[str, np.ndarray] | tuple[str, np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Match:
    """corpus[start:stop] is scale * benchmark[benchmark_start:benchmark_stop] + shift, each in its view.

    For a match by calendar month, the benchmark's positions count months.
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
    alignment: np.void = field(compare=False, repr=False)  # the search's HIT


@dataclass(frozen=True, eq=False, repr=False)
class LeakIndex:
    names: list[str]
    monthly: dict[int, str]  # the series that are another's months, and in which way
    fingerprint: str  # of the names, the values and the matcher's version
    levels: np.ndarray  # a benchmark series is level + unit * its stored values
    units: np.ndarray
    arrays: BenchmarkArrays
    whole: WholeSeries

    @classmethod
    def build(cls, series: Iterable[Named]) -> "LeakIndex":
        """Index (name, values) pairs, in time and memory linear in their points."""
        digest = hashlib.sha256(f"leak index {MATCHER_VERSION}".encode())
        names, levels, units, keys, offsets, stored = list[str](), [], [], [], [0], bytearray()
        monthly, origins = {}, []
        for name, how, values in _with_months(series):
            if offsets[-1] + len(values) >= MOST_POINTS:
                raise UserError(f"The data to exclude passes 2 billion points at {name}: exclude less.")
            if how:
                monthly[len(names)] = how
            level, unit, standard = _standardise(values)
            keys.append(WholeSeries.keys_of(values))
            digest.update(repr((name, len(standard), level, unit)).encode())
            digest.update(standard.data)
            names.append(name)
            origins.append(origins_of(values, level, unit))
            levels.append(level)
            units.append(unit)
            offsets.append(offsets[-1] + len(standard))
            stored += standard.data
        packed = Packed(np.frombuffer(stored, np.float32), np.array(offsets))
        all_origins = np.array(origins).reshape(-1, 3)
        table = partial(_table, packed, all_origins)
        views = table(BENCHMARK_VIEWS)  # the largest table first, while there is most room to sort
        arrays = BenchmarkArrays(
            packed.values, packed.offsets, all_origins, table(BOTH_PLAIN), views, table(PATCHED)
        )
        whole = WholeSeries.build(keys, np.diff(offsets))
        return cls(names, monthly, digest.hexdigest(), np.array(levels), np.array(units), arrays, whole)

    def __len__(self) -> int:
        return len(self.names) - len(self.monthly)

    @property
    def points(self) -> int:
        return len(self.arrays.values)

    def match(self, packed: Packed) -> list[Match]:
        """One match for each series that holds a copy, in series order. It does not depend on the others."""
        if not len(packed) or not self.points:
            return []
        values, offsets, origins, *tables = self.arrays
        arrays = BenchmarkArrays(
            _frozen(values), _frozen(offsets), _frozen(origins), *(Table(*map(_frozen, t)) for t in tables)
        )
        hits = search(_frozen(packed.values), _frozen(packed.offsets), arrays, workspace(packed.offsets))
        rest = np.setdiff1d(np.arange(len(packed)), hits["series"])
        hits = np.concatenate([hits, self.whole.search(packed, rest, Packed(values, offsets))])
        return [self._explain(hit, len(packed[hit["series"]])) for hit in hits[np.argsort(hits["series"])]]

    def overlay(self, match: Match, values: np.ndarray, points: int = 300) -> tuple[np.ndarray, np.ndarray]:
        """The matched stretches of the corpus series `values` and of the benchmark, for drawing.

        Both are in the corpus series' units and at the coarser resolution, thinned to at most `points`.
        """
        i, hit = match.benchmark_series, match.alignment
        distances = np.arange(hit["first"], hit["last"] + 1, -(-(hit["last"] + 1 - hit["first"]) // points))
        stored = _frozen(Packed(self.arrays.values, self.arrays.offsets)[i])
        origin = origin_for(hit["benchmark_view"], self.arrays.origins[i])
        sides = (
            Side(_frozen(values), hit["corpus_view"], hit["corpus_anchor"], np.float64(0)),
            Side(stored, hit["benchmark_view"], hit["benchmark_anchor"], origin),
        )
        ours, theirs = np.empty((2, len(distances)))
        for side, out in zip(sides, (ours, theirs), strict=True):
            fill_with_values(side, distances, out)
        return ours, hit["scale"] * theirs + hit["shift"]

    def _explain(self, hit: np.void, length: int) -> Match:
        """A hit as a match: in points, and in the benchmark's own units. `length` is the corpus series'."""
        series = int(hit["benchmark_series"])
        ours = _extent(hit, hit["corpus_view"], hit["corpus_anchor"])
        theirs = _extent(hit, hit["benchmark_view"], hit["benchmark_anchor"])
        their_length = self.arrays.offsets[series + 1] - self.arrays.offsets[series]
        view, scale, shift = int(hit["benchmark_view"]), float(hit["scale"]), float(hit["shift"])
        rewrite = REWRITES[view - FIRST_REWRITE] if view >= FIRST_REWRITE else None
        in_own_units = not RATIOS <= view < TOTALS  # the others are logarithms and ratios, which have none
        if in_own_units:
            scale /= self.units[series]
            shift -= scale * self.levels[series] * (view != DIFFERENCES)

        span, step = max(ours.span, theirs.span), max(ours.step, theirs.step)  # one side is plain
        summed = step > 1 and span > 1 and abs(scale * ours.span / theirs.span - 1) < NOTICEABLE
        resampled = f"{'sum' if summed else 'mean'} of {span}" if span > 1 else f"1 point in {step}"
        spread_and_level = abs(hit["scale"]) + abs(scale * self.levels[series])
        words = {  # resampling alone can lose up to a step at either end
            "cropped": theirs.stop - theirs.start <= their_length - (WEEK if rewrite else 2 * theirs.step),
            "embedded": ours.stop - ours.start <= length - 2 * ours.step,
            f"corpus is {resampled}": theirs.step > 1,
            f"benchmark is {resampled}": ours.step > 1,
            f"corpus is {self.monthly.get(series)}": series in self.monthly,
            f"{rewrite}": rewrite is not None,
            "some points replaced": hit["patched"],
            "rescaled": in_own_units and not summed and abs(scale - 1) > NOTICEABLE,
            "shifted": in_own_units and abs(shift) > NOTICEABLE * spread_and_level,
            "rounded": hit["error"] > ROUNDED_ERROR and not hit["patched"],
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
            alignment=hit,
        )


def _with_months(series: Iterable[Named]) -> Iterator[tuple[str, str | None, np.ndarray]]:
    """Each series as float64, followed by its months with their descriptions."""
    for name, given, *months in series:
        values = np.where(np.isfinite(given), given, np.nan).astype(np.float64)
        yield name, None, values
        if months and months[0] is not None:
            yield from ((name, how, some) for how, some in by_month(values, months[0]))


def _standardise(values: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Take out a typical level and size, so that float32 holds a series of any offset or magnitude."""
    observed = values[~np.isnan(values)]
    if not len(observed):
        return 0.0, 1.0, np.full(len(values), np.nan, np.float32)
    sample = np.sort(observed[:: 1 + len(observed) // LEVEL_SAMPLE])
    level = float(sample[len(sample) // 2])
    unit = float(np.abs(observed - level).mean()) or 1.0
    return level, unit, ((values - level) / unit).astype(np.float32)


def _table(packed: Packed, origins: np.ndarray, pairing: int) -> Table:
    """The table of these series that a pairing looks up in."""
    cuts = np.searchsorted(packed.offsets, np.arange(0, len(packed.values), INDEXED_AT_ONCE))
    stored = bytearray()  # grows in place, where a list and a concatenation would need twice the memory
    for first, stop in pairwise(np.unique([*cuts, len(packed)])):
        offsets = packed.offsets[first : stop + 1]
        found = benchmark_fingerprints(
            _frozen(packed.values[offsets[0] : offsets[-1]]),
            offsets - offsets[0],
            origins[first:stop],
            pairing,
            workspace(offsets),
        )
        found["position"] += np.uint32(offsets[0])
        stored += found.view(np.uint8).data
    fingerprints = np.frombuffer(stored, FINGERPRINT)
    return sorted_table(without_common(fingerprints) if pairing == PATCHED else fingerprints)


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
    low, high = sorted(int(point_at(view, anchor, hit[end])) for end in ("first", "last"))
    return Extent(low, high + span, step, span)
