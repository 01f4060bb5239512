"""The commands of an audit. The baseline's worker writes a reference, and the others measure against it."""

from dataclasses import replace
from functools import partial
from itertools import chain, count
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
from ampbench.worker.audit.splitting import Split, split
from ampbench.worker.data.nesting import converted
from ampbench.worker.diagnosis.raising import locating_errors
from ampbench.worker.metric import metric_of
from ampbench.worker.model_builder import ModelBuilder
from ampbench.worker.session import Session

BATCHES = 2


class Audit:
    reference: Reference
    loss_scale: float | None = None  # at which the gradients fitted

    def __init__(self, auditable: AuditableTask, task: Task, builder: ModelBuilder) -> None:
        self.auditable, self._task, self._builder = auditable, task, builder
        self.training = builder.setting.mode == "train"
        self._first_batch = auditable.next_batch()
        with untimed(auditable):
            self.census, self._narrow_weights = engagement.census(auditable, self._first_batch)

    def write_reference(self, bits: dict[str, int], path: str, for_serving: bool = False) -> Numerics:
        """`bits` holds the significand's width for each other cell's format."""
        auditable, weights = self.auditable, self.auditable.weights()
        if for_serving:
            judged = split_batches(auditable, self._first_batch, self._builder).judged
        else:
            judged = [self._on_host(auditable.next_batch()) for _ in range(BATCHES)]
        batches = judged[:BATCHES]
        reference = self.reference = Reference(weights, batches, more_batches=judged[BATCHES:])
        reference.seen = [
            numerics.observe(auditable, weights, each, with_predictions=True) for each in batches
        ]
        reference.more_seen = [numerics.observe_outputs(auditable, each) for each in reference.more_batches]
        by_bits = {width: self._sensitivity(width) for width in set(bits.values())}
        reference.sensitivity = {name: by_bits[width] for name, width in bits.items()}
        reference.metric = self._metric()
        steps, reference.moved_shares = take_steps(auditable, weights, self.training)
        reference.write(Path(path))
        finite = numerics.finiteness(reference.seen, [None] * len(batches))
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
            seen += [numerics.observe_outputs(auditable, each) for each in reference.more_batches]
            metric = self._metric()
        errors, agreement, expected = Errors(), Predictions(), [*reference.seen, *reference.more_seen]
        finite = numerics.finiteness(seen, [*expected] or [None])
        if path:
            errors = numerics.errors(seen, expected, reference.sensitivity[number_format])
            pairs = zip(seen, expected, strict=True)
            if finite.outputs_finite:
                agreement = compare_predictions(
                    [(ours.predicted, theirs.predicted) for ours, theirs in pairs]
                )
        samples = sum(batch.samples for batch in (*reference.batches, *reference.more_batches))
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
        judged = *self.reference.batches, *self.reference.more_batches
        batches = (converted(auditable.place, batch) for batch in judged)
        values = [metric_of(self._task, auditable.assess(batch).outputs, batch) or 0.0 for batch in batches]
        return fmean(values)


def split_batches(auditable: AuditableTask, first: Batch, builder: ModelBuilder) -> Split:
    """`first` has been drawn from the task already."""
    on_host = partial(converted, auditable.to_host)
    batches = chain([first], (auditable.next_batch() for _ in count()))
    return split(map(on_host, batches), lambda: map(on_host, builder.reseeded_batches()))


def start_audit(session: Session, train_first: bool) -> Census:
    auditable, task, weights, untrained = session.builder.open(train_first)
    task = getattr(auditable.stepper, "task", task)  # with whatever the model brought
    census = session.hold(Audit(auditable, task, session.builder)).census
    auditable.load(weights)
    if session.setting.format in ("fp32", "tf32"):
        census = engagement.with_float32_errors(census, auditable)
    return replace(
        census,
        parameters=sum(weights[name].size for name in auditable.trainable()),
        options=dict(session.setting.options),
        weight_bytes=sum(each.nbytes for each in weights.values()),
        pruned="sparsity" in session.setting.options,
        untrained=untrained,
    )
