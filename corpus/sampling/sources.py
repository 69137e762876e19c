"""A corpus's sources: each real dataset, and each synthetic family."""

from collections import Counter
from functools import cache

import numpy as np

from corpus.sampling.mixture import Mixture
from corpus.store.catalog import read_catalog
from corpus.store.corpus import Corpus


def families(corpus: Corpus) -> list[str | None]:
    """Each part's synthetic family. A family's parts are consecutive, so bisection reads few catalogs."""
    parts, found = corpus.manifest.parts, list[str | None]()
    synthetic = {dataset.name for dataset in corpus.manifest.datasets if dataset.origin == "synthetic"}

    @cache
    def family(number: int) -> str | None:
        return read_catalog(corpus.folder, parts[number], ["family"])["family"][0].as_py()

    def between(first: int, last: int) -> list[str | None]:
        if family(first) == family(last):
            return [family(first)] * (last - first + 1)
        return between(first, middle := (first + last) // 2) + between(middle + 1, last)

    for name, size in Counter(part.dataset for part in parts).items():
        found += between(len(found), len(found) + size - 1) if name in synthetic else [None] * size
    return found


def sources(corpus: Corpus) -> list[str]:
    """Each part's source: its dataset or, if it is generated, a name such as "synthetic/calendar"."""
    return [
        f"{part.dataset}/{family}" if family else part.dataset
        for part, family in zip(corpus.manifest.parts, families(corpus), strict=True)
    ]


def source_shares(corpus: Corpus, mixture: Mixture) -> dict[str, float]:
    """The share of the draws of each source that gets any, by name."""
    names, number = np.unique(sources(corpus), return_inverse=True)
    shares = np.bincount(number[mixture.part], mixture.share, len(names))
    return {name: share for name, share in zip(names.tolist(), shares.tolist(), strict=True) if share}
