"""Faults that show only as a model trains: in its loss scale, and in its weights' updates."""

import math

from ampbench.analysis.findings.places import format_name, layer_words
from ampbench.analysis.result import ModelFinding
from ampbench.figures import percent
from ampbench.messages.faults import Place
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

FP16_UNDER_BF16 = "fp16-under-bf16"
STUCK_SHARE = 0.5
KEEP_MASTER_WEIGHTS = "Keep the trainable weights in fp32, and leave the casts to autocast."


def scale_collapsed(audit: AuditRecord) -> ModelFinding | None:
    """Under 1, the scale shrinks gradients, which is the reverse of its purpose."""
    if not audit.loss_scales or (lowest := min(audit.loss_scales)) >= 1 or not audit.outputs_finite:
        return None
    message = (
        f"The loss scaler skipped {audit.skipped_steps} of {audit.steps} steps, and its scale fell to "
        f"2^{math.log2(lowest) if lowest else -math.inf:.0f}, because the gradients overflow even unscaled."
    )
    remedy = "Normalize the targets and average the loss, so that the gradients are smaller; or use bf16."
    return ModelFinding(
        "scale-collapsed", message, remedy, audit.backward_fault.place if audit.backward_fault else Place()
    )


def no_master_weights(audit: AuditRecord, number_format: Format) -> ModelFinding | None:
    if not audit.stuck_share or audit.stuck_share < STUCK_SHARE:
        return None
    message = (
        f"The trainable weights are held in {format_name(number_format)}, where the updates round away: "
        f"{percent(audit.stuck_share)} of the weights that move in fp32 never move."
    )
    layer = (audit.stuck_parameter or "").rpartition(".")[0]
    return ModelFinding("no-master-weights", message, KEEP_MASTER_WEIGHTS, Place(layer or None))


def fp16_under_bf16(audit: AuditRecord, number_format: Format) -> ModelFinding | None:
    """CUDA's autocast runs cuDNN's recurrent layers in fp16, whichever type it was asked for."""
    layers = [operator.layer for operator in audit.operators if operator.dtype == "float16"]
    if number_format.dtype != "bfloat16" or not layers:
        return None
    is_unscaled = any(operator.backward for operator in audit.operators) and not audit.loss_scales
    message = (
        f"Under bf16, {layer_words(layers[0])} runs in fp16, as cuDNN's recurrent layers do. It can overflow "
        f"at 65,504{', and with no loss scaling its small gradients become 0' if is_unscaled else ''}."
    )
    remedy = "Call that layer on fp32 inputs with autocast off"
    remedy += ", or use fp16 with loss scaling." if is_unscaled else "."
    return ModelFinding(FP16_UNDER_BF16, message, remedy, Place(layers[0]))
