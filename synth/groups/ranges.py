"""The settings of generated groups."""

from typing import Annotated, Literal

from pydantic import Field

from synth.ranges import Choices, Period, Probability, Ranges, Size

Cause = Literal["driver", "promotion", "holiday", "state", "closure", "trend"]
Response = Literal["linear", "saturating", "u_shaped", "threshold"]
Decoy = Literal["irrelevant", "redundant", "spurious", "consequence", "related"]
Count = Annotated[int, Field(ge=0, le=32)]


class GroupRanges(Ranges):
    periods: Choices[Period] = (1, 7, 7, 7, 12, 24, 24, 24, 24, 48, 52, 52, 96)
    """The season: 7 is daily data, 12 monthly, 52 weekly, 1 none, and any other is points a day"""
    causes: Choices[Count] = (0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5)
    """How many members move the target"""
    kinds: Choices[Cause] = (
        *("driver",) * 6,
        *("promotion", "holiday") * 2,
        *("state", "closure", "trend"),
    )
    """What each of them is"""
    decoys: Choices[Count] = (0, 0, 0, 1, 1, 2, 3, 4, 6)
    """How many further members do not; at least one if there is no cause"""
    decoy_kinds: Choices[Decoy] = (*("irrelevant", "spurious") * 2, "redundant", "consequence", "related")
    """What each of those is"""
    responses: Choices[Response] = ("linear", "linear", "linear", "saturating", "u_shaped", "threshold")
    """How the target responds to a driver"""
    effect: Size = (0.3, 8)
    """The deviation of the largest effect, in deviations of the target's own noise"""
    multiplicative_probability: Probability = 0.4
    """Effects multiply the target, instead of adding to it"""
    modulated_probability: Probability = 0.3
    """An effect depends on the time of the day, week or year"""
    inertia_probability: Probability = 0.35
    """A driver's effect builds up and fades over some steps, as a building warms"""
    shifted_probability: Probability = 0.25
    """A known cause also acts some steps later or, for an event, the step before"""
    drift_probability: Probability = 0.4
    """An effect's size drifts, and may vanish or change its sign"""
    forecast_probability: Probability = 0.35
    """Only a noisy forecast of a driver is recorded"""
    past_probability: Probability = 0.15
    """A driver or a decoy is a past covariate; such a driver mostly leads the target"""
    gap_probability: Probability = 0.12
    """A member has gaps, or starts late"""
