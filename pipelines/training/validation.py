"""A run's validation windows: one set drawn by its own mix, and one for each source that no mix changes."""

import numpy as np

from corpus import Corpus
from corpus.sampling.ends import end_windows, parts_by_source
from corpus.sampling.selection import Selection
from kairos.config import KairosConfig
from kairos.training.preparing import Prepared, prepare
from pipelines.training.recipe import Recipe
from pipelines.training.stream import Stream, Windows

SOURCE_SHAPE = (1536, 48)  # context and horizon
SOURCE_WINDOWS = 32
MOST_SOURCE_WINDOWS = 8192  # in all: past 256 sources, each gets fewer


def validation_windows(
    corpus: Corpus, recipe: Recipe, selection: Selection | None, rank: int, ranks: int
) -> list[Prepared] | None:
    """This rank's share of the fixed validation windows, or None if the corpus is too small to spare any."""
    stream = Stream(corpus, recipe, validation=True, selection=selection)
    if stream.sampler.empty:
        return None
    slots = stream.slots(rank, ranks)
    return stream.prepared(0, slots) if slots else []


def source_shape(model: KairosConfig) -> tuple[int, int]:
    return min(SOURCE_SHAPE[0], model.context), min(SOURCE_SHAPE[1], model.reach)


def source_windows(corpus: Corpus, model: KairosConfig, rank: int, ranks: int) -> dict[str, list[Prepared]]:
    """Every source by name, with its windows if it is this rank's turn."""
    parts, (context, horizon) = parts_by_source(corpus), source_shape(model)
    count = int(np.clip(MOST_SOURCE_WINDOWS // len(parts), 1, SOURCE_WINDOWS))
    ours = end_windows(corpus, dict(list(parts.items())[rank::ranks]), count, context, horizon)
    found = {source: [prepare(Windows.of(values, context), model)] for source, values in ours if len(values)}
    return {source: found.get(source, []) for source in parts}
