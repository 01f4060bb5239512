"""The audit of one comparison: the baseline writes a reference, and the other cells read it."""

import tempfile
from contextlib import closing
from pathlib import Path

from ampbench.runner import experiments
from ampbench.runner.participant import Participant, Round, gathered
from ampbench.runner.team import Team

STAGE = "being audited"


def audit_comparison(current: Round) -> None:
    """Compressing gradients changes nothing that one process could see, so its ranks audit that."""
    with gathered(
        current._replace(cells=[cell for cell in current.cells if not cell.uncompressed_id])
    ) as participants:
        _audit_each(participants)
    for cell in (cell for cell in current.cells if cell.ranks > 1):
        with closing(Team(cell, current)) as team:
            team.audit()


def _audit_each(participants: list[Participant]) -> None:
    formats = sorted({each.cell.format for each in participants if each.cell.role != "baseline"})
    with tempfile.TemporaryDirectory(prefix="ampbench-audit-") as directory:
        path, reference = str(Path(directory) / "reference.pickle"), None
        for each in participants:
            is_baseline = each.cell.role == "baseline"
            # Hooks cannot see into a compiled model.
            each.configure(
                options={name: value for name, value in each.cell.options.items() if name != "compile"}
            )
            each.record |= each.ask("audit_operators", STAGE, train_first=is_baseline and each.cell.fresh)
            if is_baseline:
                each.record |= each.ask("audit_baseline", STAGE, formats=formats, path=path)
                reference = path if each.worker else None
            else:
                each.record |= each.ask("audit_cell", STAGE, path=reference)
            each.record |= each.ask("audit_kernels", STAGE)
            if each.plan.experiments and not each.cell.devices:
                experiments.after_audit(each)
            each.leave("audit")
