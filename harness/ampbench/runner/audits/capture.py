"""What an audit needs of a kind of target. Only the way in which a recording is captured differs."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import asdict, replace

from ampbench.analysis.findings import Judgement, judge
from ampbench.messages.faults import Change
from ampbench.plan.cell import Cell
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_alone
from ampbench.store.record_types import AuditRecord

STAGE, CLOSER = "being checked", "being examined"


def fresh_worker(
    current: Round, cell: Cell, change: Change | None = None
) -> AbstractContextManager[WorkerRunner]:
    """This is the one way to try a change, on any target."""
    settings = {"remedy": asdict(change)} if change else {}
    if change and change.format:
        cell = replace(cell, runs_as=change.format, format=change.format)
    if change and change.kind == "cuda-rules":
        cell = replace(cell, autocast_rules="cuda")
    if change and change.layers:
        cell = replace(cell, keep_fp32=[*(cell.keep_fp32 or ()), *change.layers])
    return running_alone(current, cell, **settings)


class Capture(ABC):
    """It serves one comparison, whose baseline comes first."""

    baseline: AuditRecord | None = None
    baseline_path: str | None = None  # of its recording, if it made one

    def __init__(self, current: Round) -> None:
        self.round, self.plan = current, current.launcher.plan

    @abstractmethod
    def recorded(self, cell: Cell, change: Change | None = None) -> AbstractContextManager[WorkerRunner]:
        """Gives a runner that has noted the cell's recording, as compared with the baseline's."""

    def seek_an_excuse(self, runner: WorkerRunner) -> None:  # noqa: B027
        """Measures whatever may show that a finite error is only the model's own sensitivity."""

    def locate(self, runner: WorkerRunner) -> None:  # noqa: B027
        """Traces wrong numbers to an operator."""

    def finish(self, runner: WorkerRunner) -> None:  # noqa: B027
        """Follows a cell's own audit, and not that of a change."""

    def kinds_of_change(self, cell: Cell) -> Collection[str]:
        return ()

    def judged(self, runner: WorkerRunner) -> Judgement:
        return judge(runner.record(AuditRecord), self.baseline, self.plan.format_of(runner.cell))
