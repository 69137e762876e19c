"""Recognise series by their content: duplicates inside the corpus, and copies of benchmark series."""

from corpus.matching.duplicates import DUPLICATE_KEYS, duplicate_keys

__all__ = ["DUPLICATE_KEYS", "duplicate_keys"]
