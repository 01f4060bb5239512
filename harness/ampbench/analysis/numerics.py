"""Are the numbers still right? Judges what the audit measured.

A fixed threshold would condemn healthy models: a freshly initialised ResNet-50 has a bf16 gradient
cosine near 0.15, and trains well. So an error counts against a cell only where it is well beyond the
model's sensitivity: how far fp32 itself moves when its weights and inputs are rounded to the format.
"""

from dataclasses import replace
from typing import NamedTuple

from ampbench.analysis import lossy
from ampbench.analysis.findings import DISCRETE_CHOICE, findings_of, own_loop, predictions, training
from ampbench.analysis.result import Headroom, ModelFinding, Verdict
from ampbench.figures import percent
from ampbench.messages.audits import Errors
from ampbench.messages.faults import FORWARD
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
SEVERITY: list[str | None] = ["broken", "drift", "inconclusive", "ok"]
SENSITIVITY_MARGIN = 5.0
JUMP = 10.0  # a layer whose error is this many times any before it made that error itself


class Judgement(NamedTuple):
    verdict: Verdict
    findings: list[ModelFinding]

    @property
    def faults(self) -> list[ModelFinding]:
        return [each for each in self.findings if each.id != DISCRETE_CHOICE]


def judge_measurements(
    audit: AuditRecord, baseline: AuditRecord | None, is_baseline: bool, number_format: Format
) -> Judgement:
    """Where a finding has traced a fault to its cause, the verdict gives that cause."""
    verdict = _verdict(audit, baseline, is_baseline, number_format)
    if is_baseline or not baseline or not baseline.ok:
        return Judgement(verdict, [])
    judged = Judgement(verdict, findings_of(audit, number_format, verdict))
    if not judged.faults or not audit.ok:
        return judged
    reason = " ".join(dict.fromkeys(each.message for each in judged.faults))
    numerics = (
        "broken" if audit.own_loop and own_loop.spoils_training(audit, judged.faults) else verdict.numerics
    )
    if numerics == "ok":
        return judged
    cause = Verdict(numerics, reason, judged.faults[0].where.layer or verdict.first_bad_layer)
    return judged._replace(verdict=cause)


def _verdict(
    audit: AuditRecord, baseline: AuditRecord | None, is_baseline: bool, number_format: Format
) -> Verdict:
    if not audit.ok:
        return Verdict("inconclusive", f"The numbers could not be checked. {audit.reason}")
    steps = counted(audit.steps + audit.batches, "step")
    if not is_baseline and baseline and baseline.ok and _non_finite(baseline, FORMATS["fp32"]):
        return Verdict(
            "inconclusive", "The baseline itself gives NaN or infinity, so there is nothing to compare with."
        )
    if verdict := _non_finite(audit, number_format):
        return verdict
    found = (
        [] if is_baseline else [_of_training(audit, number_format), _of_accuracy(audit, number_format, steps)]
    )
    if audit.weights_moved is False:
        reason = (
            f"No weight moved in {counted(audit.steps, 'step')}, so they show nothing of training. Check "
            "that Task.optimizer holds the model's parameters and has a learning rate above 0."
        )
        found.append(Verdict("inconclusive", reason))
    return _worst([*filter(None, found), Verdict("ok", f"No problem in {steps}.")])


def _worst(verdicts: list[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: SEVERITY.index(verdict.numerics))


def _of_training(audit: AuditRecord, number_format: Format) -> Verdict | None:
    if stuck := training.no_master_weights(audit, number_format):
        return Verdict("broken", stuck.message)
    collapsed = training.scale_collapsed(audit)
    return Verdict("drift", collapsed.message) if collapsed else None


def _of_accuracy(audit: AuditRecord, number_format: Format, steps: str) -> Verdict | None:
    if not audit.compared:
        return Verdict(
            "inconclusive", f"It stayed finite for {steps}, but the baseline gave nothing to compare with."
        )
    errors = audit.with_choices_held or audit
    if errors.outputs_differ_in_size:
        found: Verdict | None = Verdict(
            "inconclusive", "Its outputs differ in size from the baseline's, so they cannot be compared."
        )
    elif errors.output_error is None and audit.agreement is None:
        found = Verdict(
            "inconclusive", "The model gives no floating-point output, or only zeros, to compare."
        )
    elif lossy.is_lossy(audit, number_format):
        found = lossy.of_outputs(audit)
    else:
        found = _inaccurate(errors, audit, number_format)
        if found and found.numerics == "inconclusive" and audit.layer_by_layer:
            found = _layer_by_layer(audit.layer_by_layer, audit, number_format, steps) or found
    if changed := predictions.predictions_change(audit, number_format):
        harmed = Verdict("broken" if predictions.is_gross(audit) else "drift", changed.message)
        return _worst([found, harmed] if found else [harmed])
    return found


def _layer_by_layer(errors: Errors, audit: AuditRecord, number_format: Format, steps: str) -> Verdict | None:
    """For a model that amplifies any rounding. It is sound if no layer adds more error than rounding does."""
    layers = [(layer.error, layer) for layer in errors.layers if layer.error is not None]
    harmless = OUTPUT.harmless * _fineness(number_format)
    past = [
        each for each in layers if each[0] > max(harmless, SENSITIVITY_MARGIN * (each[1].sensitivity or 0))
    ]
    if not layers:
        return None
    error, worst = max(past or layers, key=lambda each: each[0])
    of_the_worst = replace(errors, output_error=error, output_sensitivity=worst.sensitivity, layers=[worst])
    if found := _inaccurate(of_the_worst, audit, number_format):
        return None if found.numerics == "inconclusive" else found
    return Verdict(
        "ok",
        f"No problem in {steps}. The model amplifies any rounding, as untrained ones do, so each layer was "
        f"given fp32's input, and none is off by more than {percent(error)}.",
    )


def _fineness(number_format: Format) -> float:
    """The format's rounding, over bf16's."""
    return 2.0 ** (FORMATS["bf16"].bits - min(number_format.bits, FORMATS["fp16"].bits))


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


def _inaccurate(errors: Errors, audit: AuditRecord, number_format: Format) -> Verdict | None:
    """The worst thing that the errors show, if they show anything."""
    fineness = _fineness(number_format)  # errors from flipped ReLUs grow with its square root
    layer = _drifting_layer(errors, min(OUTPUT.harmless * fineness, OUTPUT.large)) or audit.non_finite_layer
    found = []
    for what, limits, floor, error, sensitivity in (
        ("output", OUTPUT, fineness, errors.output_error, errors.output_sensitivity),
        ("gradient", GRADIENT, fineness**0.5, errors.gradient_error, errors.gradient_sensitivity),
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
    if lost := errors.lost_gradients:
        reason = f"{counted(len(lost), 'parameter')} lost all gradient, such as {lost[0]}."
        matters = (errors.gradient_error or 0) > GRADIENT.harmless
        found.insert(0, Verdict("broken" if matters else "drift", reason, layer or _layer_of(lost[0])))
    return _worst(found) if found else None


def _drifting_layer(errors: Errors, harmless: float) -> str | None:
    """The first layer that makes a large error at once, or else the first that is past its sensitivity."""
    layers = [(layer, layer.error) for layer in errors.layers if layer.error is not None]
    worst_before = harmless / JUMP
    for layer, error in layers:
        if error > max(OUTPUT.large, JUMP * worst_before):
            return layer.name
        worst_before = max(worst_before, error)
    for layer, error in layers:
        if error > max(harmless, SENSITIVITY_MARGIN * (layer.sensitivity or 0)):
            return layer.name
    return None


def _layer_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


def headroom(audit: AuditRecord, number_format: Format) -> Headroom:
    """Only a layer whose output is held in the format can overflow it.

    An operator inside may have, though.
    """
    faults = (audit.forward_fault, *audit.silent_faults)
    if overflow := next(
        (each for each in faults if each and (each.kind, each.phase) == ("overflow", FORWARD)), None
    ):
        room = number_format.largest / overflow.value if overflow.value else 1
        return Headroom(room, overflow.place.layer) if room < 1 else Headroom()
    if audit.forward_fault or audit.backward_fault:
        return Headroom()
    held = [each for each in audit.layers if each.dtype == number_format.dtype and each.peak]
    tightest = max(held, key=lambda layer: layer.peak, default=None)
    return Headroom(number_format.largest / tightest.peak, tightest.name) if tightest else Headroom()
