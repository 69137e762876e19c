"""Compiling a kernel once per installation."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache beside the source or else in the user's cache folder.

    No fast-math, so a vectorised loop and its scalar remainder round alike. A kernel must not call a
    kernel of another file: numba would not notice that file's changes.
    """
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # neither folder is writable
        return numba.njit(function, nogil=True, error_model="numpy")
