"""Whether the rows cover their first and last period, so that a part is never summed as a whole."""

from functools import lru_cache

import numpy as np

from corpus.readers.time import frequency
from corpus.readers.time.calendars import DAY
from corpus.readers.time.parsing import Stamps
from corpus.readers.time.steps import periods

SLIGHT = 0.005  # of a period, such as New Year's Day of a year: without it the sum is all but the same
SURE_ROWS = 5  # where so many events are usual, none comes by chance less than once in a hundred times
LIKELY_ROWS = 3  # or once in twenty: enough if they vary little, or if most of a period is at stake
COMPARED = 26  # weeks or days: enough to judge by, and recent enough for a business that grows


def whole_span(times: np.ndarray, freq: str) -> tuple[int, int]:
    """The first and the last of some distinct, rising clock times, moved in past an unfinished period."""
    first, last = int(times[0]), int(times[-1])
    (low, second), (before, high) = _period(first, freq), _period(last, freq)
    if len(times) < 2:
        return first, last
    if frequency.months(freq) and (
        step := np.diff(_months(times[:50])).min()
    ):  # months are of unequal length
        opening, closing = np.diff(_months(np.array([low, first, last, high])))[::2]
        late, early = opening >= step, closing > step
    else:
        late = _stops_short(-times[::-1], 1 - low, second - low)
        early = _stops_short(times, high, high - before)
    return second if late else first, before - 1 if early else last


def _stops_short(times: np.ndarray, end: int, period: int) -> bool:
    """Whether rows were due between the last one and `end`, as that stretch of earlier weeks or days shows.

    That allows for weekends, opening hours and rare events alike.
    """
    silence, span = end - times[-1], times[-1] - times[0]
    if silence < SLIGHT * period:
        return False
    for cycle in (7 * DAY, DAY, period):
        shifts = cycle * (-(-silence // cycle) + np.arange(COMPARED))
        if len(shifts := shifts[shifts <= span]) >= 3:
            break
    else:
        return bool(silence > np.diff(times).max())
    counts = np.searchsorted(times, end - shifts) - np.searchsorted(times, times[-1] - shifts, "right")
    usual = np.median(counts)
    steady = np.mean(counts == usual) >= 0.8  # as readings are, but for holidays
    likely = silence > max(period / 2, DAY) or 4 * counts.var() < usual
    return bool(usual >= (1 if steady else LIKELY_ROWS if likely else SURE_ROWS))


def _months(times: np.ndarray) -> np.ndarray:
    return times.astype("M8[us]").astype("M8[M]").astype(np.int64)


@lru_cache(maxsize=4096)
def _period(time: int, freq: str) -> tuple[int, int]:
    """When the period around a clock time begins, and when the next one does."""
    size = frequency.microseconds(freq)
    if size % DAY:
        return time // size * size, (time // size + 1) * size
    reach = size // DAY or 31 * (frequency.months(freq) or frequency.split(freq)[0])
    days = (time // DAY + np.arange(-reach, reach + 1)) * DAY
    cells = periods(Stamps(days), freq)[0]
    within = days[cells == cells[reach]]
    return int(within[0]), int(within[-1]) + DAY
