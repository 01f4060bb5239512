"""The overflow or underflow behind a cell's wrong numbers."""

from ampbench.analysis.findings.places import described, format_name, starting
from ampbench.analysis.result import ModelFinding, Verdict
from ampbench.figures import percent
from ampbench.messages.faults import BACKWARD, FORWARD, OPTIMIZER, Fault, Place
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

WRONG_OUTPUT = 0.1  # a relative error
LOST_GRADIENTS = 0.1  # of their values
KEEP_WIDE = "Compute it in fp32"


def culprit(audit: AuditRecord, verdict: Verdict) -> Fault | None:
    """The fault that accounts for what the audit saw."""
    if not audit.outputs_finite:
        return audit.forward_fault
    forward = [fault for fault in audit.silent_faults if fault.phase == FORWARD]
    output_is_wrong = (
        forward and (audit.output_error or 0) > WRONG_OUTPUT
    )  # which spoils the backward pass too
    if output_is_wrong:
        return _of_the_forward_pass(forward, verdict) or _of_training(audit)
    return _of_training(audit) or _of_the_forward_pass(forward, verdict) or _of_lost_gradients(audit)


def _of_training(audit: AuditRecord) -> Fault | None:
    if audit.non_finite_gradient or not audit.scale_settled or min(audit.loss_scales or [1]) < 1:
        return audit.backward_fault or audit.forward_fault
    return None if audit.steps_finite else audit.forward_fault or audit.backward_fault


def _of_lost_gradients(audit: AuditRecord) -> Fault | None:
    are_lost = audit.lost_gradients or (audit.gradient_underflow or 0) >= LOST_GRADIENTS
    return next(iter(audit.silent_faults), None) if are_lost else None


def _of_the_forward_pass(forward: list[Fault], verdict: Verdict) -> Fault | None:
    if overflows := [fault for fault in forward if fault.kind == "overflow"]:
        return overflows[0]
    if in_the_layer := [fault for fault in forward if _is_within(fault.place.layer, verdict.first_bad_layer)]:
        return in_the_layer[0]
    # With no layer to blame, the error arose between the layers or in the loss.
    return next(iter(forward), None) if not verdict.first_bad_layer else None


def _is_within(layer: str | None, outer: str | None) -> bool:
    return bool(
        layer and outer and (layer == outer or layer.startswith(f"{outer}.") or outer.startswith(f"{layer}."))
    )


def finding(audit: AuditRecord, number_format: Format, verdict: Verdict) -> ModelFinding | None:
    if not (fault := culprit(audit, verdict)):
        return None if audit.watched else _from_layers(audit, number_format, verdict)
    name, where = format_name(number_format), described(fault.place)
    when = f" in training step {fault.step}" if fault.step else ""
    if fault.phase == OPTIMIZER:
        message = (
            f"The optimizer's update is NaN or infinite{when}, because the weights and its state are held in "
            f"{name}, where its eps and small squared gradients are 0."
        )
        remedy = (
            "Keep the weights in fp32 and leave the casts to autocast, or raise the optimizer's eps to 1e-4."
        )
        return ModelFinding("optimizer-underflow", message, remedy, fault.place)
    if fault.phase == BACKWARD and fault.kind != "underflow":
        how = (
            _size(fault, number_format)
            if fault.kind == "overflow"
            else f"divides by a value that is 0 in {name}"
        )
        message = f"The backward pass of {where} {how}{when}, whatever the loss scale."
        if audit.scale_settled and audit.loss_scales:
            message = f"The backward pass of {where} {how}{when}, even with no loss scaling."
        return ModelFinding("backward-overflow", message, f"{KEEP_WIDE}, or use bf16.", fault.place)
    if fault.kind == "overflow":
        hidden = (
            " The output stays finite, and is wrong." if audit.outputs_finite and audit.steps_finite else ""
        )
        remedy = f"{KEEP_WIDE}, or scale its inputs down first."
        return ModelFinding(
            "overflow", f"{starting(where)} {_size(fault, number_format)}{when}.{hidden}", remedy, fault.place
        )
    if fault.kind == "singular":
        message = (
            f"{starting(where)} gives NaN or infinity{when}, because {name} rounds its input to 0 or below."
        )
        return ModelFinding(
            "underflow", message, f"{KEEP_WIDE}, with the values that lead to it.", fault.place
        )
    subject = f"The backward pass of {where}" if fault.phase == BACKWARD else starting(where)
    then = f" The {fault.consumer} operator then makes NaN or infinity of them." if fault.consumer else ""
    message = (
        f"{subject} underflows{when}: {percent(fault.share or 0)} of its values become 0 in {name}.{then}"
    )
    return ModelFinding("underflow", message, f"{KEEP_WIDE}, or make its constants larger.", fault.place)


def _size(fault: Fault, number_format: Format) -> str:
    limit = f"{format_name(number_format)}'s limit of {_number(number_format.largest)}"
    if fault.value and fault.value > number_format.largest:
        return f"overflows, reaching {_number(fault.value)}, past {limit}"
    return f"overflows {limit}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value < 1e9 else f"{value:.2g}"


def _from_layers(audit: AuditRecord, number_format: Format, verdict: Verdict) -> ModelFinding | None:
    """Where operators could not be watched, a layer's output may still show an overflow."""
    peak = next((each.peak for each in audit.layers if each.name == audit.non_finite_layer), 0)
    if audit.outputs_finite or peak <= number_format.largest:
        return None
    return ModelFinding(
        "overflow", str(verdict.numerics_reason), f"{KEEP_WIDE}.", Place(audit.non_finite_layer)
    )
