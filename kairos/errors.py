"""The error whose message is written for the user."""


class KairosError(ValueError):
    """A bad model, run, setting or history. The message says what, where, and what to do."""
