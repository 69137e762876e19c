"""A recipe's [synthetic] table."""

from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from synth.drawing import Draws, check_family, draw
from synth.families.business import BusinessRanges, SalesRanges
from synth.families.calendar import CalendarRanges
from synth.families.composite import CompositeRanges
from synth.families.gaussian_process import GaussianProcessRanges
from synth.families.growth import GrowthRanges
from synth.families.industrial import IndustrialRanges
from synth.families.intermittent import IntermittentRanges
from synth.families.regimes import RegimesRanges
from synth.families.seasonal_arima import SeasonalArimaRanges
from synth.families.telemetry import TelemetryRanges
from synth.families.walks import WalksRanges
from synth.families.weather import WeatherRanges
from synth.groups import Group, GroupRanges, generate_groups
from synth.ranges import MAX_LENGTH, Ranges

Family = Annotated[str, AfterValidator(check_family)]
Length = Annotated[int, Field(ge=1, le=MAX_LENGTH)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]

# These stand for series that are short, so beside other families they have at most so many points.
SHORT_LENGTHS = {"growth": 64, "business": 192, "sales": 3072, "walks": 3072}
SERIES_PER_GROUP = 40  # groups get one draw in a hundred, so a few serve a long run
# Shares of the series. Short ones cost little and are soon learnt by heart, so there are many of them; the
# mix draws a series by the square root of its length, which gives the last four 8% of the windows each.
DEFAULT_WEIGHTS = {
    "weather": 14.0,
    "calendar": 9.0,
    "telemetry": 9.0,
    "seasonal_arima": 4.0,
    "intermittent": 2.0,
    "composite": 1.5,
    "gaussian_process": 1.0,
    "regimes": 1.0,
    "industrial": 0.5,
    "sales": 13.0,
    "walks": 13.0,
    "business": 60.0,
    "growth": 90.0,
}


class FamilyRanges(Ranges):
    business: BusinessRanges = BusinessRanges()
    calendar: CalendarRanges = CalendarRanges()
    composite: CompositeRanges = CompositeRanges()
    gaussian_process: GaussianProcessRanges = GaussianProcessRanges()
    growth: GrowthRanges = GrowthRanges()
    industrial: IndustrialRanges = IndustrialRanges()
    intermittent: IntermittentRanges = IntermittentRanges()
    regimes: RegimesRanges = RegimesRanges()
    sales: SalesRanges = SalesRanges()
    seasonal_arima: SeasonalArimaRanges = SeasonalArimaRanges()
    telemetry: TelemetryRanges = TelemetryRanges()
    walks: WalksRanges = WalksRanges()
    weather: WeatherRanges = WeatherRanges()
    groups: GroupRanges = GroupRanges()


class SynthSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    series: int = Field(default=0, ge=0, le=2**40)
    groups: int | None = Field(default=None, ge=0, le=2**40)  # besides the series; see `group_count`
    length: Length = 24_576  # nearly three years of hours, so that a model can learn to use two
    seed: int = Field(default=0, ge=0, lt=2**64)
    families: dict[Family, Weight] = DEFAULT_WEIGHTS  # shares of the series; a list means equal shares
    lengths: dict[Family, Length] = {}  # exceptions to `length`
    ranges: FamilyRanges = FamilyRanges()

    @field_validator("families", mode="before")
    @classmethod
    def _weigh_names_equally(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        return dict.fromkeys(map(str, names), 1.0) if isinstance(names, list | tuple) else value

    @field_validator("families")
    @classmethod
    def _drop_unused(cls, weights: dict[str, float]) -> dict[str, float]:
        if not any(weights.values()):
            raise ValueError("give at least one family a weight above 0")
        return {family: weights[family] for family in sorted(weights) if weights[family]}

    def counts(self) -> dict[str, int]:
        """Series by family, by largest remainders: they sum to `series`. Families with none are left out."""
        total = sum(map(Fraction, self.families.values()))
        quotas = {family: self.series * Fraction(weight) / total for family, weight in self.families.items()}
        counts = {family: int(quota) for family, quota in quotas.items()}
        by_remainder = sorted(quotas, key=lambda family: counts[family] - quotas[family])
        for family in by_remainder[: self.series - sum(counts.values())]:
            counts[family] += 1
        return {family: count for family, count in counts.items() if count}

    def length_of(self, family: str) -> int:
        longest = SHORT_LENGTHS.get(family, self.length) if len(self.families) > 1 else self.length
        return self.lengths.get(family, min(self.length, longest))

    def draw(self, family: str, count: int, first: int = 0) -> Draws:
        ranges = getattr(self.ranges, check_family(family))
        return draw(family, count, self.length_of(family), self.seed, first, ranges)

    @property
    def group_count(self) -> int:
        """By default, groups come with the default mix of families, and not with a choice of them."""
        if self.groups is not None:
            return self.groups
        return -(-self.series // SERIES_PER_GROUP) if self.families == DEFAULT_WEIGHTS else 0

    def draw_groups(self, count: int, first: int = 0) -> list[Group]:
        return generate_groups(count, self.length, self.seed, first, self.ranges.groups)
