"""Ending a run on time: its own first steps are timed, and fix its length before its first checkpoint."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from kairos.training.ranks import of_all_ranks
from kairos.training.settings import TrainSettings

Shape = tuple[int, int]  # the histories' length, and the horizon
LONGEST = 4  # times the planned steps. No estimate is so far off, and the readers need an end
TIMED_SHARE, TIMED_SECONDS = 0.4, 1200  # of the run, and at most: a failure until then loses it all


class Pace:
    """`ends` is by `time.time()`. `record` stores the final settings, and returns the run's provenance."""

    def __init__(
        self,
        planned: TrainSettings,
        ends: float,
        shapes: Sequence[Shape],
        record: Callable[[TrainSettings], dict[str, Any]],
    ) -> None:
        self.planned, self.ends, self.shapes, self.record = planned, ends, shapes, record
        self.timed_until = time.time() + min(TIMED_SHARE * (ends - time.time()), TIMED_SECONDS)
        self.last_step = planned.decay_start or planned.steps // 2 or 1  # that may be timed
        self.seconds = defaultdict[Shape, list[float]](list)

    def ready(self, done: int) -> bool:
        """The same on every rank. A shape's first step does not count: it also loads and compiles."""
        enough = time.time() >= self.timed_until and all(self.seconds[shape][1:] for shape in self.shapes)
        return done >= self.last_step or of_all_ranks(enough)[0]

    def settings(self, done: int, validation_seconds: float) -> TrainSettings:
        """With the steps that end on time, or at least with enough of them for a decay."""
        # By the later half: the first steps share their cores with readers that are still starting.
        means = {shape: fmean(each[len(each) // 2 :]) for shape, each in self.seconds.items() if each}
        seconds = fmean(means.get(shape, fmean(means.values())) for shape in self.shapes)
        left = (self.ends - time.time()) / (seconds + validation_seconds / self.planned.validate_every)
        steps = min(done + max(round(left), done // 2, 1), LONGEST * self.planned.steps)
        return self.planned.with_steps(of_all_ranks(steps)[0])
