"""A group: target = its own season and noise, plus or times the effects of its causes; and decoys."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from synth.dice import Dice
from synth.drawing import check_numbers, check_ranges
from synth.groups import signals
from synth.groups.causes import Recorded, Role, delayed, draw_cause
from synth.groups.ranges import Decoy, GroupRanges
from synth.groups.signals import Clock
from synth.processes import episodes, events, standardise


@dataclass(frozen=True, eq=False)
class Group:
    values: np.ndarray  # float32 [members, time], NaN in gaps. The first member is a target
    roles: tuple[Role, ...]
    categorical: np.ndarray  # bool [members]
    parameters: dict[str, Any]  # what was drawn, as JSON can hold it; "members" has each one's own


def generate_groups(
    count: int,
    length: int = 4608,
    seed: int = 0,
    first: int = 0,
    ranges: GroupRanges | Mapping[str, Any] | None = None,
) -> list[Group]:
    """Groups `first` to `first + count - 1`, of at most `length` points each.

    A group depends on its index, the seed, the length and the ranges, and on nothing else.
    """
    count, length, seed, first = check_numbers(count, length, seed, first)
    checked = check_ranges("groups", GroupRanges, ranges)
    return [_group(seed, index, length, checked) for index in range(first, first + count)]


def _group(seed: int, index: int, longest: int, ranges: GroupRanges) -> Group:
    def dice_of(member: int) -> Dice:
        return Dice(seed, f"groups/{member}", np.array([index]))

    own = dice_of(0)
    clock = Clock.draw(own, ranges.periods, longest)
    causes = own.choice("causes", ranges.causes).item()
    decoys = max(own.choice("decoys", ranges.decoys).item(), not causes)
    dices = [dice_of(member) for member in range(1, 1 + causes + decoys)]

    members, effect, is_open = (
        [],
        np.zeros((1, clock.length), np.float32),
        np.ones((1, clock.length), np.float32),
    )
    largest = own.log_uniform("effect", ranges.effect)
    for number, dice in enumerate(dices[:causes]):
        kind = dice.choice("kind", ranges.kinds).item()
        member, its_effect = draw_cause(dice, kind, clock, ranges)
        members.append(member)
        effect += its_effect * dice.keep(
            "size", largest * (dice.log_uniform("size", (0.15, 1)) if number else 1)
        )
        if kind == "closure":
            is_open *= member.values

    target = _target(own, clock, effect, is_open, ranges)
    for dice in dices[causes:]:
        kind = dice.choice("kind", ranges.decoy_kinds).item()
        members.append(_decoy(dice, kind, clock, ranges, target, members, effect, is_open))
    members = [Recorded(target, "target"), *members]
    members = [_with_gaps(dice, member, ranges) for dice, member in zip([own, *dices], members, strict=True)]
    return Group(
        np.concatenate([member.values for member in members], dtype=np.float32),
        tuple(member.role for member in members),
        np.array([member.categorical for member in members]),
        _drawn(own) | {"members": [_drawn(dice) for dice in dices]},
    )


def _target(
    dice: Dice, clock: Clock, effect: np.ndarray, is_open: np.ndarray, ranges: GroupRanges
) -> np.ndarray:
    """In units of the noise, which is white, fast and slow in random shares."""
    degrees = dice.sometimes("degrees", 0.5, (2.5, 8))
    white = dice.noise("shocks", clock.length, degrees) * dice.log_uniform(
        "white", (0.1 / clock.unit**0.5, 2)
    )
    fast = signals.wander(dice, "fast", clock, (0.1, 3), smooth=dice.chance("smooth", 0.3).item())
    slow = signals.wander(dice, "slow", clock, (5, 200))
    noise = standardise(white + dice.log_uniform("fast", (0.2, 1)) * fast)
    noise += dice.sometimes("slow", 0.8, (0.2, 4)) * slow + dice.sometimes(
        "trend", 0.4, (0.3, 6)
    ) * signals.trend(dice, clock)
    spikes = events(dice, "spikes", 150, clock.length) * -np.log(dice.uniforms("spikes", clock.length))
    noise += dice.sometimes("spike", 0.2, (2, 10)) * spikes

    profile = signals.season(dice, "season", clock, ("smooth", "smooth", "spiky", "plateau"))
    pattern = dice.sometimes("season", 0.9, (0.4, 8)) * profile
    pattern += dice.sometimes("yearly", 0.6, (0.3, 4)) * signals.year(dice, clock)
    if clock.day > 1:
        weekend = clock.by_step((np.arange(clock.units) + dice.below("weekday", 7)) % 7 >= 5)
        pattern -= (
            dice.sometimes("weekend", 0.7, (0.3, 4))
            * weekend
            * (1 + dice.uniform("lean", (0, 0.8)) * profile)
        )

    values = pattern + noise + effect
    if dice.chance("multiplicative", ranges.multiplicative_probability).item():
        values = np.exp((dice.log_uniform("log_deviation", (0.1, 0.8)) * standardise(values)).clip(-3, 3))
    else:
        values = values - values.min() + dice.uniform("floor", (0, 4)) * values.std()
    return values * is_open


def _decoy(
    dice: Dice,
    kind: Decoy,
    clock: Clock,
    ranges: GroupRanges,
    target: np.ndarray,
    others: list[Recorded],
    effect: np.ndarray,
    is_open: np.ndarray,
) -> Recorded:
    """A member that does not move the target, though some kinds tell of it."""
    role: Role = "past" if dice.chance("past", ranges.past_probability).item() else "known"
    blur = dice.log_uniform("blur", (0.05, 1)) * signals.wander(dice, "blur", clock, (0.05, 5))
    numeric = [member for member in others if not member.categorical]
    if kind == "related":  # another target of the same causes, which may feel them earlier
        early = dice.sometimes("earlier_by", 0.4, (1, max(clock.unit, 8))).item()
        return Recorded(_target(dice, clock, delayed(effect, -int(early)), is_open, ranges), "target")
    if kind == "consequence":  # as customers are of sales: known only afterwards
        return Recorded(standardise(target.copy()) + blur, "past")
    if kind == "redundant" and numeric:
        original = numeric[dice.below("copies", len(numeric)).item()]
        return replace(original, values=standardise(original.values.copy()) + blur)
    if kind == "spurious":  # it trends, and follows the seasons, as the target does
        yearly = dice.sometimes("yearly", 0.5, (0.3, 3)) * signals.year(dice, clock)
        return Recorded(signals.trend(dice, clock) + yearly + 0.2 * blur, role)
    if dice.chance("white", 0.25).item():
        return Recorded(dice.noise("white", clock.length), role)
    return draw_cause(
        dice, dice.choice("like", ("driver", "driver", "promotion", "holiday", "state")).item(), clock, ranges
    )[0]


def _with_gaps(dice: Dice, member: Recorded, ranges: GroupRanges) -> Recorded:
    """Runs of missing points, up to a fifth of all. A covariate may also start late."""
    if not dice.chance("gaps", ranges.gap_probability).item() or member.categorical:
        return member
    length = member.values.shape[1]
    gap = dice.log_uniform("gap", (1, 50))
    late = dice.sometimes("late", 0.4 * (member.role != "target"), (0.1, 0.8)) * length
    gaps = episodes(dice, "gaps", gap, dice.log_uniform("missing", (0.01, 0.2)), length)
    missing = gaps | (np.arange(length) < late)
    return replace(member, values=np.where(missing, np.nan, member.values))


def _drawn(dice: Dice) -> dict[str, Any]:
    return {name: column.item() for name, column in dice.parameters.items()}
