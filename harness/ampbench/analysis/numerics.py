"""Are the numbers still right? Judges what the audit measured.

A fixed threshold would condemn healthy models: a freshly initialised ResNet-50 has a bf16 gradient
cosine near 0.15, and trains well. So an error counts against a cell only where it is well beyond the
model's sensitivity: how far fp32 itself moves when its weights and inputs are rounded to the format.
"""

from typing import NamedTuple

from ampbench.analysis.result import Headroom, Verdict
from ampbench.figures import percent
from ampbench.protocols.precision import FORMATS, Format
from ampbench.store.record_types import AuditRecord
from ampbench.text import counted


class Limits(NamedTuple):
    """Relative errors."""

    harmless: float  # in bf16; scaled down for a finer format
    large: float  # past this nothing is called ok, however sensitive the model
    gross: float  # past this, and past its sensitivity, a cell is broken


OUTPUT = Limits(harmless=2**-5, large=0.1, gross=0.25)
# ReLUs that flip, and a softmax over large logits, make healthy gradients far noisier than outputs.
GRADIENT = Limits(harmless=0.2, large=0.5, gross=0.9)
SENSITIVITY_MARGIN = 5.0
JUMP = 10.0  # a layer whose error is this many times any before it made that error itself


def judge_measurements(
    audit: AuditRecord, baseline: AuditRecord | None, is_baseline: bool, number_format: Format
) -> Verdict:
    if not audit.ok:
        return Verdict("inconclusive", f"The audit could not be made. {audit.reason}")
    steps = counted(audit.steps + audit.batches, "step")
    if not is_baseline and baseline and baseline.ok and _non_finite(baseline, FORMATS["fp32"]):
        return Verdict(
            "inconclusive", "The baseline itself gives NaN or infinity, so there is nothing to compare with."
        )
    if verdict := _non_finite(audit, number_format):
        return verdict
    sound = Verdict("ok", f"No problem in {steps}.")
    if audit.weights_moved is False:
        sound = Verdict(
            "inconclusive",
            f"No weight moved in {counted(audit.steps, 'step')}, so they show nothing of training. Check "
            "that "
            "Task.optimizer holds the model's parameters and has a learning rate above 0.",
        )
    if is_baseline:
        return sound
    if not audit.compared:
        return Verdict(
            "inconclusive", f"It stayed finite for {steps}, but the baseline gave nothing to compare with."
        )
    if audit.output_error is None:
        return Verdict("inconclusive", "The model gives no floating-point output, or only zeros, to compare.")
    return _inaccurate(audit, number_format) or sound


def _non_finite(audit: AuditRecord, number_format: Format) -> Verdict | None:
    layer = audit.non_finite_layer
    if not audit.outputs_finite:
        if not layer:
            return Verdict(
                "broken",
                "The output or the loss is NaN or infinite, although every layer's output is finite.",
            )
        peak = next((each.peak for each in audit.layers if each.name == layer), 0)
        if peak > number_format.largest:
            cause = f"overflows, reaching {peak:,.0f} in fp32, past the limit of {number_format.largest:,.0f}"
            return Verdict("broken", f"The layer {layer} {cause}.", layer)
        return Verdict("broken", f"The first layer to give NaN or infinity is {layer}.", layer)
    if gradient := audit.non_finite_gradient:
        scales = " at every loss scale" if audit.loss_scales else ""
        return Verdict(
            "broken", f"The gradient of {gradient} is NaN or infinite{scales}.", _layer_of(gradient)
        )
    if not audit.steps_finite:
        return Verdict("broken", f"The result became NaN or infinite at step {audit.steps}.", layer)
    if not audit.scale_settled:
        return Verdict("broken", f"The loss scaler skipped {audit.skipped_steps} of {audit.steps} steps.")
    return None


def _inaccurate(audit: AuditRecord, number_format: Format) -> Verdict | None:
    """The worst thing that the errors show, if they show anything."""
    # 2 ** -bits is the format's rounding. Errors from flipped ReLUs grow with its square root.
    fineness = 2.0 ** (FORMATS["bf16"].bits - min(number_format.bits, FORMATS["fp16"].bits))
    layer = _drifting_layer(audit, min(OUTPUT.harmless * fineness, OUTPUT.large))
    found = []
    for what, limits, floor, error, sensitivity in (
        ("output", OUTPUT, fineness, audit.output_error, audit.output_sensitivity),
        ("gradient", GRADIENT, fineness**0.5, audit.gradient_error, audit.gradient_sensitivity),
    ):
        if error is None or error <= min(limits.harmless * floor, limits.large):
            continue
        # A sensitivity that could not be measured is unbounded: rounding alone made fp32 non-finite.
        unexplained = sensitivity is not None and error > SENSITIVITY_MARGIN * sensitivity
        explained = "an unmeasurable amount" if sensitivity is None else percent(sensitivity)
        size = f"The {what} is off by {percent(error)}"
        start = f"; the error starts at the layer {layer}" if layer else ""
        if unexplained:
            reason = f"{size}, where rounding the weights and inputs explains {explained}{start}."
            found.append(Verdict("broken" if error > limits.gross else "drift", reason, layer))
        elif error > limits.large and layer:
            found.append(Verdict("drift", f"{size}{start}, which cannot bear rounding.", layer))
        elif error > limits.large:
            reason = (
                f"{size}, but merely rounding fp32's weights and inputs moves it by {explained}. "
                "The model is too sensitive for a few steps to tell; compare whole trainings."
            )
            found.append(Verdict("inconclusive", reason))
    if lost := audit.lost_gradients:
        reason = f"{counted(len(lost), 'parameter')} lost all gradient, such as {lost[0]}."
        matters = (audit.gradient_error or 0) > GRADIENT.harmless
        found.insert(0, Verdict("broken" if matters else "drift", reason, layer or _layer_of(lost[0])))
    severity: list[str | None] = ["broken", "drift", "inconclusive"]
    return min(found, key=lambda verdict: severity.index(verdict.numerics), default=None)


def _drifting_layer(audit: AuditRecord, harmless: float) -> str | None:
    """The first layer that makes a large error at once, or else the first that is past its sensitivity."""
    layers = [(layer, layer.error) for layer in audit.layers if layer.error is not None]
    worst_before = harmless / JUMP
    for layer, error in layers:
        if error > max(OUTPUT.large, JUMP * worst_before):
            return layer.name
        worst_before = max(worst_before, error)
    for layer, error in layers:
        if error > max(harmless, SENSITIVITY_MARGIN * (layer.sensitivity or 0)):
            return layer.name
    return audit.non_finite_layer


def _layer_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


def headroom(audit: AuditRecord, number_format: Format) -> Headroom:
    """Only a layer whose output is held in the format can overflow it."""
    held = [each for each in audit.layers if each.dtype == number_format.dtype and each.peak]
    tightest = max(held, key=lambda layer: layer.peak, default=None)
    return Headroom(number_format.largest / tightest.peak, tightest.name) if tightest else Headroom()
