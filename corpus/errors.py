"""The two errors whose messages are written for the user. Any other exception is a bug of ours."""


class UserError(ValueError):
    """Bad input, bad settings or damaged files. The message says what, where, and what to do."""


class StoreUnreachable(ConnectionError):
    """A store did not answer, or turned us away. Nothing is known to be wrong with what it holds."""
