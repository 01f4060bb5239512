"""The audit of a script. Each precision records some steps, and the baseline then records the same ones."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from ampbench.analysis.numerics import judge_measurements
from ampbench.messages.faults import Remedy
from ampbench.plan.cell import Cell
from ampbench.runner.audits.cell import CLOSER, STAGE
from ampbench.runner.audits.remedies import try_remedies
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.runner.processes.commands import Command, Reply, command
from ampbench.store.record_types import AuditRecord
from ampbench.worker.scripts.auditing import compare_recordings, record_script, watch_script


class ScriptAudit:
    """A script runs once in a worker, so each thing that is recorded takes a fresh one."""

    def __init__(self, current: Round) -> None:
        self._round, self._plan = current, current.launcher.plan
        self.baseline: AuditRecord | None = None
        self._wanted: list[int] = []  # the steps that the baseline has recorded
        self._reference: str | None = None  # the path of that recording
        self._rounded: dict[int, str | None] = {}  # by bits, the path of a recording for the sensitivity

    def conduct(self) -> None:
        others = [self._record(cell) for cell in self._round.cells if cell.role != "baseline"]
        if self._round.cells[0].role == "baseline":
            baseline = self._record_baseline(others)
            self._compare(baseline, None, None)
            baseline.leave("audit")
            self.baseline = baseline.record(AuditRecord)
        for runner in others:
            if self._shows_a_fault(runner):
                audit = runner.record(AuditRecord)
                steps = audit.steps if not audit.steps_finite else 1
                runner.note(self._in_a_fresh_worker(runner.cell, command(watch_script, steps=steps)))
            runner.leave("audit")
        for runner in others:
            if self._reference and runner.cell.role == "candidate":
                try_remedies(self, runner, others)

    def kinds_of_remedy(self, cell: Cell) -> Collection[str]:
        return "line", "layer"

    def audit_again(self, cell: Cell, remedy: Remedy) -> WorkerRunner:
        runner = self._record(cell, remedy=asdict(remedy))
        if set(runner.record(AuditRecord).compared_steps) - set(self._wanted):  # its scaler skipped others
            self._record_baseline([runner])
        self._shows_a_fault(runner)
        return runner

    def _record_baseline(self, others: list[WorkerRunner]) -> WorkerRunner:
        """Of the steps that the others recorded."""
        self._wanted = sorted(
            {number for each in others for number in each.record(AuditRecord).compared_steps}
        )
        baseline = self._record(self._round.cells[0], self._wanted or None)
        self._reference, self._rounded = self._path(baseline.cell) if baseline.running else None, {}
        return baseline

    def _shows_a_fault(self, runner: WorkerRunner) -> bool:
        """Compares it with the baseline, and measures the model's sensitivity only if that may excuse it."""
        number_format = self._plan.format_of(runner.cell)

        def is_faulty() -> bool:
            judged = judge_measurements(runner.record(AuditRecord), self.baseline, False, number_format)
            return bool(self._reference) and runner.running and judged.verdict.numerics in ("broken", "drift")

        self._compare(runner, self._reference, None)
        if is_faulty() and runner.record(AuditRecord).outputs_finite:
            self._compare(runner, self._reference, self._sensitivity(number_format.bits))
        return is_faulty()

    def _sensitivity(self, bits: int) -> str | None:
        if bits not in self._rounded:
            path = f"{self._reference}.{bits}"
            recording = command(record_script, path=path, wanted=self._wanted, bits=bits)
            self._rounded[bits] = path if self._in_a_fresh_worker(self._round.cells[0], recording) else None
        return self._rounded[bits]

    def _record(self, cell: Cell, wanted: list[int] | None = None, **changes: object) -> WorkerRunner:
        with running_workers(self._round._replace(cells=[cell])) as (runner,):
            runner.configure(**changes)
            runner.note(
                runner.ask(command(record_script, path=self._path(cell), wanted=wanted, bits=None), STAGE)
            )
        return runner

    def _compare(self, runner: WorkerRunner, baseline: str | None, rounded: str | None) -> None:
        """In a worker, whose numpy wrote the recordings."""
        if not runner.running:
            return
        comparing = command(
            compare_recordings, path=self._path(runner.cell), baseline=baseline, rounded=rounded
        )
        with running_workers(self._round._replace(cells=[runner.cell])) as (helper,):
            runner.note(helper.ask(comparing, STAGE))
            runner.outcome = helper.outcome

    def _in_a_fresh_worker(self, cell: Cell, asked: Command[Reply]) -> Reply | None:
        with running_workers(self._round._replace(cells=[cell])) as (runner,):
            runner.configure()
            return runner.ask(asked, CLOSER)

    def _path(self, cell: Cell) -> str:
        return str(Path(str(self._round.launcher.setting(cell).scratch), "recording.pickle"))
