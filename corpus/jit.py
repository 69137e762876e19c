"""How this package compiles its loops."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile with numba. Sums may be reordered, so that they vectorise; NaN keeps its meaning."""
    options |= {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install and home: nowhere to keep the cache
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any]) -> Any:
    """A kernel that makes and returns no array, and so is spared numba's atomic reference counts."""
    return kernel(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """An inner kernel that is always compiled into its caller: passing arrays is dear in a hot loop."""
    return kernel(function, _nrt=False, forceinline=True)


# numba compiles a kernel anew for each integer constant passed to it, but only once for variable(constant).
variable: Any = numba.int64
