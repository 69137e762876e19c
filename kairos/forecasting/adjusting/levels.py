"""A history that has moved to a new level.

After one jump that dwarfs every other step, the earlier points are moved by the jump, so that their seasons
still inform the forecast. The forecast then allows for a return, the less the longer the level has held.
Earlier points that are on another scale altogether are left out.
"""

from typing import NamedTuple

import numpy as np
import torch

from kairos.forecasting.distribution import LEVELS
from kairos.seasonal.periods import calendar_marks, find_periods

JUMP_RATIO = 2.5  # times the largest step elsewhere
SHORT = 60  # the ratio grows by this over the number of points
SLACK = 0.25  # in jumps: how far the new points may leave the moved range. A burst that fades goes further
FEWEST_BEFORE = 8
COMPARED = 24  # points after the jump that measure it
RETURN_ODDS, HIGHEST_CHANCE = 1.6, 0.45  # the band holds both levels at age 3, and the median never returns

SMALLER = 30  # a recent stretch with this much less range than the whole is more than the network resolves
FEWEST_RECENT = 32


class Shift(NamedTuple):
    start: int  # the first index at the new level
    size: float
    age: int  # observed points since


def recent_scale(history: np.ndarray) -> np.ndarray:
    """The recent stretch alone, if all that came before is far away on its scale; else the whole history.

    A quiet spell between spikes or a machine's rest does not count, because earlier points were there too.
    """
    places = np.flatnonzero(~np.isnan(history))
    if len(places) <= FEWEST_RECENT:
        return history
    backwards = history[places[::-1]]
    whole = np.ptp(backwards)
    if not 0 < SMALLER * np.ptp(backwards[:FEWEST_RECENT]) < whole:
        return history
    ranges = np.maximum.accumulate(backwards) - np.minimum.accumulate(backwards)
    count = np.searchsorted(ranges, whole / SMALLER)
    count = np.searchsorted(
        ranges, 1.5 * ranges[max(count * 4 // 5, FEWEST_RECENT - 1)], "right"
    )  # without the way down to it
    distance = np.abs(backwards[count:] - backwards[0]) / ranges[count - 1]
    if count == len(places) or np.quantile(distance, 0.2) < SMALLER / 3:
        return history
    return history[places[-count] :]


def find_shift(history: np.ndarray) -> Shift | None:
    places = np.flatnonzero(~np.isnan(history))
    values = history[places]
    if len(values) < FEWEST_BEFORE + 2:
        return None
    steps = np.abs(values[1:] - values[:-1])
    last = int(steps.argmax())  # the last point before the jump
    before, after, jump = values[: last + 1], values[last + 1 :], steps[last]
    steps[last] = 0
    if (
        len(before) < FEWEST_BEFORE
        or len(after) < 2
        or jump <= (JUMP_RATIO + SHORT / len(values)) * steps.max()
    ):
        return None
    start = int(places[last + 1])
    size = _size(history, start) or after[0] - before[-1]
    slack = SLACK * abs(size)
    if (after - size).min() < before.min() - slack or (after - size).max() > before.max() + slack:
        return None
    return Shift(start, size, len(after))


def _size(history: np.ndarray, start: int) -> float | None:
    """The new points less those a whole number of cycles earlier, or None if the jump itself is surer."""
    before, new = history[:start], history[start : start + COMPARED]
    moves = np.diff(before)
    if not (unit := np.nansum(np.abs(moves))):
        return None
    scaled = torch.from_numpy((before - np.nanmin(before)) / unit * start)[None].float()
    periods = find_periods(scaled.nan_to_num(), ~scaled.isnan(), start, calendar_marks())
    best, least = None, np.nanmean(np.abs(moves))
    for period in periods.length[periods.usable].tolist():
        lag = -(-len(new) // period) * period
        usual, found = before[lag:] - before[:-lag], new - before[-lag:][: len(new)] if lag < start else None
        if found is not None and np.isfinite(usual).any() and np.isfinite(found).any():
            drift = np.nanmean(usual)
            # Errors at neighbouring points are alike, so averaging gains less than the square root.
            if (error := np.nanmean(np.abs(usual - drift)) / len(new) ** 0.25) < least:
                best, least = float(np.nanmedian(found) - drift), error
    return best


def allow_return(quantiles: np.ndarray, shift: Shift) -> np.ndarray:
    """[LEVELS, steps] of the mixture of this forecast and the same at the old level, taken not to overlap."""
    steps = np.arange(1, quantiles.shape[1] + 1)
    chance = (
        min(RETURN_ODDS / (shift.age + 1), HIGHEST_CHANCE) * (steps + shift.age) / (steps + 2 * shift.age)
    )
    levels = np.array(LEVELS)[:, None]
    lower_share = chance if shift.size > 0 else 1 - chance
    in_lower = levels < lower_share
    within = np.where(in_lower, levels / lower_share, (levels - lower_share) / (1 - lower_share))
    place = np.interp(within, LEVELS, np.arange(len(LEVELS)))
    index = place.astype(int).clip(max=len(LEVELS) - 2)
    below, above = (np.take_along_axis(quantiles, index + more, 0) for more in (0, 1))
    mixed = below + (place - index) * (above - below) - shift.size * (in_lower == (shift.size > 0))
    return np.sort(mixed, 0)
