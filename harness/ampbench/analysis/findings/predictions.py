"""Predictions that change, and discrete choices that flip."""

from ampbench.analysis.findings.accuracy import is_lossy
from ampbench.analysis.findings.finding import BROKEN, DRIFT, INCONCLUSIVE, OK, ModelFinding, found
from ampbench.messages.faults import Place
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

COSTLY_SHARE = 0.02  # of predictions, changed though they were no near-tie
UNSCORED_SHARE, FEWEST_UNSCORED = 0.1, 3  # of integer outputs, whose near-ties cannot be told from the rest
TIED_SHARE = 0.1
METRIC_FALL = 0.02  # relative
GROSS_SHARE, FEWEST_FOR_GROSS = 0.25, 32
USUAL_FLIPS = {4: 0.1, 2: 0.2}  # by a scaled format's bits: the share that a healthy language model changes


def harm(audit: AuditRecord) -> float:
    """Gives the share of the task's quality that is lost, or 0 if that is too small to be a fault."""
    judged = audit.predictions
    own, before = judged.task_metric, judged.baseline_task_metric
    if own is not None and before is not None:
        one_sample = 1 / judged.metric_samples if 0 <= before <= 1 else 0  # which any near-tie can cost
        fall = before - own
        return fall / (abs(before) or 1) if fall > max(METRIC_FALL * abs(before), 1.5 * one_sample) else 0
    if judged.agreement is None or audit.finiteness.loss is not None:  # in training, they are not the product
        return 0
    if judged.costly_flips is not None:
        return judged.costly_flips if judged.costly_flips >= COSTLY_SHARE else 0
    share = 1 - judged.agreement
    return share if share >= UNSCORED_SHARE and share * judged.predictions > FEWEST_UNSCORED - 0.5 else 0


def changed(audit: AuditRecord, number_format: Format) -> ModelFinding | None:
    if not harm(audit) or not audit.finiteness.outputs_finite:
        return None
    judged, counted = audit.predictions, audit.arithmetic
    if number_format.is_scaled and _is_usual(audit, number_format):
        return None
    is_gross = (
        harm(audit) >= GROSS_SHARE and max(judged.predictions, judged.metric_samples) >= FEWEST_FOR_GROSS
    )
    severity = BROKEN if is_gross else DRIFT
    if is_lossy(audit, number_format):
        return found(f"predictions-change/{'pruned' if counted.pruned else 'int8'}", severity, judged=judged)
    if number_format.is_scaled:
        return found("predictions-change/scaled", severity, judged=judged)
    last = next((operator.layer for operator in reversed(counted.operators) if not operator.backward), None)
    narrow = (layer for layer in audit.errors.layers if layer.dtype == number_format.dtype)
    peak = next((layer.peak for layer in narrow if layer.name == last), 0)
    spacing = 2.0 ** (int(peak).bit_length() - number_format.bits) if peak else 0
    return found(
        "predictions-change", severity, Place(last), judged=judged, last=last, peak=peak, spacing=spacing
    )


def _is_usual(audit: AuditRecord, number_format: Format) -> bool:
    """A fall in the task's own metric is never excused. A share of few predictions may be chance."""
    judged, usual = audit.predictions, USUAL_FLIPS[4 if number_format.bits > 2 else 2]
    chance = 2 * (usual * (1 - usual) / max(judged.predictions, 1)) ** 0.5
    return judged.task_metric is None and harm(audit) <= usual + chance


def unexplained(audit: AuditRecord, number_format: Format) -> ModelFinding | None:
    """In inference, ties and wholesale changes are never passed, even if no single flip is costly."""
    judged = audit.predictions
    if audit.finiteness.loss is not None or is_lossy(audit, number_format):
        return None
    if (judged.tied_share or 0) >= TIED_SHARE:
        return found("outputs-tie", DRIFT, share=judged.tied_share)
    is_mostly_other = judged.agreement is not None and judged.agreement < 0.5
    is_enough = judged.predictions >= FEWEST_FOR_GROSS
    if is_mostly_other and is_enough:
        return found("predictions-differ", INCONCLUSIVE, judged=judged)
    is_excused = number_format.is_scaled and harm(audit) and _is_usual(audit, number_format)
    return found("usual-flips", OK, judged=judged) if is_excused else None


def discrete_choice(audit: AuditRecord) -> ModelFinding | None:
    is_the_output = audit.predictions.agreement is not None and audit.predictions.costly_flips is None
    if not (flips := audit.held.flips) or (is_the_output and harm(audit)):
        return None
    return found("discrete-choice", OK, flips[0].place, share=flips[0].share)
