"""Codes for "no reading", such as -9999. The build and the forecaster both use this rule.

A code is also an ordinary number. So it counts as a sentinel only if it lies outside the series' other
values, by more than they spread and by more than half its own size; or if it is negative and they are not.
Positive nines are common as prices and ratings, so where they recur they are values.
"""

import numpy as np

NINES = (999, 9999, 99999, 999999)
DECIMAL_NINES = (999.9, 9999.9)  # weather archives repeat these; prices that do are not ten times the others
DECIMAL_RATIO = 10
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
    for code, count in zip(*np.unique(codes[~np.isnan(codes)], return_counts=True), strict=True):
        far = max(low - code, code - high) > max(high - low, abs(code) / 2) or code < 0 <= low
        ordinary = code in NINES or (code in DECIMAL_NINES and code < DECIMAL_RATIO * high)
        if not far or (ordinary and count > 1):
            codes[codes == code] = np.nan
    return codes
