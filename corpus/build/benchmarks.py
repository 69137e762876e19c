"""The data given to --exclude: indexed once, then matched against every part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corpus.build import index_cache
from corpus.build.sentinels import find_sentinels
from corpus.build.settings import SourceSettings
from corpus.errors import UserError
from corpus.files.urls import public
from corpus.jit import sources_hash
from corpus.matching import LeakIndex
from corpus.matching.leaks import Named
from corpus.matching.months import month_starts
from corpus.packed import Packed
from corpus.readers import SourcePlan, plan_source, read_piece
from corpus.store.catalog import SCHEMA
from corpus.store.manifest import Benchmark, checksum

STRETCH_POINTS = 200  # of each leak, kept for the report
CACHED_POINTS = 1_000_000  # a smaller index takes under a second to make


@dataclass(frozen=True)
class Benchmarks:
    records: tuple[Benchmark, ...] = ()
    index: LeakIndex | None = None

    @property
    def key(self) -> str | None:
        return None if self.index is None else self.index.fingerprint

    def leak_columns(self, packed: Packed) -> dict[str, pa.Array]:
        """The catalog's columns about leaks, NULL for other series; no columns if there is no leak."""
        if self.index is None or not (matches := self.index.match(packed)):
            return {}
        stretches = [self.index.overlay(match, packed[match.series], STRETCH_POINTS) for match in matches]
        columns: dict[str, list[object]] = {
            "matched": [match.benchmark for match in matches],
            "leak_transform": [match.transform for match in matches],
            "leak_start": [match.start for match in matches],
            "leak_values": [ours for ours, _ in stretches],
            "leak_benchmark_values": [theirs for _, theirs in stretches],
        }
        position = np.full(len(packed), -1)
        position[[match.series for match in matches]] = np.arange(len(matches))
        rows = pa.array(position, mask=position < 0)
        return {
            name: pa.array(values, SCHEMA.field(name).type, from_pandas=True).take(rows)
            for name, values in columns.items()
        }


def index_benchmarks(sources: Sequence[SourceSettings]) -> Benchmarks:
    """No file is ever skipped here: "checked" has to mean against all of it."""
    if not sources:
        return Benchmarks()
    ordered = sorted(dict.fromkeys(sources), key=lambda source: (source.title, source.source))
    plans = [plan_source(source.source, source.options) for source in ordered]
    if failures := [failure for plan in plans for failure in plan.failures]:
        raise failures[0]
    content = [
        (s.title, s.location, [p.key for p in plan.pieces]) for s, plan in zip(ordered, plans, strict=True)
    ]
    key = checksum(repr((sources_hash(__name__), np.__version__, content)).encode())
    if cached := index_cache.load(key):
        return cached

    records: list[Benchmark] = []
    index = LeakIndex.build(
        named
        for source, plan in zip(ordered, plans, strict=True)
        for named in _named_series(source, plan, records)
    )
    benchmarks = Benchmarks(tuple(records), index)
    if index.points >= CACHED_POINTS:
        index_cache.save(key, benchmarks)
    return benchmarks


def _named_series(source: SourceSettings, plan: SourcePlan, records: list[Benchmark]) -> Iterator[Named]:
    name, count, points = source.title, 0, 0
    for piece in plan.pieces:
        numeric = [series for series in read_piece(piece, covariates=True) if not series.categorical]
        packed = Packed.of([series.values for series in numeric])
        count, points = count + len(packed), points + int(np.isfinite(packed.values).sum())
        found = find_sentinels(packed, np.ones(len(packed), bool))
        for number, series in enumerate(numeric):
            item, months = f"{name}/{series.item_id}", month_starts(series)
            yield item, series.values, months
            if found.points[number]:  # a copy may have kept the sentinels, or have lost them, as in a build
                yield item, found.cleaned[number], months
    if not points:
        raise UserError(f"{public(source.source)}: no values to check against")
    files = tuple(sorted(file.sha256() for file in {file for one in plan.pieces for file in one.identities}))
    content = checksum("".join(files).encode())
    records.append(
        Benchmark(
            name=name, source=source.location, series=count, points=points, checksum=content, files=files
        )
    )
