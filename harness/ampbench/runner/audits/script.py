"""The audit of a script. Each precision records some steps, and the baseline then records the same ones."""

from pathlib import Path

from ampbench.analysis.numerics import judge_measurements
from ampbench.plan.cell import Cell
from ampbench.runner.audits.cell import CLOSER, STAGE
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.runner.processes.commands import Command, Reply, command
from ampbench.store.record_types import AuditRecord
from ampbench.worker.scripts.auditing import compare_recordings, record_script, watch_script


class ScriptAudit:
    """A script runs once in a worker, so each thing that is recorded takes a fresh one."""

    def __init__(self, current: Round) -> None:
        self._round, self._plan = current, current.launcher.plan
        self._rounded: dict[int, str | None] = {}  # by bits, the path of a recording for the sensitivity

    def conduct(self) -> None:
        others = [self._record(cell, None) for cell in self._round.cells if cell.role != "baseline"]
        wanted = sorted({number for each in others for number in each.record(AuditRecord).compared_steps})
        first = self._round.cells[0]
        baseline = self._record(first, wanted or None) if first.role == "baseline" else None
        reference = self._path(first) if baseline and baseline.running else None
        if baseline:
            self._compare(baseline, None, None)
            baseline.leave("audit")
        for runner in others:
            self._compare(runner, reference, None)
            if baseline and reference:
                self._look_closer(runner, baseline, wanted)
            runner.leave("audit")

    def _look_closer(self, runner: WorkerRunner, baseline: WorkerRunner, wanted: list[int]) -> None:
        number_format = self._plan.format_of(runner.cell)

        def is_faulty() -> bool:
            judged = judge_measurements(
                runner.record(AuditRecord), baseline.record(AuditRecord), False, number_format
            )
            return runner.running and judged.verdict.numerics in ("broken", "drift")

        if is_faulty() and runner.record(AuditRecord).outputs_finite:
            self._compare(
                runner,
                self._path(baseline.cell),
                self._sensitivity(baseline.cell, wanted, number_format.bits),
            )
        if is_faulty():
            audit = runner.record(AuditRecord)
            steps = audit.steps if not audit.steps_finite else 1
            runner.note(self._in_a_fresh_worker(runner.cell, command(watch_script, steps=steps)))

    def _sensitivity(self, baseline: Cell, wanted: list[int], bits: int) -> str | None:
        if bits not in self._rounded:
            path = f"{self._path(baseline)}.{bits}"
            recorded = self._in_a_fresh_worker(
                baseline, command(record_script, path=path, wanted=wanted, bits=bits)
            )
            self._rounded[bits] = path if recorded else None
        return self._rounded[bits]

    def _record(self, cell: Cell, wanted: list[int] | None) -> WorkerRunner:
        with running_workers(self._round._replace(cells=[cell])) as (runner,):
            runner.configure()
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
