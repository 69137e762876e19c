"""What people buy, count and book, on a real calendar: by the day, week, month, quarter or year.

log value = level + the year's pattern + the week's + promotions + noise. Some series are counts at that rate.
The year is built day by day with its holidays, and averaged over each point, so a year of weeks has 52.18.
"""

from typing import Literal

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import (
    arma,
    counts,
    decay,
    episodes,
    events,
    factor,
    logistic,
    long_memory,
    revert,
    smooth,
)
from synth.ranges import POINTS_A_YEAR, Choices, LogSize, Probability, Ranges, Size

Frequency = Literal["Y", "Q", "M", "W", "D"]


class BusinessRanges(Ranges):
    frequencies: Choices[Frequency] = ("Y", "Q", "Q", "M", "M", "M", "M", "M", "W", "W")
    """The sampling rate"""
    yearly_probability: Probability = 0.75
    """Has a yearly pattern"""
    yearly: LogSize = (0.04, 1)
    """Its log height"""
    wander: LogSize = (0.02, 0.5)
    """The deviation of a log level that moves on every time scale"""
    trend_probability: Probability = 0.7
    """Has a growth rate, which drifts"""
    trend: LogSize = (0.15, 2)
    """The log growth over the series"""
    noise: LogSize = (0.005, 0.3)
    """The deviation of log noise"""
    count_probability: Probability = 0.25
    """The values are Poisson counts"""
    rate: Size = (0.15, 100)
    """Their typical rate"""
    promotion_probability: Probability = 0.15
    """Has sudden rises that fade"""


class SalesRanges(BusinessRanges):
    frequencies: Choices[Frequency] = ("D", "D", "D", "D", "W")
    """The sampling rate"""
    noise: LogSize = (0.01, 0.5)
    """The deviation of log noise"""
    count_probability: Probability = 0.45
    """The values are Poisson counts"""
    promotion_probability: Probability = 0.4
    """Has sudden rises that fade"""


def generate(dice: Dice, length: int, ranges: BusinessRanges) -> np.ndarray:
    year = np.vectorize(POINTS_A_YEAR.get, [float])(dice.choice("frequency", ranges.frequencies))
    daily = year > 365
    dice.keep("period", np.where(daily, 7, np.rint(year)).astype(np.int64))
    log = _level(dice, length, ranges)

    pattern, holidays = _year(dice, length, year)
    strength = factor(dice.uniform("fading", (0, 0.4)) * revert(dice.noise("fades", length), 3 * year))
    log += dice.sometimes("yearly", ranges.yearly_probability, ranges.yearly) * pattern * strength
    log += dice.sometimes("holiday", 0.6, (0.1, 1.5)) * holidays
    weekday = (np.arange(length) + dice.below("weekday", 7)) % 7
    log += dice.sometimes("weekly", 0.85, (0.15, 1.5)) * _week(dice, weekday) * daily

    gap = dice.log_uniform("promotion_gap", (8, 200))
    starts = events(dice, "promotions", gap, length) * -np.log(dice.uniforms("rises", length))
    rises = arma(starts, decay(dice.log_uniform("promotion_memory", (0.2, 5))))
    log += np.log1p(dice.sometimes("promotion", ranges.promotion_probability, (0.1, 4)) * rises)
    shocks = dice.noise("shocks", length, dice.sometimes("degrees", 0.45, (2.5, 8)))
    shocks = arma(shocks, dice.uniform("persistence", (-0.15, 0.5)))
    log += np.clip(dice.log_uniform("noise", ranges.noise) * shocks, -4, 2.5)
    day_off = (weekday == 6) & daily & dice.chance("shut_on_sundays", 0.1)
    return _recorded(dice, factor(log) * ~day_off, ranges)


def _level(dice: Dice, length: int, ranges: BusinessRanges) -> np.ndarray:
    """Its logarithm: wander, a trend that is exponential or linear, and about two shifts."""
    whole = np.full((len(dice), 1), length, np.float32)
    power = dice.uniform("roughness", (0.1, 0.8))
    log = long_memory(dice, "level", np.ones_like(whole), 2 * whole, power, length)
    log = dice.log_uniform("wander", ranges.wander) * smooth(log, dice.log_uniform("inertia", (0.1, 3)))
    steady, turning = dice.uniform("steadiness", (-0.7, 2)), dice.uniform("turning", (0, 1.5))
    memory = whole * dice.log_uniform("growth_memory", (0.03, 1))
    growth = steady + turning * revert(dice.noise("growths", length), memory)
    trend = dice.sometimes("trend", ranges.trend_probability, ranges.trend) * arma(growth, 1) / length
    trend -= trend.mean(1, keepdims=True)
    linear = np.log(np.maximum(trend - trend.min(1, keepdims=True), 0) + 0.3)
    log += np.where(dice.chance("linear", 0.5), linear, trend)
    jumps = dice.noise("shifts", length) * events(dice, "shifts", whole / 2, length)
    log += dice.sometimes("shift", 0.25, (0.05, 0.6)) * arma(jumps, decay(whole))
    return log


def _year(dice: Dice, length: int, year: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The yearly pattern and the holidays' effect, each as its mean over every point's days."""
    days, start = np.full(year.shape, 365), np.zeros(year.shape, np.int64)
    shape = dice.choice("shape", ("smooth", "smooth", "smooth", "spiky"))
    pattern = cycles(dice, "year", shape, days, start, 365)
    sine = -np.cos(np.arange(365, dtype=np.float32) * 2 * np.pi / 365)
    pattern += dice.uniform("sine", (0, 2)) ** 2 / 4 * sine
    pattern += dice.uniform("ragged", (0, 0.4)) * revert(dice.noise("ragged", 365), np.full(year.shape, 10))
    effects = 0.5 * dice.noise("holidays", 365) - dice.uniform("closing", (-0.5, 1))
    holidays = arma((dice.uniforms("holidays", 365) < 0.02) * effects, dice.uniform("lingering", (0, 0.7)))

    edges = np.arange(length + 1) / year + dice.uniform("start", (0, 1))
    place = edges % 1 * 365
    date, share = place.astype(np.int64), (place % 1).astype(np.float32)
    date, share = np.minimum(date, 364), np.where(year > 365, np.float32(0), share)  # a day is not split

    def averaged(by_day: np.ndarray) -> np.ndarray:
        by_day = by_day - by_day.mean(1, keepdims=True)
        before = np.take_along_axis(by_day.cumsum(1) - by_day, date, 1)
        return np.diff(before + share * np.take_along_axis(by_day, date, 1)) * (year / 365).astype(np.float32)

    return averaged(pattern), averaged(holidays)


def _week(dice: Dice, weekday: np.ndarray) -> np.ndarray:
    """A weekly pattern that changes slowly, from a weekend, a ramp and chance."""
    day, length = np.arange(7, dtype=np.float32), weekday.shape[1]
    usual = dice.uniform("weekend", (-1, 0.8)) * (day >= 5) + dice.uniform("ramp", (-0.2, 0.5)) * day / 6
    one, other = (
        np.take_along_axis(usual + 0.15 * dice.noise(name, 7), weekday, 1) for name in ("week", "other")
    )
    drift = revert(dice.noise("week_drifts", length), dice.log_uniform("week_memory", (20, 1000)))
    return (one + logistic(2 * drift) * (other - one)) * factor(0.15 * drift)


def _recorded(dice: Dice, values: np.ndarray, ranges: BusinessRanges) -> np.ndarray:
    """As counts or a running total, and with spells in which nothing is sold."""
    length = values.shape[1]
    counted = dice.chance("counted", ranges.count_probability)
    rate = dice.log_uniform("rate", ranges.rate)
    rows = np.flatnonzero(counted)
    lumps = factor(dice.uniform("lumpy", (0, 0.6)) / (1 + rate) ** 0.25 * dice.noise("lumps", length))
    values[rows] = counts(dice.rows(rows), (values * rate * lumps)[rows])
    spell = length * dice.log_uniform("closed_spell", (0.003, 0.2))
    closed_share = dice.sometimes("closed_share", 0.2, (0.02, 0.4)) * counted
    values *= ~episodes(dice, "closed", spell, closed_share, length)
    return np.where(dice.chance("running_total", 0.03), values.cumsum(1), values)
