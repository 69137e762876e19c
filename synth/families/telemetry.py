"""Machines and servers: a load that moves on every time scale, with jobs, incidents and a crude sensor."""

from typing import Annotated

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.processes import (
    arma,
    decay,
    episodes,
    events,
    factor,
    hold,
    logistic,
    long_memory,
    revert,
    smooth,
    steps,
    swell,
)
from synth.ranges import Choices, Duration, LogSize, Period, Probability, Ranges, Size, Span, Within


class TelemetryRanges(Ranges):
    periods: Choices[Period] = (
        *(1, 1, 24, 24, 24, 24, 48, 60, 96, 96, 96),
        *(144, 288, 288, 360, 720, 1440, 1440, 1440),
    )
    """Points a day; 1 is no daily cycle"""
    odd_probability: Probability = 0.15
    """The cycle is a machine's own instead, with any period from 8 to 3,000"""
    daily: Size = (0.4, 25)
    """The cycle's height, in deviations of the level"""
    daily_variation: LogSize = (0.04, 0.8)
    """The deviation of its log height"""
    memory: Duration = (100, 10_000)
    """The level's longest memory, in points"""
    roughness: Annotated[Span, Within(-1, 1)] = (-0.05, 0.5)
    """How much larger the level's slow moves are than its fast ones; 0 is pink noise, 0.5 a random walk"""
    noise: Size = (0.02, 1)
    """The deviation of white noise"""
    shift_probability: Probability = 0.35
    """The level jumps, for good or for a while"""
    job_probability: Probability = 0.2
    """A job runs at a fixed interval, or a buffer fills and empties"""
    job_periods: Choices[Period] = (2, 3, 4, 5, 6, 10, 12, 15, 20, 24, 30, 36, 60, 72, 120, 288, 360)
    """That interval"""
    burst_probability: Probability = 0.3
    """Has bursts, which come in clusters"""
    swing_probability: Probability = 0.08
    """Has a cycle whose period drifts"""


def generate(dice: Dice, length: int, ranges: TelemetryRanges) -> np.ndarray:
    period = dice.choice("period", ranges.periods)
    odd = np.rint(dice.sometimes("odd_period", ranges.odd_probability, (8, 3000))).astype(np.int64)
    period = dice.keep("period", np.where(odd > 0, odd, period))
    day = np.where(period > 1, period, 100).astype(np.float32)
    shortest, longest = dice.log_uniform("shortest", (0.7, 8)), dice.log_uniform("memory", ranges.memory)
    level = long_memory(dice, "level", shortest, longest, dice.uniform("roughness", ranges.roughness), length)
    level = smooth(level, dice.log_uniform("inertia", (0.05, 4)))

    profile = _profile(dice, length, ranges, period, day)
    restless = swell(dice, "restless", day * dice.log_uniform("restless_days", (0.2, 20)), length)
    unrest = factor(
        dice.uniform("unrest", (0, 0.7)) * restless + dice.uniform("coupling", (0, 1.2)) * (profile - 0.5)
    )
    degrees = dice.sometimes("degrees", 0.5, (2.5, 8))
    noise = dice.sometimes("noise", 0.8, ranges.noise) * dice.noise("shocks", length, degrees)
    noise += dice.log_uniform("flutter", (0.03, 0.8)) * revert(dice.noise("flutters", length), day / 16)
    height = dice.log_uniform("daily", ranges.daily) * (period > 1)
    load = level + height * (profile - 0.5) + noise * unrest
    year = np.sin(np.arange(length, dtype=np.float32) * (2 * np.pi / 365) / day + 7 * dice.uniforms("year"))
    yearly = dice.sometimes("yearly", 0.5, (0.5, 4))
    load += yearly * year * (1 + dice.uniform("summer", (0, 3)) * profile) / 2
    load += dice.sometimes("shift", ranges.shift_probability, (0.5, 8)) * _shifts(dice, length)
    load += dice.sometimes("swing", ranges.swing_probability, (1, 10)) * _swing(dice, length)

    values = _response(dice, load / np.sqrt(1 + height**2 / 8))  # a cycle's variance is about an eighth
    values += dice.sometimes("job", ranges.job_probability, (0.3, 15)) * _job(dice, length, ranges)
    values += dice.sometimes("burst", ranges.burst_probability, (0.5, 12)) * _bursts(dice, length, restless)
    return _measured(dice, values, day)


def _profile(
    dice: Dice, length: int, ranges: TelemetryRanges, period: np.ndarray, day: np.ndarray
) -> np.ndarray:
    """The daily cycle, about 0 to 1. Its shape drifts over weeks, and its height by the day and the week."""
    phase = dice.below("phase", 7 * period)
    shape = dice.choice("shape", ("smooth", "smooth", "smooth", "spiky", "plateau", "arch"))
    one, other = (cycles(dice, name, shape, period, phase, length) for name in ("profile", "other_profile"))
    lean = logistic(2 * swell(dice, "leans", day * dice.log_uniform("lean_days", (1, 100)), length))
    profile = one + dice.uniform("lean", (0, 1)) * lean * (other - one)
    height = long_memory(dice, "heights", day / 2, 100 * day, dice.uniform("drift", (-0.3, 0.3)), length)
    profile *= factor(dice.log_uniform("daily_variation", ranges.daily_variation) * smooth(height, day / 8))
    weekend = ((np.arange(length) + phase) // period % 7 >= 5) & dice.chance("weekly", 0.4)
    profile *= np.where(weekend, dice.uniform("weekend_level", (0, 1)), 1)
    return np.where(period > 1, np.minimum(profile, 3), 0.5)


def _response(dice: Dice, load: np.ndarray) -> np.ndarray:
    """What is measured follows the load directly, or as a latency, a queue or a percentage does."""
    gain, bias = dice.log_uniform("gain", (0.3, 1.3)), dice.uniform("bias", (-0.7, 1.5))
    link = dice.choice("link", ("plain", "plain", "plain", "exponential", "exponential", "floor", "bounded"))
    responses = {
        "exponential": factor(0.8 * gain * np.minimum(load, 5)) / gain,
        "floor": np.maximum(load + bias, 0),
        "bounded": 3 * logistic(2 * gain * load + bias),
    }
    return np.select([link == name for name in responses], list(responses.values()), load)


def _shifts(dice: Dice, length: int) -> np.ndarray:
    gap = dice.log_uniform("shift_gap", (20, 5000))
    levels = steps(dice, "shifts", gap, length)
    return levels * episodes(dice, "shifts/away", gap, dice.log_uniform("away", (0.05, 3)), length)


def _swing(dice: Dice, length: int) -> np.ndarray:
    period = dice.log_uniform("swing_period", (5, 400))
    pace = factor(dice.log_uniform("wobble", (0.002, 0.25)) * revert(dice.noise("paces", length), period))
    turns = arma(pace / period, 1) + dice.uniforms("swing_phase")
    wave = np.sin(2 * np.pi * turns + dice.uniform("skew", (0, 0.8)) * np.sin(2 * np.pi * turns))
    return wave * factor(dice.uniform("beat", (0, 0.5)) * swell(dice, "beats", 2 * period, length))


def _job(dice: Dice, length: int, ranges: TelemetryRanges) -> np.ndarray:
    period = dice.choice("job_period", ranges.job_periods)
    since = ((np.arange(length) + dice.below("job_phase", period)) % period).astype(np.float32)
    size = factor(
        dice.log_uniform("job_variation", (0.02, 0.7)) * hold(dice.noise("jobs", length), since == 0)
    )
    running = np.exp(-((since / (dice.log_uniform("job_share", (0.003, 0.3)) * period)) ** 2))
    return size * np.where(dice.chance("buffer", 0.2), since / period.astype(np.float32), running)


def _bursts(dice: Dice, length: int, restless: np.ndarray) -> np.ndarray:
    gap = dice.log_uniform("burst_gap", (8, 1000)) * factor(dice.uniform("clustering", (0, 1.5)) * restless)
    heights = factor(0.8 * dice.noise("bursts", length)) * events(dice, "bursts", gap, length)
    return arma(heights, decay(dice.log_uniform("burst_memory", (0.1, 15))))


def _measured(dice: Dice, values: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Rounded, updated less often than it is read, or switched off now and then."""
    length = values.shape[1]
    unit = dice.sometimes("resolution", 0.2, (0.03, 1.5))
    values = np.where(unit > 0, np.rint(values / np.maximum(unit, 1e-6)) * unit, values)
    hold(values, np.arange(length) % dice.choice("update_every", (*[1] * 40, 2, 3, 5, 6)) == 0)
    duration = day * dice.log_uniform("off_days", (0.05, 3))
    off = episodes(dice, "off", duration, dice.sometimes("off_share", 0.12, (0.01, 0.4)), length)
    idle = np.minimum(values.mean(1, keepdims=True) - 1.5 * values.std(1, keepdims=True), 0)
    return np.where(off, idle, values)
