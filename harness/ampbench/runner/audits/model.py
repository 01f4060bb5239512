"""Captures a model: one worker records it, compares, and looks closer where something is wrong."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from ampbench import plugins
from ampbench.analysis.findings.accuracy import is_lossy
from ampbench.messages.faults import Change
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import FORMATS
from ampbench.runner.audits.capture import CLOSER, STAGE, Capture, fresh_worker
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.processes.process import command
from ampbench.store.record_types import AuditRecord
from ampbench.worker.audit.commands import Audit, start_audit
from ampbench.worker.diagnosis.commands import hold_choices, hold_layers, watch_operators


class ModelCapture(Capture):
    def __init__(self, current: Round, path: str, afterwards: Callable[[WorkerRunner], None]) -> None:
        """The baseline's recording goes to `path`. `afterwards` is given each cell's worker."""
        super().__init__(current)
        self._path, self._afterwards = path, afterwards
        # The baseline measures the model's sensitivity only for the formats that are needed.
        self._widths = {self.plan.format_of(cell).bits for cell in current.cells if cell.role != "baseline"}

    @contextmanager
    def recorded(self, cell: Cell, change: Change | None = None) -> Iterator[WorkerRunner]:
        if change and change.format and FORMATS[change.format].bits not in self._widths:
            self._widths |= {FORMATS[name].bits for name in ("fp16", "bf16")}
            with self.recorded(self.round.cells[0]) as baseline:
                baseline.dismiss()
        is_baseline = cell.role == "baseline"
        with fresh_worker(self.round, cell, change) as runner:
            runner.note(runner.ask(command(start_audit, train_first=is_baseline and cell.fresh), STAGE))
            if is_baseline:
                self._record_baseline(runner)
            else:
                bits = self.plan.format_of(runner.cell).bits
                comparing = command(Audit.record_against, baseline_path=self.baseline_path, bits=bits)
                runner.note(runner.ask(comparing, STAGE))
            yield runner

    def seek_an_excuse(self, runner: WorkerRunner) -> None:
        bits = self.plan.format_of(runner.cell).bits
        if self._only_rounds(runner) and runner.record(AuditRecord).real_steps.weights_moved is not False:
            runner.note(runner.ask(command(hold_choices, bits=bits), CLOSER))
            if self.judged(runner).verdict.numerics == "inconclusive":
                runner.note(runner.ask(command(hold_layers, bits=bits), CLOSER))

    def locate(self, runner: WorkerRunner) -> None:
        if self._only_rounds(runner):
            taken = runner.record(AuditRecord).real_steps
            watching = command(watch_operators, steps=0 if taken.steps_finite else taken.steps)
            runner.note(runner.ask(watching, CLOSER))

    def finish(self, runner: WorkerRunner) -> None:
        runner.note({"tensor_core_share": runner.ask(command(Audit.tensor_core_share), STAGE)})
        self._afterwards(runner)

    def kinds_of_change(self, cell: Cell) -> Collection[str]:
        kinds = "format", "cuda-rules", *plugins.frameworks[cell.framework].remedies
        return () if cell.is_for_serving else kinds

    def _record_baseline(self, runner: WorkerRunner) -> None:
        for_serving = any(cell.is_for_serving for cell in self.plan.comparison_of(runner.cell))
        recording = command(
            Audit.record_baseline, widths=sorted(self._widths), path=self._path, for_serving=for_serving
        )
        self.baseline_path = self._path if runner.note(runner.ask(recording, STAGE)) else None
        self.baseline = runner.record(AuditRecord)

    def _only_rounds(self, runner: WorkerRunner) -> bool:
        """Whether the cell differs from the baseline only by a narrower type, so an operator is to blame."""
        number_format = self.plan.format_of(runner.cell)
        return bool(number_format.dtype) and not is_lossy(runner.record(AuditRecord), number_format)
