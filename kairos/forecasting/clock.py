"""Forecasting on the local clock, for a series whose day moves with it when the clocks change.

People keep the local hour, and the sun does not. Such a series is laid out by the clock: the hour that is
skipped becomes a gap, and of the hour that comes twice only the second counts.
"""

import numpy as np

from kairos.forecasting.adjusting.variants import Variant

LOCAL_CLOCK = "the day was taken to follow the local clock across a clock change"
DAYS_COMPARED = 14  # on each side of a clock change: enough to average, and too few for the sun to move far
CLEAR = 1.1  # the ratio of two misfits that settles which clock the series follows
# Signs of people, for a history that no clock change has settled.
ABRUPT = 0.55  # the day's largest move in an hour, over its range. The sun's is 0.4 in a day of eight hours
WEEKLY = 3.5  # the t statistic of weekends against weekdays, which weather reaches in one series in 1,000
FEWEST_DAYS = 3


def on_clock(variant: Variant, clock: np.ndarray) -> Variant:
    """`clock` [history + horizon] says by how many steps the clock is ahead at each step."""
    points, places = len(variant.history), np.arange(len(clock)) + np.asarray(clock, int)
    places -= places.min()
    end = places[:points].max() + 1
    steps = np.maximum(places[points:] - end, 0)
    covariates = variant.covariates
    if covariates:
        values = _placed(covariates[0], np.r_[places[:points], end + steps])
        skipped = np.setdiff1d(np.arange(values.shape[1]), places)
        values[:, skipped] = values.take(
            places.take(np.searchsorted(np.sort(places), skipped), mode="clip"), 1
        )
        covariates = values, covariates[1]
    history = _placed(variant.history, places[:points])
    return variant._replace(history=history, steps=steps, covariates=covariates, remarks=(LOCAL_CLOCK,))


@np.errstate(all="ignore")  # a flat or empty stretch says nothing
def follows_clock(history: np.ndarray, clock: np.ndarray, weekends: np.ndarray, day: int) -> bool:
    """`clock` and `weekends` are by point of the history, and a `day` has so many of those."""
    span, misfits = DAYS_COMPARED * day, np.zeros(2)
    for change in np.flatnonzero(np.diff(clock)) + 1:
        before, after = history[max(change - span, 0) : change], history[change : change + span]
        if min(len(before), len(after)) >= FEWEST_DAYS * day:
            old, new = _profile(before[len(before) % day :], day), _profile(after, day)
            moved = np.roll(new, clock[change] - clock[change - 1])
            misfits += np.nan_to_num([np.abs(new - old).mean(), np.abs(moved - old).mean()])
    if misfits.max() > CLEAR * misfits.min():
        return bool(misfits.argmin())

    recent, weekends = history[-4 * span :], weekends[-4 * span :]
    if len(recent) < FEWEST_DAYS * day:
        return False
    profile = _profile(recent[len(recent) % day :], day)
    moves = np.abs(profile - np.roll(profile, day // 24))
    # Noise alone moves as far in an hour as in a day.
    if moves.max() > ABRUPT * np.ptp(profile) > 3 * np.median(moves):
        return True
    days, off = (x[len(x) % day :].reshape(-1, day) for x in (recent, weekends))
    levels, off = _means(days.T), off.mean(1) > 0.5
    groups = [levels[(off == kind) & np.isfinite(levels)] for kind in (True, False)]
    if min(map(len, groups)) < 2:
        return False
    error = np.sqrt(sum(group.var() * len(group) for group in groups) / (groups[0].size * groups[1].size))
    return bool(abs(groups[0].mean() - groups[1].mean()) > WEEKLY * error)


def _placed(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    placed = np.full((*values.shape[:-1], places.max() + 1), np.nan)
    placed[..., places] = values
    return placed


def _profile(values: np.ndarray, day: int) -> np.ndarray:
    """The mean day, from the time of day of the first point on, as deviations from its own mean."""
    profile = _means(values[: len(values) // day * day].reshape(-1, day))
    return (profile - profile.mean()) / profile.std()


def _means(table: np.ndarray) -> np.ndarray:
    """Of each column's observed values."""
    observed = np.isfinite(table)
    return np.where(observed, table, 0).sum(0, np.float64) / observed.sum(0)
