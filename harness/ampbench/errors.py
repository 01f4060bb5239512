"""Errors whose message is written for the user, and is shown without a traceback."""

from ampbench.protocols.finding import Finding


class UsageError(ValueError):
    """The call is wrong. Commands exit with status 2."""


class Unsupported(Exception):
    """This cell cannot run on this device or build. It is listed, and does not fail the run."""

    def __init__(self, reason: str | Finding) -> None:
        self.finding = reason if isinstance(reason, Finding) else None
        super().__init__(self.finding.message if self.finding else reason)


class TaskError(Exception):
    """A workload gave the harness something that it cannot run."""
