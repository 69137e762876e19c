"""What holds for a table as a whole: where it begins and ends, and what its absent rows mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers.layouts.absent import Verdict, judge_absent
from corpus.readers.options import LeftOut, ReadOptions
from corpus.readers.time import frequency
from corpus.readers.time.calendars import DAY
from corpus.readers.time.grid import SUM_THE_LOG, Runs
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.steps import JITTER, periods
from corpus.readers.time.timeline import Timeline
from corpus.readers.time.unfinished import whole_span
from corpus.series import Series

KEPT_STAMPS = 10_000  # of a table's distinct stamps: enough to show its step and its calendar
NEAR_THE_END = 0.2  # of a series' own span. Unrelated series, as in a competition's file, end further apart


@dataclass(frozen=True, eq=False)
class Extent:
    absent: Verdict
    column: str  # by which that was judged
    stamps: Stamps  # rising, from the first of the history to its last
    opens_late: bool  # an unfinished period lies before them
    closes_early: bool  # or after them
    together: bool  # most series reach about to the end, so one that does not is late

    def describe(self) -> object:
        ends = self.stamps if self.absent == "zero" else self.stamps[np.array([0, -1])]
        return {**vars(self), "stamps": (ends.wall.tobytes(), ends.instants.tobytes())}

    def report(self, notes: list[str]) -> None:
        if self.absent == "unsettled":
            raise UserError(
                f"many steps have no row, and the file does not show what {self.column!r} was then; pass "
                "--absent zero if nothing was sold or counted, or --absent gap if nothing was recorded"
            )
        if self.absent == "log":
            raise UserError(SUM_THE_LOG)
        if self.stamps.wall[0] > self.stamps.wall[-1]:
            raise UserError("the rows cover no whole period; choose a shorter --freq")
        if self.absent == "zero":
            notes.append("steps without a row are 0, up to the table's end; --absent gap makes them gaps")
        if self.absent == "doubt":
            notes.append("steps without a row are gaps; --absent zero makes them 0")
        if self.opens_late:
            start = self.stamps.moment(0)
            notes.append(
                LeftOut(f"the first period is unfinished, so rows before {start:%F %R} were left out")
            )
        if self.closes_early:
            end = self.stamps.moment(-1, self.stamps.wall[-1] + 1)
            notes.append(LeftOut(f"the last period is unfinished, so rows from {end:%F %R} on were left out"))


def observed_ends(columns: Iterable[np.ndarray], edges: np.ndarray) -> np.ndarray:
    """After each series' last row with a value in some column; at its first row if it has none."""
    ends = edges[:-1]
    for values in columns:
        if not np.isnan(values[edges[1:] - 1]).any():
            return edges[1:]
        numbers = np.where(np.isnan(values), 0, np.arange(1, len(values) + 1))
        ends = np.maximum(ends, np.maximum.reduceat(numbers, edges[:-1]))
    return ends


def find_extent(
    runs: Runs,
    targets: dict[str, np.ndarray],
    column: str,
    ids: Sequence[str],
    options: ReadOptions,
    more: Stamps | None = None,
) -> Extent:
    """Empty rows at the end are no history. Where the runs are a sample, `more` has the table's ends."""
    absent = judge_absent(runs, targets[column], column, ids, options)
    stamps, starts, ends = runs.stamps, runs.edges[:-1], observed_ends(targets.values(), runs.edges)
    seen = ends > starts
    firsts, lasts = (starts[seen], ends[seen] - 1) if seen.any() else (starts, runs.edges[1:] - 1)
    low, high = stamps[firsts].instants, stamps[lasts].instants
    own = stamps[np.array([firsts[low.argmin()], lasts[high.argmax()]])]
    if absent == "zero" or options.summed:  # then the stamps in between matter too
        own = stamps if (ends == runs.edges[1:]).all() else stamps[stamps.instants <= high.max()]
    found = (own.followed_by(more) if more else own).distinct()[0]
    together = np.mean(found.instants[-1] - high <= NEAR_THE_END * (high - low)) >= 0.5
    first, last = found.wall[0], found.wall[-1]
    if options.summed and options.freq and not stamps.counted:
        first, last = whole_span(np.maximum.accumulate(found.wall), options.freq)
    outer = replace(found[np.array([0, -1])], wall=np.array([first, last]))
    inner = found[(found.wall > first) & (found.wall < last)][-KEPT_STAMPS:]
    kept = outer[:1].followed_by(inner).followed_by(outer[1:])
    return Extent(
        absent, column, kept, bool(first > found.wall[0]), bool(last < found.wall[-1]), bool(together)
    )


def steps_behind(timeline: Timeline, length: int, last: Stamps, options: ReadOptions) -> int:
    """The steps from a series of this length to the table's last stamp, counted up to its own length."""
    if timeline.start is None or timeline.freq is None:
        return 0
    series = Series(
        "", timeline.start, timeline.freq, np.empty(0), end=timeline.end, calendar=timeline.calendar
    )
    later = pd.DatetimeIndex(frequency.stamps(series, length, length)).as_unit("us")
    step = min(frequency.microseconds(timeline.freq) or DAY, DAY)
    if step < DAY:  # hours run on through a clock change, and days follow the clock
        return int(
            np.searchsorted(later.asi8, last.instants[0] + JITTER * step * (not options.freq), "right")
        )
    end = last.wall[0] + JITTER * step
    if options.freq == timeline.freq:  # a period may be named by its last day
        end = max(last.wall[0], periods(last, timeline.freq)[1])
    return int(np.searchsorted(later.tz_localize(None).asi8, end, "right"))
