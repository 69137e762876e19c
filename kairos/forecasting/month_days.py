"""Days of the month on which a series is unusual: pay days, billing runs, the month's end.

Months differ in length, so no period finds these. A quick test picks the days that stand out, and only a
series that has some pays for a regression on them.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

DAY = "the day of the month"
FLAGS = ("the month's last day", "the month's first working day", "the month's last working day")
FEWEST_MONTHS = 4
DECADE = 10  # years that are laid out at a time, so that series of different dates share them
# z scores. By chance, one of the 34 tests reaches the first in about one series in 4,000. Once one has, the
# second lets weaker days in.
CLEAR, LIKELY = 4.5, 3.0
SMALLEST = 0.6  # deviations. A smaller effect on one day a month does not repay the regression's time
CLIP = 3  # mean sizes: so that one holiday in twelve months cannot carry its day of the month


class CalendarRow(NamedTuple):
    name: str
    values: np.ndarray
    categorical: bool


class MonthDays(NamedTuple):
    """Of consecutive dates."""

    marks: np.ndarray  # float32 [31 + FLAGS, dates]: 1 on each day of the month, then where each flag holds

    def that_matter(self, history: np.ndarray, days: np.ndarray) -> list[CalendarRow]:
        """As covariates. `days` [history + horizon] is each step's place among the dates."""
        if not len(history) or (count := days[len(history) - 1] + 1) < 28 * FEWEST_MONTHS:
            return []
        with np.errstate(all="ignore"):
            z = np.abs(self._scores(_daily(history, days[: len(history)], count)))
        if not (z > CLEAR).any():
            return []
        likely = z > LIKELY
        numbers = (np.arange(1, 32) * likely[:31]) @ self.marks[:31]
        rows = [CalendarRow(DAY, numbers[days], True)] * bool(likely[:31].any())
        flags = zip(FLAGS, self.marks[31:], likely[31:], strict=True)
        return rows + [CalendarRow(name, marks[days], False) for name, marks, chosen in flags if chosen]

    def _scores(self, daily: np.ndarray) -> np.ndarray:
        """A day is compared with the median of its weekday in the two weeks before it and after it."""
        padded = np.concatenate([daily[21:35], daily, daily[-35:-21]])
        a, b, c, d = padded[:-28], padded[7:-21], padded[21:-7], padded[28:]
        twice_median = np.fmax(np.fmin(a, b), np.fmin(c, d)) + np.fmin(np.fmax(a, b), np.fmax(c, d))
        left = 2 * daily - twice_median
        known = np.isfinite(left)
        left[~known], count = 0, np.count_nonzero(known)
        left = np.minimum(np.maximum(left * (count / CLIP / np.abs(left).sum()), -1), 1)
        months, sums, squares = (
            np.array([known, left, left * left], np.float32) @ self.marks[:, : len(daily)].T
        )
        means, mean = sums / months, sums[:31].sum() / count
        variance, effects = squares[:31].sum() / count - mean**2, means - mean
        # A day's own scatter counts where it is larger, as it is for rare demand.
        z = effects * np.sqrt(months / np.maximum(variance, squares / months - means**2))
        return z * ((months >= FEWEST_MONTHS) & (effects**2 > SMALLEST**2 * variance))


def month_days(first: np.datetime64, last: np.datetime64) -> MonthDays:
    start, stop = (int(day.astype("M8[Y]").astype(int)) // DECADE * DECADE for day in (first, last))
    return MonthDays(_marks(start, stop + DECADE)[:, (first - np.datetime64(start, "Y")).astype(int) :])


@lru_cache(maxsize=16)
def _marks(start: int, stop: int) -> np.ndarray:
    """For the years from `start` to before `stop`, counted from 1970."""
    starts = np.arange(12 * start, 12 * stop + 1).astype("M8[M]").astype("M8[D]")
    lengths = np.diff(starts).astype(int)
    dates = np.arange(lengths.sum())
    marks = np.zeros((31 + len(FLAGS), len(dates)), np.float32)
    marks[dates - (starts[:-1] - starts[0]).astype(int).repeat(lengths), dates] = 1
    ends = starts[1:] - 1
    flagged = ends, np.busday_offset(starts[:-1], 0, "forward"), np.busday_offset(ends, 0, "backward")
    for row, days in enumerate(flagged, 31):
        marks[row, (days - starts[0]).astype(int)] = 1
    return marks


def _daily(history: np.ndarray, days: np.ndarray, count: int) -> np.ndarray:
    """Each date's mean, or NaN."""
    if count == len(history) and days[1] == 1:
        return history.astype(np.float64)
    known = np.isfinite(history)
    return np.bincount(days[known], history[known], count) / np.bincount(days[known], None, count)
