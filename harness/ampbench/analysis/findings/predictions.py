"""Predictions that change, and discrete choices that flip."""

from ampbench.analysis import lossy
from ampbench.analysis.findings.places import described, format_name
from ampbench.analysis.result import ModelFinding
from ampbench.figures import percent
from ampbench.messages.faults import Place
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

DISCRETE_CHOICE = "discrete-choice"
COSTLY_SHARE = 0.02  # of predictions, changed though they were no near-tie
UNSCORED_SHARE, FEWEST_UNSCORED = 0.1, 3  # of integer outputs, whose near-ties cannot be told from the rest
METRIC_FALL = 0.02  # relative
GROSS_SHARE, FEWEST_FOR_GROSS = 0.25, 32


def harm(audit: AuditRecord) -> float:
    """The share of the task's quality that is lost, or 0 if that is too small to be a fault."""
    own, before = audit.task_metric, audit.baseline_task_metric
    if own is not None and before is not None:
        one_sample = 1 / audit.metric_samples if 0 <= before <= 1 else 0  # which any near-tie can cost
        fall = before - own
        return fall / (abs(before) or 1) if fall > max(METRIC_FALL * abs(before), 1.5 * one_sample) else 0
    if audit.agreement is None or audit.loss is not None:  # in training, predictions are not the product
        return 0
    if audit.costly_flips is not None:
        return audit.costly_flips if audit.costly_flips >= COSTLY_SHARE else 0
    changed = 1 - audit.agreement
    return changed if changed >= UNSCORED_SHARE and changed * audit.predictions > FEWEST_UNSCORED - 0.5 else 0


def is_gross(audit: AuditRecord) -> bool:
    return harm(audit) >= GROSS_SHARE and max(audit.predictions, audit.metric_samples) >= FEWEST_FOR_GROSS


def predictions_change(audit: AuditRecord, number_format: Format) -> ModelFinding | None:
    if not harm(audit) or not audit.outputs_finite:
        return None
    sentences = []
    if audit.task_metric is not None:
        sentences.append(
            f"The metric falls from {audit.baseline_task_metric:.4g} to {audit.task_metric:.4g}."
        )
    if audit.agreement is not None:
        changed = f"Of {audit.predictions:,} predictions, {percent(1 - audit.agreement)} change"
        if audit.costly_flips is None:
            sentences.append(f"{changed}.")
        else:
            sentences.append(f"{changed} ({percent(audit.costly_flips)} without the near-ties).")
    if lossy.is_lossy(audit, number_format):
        return ModelFinding("predictions-change", " ".join(sentences), lossy.remedy(audit), Place())
    last = next((each.layer for each in reversed(audit.operators) if not each.backward), None)
    if peak := next(
        (each.peak for each in audit.layers if each.name == last and each.dtype == number_format.dtype), 0
    ):
        spacing = 2.0 ** (int(peak).bit_length() - number_format.bits)
        if spacing >= 0.1:
            name = format_name(number_format)
            sentences.append(
                f"The layer {last} gives values up to {peak:.0f}, which {name} rounds to steps of "
                f"{spacing:g}."
            )
    return ModelFinding(
        "predictions-change", " ".join(sentences), "Compute the last layer in fp32.", Place(last)
    )


def discrete_choice(audit: AuditRecord) -> ModelFinding | None:
    is_the_output = audit.agreement is not None and audit.costly_flips is None
    if not audit.flips or (is_the_output and harm(audit)):
        return None
    first = audit.flips[0]
    message = (
        f"Rounding changes {percent(first.share)} of the choices of {described(first.place)}. That is no "
        "fault in itself, so the rest was judged with fp32's choices held."
    )
    remedy = "Nothing to do. If the choices must match fp32's, compute their scores in fp32."
    return ModelFinding(DISCRETE_CHOICE, message, remedy, first.place)
