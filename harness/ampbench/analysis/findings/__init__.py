"""Names each fault of a cell: its kind, its place, its cause and its remedy."""

from dataclasses import replace

from ampbench.analysis.findings import operators, own_loop, predictions, raised, training
from ampbench.analysis.result import ModelFinding, Verdict
from ampbench.protocols.precision import Format
from ampbench.protocols.recipe import LOSS
from ampbench.store.record_types import AuditRecord

DISCRETE_CHOICE, FP16_UNDER_BF16 = predictions.DISCRETE_CHOICE, training.FP16_UNDER_BF16


def findings_of(audit: AuditRecord, number_format: Format, verdict: Verdict) -> list[ModelFinding]:
    """The deepest cause first. `verdict` is that of the measurements, against a sound baseline."""
    if not audit.ok:
        return (
            [own_loop.of_exception(audit) or raised.finding(audit, audit.raised, number_format)]
            if audit.raised
            else []
        )
    of_the_loop = own_loop.findings(audit, audit.own_loop, number_format, verdict) if audit.own_loop else []
    if any(each.id not in own_loop.HARMLESS for each in of_the_loop):
        return of_the_loop
    found: list[ModelFinding | None] = []
    if verdict.numerics in ("broken", "drift"):
        cause, collapsed = operators.finding(audit, number_format, verdict), training.scale_collapsed(audit)
        if cause and collapsed and cause.where.operator == "cast" and cause.where.layer == LOSS:
            cause = None  # the loss's own gradient is too large, and no operator is to blame
        elif cause and collapsed:
            collapsed = replace(collapsed, remedy=cause.remedy)
        found = [
            cause,
            collapsed,
            training.no_master_weights(audit, number_format),
            predictions.predictions_change(audit, number_format),
        ]
    found = list(filter(None, found))
    of_the_loop = [each for each in of_the_loop if not found or each.id != "updates-differ"]
    hazard = training.fp16_under_bf16(audit, number_format)
    return list(filter(None, [*found, *of_the_loop, hazard, predictions.discrete_choice(audit)]))
