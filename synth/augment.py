"""Augmentations of training windows. What happens to a window depends on its key alone."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

Chance = Annotated[float, Field(ge=0, le=1)]
SHORTEST_RESAMPLED = 256  # points that a series must still have after downsampling, or to be reversed


class AugmentSettings(BaseModel):
    """The chance of each augmentation for a window. 0 switches it off."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sign_flip: Chance = 0.5
    downsample: Chance = 0.35
    time_reversal: Chance = 0.1
    amplitude_modulation: Chance = 0.15
    censoring: Chance = 0.05
    spikes: Chance = 0.03
    mixup: Chance = 0.1
    missing_spans: Chance = 0.05
    downsample_factors: tuple[Annotated[int, Field(ge=2, le=64)], ...] = Field((2, 3, 4, 6), min_length=1)

    @classmethod
    def none(cls) -> "AugmentSettings":
        return cls.model_validate(dict.fromkeys(PURPOSES, 0))


PURPOSES = [name for name in AugmentSettings.model_fields if name != "downsample_factors"]


def _uniform(keys: np.ndarray, name: str, count: int) -> np.ndarray:
    """[keys, count] numbers in [0, 1) by SplitMix64, in a stream of the augmentation's own."""
    counter = np.arange(count, dtype=np.uint64) + np.uint64(64 * PURPOSES.index(name) + 1)
    x = keys[..., None] + counter * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((x ^ (x >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


def resampling(
    keys: np.ndarray, lengths: np.ndarray, settings: AugmentSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's stride (negative: time runs backwards), and whether it averages what it steps over.

    These two change which stored points a window needs, so they are drawn before reading.
    """
    chance, which, pooled = np.moveaxis(_uniform(keys, "downsample", 3), -1, 0)
    factor = np.array(settings.downsample_factors)[(which * len(settings.downsample_factors)).astype(int)]
    stride = np.where((chance < settings.downsample) & (lengths >= factor * SHORTEST_RESAMPLED), factor, 1)
    reverse = _uniform(keys, "time_reversal", 1)[..., 0] < settings.time_reversal
    return np.where(reverse & (lengths >= SHORTEST_RESAMPLED), -stride, stride), pooled < 0.5


def is_mixed(keys: np.ndarray, settings: AugmentSettings) -> np.ndarray:
    """Which windows `distort` mixes with their partners."""
    return _uniform(keys, "mixup", 1)[:, 0] < settings.mixup


def distort(
    windows: Sequence[np.ndarray] | np.ndarray,
    keys: np.ndarray,
    partners: np.ndarray,
    boundary: np.ndarray | int,
    settings: AugmentSettings,
) -> None:
    """Apply the other augmentations in place to float64 windows, which are NaN where missing.

    A window's points before its `boundary` are history. Mixup takes its partner from the rows `partners`.
    """
    before = np.broadcast_to(boundary, len(keys)).tolist()

    def chosen(name: str, numbers: int) -> list[tuple[int, np.ndarray]]:
        rows = np.flatnonzero(_uniform(keys, name, 1)[:, 0] < getattr(settings, name))
        return list(zip(rows.tolist(), _uniform(keys[rows], name, 1 + numbers)[:, 1:], strict=True))

    for row, partner, u in [(row, windows[partners[row]].copy(), u) for row, u in chosen("mixup", 1)]:
        shift = before[row] - before[partners[row]]
        window, partner = windows[row][max(shift, 0) :], partner[max(-shift, 0) :]
        _mix(window[: len(partner)], partner[: len(window)], u[0] / 2)
    for name, change in (("amplitude_modulation", _modulate), ("censoring", _censor), ("spikes", _spike)):
        for row, u in chosen(name, 12):
            if len(span := _observed_span(windows[row])) > 1:
                change(span, u)
    for row, u in chosen("missing_spans", 6):
        _blank(_observed_span(windows[row][: before[row]]), u)
    for row, _ in chosen("sign_flip", 0):
        np.negative(windows[row], out=windows[row])


def _observed_span(window: np.ndarray) -> np.ndarray:
    observed = np.flatnonzero(~np.isnan(window))
    return window[observed[0] : observed[-1] + 1] if len(observed) else window[:0]


def _mix(window: np.ndarray, partner: np.ndarray, weight: float) -> None:
    """Add the partner's shape, at the window's own scale, wherever both are observed."""
    both = np.flatnonzero(~np.isnan(window + partner))
    if len(both) > 1:
        own, other = window[both], partner[both] - partner[both].mean()
        spread, other_spread = np.abs(own - own.mean()).mean(), np.abs(other).mean()
        if other_spread > 0:
            window[both] += other / other_spread * spread * weight / (1 - weight)


def _modulate(span: np.ndarray, u: np.ndarray) -> None:
    """Scale the distance from the lowest value by a slow, piecewise-linear envelope from 0.5 to 1.5."""
    knots = 2 + int(u[0] * 5)
    envelope = np.interp(np.arange(len(span)), np.linspace(0, len(span) - 1, knots), 0.5 + u[1 : 1 + knots])
    floor = np.fmin.reduce(span)
    span[:] = floor + (span - floor) * envelope


def _censor(span: np.ndarray, u: np.ndarray) -> None:
    """Clip up to half of the values, from above or below, as a saturating sensor would."""
    ordered = np.sort(span[~np.isnan(span)])
    rank = int(u[0] * len(ordered) / 2)
    span[:] = np.maximum(span, ordered[rank]) if u[1] < 0.5 else np.minimum(span, ordered[-1 - rank])


def _spike(span: np.ndarray, u: np.ndarray) -> None:
    """One to five outliers, each from a half to one and a half times the window's range."""
    count = 1 + int(u[0] * 5)
    height = (np.fmax.reduce(span) - np.fmin.reduce(span)) * (1 if u[1] < 0.7 else -1)
    span[(u[2 : 2 + count] * len(span)).astype(int)] += height * (0.5 + u[7 : 7 + count])


def _blank(history: np.ndarray, u: np.ndarray) -> None:
    """Three gaps, each up to a fifth of the history. They may reach its end, as a late feed would."""
    for where, size in u.reshape(3, 2):
        start = int(where * len(history))
        history[start : start + int(np.ceil(size**2 * (len(history) // 5)))] = np.nan
