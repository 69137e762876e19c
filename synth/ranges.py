"""The types of a family's settings. Their limits keep every generated value finite."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

MAX_LENGTH = 2**24  # float32 counts exactly up to here
MAX_PERIOD = 100_000

T = TypeVar("T")


class Ranges(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


@dataclass(frozen=True)
class Within:
    """Annotates a span with the limits of its two ends."""

    low: float
    high: float

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def _check(self, span: tuple[float, float]) -> tuple[float, float]:
        if not self.low <= span[0] <= span[1] <= self.high:
            raise ValueError(
                f"expected [low, high] with {self.low:g} <= low <= high <= {self.high:g}, "
                f"got [{span[0]:g}, {span[1]:g}]"
            )
        return span


def _pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float) else value


def _several(value: Any) -> Any:
    values = (value,) if isinstance(value, int | str) else value
    if isinstance(values, list | tuple) and not values:
        raise ValueError("expected at least one choice")
    return values


# [low, high], or one number to fix the value.
Span = Annotated[tuple[float, float], BeforeValidator(_pair)]
# Equally likely options; repeat one to favour it.
Choices = Annotated[tuple[T, ...], BeforeValidator(_several)]
Probability = Annotated[float, Field(ge=0, le=1)]
Period = Annotated[int, Field(ge=1, le=MAX_PERIOD)]
Shape = Literal["smooth", "spiky", "plateau", "arch"]

YEAR = 365.25  # days
POINTS_A_YEAR = {"Y": 1, "Q": 4, "M": 12, "W": YEAR / 7, "D": YEAR, "h": 24 * YEAR}
POINTS_A_YEAR |= {f"{minutes}min": 1440 // minutes * YEAR for minutes in (30, 15, 10, 5, 1)}

Share = Annotated[Span, Within(0, 1)]
# These four are drawn log-uniformly.
Size = Annotated[Span, Within(1e-6, 100)]
LogSize = Annotated[Span, Within(1e-6, 3)]  # a size that is exponentiated
Duration = Annotated[Span, Within(1e-3, 1e6)]
Degrees = Annotated[Span, Within(2.1, 100)]
