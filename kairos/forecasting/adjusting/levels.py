"""A history that has moved to a new level.

After one jump that dwarfs every other step, the earlier points are moved by the jump, so that their seasons
still inform the forecast. The new level may hold, or the old one return: the longer it has held, the likelier
is the first. Earlier points that are on another scale altogether are left out.
"""

import numpy as np
import torch

from kairos.forecasting.adjusting.variants import Proposals, Recent, ramp
from kairos.seasonal.periods import calendar_marks, find_periods

NEW_LEVEL = "a jump was taken for a possible new level"
DISTANT_PAST = "a past on another scale was given less weight, or none"

# A pair of ratios says where a weight leaves 0, and where it reaches 1.
JUMP_RATIOS = (1.8, 4)  # of the jump to the largest step elsewhere
SHORT = 24  # both grow by this over the number of points, as a share
SLACK = (
    0.35,
    0.15,
)  # in jumps: how far the new points leave the moved range. A burst that fades goes further
FEWEST_BEFORE = 8
COMPARED = 24  # points after the jump that measure it
# By the points since a clear jump: the chances that the level holds, and that the old one returns. The rest
# stays with the history as it is. Two days that are not yet reported must not move the median.
AGES, HOLDS, RETURNS = (2, 3, 8, 30), (0.05, 0.28, 0.75, 0.85), (0.45, 0.3, 0.1, 0.0)

DISTANCES = (10, 80)  # of the earlier points, in ranges of the recent ones; the network resolves less
FEWEST_RECENT = 32
SETTLED = (8, 200)  # recent points: a short stretch on another scale may be only a pause
TRANSITION = 12  # earlier points that may lie near the recent ones, as on the way down to them


def distant_pasts(recent: Recent) -> Proposals:
    """A quiet spell between spikes or a machine's rest does not count: earlier points were there too."""
    latest, whole = np.ptp(recent.values[:, -FEWEST_RECENT:], axis=1), recent.high - recent.low
    for row in np.flatnonzero((latest > 0) & (DISTANCES[0] * latest < whole)).tolist():
        backwards = recent.values[row, ::-1][: recent.counts[row]]
        ranges = np.maximum.accumulate(backwards) - np.minimum.accumulate(backwards)
        count = np.searchsorted(ranges, whole[row] / DISTANCES[0])
        # Without the way down to the recent stretch.
        count = np.searchsorted(ranges, 1.5 * ranges[max(count * 4 // 5, FEWEST_RECENT - 1)], "right")
        if count >= len(backwards) - 1:  # one point is no past
            continue
        distances = np.sort(np.abs(backwards[count:] - backwards[0])) / ranges[count - 1]
        weight = ramp(distances[min(TRANSITION, len(distances) // 5)], *DISTANCES) * ramp(count, *SETTLED)
        variant, places = recent.variants[row], recent.places(row)
        if weight and not variant.explained(places[-count - 1], places[-count]):
            history = variant.history.copy()
            history[: places[-count]] = np.nan
            yield row, variant.proposed(float(weight), DISTANT_PAST, history)


def new_levels(recent: Recent) -> Proposals:
    moves, rows = recent.moves.copy(), np.arange(len(recent.moves))
    at = moves.argmax(1)
    jumps, ages = moves[rows, at], moves.shape[1] - at
    moves[rows, at] = 0
    weights = ramp(jumps / moves.max(1) / (1 + SHORT / recent.counts), *JUMP_RATIOS)
    for row in np.flatnonzero(weights * (ages >= AGES[0]) * (recent.counts - ages >= FEWEST_BEFORE)).tolist():
        variant, age, places = recent.variants[row], ages[row], recent.places(row)
        before, after = np.split(recent.values[row, -len(places) :], [-age])
        start, history = places[-age], variant.history.astype(np.float64)
        history[np.isinf(history)] = np.nan
        size = _size(history[places[0] :], start - places[0]) or after[0] - before[-1]
        strayed = max(before.min() - after.min() + size, after.max() - size - before.max(), 0) / abs(size)
        weight = weights[row] * ramp(strayed, *SLACK)
        if weight and not variant.explained(places[-age - 1], start):
            history[:start] += size
            for chances, added in ((HOLDS, 0.0), (RETURNS, -size)):
                chance = np.interp(np.log(age), np.log(AGES), chances)
                yield row, variant.proposed(float(weight * chance), NEW_LEVEL, history, added)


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
