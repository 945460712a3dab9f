"""Failures that a user should read as a message, not as a traceback."""


class GlmonError(Exception):
    """One or two lines that give the cause and the next step."""

    exit_status = 1


class UsageError(GlmonError):
    exit_status = 2
