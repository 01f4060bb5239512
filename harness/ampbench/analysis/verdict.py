"""Are the numbers still right? The one place where a cell's verdict is decided."""

from dataclasses import dataclass, replace

from ampbench.analysis.engagement import ENGAGED_SHARE
from ampbench.analysis.numerics import judge_measurements
from ampbench.analysis.result import CellResult, Timing, Verdict
from ampbench.figures import percent
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord, ExchangeRecord

# Rounding alone stays far under the first. Past it, gradients are underflowing on the wire.
DRIFTING_EXCHANGE, BROKEN_EXCHANGE = 0.05, 0.5


@dataclass(frozen=True)
class Evidence:
    number_format: Format
    audit: AuditRecord | None
    baseline_audit: AuditRecord | None
    is_baseline: bool
    timing: Timing
    baseline: CellResult
    exchange: ExchangeRecord | None  # of the gradients that its ranks send in `comm_precision`
    comm_precision: str
    inherited: list[Verdict]  # of the cells that were audited in its place


def numerics_verdict(evidence: Evidence) -> Verdict:
    for fault in ("broken", "drift"):
        if shared := [each for each in evidence.inherited if each.numerics == fault]:
            return Verdict(fault, shared[-1].numerics_reason)
    verdict = _from_audit(evidence, evidence.audit) if evidence.audit else _from_own_check(evidence.timing)
    if evidence.exchange and not verdict.is_broken:
        return _with_exchange(verdict, evidence.exchange, evidence.comm_precision)
    return verdict


def _from_own_check(timing: Timing) -> Verdict:
    if timing.own_failure:
        return Verdict("broken", timing.own_failure)
    return Verdict("ok", "It passed the workload's own check.") if timing.measures else Verdict()


def _from_audit(evidence: Evidence, audit: AuditRecord) -> Verdict:
    verdict = judge_measurements(
        audit, evidence.baseline_audit, evidence.is_baseline, evidence.number_format
    ).verdict
    baseline = evidence.baseline
    # The timed rounds take far more steps than the audit.
    if evidence.timing.finite is False and not verdict.is_broken:
        comparable = evidence.is_baseline or baseline.timing.finite is not False
        reason = "The result became NaN or infinite while it was timed."
        return replace(verdict, numerics="broken" if comparable else "inconclusive", numerics_reason=reason)
    if verdict.numerics != "ok":
        return verdict
    if not evidence.is_baseline and (baseline.engagement.stray_low_precision_share or 0) >= ENGAGED_SHARE:
        return Verdict(
            "inconclusive", "The baseline ran in low precision too, so agreeing with it shows nothing."
        )
    if (evidence.baseline_audit or audit).untrained:
        caveat = "No training step fitted in memory, so branches that start at zero carried no signal."
        return Verdict("ok", f"{verdict.numerics_reason} {caveat}")
    return verdict


def _with_exchange(verdict: Verdict, exchange: ExchangeRecord, comm_precision: str) -> Verdict:
    sent, error = f"The gradients, once averaged in {comm_precision},", exchange.comm_error
    if not exchange.comm_finite:
        return replace(verdict, numerics="broken", numerics_reason=f"{sent} overflow.")
    if error is not None and error > DRIFTING_EXCHANGE:
        reason = f"{sent} are {percent(error)} off the ranks' exact mean."
        return replace(
            verdict, numerics="broken" if error > BROKEN_EXCHANGE else "drift", numerics_reason=reason
        )
    if error is None and verdict.numerics == "ok":
        cause = exchange.failures.get("gradients", "No step gave finite gradients other than zero.")
        return Verdict("inconclusive", f"The ranks' gradients could not be checked. {cause}")
    return verdict
