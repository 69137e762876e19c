"""The two errors whose messages are written for the user. Neither shows the secrets of a URL."""

from corpus.files.urls import public


class _PublicError(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(*(public(arg) if isinstance(arg, str) else arg for arg in args))


class UserError(_PublicError, ValueError):
    """Bad input, bad settings or damaged files. The message says what, where, and what to do."""


class StoreUnreachable(_PublicError, ConnectionError):
    """A store did not answer, or turned us away. Nothing is known to be wrong with what it holds."""
