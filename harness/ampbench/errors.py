"""Errors whose message is written for the user, and is shown without a traceback."""


class UsageError(ValueError):
    """The call is wrong. Commands exit with status 2."""


class Unsupported(Exception):
    """This cell cannot run on this device or build. It is listed, and does not fail the run."""


class TaskError(Exception):
    """A workload gave the harness something that it cannot run."""
