"""Tries remedies on the cells that showed a fault, each in a fresh worker."""

from dataclasses import asdict, replace

from ampbench import plugins
from ampbench.analysis.findings.remedies import candidates
from ampbench.analysis.trials import trial_of
from ampbench.messages.faults import Remedy
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import FORMATS
from ampbench.runner.audits.cell import Baseline, audit_against, judged, write_reference
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.store.record_types import AuditRecord


class RemedyTrials:
    def __init__(self, current: Round, audited: list[WorkerRunner], baseline: Baseline) -> None:
        """`audited` has the comparison's cells, whose workers are gone, with the baseline first."""
        self._round, self._audited, self._baseline = current, audited, baseline

    def try_on(self, faulty: WorkerRunner) -> None:
        """Stops at the first that works. Another cell of the comparison stands for its own format."""
        cell, audit, found = faulty.cell, faulty.record(AuditRecord), judged(faulty, self._baseline)
        if not found.faults and found.verdict.numerics not in ("broken", "drift"):
            return
        mended = False
        for remedy in candidates(audit, found.verdict, found.faults, cell.format):
            if sibling := next(
                (each for each in self._audited if each.cell.precision == remedy.format), None
            ):
                faulty.write("remedy", sibling.record(AuditRecord), _about(cell, remedy, faulty))
            elif not mended and self._can_try(cell, remedy):
                mended = self._works(cell, remedy)

    def _can_try(self, cell: Cell, remedy: Remedy) -> bool:
        if remedy.kind == "format":
            return not self._round.launcher.plan.devices[cell.device].cannot_run(remedy.format)
        return remedy.kind in plugins.frameworks[cell.framework].remedies

    def _works(self, cell: Cell, remedy: Remedy) -> bool:
        changed = cell
        if remedy.kind == "format":
            changed = replace(cell, runs_as=remedy.format, format=remedy.format)
            self._add_to_reference(remedy.format)
        elif remedy.kind == "layer":
            changed = replace(cell, keep_fp32=[*(cell.keep_fp32 or ()), str(remedy.place.layer)])
        with running_workers(self._round._replace(cells=[changed])) as (runner,):
            runner.configure(remedy=asdict(remedy))
            audit_against(runner, self._baseline, locate=False)
            runner.leave("remedy", {"remedy": asdict(remedy)})
        return trial_of(remedy, runner.record(AuditRecord), self._baseline.audit, cell, runner.plan).worked

    def _add_to_reference(self, number_format: str) -> None:
        """The baseline measures the model's sensitivity only for formats that are needed."""
        known, first = self._baseline, self._audited[0]
        if number_format in known.formats or not known.reference:
            return
        bits = {each.cell.format: first.plan.format_of(each.cell).bits for each in self._audited[1:]}
        bits |= {name: FORMATS[name].bits for name in ("fp16", "bf16")}
        with running_workers(self._round._replace(cells=[first.cell])) as (runner,):
            runner.configure()
            self._baseline = write_reference(runner, bits, known.reference)
            runner.dismiss()


def _about(cell: Cell, remedy: Remedy, runner: WorkerRunner) -> dict[str, object]:
    """In place of the stamp of the record that is copied."""
    return {"cell_id": cell.cell_id, "round": runner.round.writer.number, "remedy": asdict(remedy)}
