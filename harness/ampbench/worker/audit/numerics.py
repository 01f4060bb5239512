"""The baseline's worker writes a reference; every other cell's worker measures itself against it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ampbench.messages.audits import Errors, Finiteness, LayerRange, Numerics
from ampbench.protocols.auditable import Array, AuditableTask, Batch
from ampbench.worker.audit import distance
from ampbench.worker.audit.distance import Distance, newly_non_finite, rounded
from ampbench.worker.audit.observation import MASKED, Digest, Observation, Recorder
from ampbench.worker.audit.real_steps import take_steps
from ampbench.worker.audit.reference import Reference
from ampbench.worker.data.nesting import converted

BATCHES = 2
LOWEST_LOSS_SCALE = 2.0**-14


def audit_baseline(auditable: AuditableTask, formats: dict[str, int], path: Path, training: bool) -> Numerics:
    batches = [converted(auditable.to_host, auditable.next_batch()) for _ in range(BATCHES)]
    reference = Reference(auditable.weights(), batches)
    reference.seen = [observe(auditable, reference.weights, batch) for batch in batches]
    trainable = set(auditable.trainable())
    by_bits: dict[int, Distance] = {}
    for name, bits in formats.items():
        if bits not in by_bits:
            by_bits[bits] = _sensitivity(auditable, reference, trainable, bits)
        reference.sensitivity[name] = by_bits[bits]
    reference.write(path)
    steps = take_steps(auditable, reference.weights, training)
    return Numerics(**vars(steps), **vars(finiteness(reference.seen, [None] * BATCHES)))


def audit_cell(auditable: AuditableTask, number_format: str, path: Path | None, training: bool) -> Numerics:
    """With no reference, as when the baseline does not fit, only finiteness can be measured."""
    own_batch = converted(auditable.to_host, auditable.next_batch())
    reference = Reference.read(path, own_batch) if path else Reference(auditable.weights(), [own_batch])
    steps = take_steps(auditable, reference.weights, training)
    loss_scale = steps.loss_scales[-1] if steps.loss_scales else None
    seen = []
    for batch in reference.batches:
        observation, loss_scale = observe_scaled(auditable, reference.weights, batch, loss_scale)
        seen.append(observation)
    errors = _against(reference, seen, reference.sensitivity[number_format]) if path else Errors()
    return Numerics(**vars(steps), **vars(finiteness(seen, [*reference.seen] or [None])), **vars(errors))


def observe(
    auditable: AuditableTask, weights: dict[str, Array], batch: Batch, loss_scale: float = 1.0
) -> Observation:
    auditable.load(weights)  # again each time, since a forward pass moves running statistics
    recorder = Recorder(auditable.to_host, loss_scale)
    auditable.evaluate(converted(auditable.place, batch), recorder, loss_scale)
    return recorder.seen


def observe_scaled(
    auditable: AuditableTask, weights: dict[str, Array], batch: Batch, loss_scale: float | None
) -> tuple[Observation, float | None]:
    """Lowers the loss scale until the gradients fit, as the scaler would."""
    while True:
        seen = observe(auditable, weights, batch, loss_scale or 1.0)
        hopeless = not math.isfinite(seen.loss or 0) or (loss_scale or 0) <= LOWEST_LOSS_SCALE
        if seen.gradients_are_finite or hopeless or not loss_scale:
            return seen, loss_scale
        loss_scale /= 2


def _sensitivity(auditable: AuditableTask, reference: Reference, trainable: set[str], bits: int) -> Distance:
    weights = {
        name: rounded(values, bits) if name in trainable or values.ndim > 1 else values
        for name, values in reference.weights.items()
    }
    moved = Distance()
    for batch, seen in zip(reference.batches, reference.seen, strict=True):
        inputs = converted(lambda array: rounded(array, bits), batch)
        moved.add(observe(auditable, weights, inputs._replace(targets=batch.targets)), seen)
    return moved


def finiteness(seen: list[Observation], references: list[Any]) -> Finiteness:
    layers: list[str] = []
    gradients: list[str] = []
    outputs_finite = True
    for own, reference in zip(seen, references, strict=True):
        for key, digest in own.layers.items():
            if newly_non_finite(digest, reference and reference.layers.get(key)):
                layers.append(key[0])
                break
        for index, digest in enumerate(own.outputs):
            outputs_finite &= not newly_non_finite(digest, reference and reference.outputs[index])
        outputs_finite &= math.isfinite(own.loss or 0)
        gradients += [name for name, each in own.gradients.items() if each and (each.invalid or each.masked)]
    return Finiteness(
        batches=len(seen),
        outputs_finite=outputs_finite,
        non_finite_layer=layers[0] if layers else None,
        non_finite_gradient=gradients[-1] if gradients else None,  # backward ends at the first parameter
        loss=_mean_loss(seen),
    )


def _mean_loss(seen: list[Observation]) -> float | None:
    losses = [each.loss for each in seen if each.loss is not None]
    return sum(losses) / len(losses) if losses else None


def _against(reference: Reference, seen: list[Observation], sensitivity: Distance) -> Errors:
    moved = Distance()
    pairs = list(zip(seen, reference.seen, strict=True))
    for own, theirs in pairs:
        moved.add(own, theirs)
    zeroed, present = map(sum, zip(*(distance.underflow(*pair) for pair in pairs), strict=True))
    return Errors(
        compared=True,
        reference_loss=_mean_loss(reference.seen),
        output_error=moved.output_error,
        output_sensitivity=sensitivity.output_error,
        gradient_error=moved.gradients.error,
        gradient_sensitivity=sensitivity.gradients.error,
        gradient_cosine=moved.gradients.cosine,
        gradient_norm_ratio=moved.gradients.norm_ratio,
        gradient_underflow=zeroed / present if present and moved.gradients.error is not None else None,
        lost_gradients=sorted(set.intersection(*(distance.lost_gradients(*pair) for pair in pairs))),
        layers=list(_layer_ranges(reference, seen[0], moved, sensitivity)),
    )


def _layer_ranges(
    reference: Reference, own: Observation, moved: Distance, usual: Distance
) -> Iterator[LayerRange]:
    digests: dict[str, list[Digest]] = {}
    dtypes: dict[str, str | None] = {}
    for seen in reference.seen:
        for key, digest in seen.layers.items():
            digests.setdefault(key[0], []).append(digest)
            dtypes.setdefault(key[0], own.dtypes.get(key))
    for name, outputs in digests.items():
        samples = (digest.sample for digest in outputs)
        magnitudes = (np.abs(each[np.isfinite(each) & (each > MASKED) & (each != 0)]) for each in samples)
        small = min((float(np.percentile(each, 1)) for each in magnitudes if len(each)), default=None)
        peak = _short(max(digest.peak for digest in outputs)) or 0.0
        errors = _short(moved.layers[name].error), _short(usual.layers[name].error)
        yield LayerRange(name, dtypes[name], peak, _short(small), *errors)


def _short(value: float | None) -> float | None:
    """A large model has thousands of these, and all are stored."""
    return value and float(f"{value:.5g}")
