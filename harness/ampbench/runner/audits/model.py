"""Captures a model: one worker records it, compares, and looks closer where something is wrong."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ampbench import plugins
from ampbench.analysis.findings.accuracy import is_lossy
from ampbench.messages.faults import Change, Watched
from ampbench.messages.training import Horizon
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
    def recorded(self, cell: Cell, change: Change | None, horizon: Horizon) -> Iterator[WorkerRunner]:
        if change and change.format and FORMATS[change.format].bits not in self._widths:
            self._widths |= {FORMATS[name].bits for name in ("fp16", "bf16")}
            with fresh_worker(self.round, self.round.cells[0]) as again:
                self._record_baseline(again, self._path, Horizon())
        with fresh_worker(self.round, cell, change) as runner:
            if cell.role == "baseline":
                horizon = replace(horizon, seconds=horizon.seconds / 2)  # it has no casts, and so is quicker
                self.baseline_path = (
                    self._path if self._record_baseline(runner, self._path, horizon) else None
                )
                self.baseline = runner.record(AuditRecord)
            else:
                runner.note(runner.ask(command(start_audit, train_first=False, exact=False), STAGE))
                bits, path = self.plan.format_of(runner.cell).bits, self.baseline_path
                comparing = command(Audit.record_against, baseline_path=path, bits=bits, horizon=horizon)
                runner.note(runner.ask(comparing, STAGE))
            yield runner

    def followed_in_fp32(self, steps: int, bits: int | None = None) -> AuditRecord | None:
        with fresh_worker(self.round, self.round.cells[0]) as runner:
            followed = self._record_baseline(runner, f"{self._path}.again", Horizon(steps=steps), bits)
        return runner.record(AuditRecord) if followed else None

    def seek_an_excuse(self, runner: WorkerRunner) -> None:
        number_format = self.plan.format_of(runner.cell)
        bits = number_format.bits
        if self._only_rounds(runner) and runner.record(AuditRecord).real_steps.weights_moved is not False:
            runner.note(runner.ask(command(hold_choices, bits=bits), CLOSER))
            # Layers that are each sound in a scaled format can still add up to an error that matters.
            if self.judged(runner).verdict.numerics == "inconclusive" and not number_format.is_scaled:
                runner.note(runner.ask(command(hold_layers, bits=bits), CLOSER))

    def watched(self, audited: WorkerRunner, change: Change | None, steps: tuple[int, ...]) -> Watched | None:
        if not self._only_rounds(audited):
            return None
        with self.recorded(audited.cell, change, Horizon(watched=steps)) as runner:
            found = runner.record(AuditRecord).operators_watched
            # The recorded batches show what the steps may not: backward passes without any loss scale.
            at_the_start = None if found.forward_fault else runner.ask(command(watch_operators), CLOSER)
        is_telling = at_the_start and (at_the_start.forward_fault or at_the_start.backward_fault)
        return at_the_start if is_telling or not found.watched else found

    def finish(self, runner: WorkerRunner) -> None:
        runner.note({"tensor_core_share": runner.ask(command(Audit.tensor_core_share), STAGE)})
        self._afterwards(runner)

    def kinds_of_change(self, cell: Cell) -> Collection[str]:
        kinds = "format", "cuda-rules", *plugins.frameworks[cell.framework].remedies
        if cell.is_for_serving:  # its weights' type is what was asked for
            return {"line", "search"} & set(kinds) if cell.runs_as.endswith("-pure") else ()
        return kinds

    def _record_baseline(
        self, runner: WorkerRunner, path: str, horizon: Horizon, nudge: int | None = None
    ) -> bool:
        for_serving = any(cell.is_for_serving for cell in self.plan.comparison_of(runner.cell))
        is_fp32 = runner.cell.format == "fp32"
        runner.note(runner.ask(command(start_audit, train_first=runner.cell.fresh, exact=is_fp32), STAGE))
        widths = sorted(self._widths)
        recording = command(
            Audit.record_baseline,
            widths=widths,
            path=path,
            for_serving=for_serving,
            horizon=horizon,
            nudge=nudge,
        )
        return bool(runner.note(runner.ask(recording, STAGE)))

    def _only_rounds(self, runner: WorkerRunner) -> bool:
        """Whether the cell differs from the baseline only by a narrower type, so an operator is to blame."""
        number_format = self.plan.format_of(runner.cell)
        return bool(number_format.dtype) and not is_lossy(runner.record(AuditRecord), number_format)
