"""Load, traffic, sales, sunshine and temperature: a daily profile that the week and the weather change.

value = (base + profile x the day's level) x slow factor + wander + noise. Profiles span 0 to 1.
"""

from typing import Annotated

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import broken_line, events, factor, revert, steps
from synth.ranges import (
    Choices,
    Degrees,
    Duration,
    LogSize,
    Period,
    Probability,
    Ranges,
    Shape,
    Share,
    Size,
    Span,
    Within,
)


class CalendarRanges(Ranges):
    periods: Choices[Period] = (1, 1, 24, 24, 24, 24, 24, 48, 48, 96, 96, 96, 144, 144, 288, 288, 720, 1440)
    """Points a day; 1 is daily data"""
    shapes: Choices[Shape] = ("smooth", "smooth", "smooth", "spiky", "spiky", "plateau", "plateau", "arch")
    """The daily profile"""
    base: Size = (0.05, 4)
    """The level at night"""
    night_zero_probability: Probability = 0.12
    """Nights are exactly 0, as for solar power or a shop"""
    weekly_probability: Probability = 0.65
    """Weekdays and weekends differ"""
    weekend_level: Annotated[Span, Within(0, 10)] = (0.05, 1.3)
    """A day off's activity, in working days"""
    holidays: Share = (0, 0.04)
    """The share of working days that are days off"""
    day_variation: LogSize = (0.02, 0.45)
    """The deviation of a day's log activity"""
    shape_variation: Share = (0, 0.5)
    """How far a day's profile may lean towards another"""
    yearly: LogSize = (0.02, 0.5)
    """The log amplitude of the yearly cycle"""
    trend_probability: Probability = 0.4
    """Has a trend that breaks about twice"""
    trend: LogSize = (0.05, 0.8)
    """Its log growth over the series"""
    shift_probability: Probability = 0.2
    """Has about two level shifts"""
    shift: LogSize = (0.05, 0.4)
    """The deviation of the log level"""
    wander_probability: Probability = 0.6
    """Has a slow additive AR(1) level"""
    wander: Size = (0.03, 1.2)
    """Its deviation"""
    wander_days: Duration = (0.7, 100)
    """Its memory; a long one is a random walk"""
    weather: Size = (0.01, 0.3)
    """The deviation of fast AR(1) noise"""
    weather_days: Duration = (0.02, 0.6)
    """Its memory"""
    noise: Size = (0.003, 0.25)
    """The deviation of white noise"""
    heavy_tail_probability: Probability = 0.35
    """Both noises have Student's t shocks"""
    degrees: Degrees = (2.5, 8)
    """Their degrees of freedom"""
    spike_probability: Probability = 0.12
    """Has a spike about every 300 points"""
    spike: Size = (0.2, 2)
    """Their mean height"""


def generate(dice: Dice, length: int, ranges: CalendarRanges) -> np.ndarray:
    period = dice.choice("period", ranges.periods)
    day = period.astype(np.float32)
    night_zero = dice.chance("night_zero", ranges.night_zero_probability)
    night_zero = dice.keep("night_zero", night_zero & (period > 1))
    activity = _activity(dice, length, ranges, period, night_zero)
    base = dice.keep("base", dice.log_uniform("base", ranges.base) * ~night_zero)

    years = np.arange(length, dtype=np.float32) / (365.25 * day) + dice.uniform("year_phase", (0, 1))
    slow = np.sin(2 * np.pi * years) + dice.uniform("half_year", (-0.6, 0.6)) * np.cos(4 * np.pi * years)
    slow *= dice.log_uniform("yearly", ranges.yearly)
    trend = dice.sometimes("trend", ranges.trend_probability, ranges.trend)
    rows = np.flatnonzero(trend)
    slow[rows] += trend[rows] * broken_line(dice.rows(rows), "slopes", length / 2, length)
    shift = dice.sometimes("shift", ranges.shift_probability, ranges.shift)
    rows = np.flatnonzero(shift)
    slow[rows] += shift[rows] * steps(dice.rows(rows), "levels", length / 2, length)

    degrees = dice.sometimes("degrees", ranges.heavy_tail_probability, ranges.degrees)
    memory = day * dice.log_uniform("weather_days", ranges.weather_days)
    noise = dice.log_uniform("weather", ranges.weather) * revert(dice.noise("gusts", length, degrees), memory)
    noise += dice.log_uniform("noise", ranges.noise) * dice.noise("shocks", length, degrees)
    spike = dice.sometimes("spike", ranges.spike_probability, ranges.spike)
    rows = np.flatnonzero(spike)
    heights = -spike[rows] * np.log(dice.rows(rows).uniforms("spikes", length))
    noise[rows] += heights * events(dice.rows(rows), "spikes", 300, length)
    # Busy hours are noisier, and nights of zeros have no noise at all.
    coupling = dice.keep("coupling", np.maximum(dice.uniform("coupling", (0, 0.9)), night_zero))
    values = (base + activity + noise * (1 - coupling + coupling * activity)) * factor(slow)

    wander = dice.sometimes("wander", ranges.wander_probability, ranges.wander)
    wander = dice.keep("wander", wander * ~night_zero)
    memory = day * dice.log_uniform("wander_days", ranges.wander_days)
    values += wander * revert(dice.noise("drifts", length), memory)
    return np.where(wander > 0, values, np.maximum(values, 0))


def _activity(
    dice: Dice, length: int, ranges: CalendarRanges, period: np.ndarray, night_zero: np.ndarray
) -> np.ndarray:
    """Each day's profile times its level. Profiles are low at midnight, so days join without a jump."""
    phase = dice.below("phase", 7 * period)  # points since Monday 00:00
    days = length // int(period.min()) + 8
    weekday = np.arange(days) % 7
    weekly = dice.chance("weekly", ranges.weekly_probability)
    holiday = dice.uniforms("holiday", days) < dice.uniform("holidays", ranges.holidays)
    off = weekly & ((weekday >= dice.choice("working_days", (5, 5, 5, 6))) | holiday)

    level = revert(dice.noise("days", days), dice.log_uniform("day_memory", (0.3, 10)))
    level *= dice.log_uniform("day_variation", ranges.day_variation)
    weekdays = weekly * dice.log_uniform("weekday_variation", (0.01, 0.2)) * dice.noise("weekdays", 7)
    level += weekdays[:, weekday]
    level = factor(level) * np.where(off, dice.uniform("weekend_level", ranges.weekend_level), 1)
    lean = 0.5 + 0.5 * np.sin(revert(dice.noise("leans", days), dice.log_uniform("lean_memory", (0.5, 50))))
    lean *= dice.uniform("shape_variation", ranges.shape_variation)
    lean = np.where(off, np.maximum(lean, dice.uniform("weekend_lean", (0, 1))), lean)

    today = (np.arange(length) + phase) // period + days * np.arange(len(dice))[:, None]
    shape = dice.choice("shape", ranges.shapes)
    shape = dice.keep("shape", np.where(night_zero & (dice.uniforms("solar") < 0.5), "arch", shape))
    profile = cycles(dice, "profile", shape, period, phase, length)
    profile += lean.take(today) * (cycles(dice, "other_profile", shape, period, phase, length) - profile)
    cut = night_zero * (0.02 + 0.3 * dice.uniforms("cut"))
    return np.maximum(profile - cut, 0) / (1 - cut) * level.take(today)
