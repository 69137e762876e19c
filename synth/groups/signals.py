"""The raw material of a group: smooth signals, runs and calendar events. Each is float32 [1, time]."""

from dataclasses import dataclass

import numpy as np

from synth.cycles import cycles
from synth.dice import Dice
from synth.jit import kernel
from synth.processes import arma, broken_line, events, hold, revert, standardise

_STEPS_A_DAY = {1: 1.0, 7: 1.0, 12: 12 / 365, 52: 52 / 364}  # by period; any other period is a day
_LONGEST = {1: 1000, 7: 2000, 12: 500, 52: 400}  # about the most that real series of these periods have


@dataclass(frozen=True)
class Clock:
    """The steps that a group's members share."""

    period: int
    length: int

    @classmethod
    def draw(cls, dice: Dice, periods: tuple[int, ...], longest: int) -> "Clock":
        period = dice.choice("period", periods).item()
        longest = min(longest, _LONGEST.get(period, longest))
        return cls(
            period,
            max(1, round(longest * dice.log_uniform("share_of_length", (0.15, 1.5)).clip(0, 1).item())),
        )

    @property
    def day(self) -> float:
        """In steps; below 1 for weekly and monthly data."""
        return _STEPS_A_DAY.get(self.period, self.period)

    @property
    def unit(self) -> int:
        """The steps that a flag holds for: a day, or one step of coarser data."""
        return max(1, int(self.day))

    @property
    def units(self) -> int:
        return self.length // self.unit + 1

    @property
    def units_a_year(self) -> int:
        return self.period if self.day < 1 else 365

    def by_step(self, by_unit: np.ndarray) -> np.ndarray:
        return np.repeat(by_unit, self.unit, axis=1)[:, : self.length].astype(np.float32)


def season(dice: Dice, name: str, clock: Clock, shapes: tuple[str, ...] = ("smooth",)) -> np.ndarray:
    """A cycle of the clock's period, standardised; 0 without a season."""
    period = np.full((1, 1), clock.period)
    shape, phase = dice.choice(f"{name}_shape", shapes), dice.below(f"{name}_phase", period)
    return standardise(cycles(dice, name, shape, period, phase, clock.length))


def year(dice: Dice, clock: Clock) -> np.ndarray:
    years = np.arange(clock.length, dtype=np.float32) / (clock.units_a_year * clock.unit)
    return np.sqrt(np.float32(2)) * np.sin(2 * np.pi * (years + dice.uniforms("year_phase")))


def wander(
    dice: Dice, name: str, clock: Clock, units: tuple[float, float], smooth: bool = False
) -> np.ndarray:
    """An AR(1) of deviation 1 with a memory of so many units. `smooth` rounds its corners, as in weather."""
    memory = clock.unit * dice.log_uniform(f"{name}_memory", units)
    values = revert(dice.noise(name, clock.length), memory)
    return standardise(revert(values, memory / 8)) if smooth else values


def trend(dice: Dice, clock: Clock) -> np.ndarray:
    """A random walk on a broken line, standardised: a price index, say."""
    walk = arma(dice.noise("walk", clock.length), 1) / np.float32(np.sqrt(clock.length))
    line = broken_line(dice, "slopes", clock.length / 2, clock.length)
    return standardise(line + dice.log_uniform("walk", (0.05, 3)) * walk)


def weather(dice: Dice, clock: Clock) -> np.ndarray:
    """A driver such as temperature, wind or rain, standardised."""
    values = wander(dice, "weather", clock, (0.2, 8), smooth=dice.chance("smooth", 0.6).item())
    if clock.period != 52:  # whose season is the year
        values += dice.sometimes("seasonal", 0.7 if clock.day > 1 else 0.25, (0.2, 3)) * season(
            dice, "cycle", clock
        )
    values += dice.sometimes("yearly", 0.6, (0.3, 3)) * year(dice, clock)
    values += dice.sometimes("jitter", 0.4, (0.03, 1)) * dice.noise("jitter", clock.length)
    standardise(values)
    skew = dice.choice("skew", ("none",) * 4 + ("wind", "rain")).item()
    if skew == "wind":
        values = np.exp(0.7 * values.clip(-4, 4))
    elif skew == "rain":
        values = np.maximum(values - dice.uniform("dry", (0, 1)), 0) ** 1.5
    return standardise(values)


@kernel
def _alternate(uniforms: np.ndarray, on: float, off: float, irregularity: float) -> np.ndarray:
    flags = np.zeros_like(uniforms)
    active, left = False, 1 + int(off * uniforms[0, 0])
    for time in range(flags.shape[1]):
        if left == 0:
            active = not active
            # From the mean length exactly, at no irregularity, to an exponential draw at 1.
            stretch = 1 - irregularity - irregularity * np.log(uniforms[0, time])
            left = max(1, round((on if active else off) * stretch))
        flags[0, time] = active
        left -= 1
    return flags


def promotions(dice: Dice, clock: Clock) -> np.ndarray:
    """Runs of 1 between runs of 0; in some series each run has a depth of its own, as a discount does."""
    on = dice.log_uniform("run", (1, 10 if clock.day >= 1 else 3)).item()
    off = on * dice.log_uniform("pause", (1, 10)).item()
    flags = _alternate(
        dice.uniforms("runs", clock.units), on, off, dice.uniform("irregularity", (0.1, 1)).item()
    )
    if dice.chance("depths", 0.3).item():
        flags *= hold(dice.uniforms("depths", clock.units), flags == 0)
    return clock.by_step(flags)


def holidays(dice: Dice, clock: Clock) -> np.ndarray:
    """0 on ordinary days, and otherwise which of the year's holidays it is. A third of them move."""
    count = 2 + dice.below("holidays", min(14, clock.units_a_year // 6)).item()
    years = np.arange(clock.units // clock.units_a_year + 1)[:, None]
    moves = (dice.uniforms("moves", years.size * count).reshape(-1, count) - 0.5) * 0.1
    dates = dice.uniforms("dates", count) + moves * (dice.uniforms("movable", count) < 1 / 3)
    when = (years * clock.units_a_year + dates % 1 * clock.units_a_year).astype(np.int64)
    codes = np.zeros((1, (years.size + 1) * clock.units_a_year))
    codes[0, when] = np.arange(1, count + 1)
    return clock.by_step(codes[:, : clock.units])


def states(dice: Dice, clock: Clock) -> np.ndarray:
    """One of a few states, each held for a while: the kind of weather, a tariff, a machine's mode."""
    count, stay = 2 + dice.below("states", 6), clock.unit * dice.log_uniform("stay", (0.2, 10))
    drawn = np.floor(count * dice.uniforms("state", clock.length) ** 2).astype(np.float32)  # some are rare
    return hold(drawn, events(dice, "state", stay, clock.length))


def openings(dice: Dice, clock: Clock) -> np.ndarray:
    """1 when open, and 0 on odd days, in a few long spells and perhaps on one day of each week."""
    closed = events(dice, "closed", dice.log_uniform("closed_every", (15, 150)), clock.units)
    closed |= _alternate(dice.uniforms("spells", clock.units), 10.0, 400.0, 1.0) > 0
    if clock.day >= 1 and dice.chance("weekly", 0.5).item():
        closed |= np.arange(clock.units) % 7 == dice.below("weekday", 7)
    return clock.by_step(~closed)
