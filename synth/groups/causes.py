"""One cause of a target: what is recorded of it, and what it does."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from synth.dice import Dice
from synth.groups import signals
from synth.groups.ranges import Cause, GroupRanges
from synth.groups.signals import Clock
from synth.processes import arma, decay, standardise

Role = Literal["target", "past", "known"]


@dataclass(frozen=True)
class Recorded:
    values: np.ndarray  # [1, time]
    role: Role = "known"
    categorical: bool = False


def draw_cause(dice: Dice, kind: Cause, clock: Clock, ranges: GroupRanges) -> tuple[Recorded, np.ndarray]:
    """The member and its effect [1, time], of about unit size. A closure's effect is left to the caller."""
    if kind == "closure":
        return Recorded(signals.openings(dice, clock)), np.zeros((1, clock.length), np.float32)
    member, effect = {"driver": _driver, "trend": _trend}.get(kind, _event)(dice, kind, clock, ranges)
    if dice.chance("modulated", ranges.modulated_probability).item():
        effect = effect * np.maximum(
            1 + dice.uniform("depth", (0.2, 0.8)) * signals.season(dice, "when", clock), 0
        )
    drift = dice.sometimes("drift", ranges.drift_probability, (0.1, 1))
    effect = effect * (1 + drift * signals.wander(dice, "drift", clock, (10, 300)))
    return member, effect * dice.choice("sign", (-1.0, 1.0)).astype(np.float32)


def delayed(values: np.ndarray, steps: int) -> np.ndarray:
    """values[t - steps], with the ends held."""
    return values[:, (np.arange(values.shape[1]) - steps).clip(0, values.shape[1] - 1)]


def _driver(dice: Dice, kind: Cause, clock: Clock, ranges: GroupRanges) -> tuple[Recorded, np.ndarray]:
    driver = signals.weather(dice, clock)
    felt = driver
    if dice.chance("inertia", ranges.inertia_probability).item():
        root = decay(dice.log_uniform("inertia_steps", (0.7, max(1.5 * clock.unit, 6))))
        smoothed = arma(driver * (1 - root).astype(np.float32), root)
        felt = standardise(smoothed + dice.uniform("at_once", (0, 1)) ** 2 * driver)
    past = dice.chance("past", ranges.past_probability).item()
    if dice.chance("lagged", 0.75 if past else ranges.shifted_probability / 2).item():
        felt = delayed(felt, int(dice.log_uniform("lag", (1, max(2 * clock.unit, 16))).item()))

    response, knee = dice.choice("response", ranges.responses).item(), dice.uniform("knee", (-1, 1))
    if response == "saturating":
        felt = np.tanh((felt - knee) * dice.log_uniform("steepness", (0.7, 3)))
    elif response == "u_shaped":
        felt = np.abs(felt - knee) ** dice.uniform("power", (1, 2)) + dice.uniform("tilt", (-0.7, 0.7)) * felt
    elif response == "threshold":
        felt = np.logaddexp(0, 4 * (felt - knee))

    error = dice.sometimes("forecast_error", ranges.forecast_probability, (0.05, 0.8))
    recorded = driver + error * signals.wander(dice, "error", clock, (0.05, 2))
    return Recorded(recorded, "past" if past else "known"), standardise(felt.copy())


def _trend(dice: Dice, kind: Cause, clock: Clock, ranges: GroupRanges) -> tuple[Recorded, np.ndarray]:
    """A trend that the target shares, so that the two are cointegrated."""
    shared = signals.trend(dice, clock)
    own = dice.log_uniform("own", (0.01, 0.3)) * signals.wander(dice, "own", clock, (0.5, 20))
    return Recorded(
        shared + own, "past" if dice.chance("past", ranges.past_probability).item() else "known"
    ), shared


def _event(dice: Dice, kind: Cause, clock: Clock, ranges: GroupRanges) -> tuple[Recorded, np.ndarray]:
    """Promotions, holidays and states. A rare event needs a large effect to matter, so it counts double."""
    if kind == "promotion":
        member = Recorded(signals.promotions(dice, clock))
        effect = 2 * member.values
    elif kind == "state":
        member = Recorded(signals.states(dice, clock), categorical=True)
        effect = dice.noise("effects", 8)[0, member.values.astype(np.int64)]
    else:
        codes = signals.holidays(dice, clock)
        sizes = 2 + dice.log_uniform("variety", (0.2, 3)) * dice.noise("effects", 16)
        effect = sizes[0, codes.astype(np.int64)] * (codes > 0)
        coding = dice.choice("coding", ("flag", "flag", "names", "names or none")).item()
        values = {
            "flag": codes.clip(0, 1),
            "names": codes,
            "names or none": np.where(codes > 0, codes - 1, np.nan),
        }
        member = Recorded(values[coding], categorical=coding != "flag")
    if dice.chance("shifted", ranges.shifted_probability).item():  # buying ahead, and the dip afterwards
        echo = delayed(effect, clock.unit * dice.choice("echo_after", (-1, 1)).item())
        effect = effect + dice.uniform("echo", (-0.7, 0.7)) * echo
    return member, effect
