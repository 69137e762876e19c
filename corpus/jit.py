"""How this package compiles its loops."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile with numba. Sums may be reordered, so that they vectorise; NaN keeps its meaning."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install and home: nowhere to keep the cache
        return numba.njit(**options)(function)
