"""Evaluates a model on given weights and batches, and measures how far that is from a reference."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ampbench.messages.audits import Errors, Finiteness, LayerRange
from ampbench.protocols.auditable import Array, AuditableTask, Batch
from ampbench.worker.audit import distance
from ampbench.worker.audit.distance import Distance, newly_non_finite, rounded
from ampbench.worker.audit.observation import MASKED, Digest, Observation, Recorder
from ampbench.worker.data.nesting import converted

LOWEST_LOSS_SCALE = 2.0**-14
Within = Callable[[], AbstractContextManager[object]]  # what is in force during each evaluation


def observe(
    auditable: AuditableTask,
    weights: dict[str, Array],
    batch: Batch,
    loss_scale: float = 1.0,
    within: Within = nullcontext,
    with_predictions: bool = False,
) -> Observation:
    auditable.load(weights)  # again each time, since a forward pass moves running statistics
    recorder, placed = (
        Recorder(auditable.to_host, loss_scale, with_predictions),
        converted(auditable.place, batch),
    )
    with within():
        auditable.evaluate(placed, recorder, loss_scale)
    return recorder.seen


def observe_outputs(auditable: AuditableTask, batch: Batch) -> Observation:
    """In inference, with the weights that are loaded."""
    recorder = Recorder(auditable.to_host, 1.0, with_predictions=True, with_layers=False)
    auditable.evaluate(converted(auditable.place, batch), recorder, 1.0)
    return recorder.seen


def observe_scaled(
    auditable: AuditableTask, weights: dict[str, Array], batch: Batch, loss_scale: float | None, **how: Any
) -> tuple[Observation, float | None]:
    """Lowers the loss scale until the gradients fit, as the scaler would."""
    while True:
        seen = observe(auditable, weights, batch, loss_scale or 1.0, **how)
        hopeless = not math.isfinite(seen.loss or 0) or (loss_scale or 0) <= LOWEST_LOSS_SCALE
        if seen.gradients_are_finite or hopeless or not loss_scale:
            return seen, loss_scale
        loss_scale /= 2


def rounded_weights(auditable: AuditableTask, weights: dict[str, Array], bits: int) -> dict[str, Array]:
    """Running statistics stay in fp32 under AMP, and so here."""
    trainable = set(auditable.trainable())
    return {
        name: rounded(values, bits) if name in trainable or values.ndim > 1 else values
        for name, values in weights.items()
    }


def rounded_inputs(batch: Batch, bits: int) -> Batch:
    return converted(lambda array: rounded(array, bits), batch)._replace(targets=batch.targets)


def finiteness(seen: list[Observation], references: list[Any]) -> Finiteness:
    layers: list[str] = []
    gradients: list[str] = []
    outputs_finite = True
    for own, reference in zip(seen, references, strict=True):
        for key, digest in own.layers.items():
            if newly_non_finite(digest, reference and reference.layers.get(key)):
                layers.append(key[0])
                break
        theirs = dict(enumerate(reference.outputs if reference else ()))
        for index, digest in enumerate(own.outputs):
            outputs_finite &= not newly_non_finite(digest, theirs.get(index))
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


def errors(seen: list[Observation], references: list[Observation], sensitivity: Distance) -> Errors:
    moved = Distance()
    pairs = list(zip(seen, references, strict=True))
    for own, theirs in pairs:
        moved.add(own, theirs)
    zeroed, present = map(sum, zip(*(distance.underflow(*pair) for pair in pairs), strict=True))
    return Errors(
        compared=True,
        reference_loss=_mean_loss(references),
        output_error=moved.output_error,
        output_sensitivity=sensitivity.output_error,
        gradient_error=moved.gradients.error,
        gradient_sensitivity=sensitivity.gradients.error,
        gradient_cosine=moved.gradients.cosine,
        gradient_norm_ratio=moved.gradients.norm_ratio,
        gradient_underflow=zeroed / present if present and moved.gradients.error is not None else None,
        lost_gradients=sorted(set.intersection(*(distance.lost_gradients(*pair) for pair in pairs))),
        layers=list(_layer_ranges(references, seen[0], moved, sensitivity)),
        outputs_differ_in_size=moved.outputs_differ_in_size,
    )


def _layer_ranges(
    references: list[Observation], own: Observation, moved: Distance, usual: Distance
) -> Iterator[LayerRange]:
    digests: dict[str, list[Digest]] = {}
    dtypes: dict[str, str | None] = {}
    for seen in references:
        for key, digest in seen.layers.items():
            digests.setdefault(key[0], []).append(digest)
            dtypes.setdefault(key[0], own.dtypes.get(key))
    for name, outputs in digests.items():
        samples = (digest.sample for digest in outputs)
        magnitudes = (np.abs(each[np.isfinite(each) & (each > MASKED) & (each != 0)]) for each in samples)
        small = min((float(np.percentile(each, 1)) for each in magnitudes if len(each)), default=None)
        peak = _short(max(digest.peak for digest in outputs)) or 0.0
        sizes = _short(moved.layers[name].error), _short(usual.layers[name].error)
        yield LayerRange(name, dtypes[name], peak, _short(small), *sizes)


def _short(value: float | None) -> float | None:
    """A large model has thousands of these, and all are stored."""
    return value and float(f"{value:.5g}")
