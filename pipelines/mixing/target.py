"""The series that a mix is learnt for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from corpus.errors import UserError
from corpus.files.urls import public
from corpus.readers import read_series
from pipelines.training.stream import Windows

MOST_POINTS = 50_000_000  # the target is held in memory, and sent to a task in every round
FEWEST_POINTS = 8  # observed, of a series that is used


@dataclass(frozen=True)
class Target:
    sources: Sequence[Sequence[np.ndarray]]  # the sources count equally, and so do the series of each

    @classmethod
    def read(cls, sources: Sequence[str], **options: Any) -> "Target":
        found, points = [], 0
        for source in sources:
            usable = []
            for series in read_series(source, **options):
                if (points := points + len(series.values)) > MOST_POINTS:
                    raise UserError(f"the target passes {MOST_POINTS:,} points: give a sample of its series")
                observed = np.flatnonzero(np.isfinite(series.values))
                if len(observed) >= FEWEST_POINTS and np.ptp(series.values[observed]):
                    usable.append(series.values[observed[0] : observed[-1] + 1])
            if not usable:
                raise UserError(
                    f"{public(source)} has no series that varies and has {FEWEST_POINTS} values or more"
                )
            found.append(usable)
        return cls(found)

    def batches(
        self, shapes: Sequence[tuple[int, int]], size: int, seed: int, recent: int = 0
    ) -> Iterator[Windows]:
        """Windows placed as training places them. Every other one is negated, as a forecast also does."""
        random = np.random.default_rng(seed)
        while True:
            for context, horizon in random.permutation(shapes).tolist():
                windows = np.full((size, context + horizon), np.nan)
                for window, source in zip(
                    windows, random.integers(len(self.sources), size=size).tolist(), strict=True
                ):
                    values = self.sources[source][int(random.integers(len(self.sources[source])))]
                    origin = random.integers(np.clip(len(values) // 4, 1, 128), len(values))
                    cut = values[max(origin - context, 0) : origin + horizon]
                    window[max(context - origin, 0) :][: len(cut)] = cut
                windows[1::2] *= -1
                yield Windows.of(windows, context, recent)
