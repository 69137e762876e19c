"""What the report shows beyond the summary: distributions, sample series and leaks.

It costs one more scan of the catalog, and then reads only the parts that it draws from.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice, zip_longest

import numpy as np
import pyarrow.compute as pc

from corpus.audit.charts import CHART_WIDTH, paths
from corpus.audit.facts import Audit, QueryRow
from corpus.store.catalog import read_catalog
from corpus.store.manifest import TIERS, Part

ENTROPY_BINS = 25
SAMPLES = 4  # per tier and per family
MOST_LEAKS = 600  # each takes up to 4 kB of the page

PROFILE = f"""
    SELECT if(origin = 'real', tier - 1, {TIERS}) AS stratum, freq, family,
        least(floor(entropy * {ENTROPY_BINS}), {ENTROPY_BINS - 1})::INT AS entropy_bin,
        floor(log2(length + 0.5))::INT AS length_bin, status,
        if(status = 'leak' AND matched_id IS NULL OR family IS NOT NULL AND "offset" = 0, part, NULL) AS part,
        count(*) AS series, sum(length - missing)::BIGINT AS points
    FROM series GROUP BY 1, 2, 3, 4, 5, 6, 7"""


class Exhibits:
    """A stratum is 0 to 4 for the real tiers and 5 for synthetic series."""

    def __init__(self, audit: Audit) -> None:
        self.audit, self.corpus = audit, audit.corpus
        self._profile = audit.rows(PROFILE)
        self._kept = [row for row in self._profile if row["status"] == "kept"]

    def histogram(self, column: str, bins: range) -> list[list[int]]:
        """Kept series: [bin, stratum]."""
        counts = np.zeros((len(bins), TIERS + 1), np.int64)
        for row in self._kept:
            counts[row[column] - bins.start, row["stratum"]] += row["series"]
        return counts.tolist()

    @cached_property
    def length_bins(self) -> range:
        """Bin b holds the lengths from 2 ** b to below 2 ** (b + 1)."""
        bins = [row["length_bin"] for row in self._kept] or [3]
        return range(min(bins), max(bins) + 1)

    def frequencies(self) -> list[tuple[str, int, float]]:
        """Name, stratum and points of the kept real series."""
        return [
            (r["freq"] or "not given", r["stratum"], r["points"]) for r in self._kept if r["stratum"] < TIERS
        ]

    def reasons(self) -> list[tuple[str, int]]:
        counts = defaultdict[str, int](int)
        for row in self._profile:
            counts[row["status"]] += row["series"]
        return sorted(counts.items(), key=lambda item: (item[0] != "kept", -item[1], item[0]))

    def tier_samples(self, tier: int) -> list[QueryRow]:
        """Typical series of the datasets that the tier draws most."""
        datasets = self.audit.rows(f"""
            SELECT dataset FROM mixture WHERE origin = 'real' AND tier = {tier}
            ORDER BY draw_share DESC, dataset LIMIT {SAMPLES}""")
        found = []
        for row in datasets:
            own = (part for part in self.corpus.manifest.parts if part.dataset == row["dataset"])
            part = max(own, key=lambda part: part.kept_points[tier - 1])
            found.append(self._samples(part, pc.field("tier") == tier, -(-SAMPLES // len(datasets))))
        return _in_turns(found, SAMPLES)

    def family_samples(self) -> dict[str, list[QueryRow]]:
        parts = sorted((row["family"], row["part"]) for row in self._profile if row["family"] and row["part"])
        return {
            family: self._samples(self.corpus.parts[part], pc.field("family") == family, SAMPLES)
            for family, part in dict(parts).items()
        }

    def _samples(self, part: Part, condition: pc.Expression, count: int) -> list[QueryRow]:
        """Kept series at even quantiles of predictability, each with the middle of its values drawn."""
        columns = ["series_id", "dataset", "item_id", "freq", "length", "predictability", "offset"]
        rows = read_catalog(self.corpus.folder, part, [*columns, "status", "tier", "family"])
        rows = rows.filter(condition & (pc.field("status") == "kept")).sort_by("predictability")
        if not len(rows):
            return []
        samples = rows.take(
            np.unique((2 * np.arange(count) + 1) * len(rows) // (2 * count))[::-1]
        ).to_pylist()
        for sample in samples:
            size = min(sample["length"], 64 * CHART_WIDTH)
            start = sample["offset"] + (sample["length"] - size) // 2
            values = _fullest(self.corpus.store.read([(part, start, start + size)])[0])
            sample |= {"path": paths(values)[0], "shown": len(values)}
        return samples

    def leaks(self) -> list[QueryRow]:
        """Series that matched a benchmark themselves; past MOST_LEAKS, the datasets share the room."""
        parts = defaultdict[str, list[Part]](list)
        for part_id in sorted({row["part"] for row in self._profile if row["status"] == "leak"} - {None}):
            parts[self.corpus.parts[part_id].dataset].append(self.corpus.parts[part_id])
        found = _in_turns(
            [chain.from_iterable(map(self._leaks_of, parts[name])) for name in sorted(parts)], MOST_LEAKS
        )
        for leak in found:
            lines = (
                np.array(leak.pop(name), np.float64) for name in ("leak_values", "leak_benchmark_values")
            )
            leak["corpus_path"], leak["benchmark_path"] = paths(
                *(line[:: -(-len(line) // CHART_WIDTH)] for line in lines)
            )
        return sorted(found, key=lambda leak: (leak["dataset"], leak["item_id"]))

    def _leaks_of(self, part: Part) -> Iterable[QueryRow]:
        columns = ["dataset", "item_id", "matched", "leak_transform", "leak_values", "leak_benchmark_values"]
        rows = read_catalog(self.corpus.folder, part, columns).drop_null()[:MOST_LEAKS]
        rows = rows.take(np.arange(len(rows)))  # a copy, which lets go of the others
        return (rows.slice(row, 1).to_pylist()[0] for row in range(len(rows)))


def _fullest(values: np.ndarray) -> np.ndarray:
    """Of the stretches that fit a chart, the one nearest the middle among those with the fewest gaps."""
    starts = sorted(
        range(0, max(len(values) - CHART_WIDTH, 0) + 1, CHART_WIDTH), key=lambda s: abs(2 * s - len(values))
    )
    return min((values[start : start + CHART_WIDTH] for start in starts), key=lambda cut: np.isnan(cut).sum())


def _in_turns(sources: Iterable[Iterable[QueryRow]], most: int) -> list[QueryRow]:
    return list(islice(filter(None, chain.from_iterable(zip_longest(*sources))), most))
