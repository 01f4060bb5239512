"""Audits one cell in its worker, and looks closer only where something is wrong."""

from typing import NamedTuple

from ampbench.analysis.lossy import is_lossy
from ampbench.analysis.numerics import Judgement, judge_measurements
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.processes.commands import command
from ampbench.store.record_types import AuditRecord
from ampbench.worker.audit.commands import Audit, start_audit
from ampbench.worker.diagnosis.commands import hold_choices, hold_layers, watch_operators

STAGE, CLOSER = "being checked", "being examined"


class Baseline(NamedTuple):
    audit: AuditRecord | None
    reference: str | None  # the path of the file that it wrote
    formats: frozenset[str] = frozenset()  # for which that file has the model's sensitivity


def write_reference(runner: WorkerRunner, bits: dict[str, int], path: str) -> Baseline:
    runner.note(runner.ask(command(start_audit, train_first=runner.cell.fresh), STAGE))
    for_serving = any(cell.is_for_serving for cell in runner.plan.comparisons()[runner.cell.comparison_id])
    writing = command(Audit.write_reference, bits=bits, path=path, for_serving=for_serving)
    written = runner.note(runner.ask(writing, STAGE))
    return Baseline(runner.record(AuditRecord), path if written else None, frozenset(bits))


def judged(runner: WorkerRunner, baseline: Baseline) -> Judgement:
    return judge_measurements(
        runner.record(AuditRecord), baseline.audit, False, runner.plan.format_of(runner.cell)
    )


def audit_against(runner: WorkerRunner, baseline: Baseline, locate: bool = True) -> None:
    """Without `locate`, a fault is not traced to its operator."""
    cell, number_format = runner.cell, runner.plan.format_of(runner.cell)
    runner.note(runner.ask(command(start_audit, train_first=False), STAGE))
    comparing = command(
        Audit.compare, number_format=cell.format, bits=number_format.bits, path=baseline.reference
    )
    audit = runner.note(runner.ask(comparing, STAGE))
    if (
        not audit
        or not baseline.reference
        or not number_format.dtype
        or is_lossy(runner.record(AuditRecord), number_format)
    ):
        return

    def verdict() -> str | None:
        return judged(runner, baseline).verdict.numerics

    if verdict() != "ok" and audit.outputs_finite and audit.weights_moved is not False:
        runner.note(runner.ask(command(hold_choices, bits=number_format.bits), CLOSER))
        if verdict() == "inconclusive":
            runner.note(runner.ask(command(hold_layers, bits=number_format.bits), CLOSER))
    if locate and verdict() in ("broken", "drift"):
        steps = 0 if audit.steps_finite else audit.steps
        runner.note(runner.ask(command(watch_operators, steps=steps), CLOSER))
