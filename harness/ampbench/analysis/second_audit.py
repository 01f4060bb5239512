"""Would a fault that was found on a CPU be there on a GPU? Judges a second audit, under CUDA's rules."""

from typing import Any

from ampbench.analysis.engagement import engaged, engagement
from ampbench.analysis.numerics import Audit, numerics

COLUMNS = ("fault_under_cuda", "cuda_numerics", "cuda_engaged", "cuda_reason")


def shows_a_fault(audit: Audit, baseline: Audit, number_format: str) -> bool:
    return bool(judged(audit, baseline, number_format)["fault_under_cuda"])


def judged(audit: Audit, baseline: Audit, number_format: str) -> dict[str, Any]:
    """`fault_under_cuda` is None if the audit cannot tell."""
    if audit["status"] != "ok":
        raised = audit["status"] == "failed" and "traceback" in audit
        return {"fault_under_cuda": raised or None, "cuda_reason": audit["reason"]}
    verdict = numerics(audit, baseline, number_format)
    ran_in_format = engaged(engagement(audit, number_format), number_format)
    fault = {"broken": True, "drift": True, "ok": False}.get(verdict["numerics"])
    reason = verdict["numerics_reason"]
    if ran_in_format is False and not fault:
        fault, reason = True, "AMP does not engage."
    return {
        "fault_under_cuda": fault,
        "cuda_numerics": verdict["numerics"],
        "cuda_engaged": ran_in_format,
        "cuda_reason": reason,
    }
