"""Weekly calendars: six-day weeks, Sunday to Thursday, opening hours.

The week is divided into slots of one step, counted from Thursday 00:00, the weekday of 1970-01-01. A
calendar has a byte for each slot, 1 where it is open. A series holds values for the open slots only.
"""

import numpy as np

SECOND = 1_000_000  # stamps are counted in microseconds, which span far more than any calendar
DAY = 86_400 * SECOND
WEEKEND = np.array([0, 0, 1, 1, 0, 0, 0], bool)


def find_calendar(slots: np.ndarray, step: int) -> bytes | None:
    """The calendar that some rising slot numbers keep, unless their gaps could be chance."""
    per_day = DAY // step
    seen_count = 1 + np.count_nonzero(np.diff(slots))
    span = int(slots[-1] - slots[0]) + 1
    if not 0.02 * span < seen_count < 0.92 * span or span < 2 * per_day:  # 2% of a week is three hours
        return None
    week = 7 * per_day
    seen = (np.bincount(slots % week, minlength=week) > 0).reshape(7, per_day)
    passed = (span // week + ((np.arange(week) - slots[0]) % week < span % week)).reshape(7, per_day)

    # A slot is closed if it was passed often enough, alone or with its like, and never had a value.
    hours = ~seen.any(0) & (passed.sum(0) >= 2)
    unseen_days, times = ~seen.any(1), passed.min(1)
    days = unseen_days & (times >= (2 if unseen_days.sum() > 1 else 3))
    if hours.any() and (unseen_days & (times >= 1))[WEEKEND].all():
        days |= WEEKEND
    closed = hours | days[:, None] | (~seen & (passed >= 4))

    skipped, absent = passed[closed].sum(), span - seen_count
    # Holidays and outages leave other gaps, but the calendar must explain most, and leave few.
    if closed.mean() < 0.1 or skipped < 0.6 * absent or seen_count < 0.8 * (span - skipped):
        return None
    return (~closed).tobytes()


def open_steps(calendar: bytes, slots: np.ndarray) -> np.ndarray | None:
    """How many open slots lie between the first slot and each; None if one of them is closed."""
    is_open = np.frombuffer(calendar, bool)
    weeks, within = np.divmod(slots, len(is_open))
    steps = weeks * is_open.sum() + np.cumsum(is_open)[within]
    return steps - steps[0] if is_open[within].all() else None


def open_times(calendar: bytes, step: int, start: int, positions: np.ndarray) -> np.ndarray:
    """The clock times that lie so many open slots after `start`."""
    opened = np.flatnonzero(np.frombuffer(calendar, bool))
    week, within = divmod(start // step, len(calendar))
    weeks, index = np.divmod(np.searchsorted(opened, within) + positions, len(opened))
    return (((week + weeks) * len(calendar) + opened[index]) * step + start % step).astype("M8[us]")


def season(calendar: bytes) -> int:
    """Steps in a day where all open days are alike and have several; else in a week."""
    daily = np.frombuffer(calendar, bool).reshape(7, -1).sum(1)
    lengths = set(daily[daily > 0].tolist())
    return int(daily.max() if len(lengths) == 1 and daily.max() > 1 else daily.sum())
