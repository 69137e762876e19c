"""Windows at the ends of each source's series, which no setting of the mix changes."""

import zlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from corpus.sampling.mixture import Census
from corpus.sampling.part_index import end_of, read_index
from corpus.sampling.selection import Selection
from corpus.sampling.sources import sources
from corpus.store.corpus import Corpus

PARTS_READ = 4  # of each source


def parts_by_source(corpus: Corpus) -> dict[str, list[int]]:
    """The numbers of the parts with kept series, for each source that has any."""
    found = defaultdict(list)
    for number, (part, source) in enumerate(zip(corpus.manifest.parts, sources(corpus), strict=True)):
        if any(part.kept_series):
            found[source].append(number)
    return dict(sorted(found.items()))


def end_windows(
    corpus: Corpus, parts: dict[str, list[int]], count: int, context: int, horizon: int
) -> Iterator[tuple[str, np.ndarray]]:
    """For each source, float64 [count, context + horizon], NaN outside the series.

    Every point to forecast lies in its series' end. A source whose series are too short to have one gives
    no rows. The windows depend on nothing but the source's own name and series.
    """
    everything = Selection(Census.of(corpus.manifest))
    for source, numbers in parts.items():
        random, series = np.random.default_rng(zlib.crc32(source.encode())), []
        for number in random.permutation(numbers)[:PARTS_READ].tolist():
            index = read_index(corpus, number, everything, with_members=False)
            series.append(np.column_stack([np.full(len(index), number), index.offset, index.length]))
        usable = np.concatenate(series)
        usable = random.permutation(usable[end_of(usable[:, 2]) > 0])
        part, start, length = np.resize(usable, (count if len(usable) else 0, 3)).T  # series take turns
        stop, end = start + length, end_of(length)
        origin = stop - random.integers(np.minimum(end, horizon), end + 1)
        low, high = np.maximum(start, origin - context), np.minimum(stop, origin + horizon)
        ranges = zip((corpus.manifest.parts[n] for n in part), low.tolist(), high.tolist(), strict=True)
        windows = np.full((len(part), context + horizon), np.nan)
        for row, first, values in zip(
            windows, context - origin + low, corpus.store.read([*ranges]), strict=True
        ):
            row[first : first + len(values)] = values
        yield source, windows
