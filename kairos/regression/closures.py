"""States of a known covariate in which the target stands still: a shop that is closed, a panel at night."""

import numpy as np

PURITY = 0.97  # the share of a state's points that must have the one value; records have errors
SURPRISE = 8.0  # -log of the chance of that by luck, 1 in 3,000: two closed days in 60 are just enough


def closed_levels(history: np.ndarray, covariates: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """[history + horizon]: the target's value wherever such a state holds, and NaN elsewhere.

    The value is the history's lowest or highest. A state is a category, or a number's lowest or highest
    value. The most surprising state is taken first, and the others are judged on the points that it leaves,
    so that "Sunday" does not count once "closed" explains it.
    """
    points, levels = len(history), np.full(covariates.shape[1], np.nan)
    known = np.isfinite(covariates[:, points:]).any(1)
    for level in (np.nanmin(history), np.nanmax(history)):
        at_level = history == level
        if at_level.sum() < 2 or not known.any():
            continue
        found = []
        for row, is_category in zip(covariates[known], categorical[known], strict=True):
            past = row[:points]
            values = (
                np.unique(past[at_level]) if is_category else (np.fmin.reduce(past), np.fmax.reduce(past))
            )
            found += [row == value for value in values if (past[at_level] == value).sum() > 1]
        states, left = np.array(found), np.isfinite(history)
        while found:
            size, hits = ((states[:, :points] & among).sum(1) for among in (left, left & at_level))
            rate_elsewhere = ((left & at_level).sum() - hits + 1) / (left.sum() - size + 2)
            surprise = np.where(hits >= PURITY * size, -hits * np.log(rate_elsewhere), 0)
            if surprise.max() < SURPRISE:
                break
            # Of states that the history cannot tell apart, all must hold: their order must not decide.
            covered = states[:, :points] & left
            best = states[(covered == covered[surprise.argmax()]).all(1)].all(0)
            levels[best] = level
            left &= ~best[:points]
    return levels
