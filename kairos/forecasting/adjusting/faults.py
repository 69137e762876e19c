"""Values that are no measurements: codes for "missing", and a lone point far from everything else.

Spikes that recur, as in rain, demand or web traffic, are measurements, because each has others like it.
So is a lone point at which a covariate is unusual too, such as the only holiday in a history.
"""

import re

import numpy as np

NINES = re.compile(r"-99(\.9+)?|-?999+(\.9+)?")
FILL_RATIO = 1000  # times the size of every other value; netCDF's 9.97e36, or an integer type's largest
LONE_RATIO = 4  # times the largest other step. Of Gaussian or exponential noise, no point comes near it
SHORT = 100  # the ratio grows by this over the number of points, as few steps say little of the largest
FEW, FEW_RATIO = 3, 100  # so many points may be faults together, if their steps are this many times any other
MOST = 4  # different faulty values in one history
RARE = 0.02  # the largest share of a covariate's values that may lie at an extreme which explains a point


@np.errstate(over="ignore", invalid="ignore")
def without_faults(history: np.ndarray, context: int, covariates: np.ndarray | None = None) -> np.ndarray:
    """The history with NaN for each value that its last `context` points show to be a fault."""
    for _ in range(MOST):
        recent = history[-context:]
        values = recent[np.isfinite(recent)].astype(np.float64)
        if len(values) < 4 or values.min() == values.max():
            break
        if (fault := _code(values)) is None:
            fault = _lone(values)
            if fault is None or (covariates is not None and _explained(history == fault, covariates)):
                break
        history = np.where(history == fault, np.nan, history)
    return history


def _code(values: np.ndarray) -> float | None:
    """An extreme of nines that lies further from the other values than they spread, or an enormous one."""
    for value in (values.min(), values.max()):
        rest = values[values != value]
        low, high = rest.min(), rest.max()
        far = max(low - value, value - high) > high - low and NINES.fullmatch(f"{value:.7g}")
        if 2 * len(rest) > len(values) and (far or abs(value) > FILL_RATIO * max(-low, high) > 0):
            return float(value)
    return None


def _lone(values: np.ndarray) -> float | None:
    steps, ratio = np.abs(values[1:] - values[:-1]), LONE_RATIO + SHORT / len(values)
    if 2 * np.count_nonzero(values) < len(values) and values.min() == 0:
        return None  # rare events, too few to say how large one can be
    at = int(steps.argmax())
    if len(steps) > SHORT:
        there_and_back, usual = (
            np.minimum(steps[1:], steps[:-1]),
            np.partition(steps, -2 * FEW - 1)[-2 * FEW - 1],
        )
        if there_and_back.max() > FEW_RATIO * usual > 0:
            return float(values[there_and_back.argmax() + 1])
    if np.count_nonzero(steps * ratio >= steps[at]) > 2:
        return None
    for index in (at, at + 1):
        rest = np.delete(values, index)
        other = np.abs(np.diff(rest)).max() or abs(rest[0])  # a flat price may move by less than its size
        if steps[at] > ratio * other and np.count_nonzero(values == values[index]) == 1:
            return float(values[index])
    return None


def _explained(at: np.ndarray, covariates: np.ndarray) -> bool:
    """Whether a covariate is at a rare extreme of its own, at the last step that `at` marks."""
    past = covariates[:, : len(at)]
    there = past[:, np.flatnonzero(at)[-1], None]
    extreme = ~((past > there).any(1) & (past < there).any(1)) & ~np.isnan(there[:, 0])
    return bool((extreme & ((past == there).sum(1) <= max(RARE * len(at), 1))).any())
