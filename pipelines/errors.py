"""The error whose message is written for the user."""


class PipelineError(ValueError):
    """A command cannot run as asked. The message says what, where, and what to do."""
