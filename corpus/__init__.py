"""Read, score, match, store, audit and sample time series."""

from typing import TYPE_CHECKING, Any

from corpus.errors import StoreUnreachable, UserError
from corpus.series import Series

if TYPE_CHECKING:
    from corpus.readers import read_series
    from corpus.store.corpus import Corpus

__all__ = ["Corpus", "Series", "StoreUnreachable", "UserError", "read_series"]


def __getattr__(name: str) -> Any:
    """Import on first use: a training worker needs no readers, and a forecast needs no store."""
    if name == "Corpus":
        from corpus.store.corpus import Corpus

        return Corpus
    if name == "read_series":
        from corpus.readers import read_series

        return read_series
    raise AttributeError(f"module 'corpus' has no attribute {name!r}")
