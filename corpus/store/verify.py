"""Checking every part against the manifest and its catalog."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from corpus.files.folder import Folder
from corpus.store.catalog import catalog_damage, catalog_name, from_parquet, kept_counts
from corpus.store.corpus import Corpus
from corpus.store.manifest import Part
from corpus.store.shards import store_damage
from corpus.tasks import MapTasks


def part_damage(folder: Folder, part: Part) -> tuple[Part, str | None]:
    """The part and what is wrong with it, if anything. Reads all its bytes."""
    data = folder.read(catalog_name(part))
    faults = [fault for fault in (store_damage(folder, part), catalog_damage(part, data)) if fault]
    if faults or data is None:
        return part, "; ".join(faults)
    rows = from_parquet(data, ["offset", "length", "missing", "tier", "status"])
    ends = np.cumsum([0, *rows["length"].to_numpy()])
    agrees = (
        (len(rows), ends[-1]) == (part.series, part.points)
        and np.array_equal(rows["offset"].to_numpy(), ends[:-1])
        and kept_counts(rows).items() <= dict(part).items()
    )
    return part, None if agrees else f"{catalog_name(part)} disagrees with the manifest"


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], workers: int = 8) -> Iterator[Any]:
    """Reading and hashing release the interpreter's lock, so threads are enough on one machine."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def verify(corpus: Corpus, map_tasks: MapTasks = in_threads) -> Iterator[tuple[Part, str | None]]:
    """Every part with its damage, or with None where it is sound."""
    return iter(map_tasks(partial(part_damage, corpus.folder), corpus.manifest.parts))
