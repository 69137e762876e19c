"""The error whose message is written for the user."""


class SynthError(ValueError):
    """An unknown family or an impossible setting. The message says what to change."""
