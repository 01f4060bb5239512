"""Errors whose message is written for the user, and is shown without a traceback."""

from pathlib import Path

from ampbench.protocols.finding import Finding


class UsageError(ValueError):
    """The call is wrong. Commands exit with status 2."""


class UnknownOption(UsageError, TypeError):
    """A Python call has an argument that its command does not take."""


class Unsupported(Exception):
    """This cell cannot run on this device or build. It is listed, and does not fail the run."""

    def __init__(self, reason: str | Finding) -> None:
        self.finding = reason if isinstance(reason, Finding) else None
        super().__init__(self.finding.message if self.finding else reason)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run whose finished rounds are in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"The finished rounds are in {folder}.")
        self.folder = folder


class TaskError(Exception):
    """A workload gave the harness something that it cannot run."""
