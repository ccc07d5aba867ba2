"""The base of every error that a user should see as one line and not as a traceback."""


class GpugateError(Exception):
    """The message names the cause and, where there is one, the fix."""
