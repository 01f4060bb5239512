"""Tries remedies on the cells that showed a fault, each in a fresh worker."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Protocol

from ampbench.analysis.findings.remedies import candidates
from ampbench.analysis.numerics import judge_measurements
from ampbench.analysis.trials import trial_of
from ampbench.messages.faults import Remedy
from ampbench.plan.cell import Cell
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.store.record_types import AuditRecord


class Auditor(Protocol):
    """The audit of one comparison, of models or of a script, after each of its cells has been audited."""

    @property
    def baseline(self) -> AuditRecord | None: ...

    def kinds_of_remedy(self, cell: Cell) -> Collection[str]:
        """Those that it can try, besides another format."""

    def audit_again(self, cell: Cell, remedy: Remedy) -> WorkerRunner:
        """Gives the runner that noted the audit. Its worker is gone."""


def try_remedies(auditor: Auditor, faulty: WorkerRunner, audited: list[WorkerRunner]) -> None:
    """Stops at the first that works. Another of the `audited` cells stands for its own format."""
    cell, plan, audit = faulty.cell, faulty.plan, faulty.record(AuditRecord)
    found = judge_measurements(audit, auditor.baseline, False, plan.format_of(cell))
    if not found.faults and found.verdict.numerics not in ("broken", "drift"):
        return
    mended = False
    for remedy in candidates(audit, found.verdict, found.faults, cell.format):
        if remedy.kind == "format":
            can_try = not plan.devices[cell.device].cannot_run(remedy.format)
        else:
            can_try = remedy.kind in auditor.kinds_of_remedy(cell)
        if sibling := next((each for each in audited if each.cell.precision == remedy.format), None):
            # In place of the stamp of the record that is copied.
            stamp = {"cell_id": cell.cell_id, "round": faulty.round.writer.number}
            faulty.write("remedy", sibling.record(AuditRecord), stamp, {"remedy": asdict(remedy)})
        elif can_try and not mended:
            runner = auditor.audit_again(_changed(cell, remedy), remedy)
            runner.leave("remedy", {"remedy": asdict(remedy)})
            mended = trial_of(remedy, runner.record(AuditRecord), auditor.baseline, cell, plan).worked


def _changed(cell: Cell, remedy: Remedy) -> Cell:
    if remedy.kind == "format":
        return replace(cell, runs_as=remedy.format, format=remedy.format)
    if remedy.kind == "layer":
        return replace(cell, keep_fp32=[*(cell.keep_fp32 or ()), str(remedy.place.layer)])
    return cell
