"""The baseline's worker writes a reference; every other cell's worker measures itself against it."""

import math
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from ampbench.protocols.precision import FORMATS
from ampbench.protocols.subject import Array, Batch, Subject
from ampbench.worker.audit import distance
from ampbench.worker.audit.distance import Distance, newly_non_finite, rounded
from ampbench.worker.audit.observation import MASKED, Observation, Recorder
from ampbench.worker.feed import map_arrays
from ampbench.worker.timing import MAX_SKIPPED_WARMUP_STEPS, SETTLED_STEPS, skipped_steps

BATCHES = 2
STEPS, STEP_SECONDS = 8, 3.0  # real steps: this many, unless they take longer than that
LOWEST_LOSS_SCALE = 2.0**-14
Measures = dict[str, Any]


@dataclass
class Reference:
    """Passed between workers of one environment, in a private temporary folder."""

    weights: dict[str, Array]
    batches: list[Batch]
    seen: list[Observation] = field(default_factory=list)
    # By format: how far fp32 moves when only its weights and inputs are rounded to that format.
    sensitivity: dict[str, Distance] = field(default_factory=dict)


def audit_baseline(subject: Subject, formats: list[str], path: Path) -> Measures:
    batches = [converted(subject.to_host, subject.next_batch()) for _ in range(BATCHES)]
    reference = Reference(subject.weights(), batches)
    reference.seen = [observe(subject, reference.weights, batch) for batch in batches]
    trainable = set(subject.trainable())
    by_bits: dict[int, Distance] = {}
    for name in formats:
        bits = FORMATS[name].bits
        if bits not in by_bits:
            by_bits[bits] = _sensitivity(subject, reference, trainable, bits)
        reference.sensitivity[name] = by_bits[bits]
    with path.open("wb") as file:
        pickle.dump(reference, file, protocol=pickle.HIGHEST_PROTOCOL)
    subject.load(reference.weights)
    return (
        _take_steps(subject)
        | finiteness(reference.seen, [None] * BATCHES)
        | {"loss": _mean_loss(reference.seen)}
    )


def audit_cell(subject: Subject, number_format: str, path: Path | None) -> Measures:
    """With no reference, as when the baseline does not fit, only finiteness can be measured."""
    if path is None:
        reference = Reference(subject.weights(), [converted(subject.to_host, subject.next_batch())])
    else:
        with path.open("rb") as file:
            reference = pickle.load(file)
    subject.load(reference.weights)
    measures = _take_steps(subject)
    loss_scale = measures["loss_scales"][-1] if measures["loss_scales"] else None
    seen = []
    for batch in reference.batches:
        observation, loss_scale = observe_scaled(subject, reference.weights, batch, loss_scale)
        seen.append(observation)
    measures |= finiteness(seen, [*reference.seen] or [None]) | {"loss": _mean_loss(seen)}
    return measures | (_against(reference, seen, reference.sensitivity[number_format]) if path else {})


def converted(function: Any, batch: Batch) -> Batch:
    args, kwargs, targets = map_arrays(function, (batch.args, batch.kwargs, batch.targets))
    return batch._replace(args=args, kwargs=kwargs, targets=targets)


def observe(
    subject: Subject, weights: dict[str, Array], batch: Batch, loss_scale: float = 1.0
) -> Observation:
    subject.load(weights)  # again each time, since a forward pass moves running statistics
    recorder = Recorder(subject.to_host, loss_scale)
    subject.evaluate(converted(subject.place, batch), recorder, loss_scale)
    return recorder.seen


def observe_scaled(
    subject: Subject, weights: dict[str, Array], batch: Batch, loss_scale: float | None
) -> tuple[Observation, float | None]:
    """Lowers the loss scale until the gradients fit, as the scaler would."""
    while True:
        seen = observe(subject, weights, batch, loss_scale or 1.0)
        hopeless = not math.isfinite(seen.loss or 0) or (loss_scale or 0) <= LOWEST_LOSS_SCALE
        if seen.gradients_are_finite or hopeless or not loss_scale:
            return seen, loss_scale
        loss_scale /= 2


def _sensitivity(subject: Subject, reference: Reference, trainable: set[str], bits: int) -> Distance:
    weights = {
        name: rounded(values, bits) if name in trainable or values.ndim > 1 else values
        for name, values in reference.weights.items()
    }
    moved = Distance()
    for batch, seen in zip(reference.batches, reference.seen, strict=True):
        inputs = converted(lambda array: rounded(array, bits), batch)
        moved.add(observe(subject, weights, inputs._replace(targets=batch.targets)), seen)
    return moved


def _take_steps(subject: Subject) -> Measures:
    """Real steps, for the loss scale's history."""
    stepper = subject.stepper
    history = [stepper.check()]
    skipped = clean = 0
    ends = math.inf
    while True:
        stepper.step()
        history.append(stepper.check())
        ends = min(ends, perf_counter() + STEP_SECONDS)  # counted after the first, which compiles
        was_skipped = skipped_steps(history[-2], history[-1], 1)
        skipped, clean = skipped + was_skipped, 0 if was_skipped else clean + 1
        enough = len(history) > STEPS or perf_counter() > ends
        if (
            not history[-1].finite
            or skipped >= MAX_SKIPPED_WARMUP_STEPS
            or (enough and clean >= SETTLED_STEPS)
        ):
            break
    return {
        "steps": len(history) - 1,
        "skipped_steps": skipped,
        "steps_finite": history[-1].finite,
        "scale_settled": clean >= SETTLED_STEPS,
        "loss_scales": [health.loss_scale for health in history if health.loss_scale is not None],
    }


def finiteness(seen: list[Observation], references: list[Any]) -> Measures:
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
    return {
        "batches": len(seen),
        "outputs_finite": outputs_finite,
        "non_finite_layer": layers[0] if layers else None,
        # Backward runs from the last parameter to the first.
        "non_finite_gradient": gradients[-1] if gradients else None,
    }


def _mean_loss(seen: list[Observation]) -> float | None:
    losses = [each.loss for each in seen if each.loss is not None]
    return sum(losses) / len(losses) if losses else None


def _against(reference: Reference, seen: list[Observation], sensitivity: Distance) -> Measures:
    moved = Distance()
    pairs = list(zip(seen, reference.seen, strict=True))
    for own, theirs in pairs:
        moved.add(own, theirs)
    zeroed, present = map(sum, zip(*(distance.underflow(*pair) for pair in pairs), strict=True))
    return moved.gradient_measures() | {
        "compared": True,
        "reference_loss": _mean_loss(reference.seen),
        "output_error": moved.output_error,
        "output_sensitivity": sensitivity.output_error,
        "gradient_sensitivity": sensitivity.gradients.error,
        "gradient_underflow": zeroed / present if present and moved.gradients.error is not None else None,
        "lost_gradients": sorted(set.intersection(*(distance.lost_gradients(*pair) for pair in pairs))),
        "layers": _layer_table(reference, seen[0], moved, sensitivity),
    }


def _layer_table(
    reference: Reference, own: Observation, moved: Distance, sensitivity: Distance
) -> list[Measures]:
    """Ranges are the baseline's: they are the values that the format must hold."""
    table: dict[str, Measures] = {}
    for seen in reference.seen:
        for key, digest in seen.layers.items():
            name = key[0]
            row = table.setdefault(
                name, {"name": name, "dtype": own.dtypes.get(key), "peak": 0.0, "small": None}
            )
            row["peak"] = max(row["peak"], digest.peak)
            magnitudes = np.abs(
                digest.sample[np.isfinite(digest.sample) & (digest.sample > MASKED) & (digest.sample != 0)]
            )
            if len(magnitudes):
                row["small"] = min(row["small"] or math.inf, float(np.percentile(magnitudes, 1)))
            row |= {"error": moved.layers[name].error, "sensitivity": sensitivity.layers[name].error}
    return [
        {key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in row.items()}
        for row in table.values()
    ]
