"""Finding the target's series in the corpus, where they would vouch for themselves."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from corpus import Corpus
from corpus.matching import LeakIndex
from corpus.packed import Packed
from corpus.sampling.mixture import SYNTHETIC
from corpus.sampling.selection import Selection
from corpus.store.catalog import read_catalog
from corpus.tasks import MapTasks
from pipelines.mixing.target import Target
from pipelines.training.stream import Stream

SEARCHED_POINTS = 10**9  # about two core-minutes; of a larger corpus, each dataset gets an equal share


@dataclass(frozen=True)
class Copies:
    series: dict[str, list[str]]  # the series_id of each copy, by dataset
    whole: frozenset[str]  # the datasets that have no other selected series
    searched: float  # the share of the drawn real points

    def left_out_of(self, where: str | None) -> str:
        """The condition, narrowed so that it selects no copy."""
        ids = [one for dataset, own in self.series.items() if dataset not in self.whole for one in own]
        terms = [f"({where}\n)"] if where else []  # it may end in a comment
        for column, names in (("dataset", sorted(self.whole)), ("series_id", ids)):
            quoted = ("'" + name.replace("'", "''") + "'" for name in names)
            terms += [f"{column} NOT IN ({', '.join(quoted)})"] if names else []
        return " AND ".join(terms)


def find_copies(stream: Stream, target: Target, map_tasks: MapTasks = map) -> Copies:
    """By content, as a build finds leaks. A dataset in which one turns up is searched to its end."""
    manifest, mixture = stream.corpus.manifest, stream.sampler.mixture
    parts = defaultdict[str, list[int]](list)
    for number in np.unique(mixture.part[(mixture.share > 0) & (mixture.stratum != SYNTHETIC)]).tolist():
        parts[manifest.parts[number].dataset].append(number)
    points = {name: sum(manifest.parts[number].points for number in own) for name, own in parts.items()}
    each = SEARCHED_POINTS // len(parts) if sum(points.values()) > SEARCHED_POINTS else SEARCHED_POINTS
    first = [number for name, own in parts.items() for number in own[:: -(-points[name] // each)]]

    index = LeakIndex.build(("target", values) for source in target.sources for values in source)
    look = partial(_copies_in, stream.corpus, stream.selection, index)
    found = dict(map_tasks(look, first))
    suspects = {manifest.parts[number].dataset for number, ids in found.items() if ids}
    found |= dict(map_tasks(look, [n for name in sorted(suspects) for n in parts[name] if n not in found]))

    series = {name: [one for number in parts[name] for one in found[number]] for name in sorted(suspects)}
    selected = {name: stream.selection.census.series[parts[name]].sum() for name in series}
    whole = frozenset(name for name, ids in series.items() if len(ids) == selected[name])
    searched = sum(manifest.parts[number].points for number in found) / sum(points.values()) if parts else 1
    return Copies(series, whole, searched)


def _copies_in(corpus: Corpus, selection: Selection, index: LeakIndex, number: int) -> tuple[int, list[str]]:
    part = corpus.manifest.parts[number]
    rows = read_catalog(corpus.folder, part, ["series_id", "offset", "status", "tier"])
    packed = Packed(corpus.store.read([(part, 0, part.points)])[0], np.append(rows["offset"], part.points))
    selected = selection.rows(number, rows)
    return number, [rows["series_id"][m.series].as_py() for m in index.match(packed) if selected[m.series]]
