"""A cell's worker within a round or an audit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from ampbench.plan.cell import Cell
from ampbench.runner.launcher import START_SECONDS, Launcher
from ampbench.runner.process import WorkerFailure, WorkerProcess
from ampbench.runner.progress import Progress
from ampbench.store.records import Record, RoundWriter
from ampbench.text import without_home


class Participant:
    """After a failure it ignores every call, so that the other cells carry on."""

    def __init__(
        self, cell: Cell, launcher: Launcher, writer: RoundWriter, progress: Progress, cleanup: ExitStack
    ) -> None:
        self.cell = cell
        self.plan = launcher.plan
        self.record: Record = {
            "status": "ok",
            "log": writer.log_name(cell),
            "variables": launcher.variables(cell),
        }
        self.write = partial(writer.write, cell)
        self.round = writer.number
        self.progress = progress
        self.worker: WorkerProcess | None = None
        self._setting = launcher.setting(cell)
        with self._surviving_failure():
            self.worker = launcher.start(cell, writer.folder / self.record["log"])
            cleanup.callback(self.worker.kill)

    def wait_until_loaded(self) -> None:
        with self._surviving_failure():
            if self.worker:
                self.worker.receive("importing its framework", START_SECONDS, self.progress.tick)

    def configure(self, **changes: Any) -> None:
        """Opens the device, sets the precision and imports the workload."""
        cell = self.cell
        self.ask(
            "configure",
            "building the model",
            setting=asdict(self._setting) | changes,
            builder=cell.builder,
            batch_size=cell.batch_size,
            arguments=cell.arguments | cell.shape,
        )

    def ask(
        self,
        name: str,
        stage: str,
        tick: Callable[[], None] | None = None,
        overtime: float = 0,
        **arguments: Any,
    ) -> Record:
        with self._surviving_failure():
            if self.worker:
                self.progress.doing(f"{self.cell.precision} is {stage}")
                self.worker.send(name, **arguments)
                return self.worker.receive(stage, self.plan.timeout + overtime, tick or self.progress.tick)
        return {}

    def leave(self, kind: str) -> None:
        """Writes its record and lets its worker go."""
        self.write(kind, self.record)
        if self.worker:
            self.worker.dismiss()
            self.worker = None

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailure as failure:
            self.record |= {key: without_home(text) for key, text in failure.record.items()}
            if self.worker:
                self.worker.kill()
                self.worker = None


@contextmanager
def gathered(
    cells: list[Cell], launcher: Launcher, writer: RoundWriter, progress: Progress
) -> Iterator[list[Participant]]:
    """A fresh worker for each cell, with its framework imported. None is left running, however this ends.

    Imports overlap, since they leave the device alone. Nothing is timed until all are done.
    """
    with ExitStack() as cleanup:
        progress.doing("starting workers")
        participants = [Participant(cell, launcher, writer, progress, cleanup) for cell in cells]
        for participant in participants:
            participant.wait_until_loaded()
        yield participants


def rotated(cells: list[Cell], number: int) -> list[Cell]:
    first = (number - 1) % len(cells)
    return cells[first:] + cells[:first]
