"""Cutting the windows of a sampler's visits out of the store."""

import numpy as np

from corpus.sampling.sampler import Visits
from corpus.store.corpus import Corpus


def read_windows(
    corpus: Corpus,
    visits: Visits,
    before: np.ndarray,
    after: np.ndarray,
    stride: np.ndarray,
    pooled: np.ndarray,
) -> np.ndarray:
    """float64 [visits, windows, max(before) + max(after)], NaN outside the series. One range a visit.

    The other arguments are [visits, windows]. A window has `before` points of history that end at column
    max(before), then `after` to forecast. Each point stands for |stride| stored ones: their mean where
    `pooled`, else the first. A negative stride runs backwards through the series.
    """
    size, backwards = np.abs(stride), stride < 0
    origin = visits.origin
    left = np.minimum(np.where(backwards, after, before), (origin - visits.start) // size)
    right = np.minimum(np.where(backwards, before, after), (visits.stop - origin) // size)
    low, high = origin - left * size, origin + right * size
    base = low.min(1)
    parts = [corpus.manifest.parts[number] for number in visits.part]
    stretches = corpus.store.read(list(zip(parts, base.tolist(), high.max(1).tolist(), strict=True)))

    boundary = int(before.max())
    windows = np.full((*origin.shape, boundary + int(after.max())), np.nan)
    column = boundary - np.where(backwards, right, left)
    cuts = np.stack([low - base[:, None], high - base[:, None], size, pooled, backwards, column], -1).tolist()
    for stretch, rows, visit in zip(stretches, windows, cuts, strict=True):
        for row, (start, stop, step, mean, reverse, first) in zip(rows, visit, strict=True):
            values = stretch[start:stop:step]
            if mean and step > 1:
                values = stretch[start:stop].reshape(-1, step) @ np.full(step, 1 / step)
            row[first : first + len(values)] = values[::-1] if reverse else values
    return windows
