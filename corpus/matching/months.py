"""A benchmark series by calendar month.

Months differ in length, so they are no view with a step, and only the stamps tell where they begin. They
have few values, and so are simply indexed as series of their own.
"""

from collections.abc import Iterator

import numpy as np

from corpus.matching.keys import WINDOW_POINTS
from corpus.readers.time import frequency
from corpus.readers.time.calendars import DAY
from corpus.series import Series

FEWEST_POINTS_A_MONTH = 2


def month_starts(series: Series) -> np.ndarray | None:
    """The first point of each month, if the series has stamps, and enough months to be recognised."""
    if series.start is None or series.freq is None or frequency.months(series.freq):
        return None
    step, length = frequency.microseconds(series.freq), len(series.values)
    if step and not series.calendar and step * length < (WINDOW_POINTS - 2) * 28 * DAY:  # spares the stamps
        return None
    months = frequency.stamps(series, 0, length).tz_localize(None).to_numpy().astype("M8[M]")
    starts = np.flatnonzero(np.r_[True, months[1:] != months[:-1]])
    return starts if WINDOW_POINTS <= len(starts) <= length / FEWEST_POINTS_A_MONTH else None


def by_month(values: np.ndarray, starts: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The sum, the mean and the last of each month's observed values, each with its description."""
    observed = ~np.isnan(values)
    counts = np.add.reduceat(observed, starts, dtype=np.int64)
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(np.where(observed, values, 0), starts)
    sums[(counts == 0) | np.isinf(sums)] = np.nan
    last = np.maximum.reduceat(np.where(observed, np.arange(len(values)), 0), starts)
    yield "sum of each month", sums
    yield "mean of each month", sums / np.maximum(counts, 1)
    yield "last of each month", np.where(counts > 0, values[last], np.nan)
