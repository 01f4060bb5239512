"""Would a fault that was found on a CPU be there on a GPU? Judges a second audit, under CUDA's rules."""

from ampbench.analysis.engagement import engagement
from ampbench.analysis.numerics import judge_measurements
from ampbench.analysis.result import SecondAudit
from ampbench.plan.cell import Cell, Plan
from ampbench.store.record_types import AuditRecord


def judge_audit(cell: Cell, plan: Plan, audit: AuditRecord, baseline: AuditRecord | None) -> SecondAudit:
    """The runner asks this of the first audit too, to learn whether a second is called for."""
    if not audit.ok:
        raised = audit.status == "failed" and audit.traceback is not None
        return SecondAudit(raised or None, cuda_reason=audit.reason)
    verdict = judge_measurements(audit, baseline, False, plan.format_of(cell)).verdict
    engaged = engagement(audit, cell, plan.format_of(cell)).engaged
    fault = {"broken": True, "drift": True, "ok": False}.get(verdict.numerics or "")
    if engaged is False and not fault:
        return SecondAudit(True, verdict.numerics, engaged, "AMP does not engage.")
    return SecondAudit(fault, verdict.numerics, engaged, verdict.numerics_reason)
