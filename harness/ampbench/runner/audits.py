"""The audit of one comparison: the baseline writes a reference, and the other cells read it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from ampbench.analysis.second_audit import judge_audit
from ampbench.plan.autocast_rules import can_imitate
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.runner.processes.commands import command
from ampbench.store.record_types import AuditRecord
from ampbench.worker.audit.commands import Audit, start_audit
from ampbench.worker.timed_model import Rank

STAGE = "being audited"


def audit_comparison(current: Round, afterwards: Callable[[WorkerRunner], None]) -> None:
    """Each cell is audited in one worker. Compression shows nothing there, so ranks audit that themselves."""
    singly = [cell.in_one_worker() for cell in current.cells if not cell.uncompressed_id]
    with tempfile.TemporaryDirectory(prefix="ampbench-audit-") as directory:
        with running_workers(current._replace(cells=singly)) as runners:
            reference = _audit_each(runners, str(Path(directory, "reference.pickle")), afterwards)
        # A fault that was found on a CPU may be one that only the CPU's autocast has.
        faulty = [each.cell for each in runners if reference and _may_differ_on_cuda(each, runners[0])]
        with running_workers(current._replace(cells=faulty)) as runners:
            for runner in runners:
                runner.configure(autocast_rules="cuda")
                _audit_against(runner, reference)
                runner.leave("cuda_audit")
    with running_workers(
        current._replace(cells=[cell for cell in current.cells if cell.ranks > 1])
    ) as runners:
        for runner in runners:
            exchange = runner.built and runner.ask(command(Rank.audit), STAGE)
            runner.write(
                "experiment", exchange, {"failures": {} if exchange else {"gradients": runner.outcome.reason}}
            )
            runner.dismiss()


def _audit_each(
    runners: list[WorkerRunner], path: str, afterwards: Callable[[WorkerRunner], None]
) -> str | None:
    """Gives the reference's path, if the baseline wrote one."""
    bits = {
        each.cell.format: each.plan.format_of(each.cell).bits
        for each in runners
        if each.cell.role != "baseline"
    }
    reference = None
    for runner in runners:
        runner.configure()
        if runner.cell.role == "baseline":
            runner.note(runner.ask(command(start_audit, train_first=runner.cell.fresh), STAGE))
            if runner.note(runner.ask(command(Audit.write_reference, bits=bits, path=path), STAGE)):
                reference = path
        else:
            _audit_against(runner, reference)
        runner.note(runner.ask(command(Audit.kernels), STAGE))
        afterwards(runner)
        runner.leave("audit")
    return reference


def _audit_against(runner: WorkerRunner, reference: str | None) -> None:
    runner.note(runner.ask(command(start_audit, train_first=False), STAGE))
    runner.note(runner.ask(command(Audit.compare, number_format=runner.cell.format, path=reference), STAGE))


def _may_differ_on_cuda(audited: WorkerRunner, baseline: WorkerRunner) -> bool:
    cell, plan = audited.cell, audited.plan
    if cell.role != "candidate" or cell.autocast_rules or not can_imitate(cell, plan, "cuda"):
        return False
    return bool(
        judge_audit(cell, plan, audited.record(AuditRecord), baseline.record(AuditRecord)).fault_under_cuda
    )
