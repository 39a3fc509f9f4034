"""The errors that users see as one message."""


class InputError(ValueError):
    """Something the user supplied is wrong. The command line exits with status 2."""


class SweepError(RuntimeError):
    """A sweep stopped before its end and can be resumed. The command line exits with status 1."""
