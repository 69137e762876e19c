"""Recognise series by their content: duplicates inside the corpus, and copies of benchmark series."""

from corpus.matching.duplicates import DUPLICATE_KEYS, duplicate_keys
from corpus.matching.leaks import LeakIndex, Match

__all__ = ["DUPLICATE_KEYS", "LeakIndex", "Match", "duplicate_keys"]
