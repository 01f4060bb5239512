"""The cause that an intervention showed: the change that removed a fault, and what it took away."""

from dataclasses import replace

from ampbench.analysis.findings import operators
from ampbench.analysis.findings.finding import DRIFT, ModelFinding, Verdict, found
from ampbench.messages.faults import Place
from ampbench.messages.scripts import OwnLoop
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord


def cause(
    audit: AuditRecord, baseline: AuditRecord, number_format: Format, verdict: Verdict
) -> ModelFinding | None:
    severity, loop = verdict.numerics if verdict.is_wrong else DRIFT, audit.own_loop or OwnLoop()
    assert severity
    symptom, located = verdict.reasons[0], audit.located
    if not verdict.is_wrong and audit.errors.output_error is not None:  # the excuse for that has not held
        symptom = found("inaccurate/lossy", severity, error=audit.errors.output_error)
    is_of_gradients = symptom.facts.get("what") == "gradient" or symptom.id == "lost-gradients"
    if (fault := audit.operators_watched.scale_fault) and is_of_gradients and audit.real_steps.loss_scales:
        return found("depends-on-loss-scale/function", severity, fault.place, symptom=symptom)
    if not located:
        return None
    change, fault = located.change, located.fault
    if change.kind == "no-scaling":
        return found("depends-on-loss-scale", severity, loop.scaled_gradients_used, symptom=symptom)
    if change.kind == "fresh-casts":
        return found("stale-weights/no-gradient", severity, loop.autocast, symptom=symptom)
    is_not_finite = symptom.id in ("not-finite", "overflow", "poisoned-state")
    if is_not_finite and not change.buffers and (not fault or fault.kind == "rounding"):
        return None  # coarse steps explain no NaN
    if change.buffers:
        where = next(iter(baseline.arithmetic.cast_lines), Place())
        return found("rounded-table", severity, where, names=change.buffers, symptom=symptom)
    # In a scaled format, the largest value that was widened says nothing of which one was too coarse.
    if not fault or (number_format.is_scaled and fault.kind == "rounding"):
        where = next(iter(change.lines), change.place) if not change.layers else Place(change.layers[0])
        return found("rounding/unplaced", severity, where, symptom=symptom)
    if fault.kind in ("overflow", "underflow", "singular"):
        return replace(operators.of_fault(fault, audit, number_format, verdict), severity=severity)
    spacing = 2.0 ** (int(fault.value or 0).bit_length() - number_format.held_in.bits)
    return found(fault.kind, severity, fault.place, fault=fault, spacing=spacing, symptom=symptom)
