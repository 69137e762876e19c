"""Cutting the windows of a sampler's visits, and their covariates, out of the store."""

from dataclasses import dataclass

import numpy as np

from corpus.sampling.covariates import WindowCovariates
from corpus.sampling.sampler import Visits
from corpus.store.corpus import Corpus
from corpus.store.shards import CHUNK


@dataclass(frozen=True)
class Framing:
    """How each window is laid over its series. All are [visits, windows].

    A window has `before` points of history, then `after` to forecast. Each point stands for |stride| stored
    ones: their mean where `pooled`, else the first. A negative stride runs backwards through the series.
    """

    before: np.ndarray
    after: np.ndarray
    stride: np.ndarray
    pooled: np.ndarray


def read_windows(
    corpus: Corpus, visits: Visits, framing: Framing, covariates: WindowCovariates
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The windows, visit by visit, and their covariates: each float64 [before + after].

    Points outside the series are NaN. A covariate covers the stamps of its window. The future of one that is
    not known is not read, and categories are never averaged.
    """
    size, backwards = np.abs(framing.stride), framing.stride < 0
    behind, ahead = (visits.origin - visits.start) // size, (visits.stop - visits.origin) // size
    history = np.minimum(framing.before, np.where(backwards, ahead, behind))
    future = np.minimum(framing.after, np.where(backwards, behind, ahead))

    rows = [np.full(width, np.nan) for width in (framing.before + framing.after).ravel().tolist()]
    part = np.broadcast_to(visits.part[:, None], size.shape)
    cuts = _cuts(part, visits.origin, history, future, framing.stride, framing.pooled, framing.before)
    if len(covariates.visit):
        at = covariates.visit, covariates.window
        rows += [np.full(width, np.nan) for width in (framing.before + framing.after)[at].tolist()]
        more = _cuts(
            part[at],
            covariates.offset + (visits.origin - visits.start)[at],
            history[at],
            np.where(covariates.known, future[at], 0),
            framing.stride[at],
            np.where(covariates.categorical, False, framing.pooled[at]),
            framing.before[at],
        )
        cuts = np.concatenate([cuts, more])

    stretch_of, stretches = _stretches(*cuts[:, :3].T)
    parts = corpus.manifest.parts
    found = corpus.store.read([(parts[number], low, high) for number, low, high in stretches])
    for row, number, (_, low, high, stride, pooled, column) in zip(
        rows, stretch_of, cuts.tolist(), strict=True
    ):
        base, step = stretches[number][1], abs(stride)
        values = found[number][low - base : high - base]
        values = values.reshape(-1, step) @ np.full(step, 1 / step) if pooled and step > 1 else values[::step]
        row[column : column + len(values)] = values[::-1] if stride < 0 else values
    return rows[: size.size], rows[size.size :]


def _cuts(
    part: np.ndarray,
    origin: np.ndarray,
    history: np.ndarray,
    future: np.ndarray,
    stride: np.ndarray,
    pooled: np.ndarray,
    boundary: np.ndarray,
) -> np.ndarray:
    """A row for each: part, first and last + 1 stored position, stride, pooled, and first column to fill."""
    one_end, other_end = origin - history * stride, origin + future * stride
    low, high = np.minimum(one_end, other_end), np.maximum(one_end, other_end)
    return np.stack([part, low, high, stride, pooled, boundary - history], -1).reshape(-1, 6)


def _stretches(part: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[list[int], list[list[int]]]:
    """The stretch that holds each range, and the stretches as [part, low, high] in stored order.

    Ranges of one part that lie within a chunk of each other are joined, so that no chunk is decoded twice.
    """
    stretch_of, stretches = [0] * len(part), list[list[int]]()
    ranges = np.column_stack([part, low, high]).tolist()
    for number in np.lexsort((low, part)).tolist():
        one = ranges[number]
        if stretches and stretches[-1][0] == one[0] and one[1] <= stretches[-1][2] + CHUNK:
            stretches[-1][2] = max(stretches[-1][2], one[2])
        else:
            stretches.append(one)
        stretch_of[number] = len(stretches) - 1
    return stretch_of, stretches
