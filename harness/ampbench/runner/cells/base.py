"""What a round needs of whatever runs one of its cells."""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeVar

from ampbench.decoding import decode
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell
from ampbench.runner.processes.launcher import Launcher
from ampbench.runner.progress import Progress
from ampbench.store.records import AUDIT, RoundWriter, fields_of

Item = TypeVar("Item")


class Round(NamedTuple):
    cells: list[Cell]
    launcher: Launcher
    writer: RoundWriter
    progress: Progress

    @property
    def is_audit(self) -> bool:
        return self.writer.number == AUDIT

    def of(self, cells: list[Cell]) -> "Round":
        """Gives the same round with only these cells."""
        return self._replace(cells=cells)

    def rotated(self, items: list[Item]) -> list[Item]:
        """Gives them in an order that moves on with each round, so that none always goes first."""
        first = (self.writer.number - 1) % len(items)
        return items[first:] + items[:first]


class Phase(NamedTuple):
    """One of the ways in which a cell is timed. Only a cell with several workers has more than one."""

    name: str = ""
    only: int | None = None  # the one worker that steps, if the others wait


class CellRunner(ABC):
    """After a failure it ignores every call, so that the other cells carry on."""

    def __init__(self, cell: Cell, current: Round) -> None:
        self.cell, self.round, self.plan = cell, current, current.launcher.plan
        self.outcome = Outcome(log=current.writer.log_name(cell))
        self.timed_seconds = {Phase(): 0.0}  # so far in this round
        self.noted: list[object] = []

    @property
    def running(self) -> bool:
        return self.outcome.ok

    def can_take_turns(self) -> bool:
        """Whether it may wait between blocks while other cells are timed."""
        return False

    def warm_up(self) -> None:  # noqa: B027
        """A process with a loop of its own does this itself."""

    @abstractmethod
    def measure(self, phase: Phase, seconds: float) -> None:
        """Times blocks back to back for this long, and records them. 0 gives one block."""

    def finish(self, schedule: str) -> None:
        self.leave("worker", {"schedule": schedule})

    def close(self) -> None:  # noqa: B027
        """Ends whatever still runs, however the round has ended."""

    def note(self, message: Item) -> Item:
        """Its fields go into the record that `leave` writes."""
        self.noted.append(message)
        return message

    def record(self, as_type: type[Item]) -> Item:
        """Gives what has been noted so far, as a run folder will give it back."""
        return decode(fields_of(self.outcome, *self.noted), as_type)

    def write(self, kind: str, *messages: object) -> None:
        self.round.writer.write(self.cell, kind, *messages)

    def leave(self, kind: str, *more: object) -> None:
        self.write(kind, self.outcome, *self.noted, *more)
