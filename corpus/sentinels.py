"""Codes for "no reading", such as -9999. The build and the forecaster both use this rule.

A code is also an ordinary number. So it counts as a sentinel only if it lies outside the series' other
values, by more than they spread and by more than half its own size; or if it is negative and they are not.
Some codes are common as prices, ratings and limits. Where one of those recurs it is a value, unless it lies
very far from a series of measurements.
"""

import numpy as np

NINES = (999, 9999, 99999, 999999)
DECIMAL_NINES = (999.9, 9999.9)
ORDINARY = (-100, 1e6)  # the codes between these are also common values
VERY_FAR = 10  # spreads of the other values
MEASURED = 10  # different values; a price or a machine's setting has fewer
# From common loggers and archives; 9.96921e36 is netCDF's fill value, and 9.97e36 is how it is often printed.
SENTINELS = np.sort(
    [
        *(sign * nines for sign in (-1, 1) for nines in (*NINES, *DECIMAL_NINES)),
        *(-99, -99.9, -99.99, -999.25, -999.99, -32768, 32767, 65535, -(2**31), 2**31 - 1),
        *(1e20, 9.96921e36, 9.97e36),
    ]
)
BETWEEN = (SENTINELS[1:] + SENTINELS[:-1]) / 2
FLOAT32_ROUNDING = 1e-7


def as_codes(values: np.ndarray) -> np.ndarray:
    """The code that each value is, or NaN. Only a series whose lowest or highest is one can hold any."""
    nearest = SENTINELS[np.searchsorted(BETWEEN, values)]
    return np.where(np.abs(values - nearest) <= FLOAT32_ROUNDING * np.abs(nearest), nearest, np.nan)


def sentinels_in(values: np.ndarray) -> np.ndarray:
    """For one series: the code at each point that is a sentinel, and NaN elsewhere."""
    codes = as_codes(values)
    others = values[np.isnan(codes) & np.isfinite(values)]
    if not len(others):
        return np.full(len(values), np.nan)
    low, high = float(others.min()), float(others.max())
    for code in np.unique(codes[~np.isnan(codes)]).tolist():
        places, distance = np.flatnonzero(codes == code), max(low - code, code - high)
        far = distance > max(high - low, abs(code) / 2)
        if far and len(places) > 1 and ORDINARY[0] < code < ORDINARY[1]:
            far = distance > VERY_FAR * (high - low) and len(np.unique(others)) >= MEASURED
            far &= code not in NINES or (code != 999 and _scattered(places))
        if not (far or code < 0 <= low):
            codes[places] = np.nan
    return codes


def _scattered(places: np.ndarray) -> bool:
    """Whether the points neither persist, as a state does, nor come at regular times, as a peak does."""
    apart = np.diff(places)[np.diff(places) > 1]
    return 2 * (len(apart) + 1) > len(places) and (len(apart) == 1 or bool(len(apart) and np.ptp(apart) > 1))
