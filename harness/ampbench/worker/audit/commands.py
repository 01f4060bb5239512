"""The commands of an audit. The baseline's worker writes a reference, and the others measure against it."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from ampbench.messages.audits import Census, Errors, Kernels, Numerics, Predictions
from ampbench.protocols.auditable import Assessable, AuditableTask, Batch, untimed
from ampbench.protocols.task import Task
from ampbench.worker.audit import engagement, numerics
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.predictions import compare_predictions
from ampbench.worker.audit.real_steps import FP32_BITS, stuck_weights, take_steps
from ampbench.worker.audit.reference import Reference
from ampbench.worker.data.nesting import converted
from ampbench.worker.diagnosis.raising import locating_errors
from ampbench.worker.metric import metric_of
from ampbench.worker.session import Session

BATCHES = 2


class Audit:
    reference: Reference
    loss_scale: float | None = None  # at which the gradients fitted

    def __init__(self, auditable: AuditableTask, task: Task, training: bool) -> None:
        self.auditable, self._task, self.training = auditable, task, training
        self._first_batch = auditable.next_batch()
        with untimed(auditable):
            self.census, self._narrow_weights = engagement.census(auditable, self._first_batch)

    def write_reference(self, bits: dict[str, int], path: str) -> Numerics:
        """`bits` holds the significand's width for each other cell's format."""
        auditable, weights = self.auditable, self.auditable.weights()
        batches = [self._on_host(auditable.next_batch()) for _ in range(BATCHES)]
        reference = self.reference = Reference(weights, batches)
        reference.seen = [
            numerics.observe(auditable, weights, each, with_predictions=True) for each in batches
        ]
        by_bits = {count: self._sensitivity(count) for count in set(bits.values())}
        reference.sensitivity = {name: by_bits[count] for name, count in bits.items()}
        reference.metric = self._metric()
        steps, reference.moved_shares = take_steps(auditable, weights, self.training)
        reference.write(Path(path))
        finite = numerics.finiteness(reference.seen, [None] * BATCHES)
        return Numerics(**vars(steps), **vars(finite), task_metric=reference.metric)

    def compare(self, number_format: str, bits: int, path: str | None) -> Numerics:
        """With no reference, as when the baseline does not fit, only finiteness can be measured."""
        auditable, own = self.auditable, self._on_host(self._first_batch)
        reference = Reference.read(Path(path), own) if path else Reference(auditable.weights(), [own])
        self.reference, weights, seen = reference, reference.weights, []
        with untimed(auditable), locating_errors(auditable, weights):
            steps, moved = take_steps(
                auditable, weights, self.training, bits if self._narrow_weights else FP32_BITS
            )
            self.loss_scale = steps.loss_scales[-1] if steps.loss_scales else None
            for batch in reference.batches:
                observed, self.loss_scale = numerics.observe_scaled(
                    auditable, weights, batch, self.loss_scale, with_predictions=True
                )
                seen.append(observed)
            metric = self._metric()
        errors, agreement = Errors(), Predictions()
        finite = numerics.finiteness(seen, [*reference.seen] or [None])
        if path:
            errors = numerics.errors(seen, reference.seen, reference.sensitivity[number_format])
            pairs = zip(seen, reference.seen, strict=True)
            if finite.outputs_finite:
                agreement = compare_predictions(
                    [(ours.predicted, theirs.predicted) for ours, theirs in pairs]
                )
        samples = sum(batch.samples for batch in reference.batches)
        parts = (
            steps,
            finite,
            errors,
            replace(
                agreement, task_metric=metric, baseline_task_metric=reference.metric, metric_samples=samples
            ),
            stuck_weights(self._narrow_weights, weights, moved, reference.moved_shares),
        )
        return Numerics(**{name: value for part in parts for name, value in vars(part).items()})

    def kernels(self) -> Kernels:
        return Kernels(tensor_core_share=engagement.tensor_core_share(self.auditable.kernel_seconds()))

    def _on_host(self, batch: Batch) -> Batch:
        return converted(self.auditable.to_host, batch)

    def _sensitivity(self, bits: int) -> Distance:
        weights, moved = numerics.rounded_weights(self.auditable, self.reference.weights, bits), Distance()
        for batch, seen in zip(self.reference.batches, self.reference.seen, strict=True):
            moved.add(numerics.observe(self.auditable, weights, numerics.rounded_inputs(batch, bits)), seen)
        return moved

    def _metric(self) -> float | None:
        auditable = self.auditable
        if not self._task.metric or not isinstance(auditable, Assessable):
            return None
        auditable.load(self.reference.weights)
        batches = [converted(auditable.place, batch) for batch in self.reference.batches]
        values = [metric_of(self._task, auditable.assess(batch).outputs, batch) or 0.0 for batch in batches]
        return fmean(values)


def start_audit(session: Session, train_first: bool) -> Census:
    auditable, task, weights, untrained = session.builder.open(train_first)
    task = getattr(auditable.stepper, "task", task)  # with whatever the model brought
    census = session.hold(Audit(auditable, task, session.setting.mode == "train")).census
    auditable.load(weights)
    if session.setting.format in ("fp32", "tf32"):
        matmul_error, convolution_error = engagement.probe_float32(auditable)
        census = replace(census, matmul_error=matmul_error, convolution_error=convolution_error)
    return replace(
        census,
        parameters=sum(weights[name].size for name in auditable.trainable()),
        options=dict(session.setting.options),
        untrained=untrained,
    )
