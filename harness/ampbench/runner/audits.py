"""The audit of one comparison: the baseline writes a reference, and the other cells read it."""

import tempfile
from contextlib import closing
from pathlib import Path

from ampbench.analysis.second_audit import shows_a_fault
from ampbench.plan.autocast_rules import can_imitate
from ampbench.runner import experiments
from ampbench.runner.participant import Participant, Round, gathered
from ampbench.runner.team import Team

STAGE = "being audited"


def audit_comparison(current: Round) -> None:
    """Compressing gradients changes nothing that one process could see, so its ranks audit that."""
    with tempfile.TemporaryDirectory(prefix="ampbench-audit-") as directory:
        path = Path(directory) / "reference.pickle"
        cells = [cell for cell in current.cells if not cell.uncompressed_id]
        with gathered(current._replace(cells=cells)) as participants:
            reference = _audit_each(participants, path)
        if reference:
            baseline, *others = participants
            _audit_under_cuda_rules(
                current._replace(cells=[each.cell for each in others if _may_differ_on_cuda(each, baseline)]),
                reference,
            )
    for cell in (cell for cell in current.cells if cell.ranks > 1):
        with closing(Team(cell, current)) as team:
            team.audit()


def _audit_each(participants: list[Participant], path: Path) -> str | None:
    """Gives the reference's path, if the baseline wrote one."""
    formats = sorted({each.cell.format for each in participants if each.cell.role != "baseline"})
    reference = None
    for each in participants:
        each.configure()
        if each.cell.role == "baseline":
            each.record |= each.ask("audit_operators", STAGE, train_first=each.cell.fresh)
            each.record |= each.ask("audit_baseline", STAGE, formats=formats, path=str(path))
            reference = str(path) if each.worker else None
        else:
            _audit_against(each, reference)
        each.record |= each.ask("audit_kernels", STAGE)
        if each.plan.experiments and not each.cell.devices:
            experiments.after_audit(each)
        each.leave("audit")
    return reference


def _audit_against(participant: Participant, reference: str | None) -> None:
    participant.record |= participant.ask("audit_operators", STAGE, train_first=False)
    participant.record |= participant.ask("audit_cell", STAGE, path=reference)


def _may_differ_on_cuda(audited: Participant, baseline: Participant) -> bool:
    cell = audited.cell
    return (
        cell.role == "candidate"
        and not cell.autocast_rules
        and can_imitate(cell, audited.plan, "cuda")
        and shows_a_fault(audited.record, baseline.record, cell.format)
    )


def _audit_under_cuda_rules(current: Round, reference: str) -> None:
    """A fault that was found on a CPU may be one that only the CPU's autocast has."""
    with gathered(current) as participants:
        for each in participants:
            each.configure(autocast_rules="cuda")
            _audit_against(each, reference)
            each.leave("cuda_audit")
