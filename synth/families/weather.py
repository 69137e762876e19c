"""Weather, and what it drives: the sun and passing fronts move temperature, wind, rain, rivers and demand."""

from typing import Literal

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import factor, logistic, long_memory, revert, smooth, swell
from synth.ranges import POINTS_A_YEAR, YEAR, Choices, Duration, Ranges, Size

Frequency = Literal["M", "W", "D", "h", "30min", "15min", "10min", "5min", "1min"]
Kind = Literal[
    "temperature",
    "pressure",
    "humidity",
    "sunshine",
    "wind",
    "wind_power",
    "rain",
    "river",
    "smog",
    "demand",
    "snow",
]


class WeatherRanges(Ranges):
    kinds: Choices[Kind] = (
        *("temperature",) * 6,
        *("demand",) * 6,
        *("pressure", "pressure", "humidity", "humidity", "wind", "wind"),
        *("sunshine", "wind_power", "rain", "river", "smog", "snow"),
    )
    """What is measured"""
    frequencies: Choices[Frequency] = (
        *("M", "W", "D", "D", "D"),
        *("h",) * 9,
        *("30min", "15min", "15min", "10min", "10min", "5min"),
    )
    """The sampling rate; a point that spans a day or more is a mean"""
    front_days: Duration = (1, 5)
    """The memory of a weather system"""
    yearly: Size = (1, 5)
    """The yearly cycle's amplitude, in deviations of the fronts"""
    daily: Size = (0.5, 8)
    """The warming on a clear day, in the same unit"""
    turbulence: Size = (0.03, 0.5)
    """The deviation of changes that are faster than fronts"""


def generate(dice: Dice, length: int, ranges: WeatherRanges) -> np.ndarray:
    kind = dice.choice("kind", ranges.kinds)
    day = np.vectorize(POINTS_A_YEAR.get, [float])(dice.choice("frequency", ranges.frequencies)) / YEAR
    dice.keep("period", np.rint(np.where(day > 1, day, day * YEAR)).astype(np.int64))
    days = np.arange(length) / day + dice.uniform("start", (0, YEAR))
    day, year = day.astype(np.float32), _angle(days / YEAR)
    season = -np.cos(year) + dice.uniform("half_year", (-0.25, 0.25)) * np.sin(2 * year)

    front = day * dice.log_uniform("front_days", ranges.front_days)
    averaged = np.sqrt(np.minimum(2 * front, 1))  # a mean over many fronts varies less
    power = dice.uniform("roughness", (0.1, 0.5))
    gusts = long_memory(dice, "gusts", np.full_like(day, 0.5), front / 2 + 0.6, power, length) * averaged
    fronts, moisture = (swell(dice, name, front, length) * averaged for name in ("fronts", "moisture"))
    spell = front * dice.log_uniform("spell", (3, 30))
    fronts += dice.log_uniform("spells", (0.15, 0.6)) * revert(dice.noise("spells", length), spell)
    fronts *= 1 - dice.uniform("stormy_winter", (0, 0.3)) * season
    turbulence = dice.log_uniform("turbulence", ranges.turbulence)

    height = dice.uniform("latitude", (0.05, 0.5)) * season
    sun = np.where(day > 1, np.maximum(height - np.cos(_angle(days)), 0), 0.33 + 0.55 * height)
    cloud = logistic(dice.log_uniform("cloud_edge", (1, 4)) * (moisture + 0.7 * gusts))
    light = sun * (1 - dice.uniform("overcast", (0.4, 0.95)) * cloud)
    heat = smooth(light.copy(), day * dice.log_uniform("warming_days", (0.04, 0.3)))
    daily = dice.log_uniform("daily", ranges.daily) * heat
    air = dice.log_uniform("yearly", ranges.yearly) * season + fronts + turbulence * gusts
    gain, mood = dice.log_uniform("gain", (0.3, 1.2)), dice.uniform("mood", (-1, 1))

    wind = np.hypot(fronts + 1 + mood, moisture) + 0.4 * daily * gain
    wind = np.abs(wind + gusts * (0.1 + turbulence) * (0.5 + wind))
    wet = moisture / averaged + 0.8 * gusts + 0.4 * mood * season
    rain = np.maximum(wet - np.where(day >= 1, 0.5 * np.log10(day) + gain - 0.5, -1.5), 0) ** 1.7
    rain *= factor(0.6 * averaged * dice.noise("showers", length))
    runoff = rain * factor(-1.5 * gain * season + 0.6 * fronts)
    recession = day * dice.log_uniform("recession_days", (1, 10))
    river = smooth(smooth(runoff.copy(), recession), recession / 3) + smooth(runoff, 12 * recession)

    habit = _habit(dice, length, day, days)
    warm = smooth(air + daily, day / 16)
    warm -= warm.mean(1, keepdims=True) + 2 * mood
    discomfort = np.hypot(warm, 1) + dice.uniform("cooling", (-0.8, 1)) * warm  # from heating to cooling
    snowfall = rain * (air < mood) - 0.02 * (air + daily + 1 > mood)  # less what melts
    snowfall[:, 0] = 0.02  # where the average starts
    measured = {
        "temperature": air + daily,
        "pressure": smooth(air - 0.8 * season * mood**2, front / 10) + 0.05 * daily * mood,
        "humidity": logistic(1 + mood + gain * (moisture + 2 * turbulence * gusts - daily - 0.5 * season)),
        "sunshine": light,
        "wind": wind,
        "wind_power": logistic(3 * (wind - 1.8)),
        "rain": rain,
        "river": river,
        "smog": factor(0.6 * gain * (2 * habit - 0.5 * air + (0.3 + turbulence) * gusts + mood * daily / 2)),
        "demand": (0.2 + 2 * mood**2 + habit) * (1 + 0.2 * gain * discomfort) + 0.15 * turbulence * gusts,
        "snow": np.maximum(smooth(snowfall, 30 * day), 0),
    }
    values = np.select([kind == name for name in measured], list(measured.values()))
    jitter = dice.sometimes("jitter", 0.5, (0.002, 0.1)) * (values != 0)
    return values + jitter * values.std(1, keepdims=True) * dice.noise("jitters", length)


def _angle(turns: np.ndarray) -> np.ndarray:
    return (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)


def _habit(dice: Dice, length: int, day: np.ndarray, days: np.ndarray) -> np.ndarray:
    """People's daily round, from 0 to 1, which is lower and has another shape on days off."""
    period = np.maximum(np.rint(day), 1).astype(np.int64)
    phase = (days[:, :1] % 1 * period).astype(np.int64)
    shape = dice.choice("shape", ("smooth", "smooth", "spiky", "plateau"))
    working, resting = (cycles(dice, name, shape, period, phase, length) for name in ("working", "resting"))
    resting = working + dice.uniform("lean", (0, 0.7)) * (resting - working)
    resting *= dice.uniform("rest", (0.4, 1))
    date = days.astype(np.int64)
    holiday = np.take_along_axis(dice.uniforms("holidays", 365), date % 365, 1) < 0.025
    return np.where(((date % 7 >= 5) | holiday) & (day >= 1), resting, working)
