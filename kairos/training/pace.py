"""Ending a run on time: its own first steps are timed, and its length is fixed at its first checkpoint."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from kairos.training.ranks import of_all_ranks
from kairos.training.settings import TrainSettings

Shape = tuple[int, int]  # context and horizon
LONGEST = 4  # times the planned steps. No estimate is so far off, and the readers need an end


class Pace:
    """`ends` is by `time.time()`. `record` stores the final settings, and returns the run's provenance."""

    def __init__(
        self, ends: float, shapes: Sequence[Shape], record: Callable[[TrainSettings], dict[str, Any]]
    ) -> None:
        self.ends, self.shapes, self.record = ends, shapes, record
        self.seconds = defaultdict[Shape, list[float]](list)

    def settings(self, planned: TrainSettings, done: int, validation_seconds: float) -> TrainSettings:
        """With the steps that end on time, the same on every rank."""
        # A shape's first step also pays for what is loaded, compiled and allocated.
        means = {shape: fmean(seconds[1:]) for shape, seconds in self.seconds.items() if seconds[1:]}
        if not means:
            return planned
        each = fmean(means.get(shape, fmean(means.values())) for shape in self.shapes)
        left = (self.ends - time.time()) / (each + validation_seconds / planned.validate_every)
        steps = min(done + max(round(left), 1), LONGEST * planned.steps)
        return planned.with_steps(of_all_ranks(steps)[0], done)
