"""Any run of series of any family, block by block."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from synth.dice import Dice
from synth.errors import SynthError
from synth.families import (
    business,
    calendar,
    composite,
    gaussian_process,
    growth,
    industrial,
    intermittent,
    regimes,
    seasonal_arima,
    telemetry,
    walks,
    weather,
)
from synth.ranges import MAX_LENGTH, Ranges

R = TypeVar("R", bound=Ranges)

VERSION = 2  # raise it when the same arguments come to give other values

_FAMILIES: dict[str, tuple[type[Ranges], Callable[[Dice, int, Any], np.ndarray]]] = {
    "business": (business.BusinessRanges, business.generate),
    "calendar": (calendar.CalendarRanges, calendar.generate),
    "composite": (composite.CompositeRanges, composite.generate),
    "gaussian_process": (gaussian_process.GaussianProcessRanges, gaussian_process.generate),
    "growth": (growth.GrowthRanges, growth.generate),
    "industrial": (industrial.IndustrialRanges, industrial.generate),
    "intermittent": (intermittent.IntermittentRanges, intermittent.generate),
    "regimes": (regimes.RegimesRanges, regimes.generate),
    "sales": (business.SalesRanges, business.generate),
    "seasonal_arima": (seasonal_arima.SeasonalArimaRanges, seasonal_arima.generate),
    "telemetry": (telemetry.TelemetryRanges, telemetry.generate),
    "walks": (walks.WalksRanges, walks.generate),
    "weather": (weather.WeatherRanges, weather.generate),
}
FAMILIES = tuple(_FAMILIES)

# Large enough to hide Python's share, small enough for the temporaries to stay in the CPU's cache.
_BLOCK_POINTS, _BLOCK_SERIES = 2**17, 256


@dataclass(frozen=True, eq=False)
class Draws:
    values: np.ndarray  # float32 [count, length]
    parameters: dict[str, np.ndarray]  # each [count]: what was drawn for each series


def check_family(family: str) -> str:
    if family not in FAMILIES:
        raise SynthError(f"unknown family {family!r}: choose from {', '.join(FAMILIES)}")
    return family


def check_numbers(count: int, length: int, seed: int, first: int) -> tuple[int, int, int, int]:
    limits = {"count": (count, 0, 2**40), "length": (length, 1, MAX_LENGTH), "first": (first, 0, 2**62)}
    for name, (value, low, high) in (limits | {"seed": (seed, 0, 2**64 - 1)}).items():
        if not isinstance(value, Integral) or not low <= value <= high:
            raise SynthError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(count), int(length), int(seed), int(first)


def check_ranges(family: str, model: type[R], ranges: Ranges | Mapping[str, Any] | None) -> R:
    try:
        return model.model_validate({} if ranges is None else ranges)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, (family, *fault["loc"])))
        raise SynthError(f"{where}: {fault['msg'].removeprefix('Value error, ')}") from None


def draw(
    family: str,
    count: int,
    length: int,
    seed: int,
    first: int = 0,
    ranges: Ranges | Mapping[str, Any] | None = None,
) -> Draws:
    """Series `first` to `first + count - 1` of a family, with their parameters.

    A series depends on its index, the family, the seed, the length and the ranges, and on nothing else.
    """
    model, generate_block = _FAMILIES[check_family(family)]
    count, length, seed, first = check_numbers(count, length, seed, first)
    checked = check_ranges(family, model, ranges)

    values = np.empty((count, length), np.float32)
    rows = min(max(_BLOCK_POINTS // length, 1), _BLOCK_SERIES)
    blocks = []
    for start in range(0, max(count, 1), rows):  # one series even for none, to name the parameters
        stop = max(min(start + rows, count), 1)
        dice = Dice(seed, family, np.arange(first + start, first + stop))
        values[start:stop] = generate_block(dice, length, checked)
        blocks.append(dice.parameters)
    return Draws(
        values, {name: np.concatenate([each[name] for each in blocks])[:count] for name in blocks[0]}
    )


def generate(
    family: str,
    count: int,
    length: int,
    seed: int,
    first: int = 0,
    ranges: Ranges | Mapping[str, Any] | None = None,
) -> np.ndarray:
    """The values of `draw`: float32 [count, length], all finite."""
    return draw(family, count, length, seed, first, ranges).values
