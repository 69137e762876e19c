"""Importing large libraries without the garbage collector."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """What modules hold is never garbage, yet searching torch's and pandas' for it takes a second.

    So it is set aside, for the collections during the imports, after them, and when the process ends.
    """
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        gc.enable()
