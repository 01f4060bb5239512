"""Faults of a script's own AMP loop.

What the loop did names a cause; only its effect makes that a finding.
"""

import re
from collections.abc import Iterator

from ampbench.analysis.findings import training
from ampbench.analysis.findings.places import line_words
from ampbench.analysis.result import ModelFinding, Verdict
from ampbench.figures import percent
from ampbench.messages.faults import Place
from ampbench.messages.scripts import OwnLoop
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

HARMLESS = ("forward-outside-autocast", "updates-differ")  # they leave the verdict to the measurements
SPOILING = {"no-loss-scaling", "clip-before-unscale", "scaler-misused", "no-master-weights", "steps-skipped"}
SAME_SIZE = (0.9, 1.1)  # of gradients, against the fp32 twin's
SAME_UPDATE = (0.5, 2.0)
UNDERFLOWING, ENGAGED, MANY_LATE_SKIPS = 0.05, 0.5, 3
ORDER = (
    "scaler.scale(loss).backward(), then scaler.step(optimizer), then scaler.update(), with one scaler "
    "throughout"
)
# PyTorch's errors for a scaler that is used out of order.
MISUSES = {
    "already been called since the last update": "The scaler is never updated, so its second step raises",
    "has already been called on this optimizer since": (
        "The gradients are unscaled twice with no update between, which raises"
    ),
    "No inf checks were recorded prior to update": (
        "The scaler is updated with no step before it, as in mid-accumulation, which raises"
    ),
    r"unscale_\(\) is being called after step": (
        "The scaler is not updated after its step, so unscaling raises"
    ),
    "_scale is None": "The scaler steps although it has scaled no loss, which raises",
}


def _at(place: Place | None) -> str:
    return f" ({line_words(place)})" if place and place.file else ""


def of_exception(audit: AuditRecord) -> ModelFinding | None:
    said, place = audit.reason or "", audit.raised.place if audit.raised else Place()
    if "Attempting to unscale FP16 gradients" in said:
        message = f"The trainable weights are held in fp16, which the scaler refuses{_at(place)}."
        return ModelFinding("no-master-weights", message, training.KEEP_MASTER_WEIGHTS, place)
    if cause := next((text for pattern, text in MISUSES.items() if re.search(pattern, said)), None):
        return ModelFinding("scaler-misused", f"{cause}{_at(place)}.", f"Call {ORDER}.", place)
    return None


def findings(
    audit: AuditRecord, loop: OwnLoop, number_format: Format, verdict: Verdict
) -> list[ModelFinding]:
    found = [*_outside_autocast(audit, loop, number_format), *_of_the_scaler(audit, loop, number_format)]
    if stuck := training.no_master_weights(audit, number_format):
        place = loop.narrowed_weights or loop.optimizer_step or Place()
        message = f"{stuck.message[:-1]}{_at(place)}."
        found.append(
            ModelFinding(
                stuck.id, message, stuck.remedy, Place(stuck.where.layer, None, place.file, place.line)
            )
        )
    is_explained = any(each.id not in HARMLESS for each in found) or not audit.outputs_finite
    return found if is_explained else [*found, *_unexplained(audit, loop, verdict)]


def _outside_autocast(audit: AuditRecord, loop: OwnLoop, number_format: Format) -> Iterator[ModelFinding]:
    total = sum(each.macs for each in audit.operators)
    narrow = sum(each.macs for each in audit.operators if each.dtype == number_format.dtype)
    if loop.opened_autocast and (place := loop.outside_autocast) and narrow < ENGAGED * total:
        message = f"The script opens autocast, but calls its model outside it{_at(place)}."
        yield ModelFinding(
            "forward-outside-autocast", message, "Move that call into the autocast block.", place
        )


def _of_the_scaler(audit: AuditRecord, loop: OwnLoop, number_format: Format) -> Iterator[ModelFinding]:
    ratio = audit.gradient_norm_ratio
    is_wrong = bool(audit.non_finite_gradient) or (
        ratio is not None and not SAME_SIZE[0] <= ratio <= SAME_SIZE[1]
    )
    effect = "are NaN or infinite" if ratio is None else f"are {ratio:.3g} times the size of fp32's"
    if is_wrong and (place := loop.stepped_while_scaled):
        message = f"The optimizer steps on gradients that are still scaled{_at(place)}, and {effect}."
        yield ModelFinding(
            "scaler-misused", message, "Call scaler.step(optimizer) there, and then scaler.update().", place
        )
    elif is_wrong and (place := loop.clipped_while_scaled):
        message = (
            f"The gradients are clipped while they are still scaled{_at(place)}, so those that reach the "
            f"optimizer {effect}."
        )
        yield ModelFinding(
            "clip-before-unscale", message, "Call scaler.unscale_(optimizer) before clipping.", place
        )
    elif place := loop.rescaled_before_the_step:
        message = (
            f"The loss scale changes in mid-accumulation{_at(place)}, so gradients of different scales are "
            "added up."
        )
        yield ModelFinding("scaler-misused", message, "Call scaler.update() only after scaler.step().", place)
    if place := loop.scaler_made_again:
        message = (
            f"The script makes a new scaler for every step{_at(place)}, so the loss scale can never adapt."
        )
        yield ModelFinding("scaler-misused", message, "Make one scaler, before the loop.", place)
    elif audit.late_skipped_steps >= MANY_LATE_SKIPS and audit.outputs_finite:
        place = loop.optimizer_step or Place()
        message = (
            f"The scaler skipped {audit.late_skipped_steps} of the last {audit.late_steps} "
            f"steps{_at(place)}, "
            "after its scale should have settled."
        )
        remedy = "Leave the scaler's growth and back-off at their defaults. If that does not help, use bf16."
        yield ModelFinding("steps-skipped", message, remedy, place)
    lost = audit.gradient_underflow or 0
    if (
        number_format.dtype == "float16"
        and not loop.used_a_scaler
        and (lost >= UNDERFLOWING or audit.lost_gradients)
    ):
        place = loop.backward or Place()
        message = (
            f"The script trains in fp16 with no loss scaling{_at(place)}, and {percent(lost)} of the "
            "gradients' values underflow to 0."
        )
        yield ModelFinding("no-loss-scaling", message, f"Use a GradScaler: {ORDER}. Or use bf16.", place)


def _unexplained(audit: AuditRecord, loop: OwnLoop, verdict: Verdict) -> Iterator[ModelFinding]:
    ratio, place = audit.update_ratio, loop.optimizer_step or Place()
    if verdict.numerics in ("broken", "drift") and (audit.gradient_error or 0) > 2 * (
        audit.output_error or 0
    ):
        how = f"the gradients that reach the optimizer are off by {percent(audit.gradient_error or 0)}"
    elif updates_differ_in_size(audit):
        how = f"its updates are {ratio:.3g} times the size"
    else:
        return
    message = f"The script moves its weights differently from fp32{_at(place)}: {how}."
    remedy = (
        "Look at what is done to the loss or the gradients only under AMP, such as scaling or clipping by "
        "hand."
    )
    yield ModelFinding("updates-differ", message, remedy, place)


def updates_differ_in_size(audit: AuditRecord) -> bool:
    return audit.update_ratio is not None and not SAME_UPDATE[0] <= audit.update_ratio <= SAME_UPDATE[1]


def spoils_training(audit: AuditRecord, found: list[ModelFinding]) -> bool:
    ids = {each.id for each in found}
    return bool(ids & SPOILING) or ("updates-differ" in ids and updates_differ_in_size(audit))
