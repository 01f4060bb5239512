"""Judges how far a model's outputs and gradients are from the baseline's.

A fixed threshold would condemn healthy models: a freshly initialised ResNet-50 has a bf16 gradient
cosine near 0.15, and trains well. So an error counts against a cell only where it is well beyond the
model's sensitivity: how far fp32 itself moves when its weights and inputs are rounded to the format.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ampbench.analysis.findings.finding import BROKEN, DRIFT, INCONCLUSIVE, OK, ModelFinding, found, worst
from ampbench.messages.audits import Errors, LayerRange
from ampbench.messages.faults import Place
from ampbench.protocols.precision import FORMATS, Format
from ampbench.store.record_types import AuditRecord


class Limits(NamedTuple):
    """Each is a relative error."""

    harmless: float  # in bf16; scaled down for a finer format
    large: float  # past this nothing is called ok, however sensitive the model
    gross: float  # past this, and past its sensitivity, a cell is broken


OUTPUT = Limits(harmless=2**-5, large=0.1, gross=0.25)
# ReLUs that flip, and a softmax over large logits, make healthy gradients far noisier than outputs.
GRADIENT = Limits(harmless=0.2, large=0.5, gross=0.9)
SENSITIVITY_MARGIN = 5.0
JUMP = 10.0  # a layer whose error is this many times any before it made that error itself


class Norm(NamedTuple):
    """What is normal for a format."""

    output: Limits
    gradient: Limits
    margin: float = SENSITIVITY_MARGIN  # for the whole model; single layers scatter more
    jump: float = JUMP


# By their bits. Healthy models' errors stay close to their sensitivity here, and 5 times it is over 100%.
SCALED_NORMS = {
    4: Norm(Limits(0.1, 0.25, 0.5), Limits(0.3, 0.6, 0.9), margin=3.0, jump=5.0),
    2: Norm(Limits(0.35, 0.5, 0.8), Limits(0.6, 0.8, 1.5), margin=2.0, jump=5.0),
}
# For int8 and pruning. The first is a cosine of 0.99, which quantisation tools commonly ask for.
HARMLESS_LOSS, GROSS_LOSS = 0.14, 0.5
ENOUGH_PREDICTIONS = 32  # for unharmed predictions to excuse an error between those two


def is_lossy(audit: AuditRecord, number_format: Format) -> bool:
    """int8 and pruning change a model by design, so only their cost can count against them."""
    return audit.arithmetic.pruned or number_format.dtype == "int8"


def symptoms(audit: AuditRecord, number_format: Format) -> list[ModelFinding]:
    errors = audit.held.with_choices_held or audit.errors
    if audit.errors.batches_differ:
        return [found("not-compared/other-batches", INCONCLUSIVE, steps=audit.step_count)]
    if not audit.errors.compared:
        return [found("not-compared/no-baseline", INCONCLUSIVE, steps=audit.step_count)]
    if errors.outputs_differ_in_size:
        return [found("not-compared/other-sizes", INCONCLUSIVE)]
    if errors.output_error is None and audit.predictions.agreement is None:
        return [found("not-compared/no-output", INCONCLUSIVE)]
    if is_lossy(audit, number_format):
        return list(_of_a_lossy_change(audit))
    norm = norm_of(number_format)
    shown = list(_inaccuracies(errors, norm, audit.finiteness.non_finite_layer))
    if shown and worst(shown).severity == INCONCLUSIVE and audit.held.layer_by_layer:
        return _layer_by_layer(audit.held.layer_by_layer, norm, audit.finiteness.non_finite_layer) or shown
    return shown


def norm_of(number_format: Format) -> Norm:
    if number_format.is_scaled:
        return SCALED_NORMS[4 if number_format.bits > 2 else 2]
    fineness = 2.0 ** (FORMATS["bf16"].bits - min(number_format.bits, FORMATS["fp16"].bits))  # over bf16's
    # Errors from flipped ReLUs grow with the square root of the rounding.
    output, gradient = OUTPUT.harmless * fineness, GRADIENT.harmless * fineness**0.5
    return Norm(
        OUTPUT._replace(harmless=min(output, OUTPUT.large)),
        GRADIENT._replace(harmless=min(gradient, GRADIENT.large)),
    )


def layer_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


def _of_a_lossy_change(audit: AuditRecord) -> Iterator[ModelFinding]:
    error, judged = audit.errors.output_error or 0, audit.predictions
    count = max(judged.predictions, judged.metric_samples if judged.task_metric is not None else 0)
    if error > GROSS_LOSS or (error > HARMLESS_LOSS and count < ENOUGH_PREDICTIONS):
        yield found("inaccurate/lossy", BROKEN if error > GROSS_LOSS else DRIFT, error=error)
    elif audit.arithmetic.calibrated_on_judged:
        yield found("judged-on-calibration", INCONCLUSIVE)


def _layer_by_layer(errors: Errors, norm: Norm, non_finite_layer: str | None) -> list[ModelFinding]:
    """A model that amplifies any rounding is sound if no layer adds more error than rounding does."""
    if not (layers := [layer for layer in errors.layers if layer.error is not None]):
        return []
    past = [layer for layer in layers if _is_past_its_sensitivity(layer, norm)]
    layer = max(past or layers, key=lambda layer: layer.error or 0)
    of_that_layer = replace(
        errors, output_error=layer.error, output_sensitivity=layer.sensitivity, layers=[layer]
    )
    if shown := list(_inaccuracies(of_that_layer, norm, non_finite_layer)):
        return [] if worst(shown).severity == INCONCLUSIVE else shown
    return [found("sound-layer-by-layer", OK, error=layer.error)]


def _inaccuracies(errors: Errors, norm: Norm, non_finite_layer: str | None) -> Iterator[ModelFinding]:
    layer = _drifting_layer(errors, norm) or non_finite_layer
    if lost := errors.lost_gradients:
        severity = (
            BROKEN if (errors.gradient_error or 0) > max(GRADIENT.harmless, norm.gradient.harmless) else DRIFT
        )
        yield found("lost-gradients", severity, Place(layer or layer_of(lost[0])), parameters=lost)
    for what, limits, error, sensitivity in (
        ("output", norm.output, errors.output_error, errors.output_sensitivity),
        ("gradient", norm.gradient, errors.gradient_error, errors.gradient_sensitivity),
    ):
        if error is None or error <= limits.harmless:
            continue
        facts = {"what": what, "error": error, "sensitivity": sensitivity}
        # A sensitivity that could not be measured is unbounded: rounding alone made fp32 non-finite.
        if sensitivity is not None and error > norm.margin * sensitivity:
            yield ModelFinding("inaccurate", BROKEN if error > limits.gross else DRIFT, Place(layer), facts)
        elif error > limits.large and layer:
            yield ModelFinding("inaccurate/fragile-layer", DRIFT, Place(layer), facts)
        elif error > limits.large:
            yield ModelFinding("inaccurate/sensitive-model", INCONCLUSIVE, facts=facts)


def _drifting_layer(errors: Errors, norm: Norm) -> str | None:
    """Gives the first layer that makes a large error at once, or else the first past its sensitivity."""
    worst_before = norm.output.harmless / norm.jump
    for layer in errors.layers:
        if (layer.error or 0) > max(norm.output.large, norm.jump * worst_before):
            return layer.name
        worst_before = max(worst_before, layer.error or 0)
    return next((layer.name for layer in errors.layers if _is_past_its_sensitivity(layer, norm)), None)


def _is_past_its_sensitivity(layer: LayerRange, norm: Norm) -> bool:
    return (layer.error or 0) > max(norm.output.harmless, SENSITIVITY_MARGIN * (layer.sensitivity or 0))
