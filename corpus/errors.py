"""The error whose message is written for the user."""


class CorpusError(ValueError):
    """Bad input, bad settings or a damaged corpus. The message says what, where, and what to do."""
