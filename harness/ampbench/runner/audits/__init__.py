"""The audit of one comparison: the baseline writes a reference, and the other cells read it."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

from ampbench import plugins
from ampbench.analysis.second_audit import judge_audit
from ampbench.messages.faults import Remedy
from ampbench.plan.autocast_rules import can_imitate
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import FORMATS
from ampbench.runner.audits.cell import STAGE, Baseline, audit_against, write_reference
from ampbench.runner.audits.remedies import try_remedies
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.runner.processes.commands import command
from ampbench.store.record_types import AuditRecord
from ampbench.worker.audit.commands import Audit
from ampbench.worker.timed_model import Rank


def audit_comparison(current: Round, afterwards: Callable[[WorkerRunner], None]) -> None:
    """Each cell is audited in one worker. Compression shows nothing there, so ranks audit that themselves."""
    singly = [cell.in_one_worker() for cell in current.cells if not cell.uncompressed_id]
    with current.launcher.shared_folder() as directory:
        with running_workers(current._replace(cells=singly)) as audited:
            baseline = _audit_each(audited, str(Path(directory, "reference.pickle")), afterwards)
        # The second audit and the remedies are for autocast.
        autocast = (
            each for each in audited if each.cell.role == "candidate" and not each.cell.is_for_serving
        )
        candidates = list(autocast) if baseline.reference else []
        # A fault that was found on a CPU may be one that only the CPU's autocast has.
        faulty = [each.cell for each in candidates if _may_differ_on_cuda(each, baseline)]
        with running_workers(current._replace(cells=faulty)) as runners:
            for runner in runners:
                runner.configure(autocast_rules="cuda")
                audit_against(runner, baseline)
                runner.leave("cuda_audit")
        auditor = _ModelAuditor(current, audited, baseline)
        for runner in candidates:
            try_remedies(auditor, runner, audited)
    with running_workers(
        current._replace(cells=[cell for cell in current.cells if cell.ranks > 1])
    ) as runners:
        for runner in runners:
            exchange = runner.built and runner.ask(command(Rank.audit), STAGE)
            runner.write(
                "experiment", exchange, {"failures": {} if exchange else {"gradients": runner.outcome.reason}}
            )
            runner.dismiss()


class _ModelAuditor:
    def __init__(self, current: Round, audited: list[WorkerRunner], baseline: Baseline) -> None:
        """`audited` has the comparison's cells, whose workers are gone, with the baseline first."""
        self._round, self._audited, self._baseline = current, audited, baseline

    @property
    def baseline(self) -> AuditRecord | None:
        return self._baseline.audit

    def kinds_of_remedy(self, cell: Cell) -> Collection[str]:
        return plugins.frameworks[cell.framework].remedies

    def audit_again(self, cell: Cell, remedy: Remedy) -> WorkerRunner:
        if remedy.format:
            self._add_to_reference(remedy.format)
        with running_workers(self._round._replace(cells=[cell])) as (runner,):
            runner.configure(remedy=asdict(remedy))
            audit_against(runner, self._baseline, locate=False)
            runner.dismiss()
        return runner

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


def _audit_each(
    runners: list[WorkerRunner], path: str, afterwards: Callable[[WorkerRunner], None]
) -> Baseline:
    others = [each for each in runners if each.cell.role != "baseline"]
    bits = {each.cell.format: each.plan.format_of(each.cell).bits for each in others}
    baseline = Baseline(None, None)
    for runner in runners:
        runner.configure()
        if runner in others:
            audit_against(runner, baseline)
        else:
            baseline = write_reference(runner, bits, path)
        runner.note(runner.ask(command(Audit.kernels), STAGE))
        afterwards(runner)
        runner.leave("audit")
    return baseline


def _may_differ_on_cuda(audited: WorkerRunner, baseline: Baseline) -> bool:
    cell, plan = audited.cell, audited.plan
    if cell.autocast_rules or not can_imitate(cell, plan, "cuda"):
        return False
    return bool(judge_audit(cell, plan, audited.record(AuditRecord), baseline.audit).fault_under_cuda)
