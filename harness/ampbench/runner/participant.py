"""A cell's worker within a round or an audit."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ampbench.plan.cell import Cell
from ampbench.runner import diagnosis
from ampbench.runner.launcher import START_SECONDS, Launcher
from ampbench.runner.process import WorkerFailure, WorkerProcess, log_tail
from ampbench.runner.progress import Progress
from ampbench.store.records import AUDIT, Record, RoundWriter
from ampbench.text import anonymous

# Under a memory cap, libraries fail in many ways that are not called running out of memory.
FAILED_ALLOCATION = re.compile(
    r"allocat|bad_alloc|(out of|enough|insufficient) memory|could not (create|execute) a primitive"
    r"|thread creation failed|start new thread",
    re.I,
)


Item = TypeVar("Item")


class Round(NamedTuple):
    cells: list[Cell]
    launcher: Launcher
    writer: RoundWriter
    progress: Progress


class Participant:
    """After a failure it ignores every call, so that the other cells carry on."""

    def __init__(self, cell: Cell, current: Round, cleanup: ExitStack) -> None:
        _, launcher, writer, progress = current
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
        self._launcher = launcher
        self._log = writer.folder / writer.log_name(cell)
        self._log.touch()
        with self._surviving_failure():
            self.worker = launcher.start(cell, self._log, progress)
            cleanup.callback(self.worker.kill)

    def wait_until_loaded(self) -> None:
        with self._surviving_failure():
            if self.worker:
                self.worker.receive("importing its framework", START_SECONDS, self.progress.tick)

    def configure(self, **changes: Any) -> None:
        """Opens the device, sets the precision and imports the workload."""
        batch_size = self.cell.audit_batch_size if self.round == AUDIT else None
        self.ask(
            "configure",
            "building the model",
            **self._launcher.configuration(self.cell, batch_size, **changes),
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
            self.record |= diagnosed(failure, self.cell, self._launcher, self._log)
            if self.worker:
                self.worker.kill()
                self.worker = None


def diagnosed(failure: WorkerFailure, cell: Cell, launcher: Launcher, log: Path) -> Record:
    record: Record = {key: anonymous(text) for key, text in failure.record.items()}
    plan, known = launcher.plan, launcher.findings.get((cell.environment, cell.device), [])
    said = f"{record['reason']}\n{'' if 'traceback' in record else log_tail(log, 20_000)}"
    if plan.memory_cap and record["status"] == "failed" and FAILED_ALLOCATION.search(said):
        return {"status": "oom", "reason": f"Out of memory, under --memory-cap. {record['reason']}"}
    finding = diagnosis.explain_failure(said, plan.devices[cell.device].kind, known)
    return record | ({"finding": asdict(finding)} if finding else {})


@contextmanager
def gathered(current: Round) -> Iterator[list[Participant]]:
    """A fresh worker for each cell, with its framework imported. None is left running, however this ends.

    Imports overlap, since they leave the device alone. Nothing is timed until all are done.
    """
    with ExitStack() as cleanup:
        current.progress.doing("starting workers")
        participants = [Participant(cell, current, cleanup) for cell in current.cells]
        for participant in participants:
            participant.wait_until_loaded()
        yield participants


def with_workers(conduct: Callable[[list[Participant]], None]) -> Callable[[Round], None]:
    """In an order that rotates with the round."""

    def conduct_round(current: Round) -> None:
        with gathered(current._replace(cells=rotated(current.cells, current.writer.number))) as participants:
            conduct(participants)

    return conduct_round


def rotated(items: list[Item], number: int) -> list[Item]:
    first = (number - 1) % len(items)
    return items[first:] + items[:first]
