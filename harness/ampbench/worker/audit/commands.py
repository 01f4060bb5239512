"""Records a model. The baseline's worker writes its recording, and the others repeat the work in it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, count
from statistics import fmean
from time import perf_counter
from typing import Any

from ampbench.messages.audits import Arithmetic, Comparison, Errors, RealSteps
from ampbench.messages.faults import Place, Watched
from ampbench.messages.training import Horizon
from ampbench.protocols.auditable import Array, Assessable, AuditableTask, Batch, untimed
from ampbench.protocols.task import Task
from ampbench.worker.audit import arithmetic, evaluation
from ampbench.worker.audit.comparison import compare
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.evaluation import BATCHES
from ampbench.worker.audit.following import Follower
from ampbench.worker.audit.recording import Recording
from ampbench.worker.audit.splitting import ENOUGH_SAMPLES, Split, distinct_inputs, split
from ampbench.worker.audit.training import FP32_BITS, Training
from ampbench.worker.data.nesting import converted
from ampbench.worker.diagnosis.frames import locating_errors
from ampbench.worker.diagnosis.protocols import Eager, Intervenes
from ampbench.worker.metric import metric_of
from ampbench.worker.model_builder import ModelBuilder
from ampbench.worker.session import Session

GROSS_ERROR = 0.25  # with which a model is not worth watching any longer
Recorded = tuple[RealSteps, Comparison, Watched, dict[str, Any]]


class Audit:
    recording: Recording
    loss_scale: float | None = None  # at which the gradients fitted

    def __init__(
        self, auditable: AuditableTask, task: Task, builder: ModelBuilder, surroundings: Any
    ) -> None:
        self.auditable, self._task, self._builder = auditable, task, builder
        self._probe = auditable.probe(surroundings) if isinstance(auditable, Eager) else None
        self._started = perf_counter()
        self._is_training = builder.setting.mode == "train"
        self._first_batch = auditable.next_batch()
        with untimed(auditable):
            self.arithmetic, self._narrow_weights = arithmetic.traced(auditable, self._first_batch)

    def record_baseline(
        self, widths: list[int], path: str, for_serving: bool, horizon: Horizon, nudge: int | None
    ) -> Recorded:
        """`widths` are the bits of the other cells' formats. `nudge` rounds its steps' weights."""
        auditable, weights = self.auditable, self.auditable.weights()
        if for_serving:
            batches = split_batches(auditable, self._first_batch, self._builder).judged
        else:
            batches = [converted(auditable.to_host, auditable.next_batch()) for _ in range(BATCHES)]
        recording = self.recording = Recording(weights=weights, batches=batches)
        recording.inputs = distinct_inputs(batches, self._builder.pictures)
        self._evaluate()
        for bits in widths:
            rounded = evaluation.rounded_weights(auditable, weights, bits)
            inputs = (evaluation.rounded_inputs(batch, bits) for batch in batches[:BATCHES])
            moved = (evaluation.observe(auditable, rounded, batch) for batch in inputs)
            recording.sensitivity[bits] = Distance(zip(moved, recording.seen.values(), strict=False))
        start = evaluation.rounded_weights(auditable, weights, nudge) if nudge else weights
        training = self._first_steps(start, horizon)
        recording.write(path)
        training.keep_watching(self._macs)
        return _recorded(training, compare(recording))

    def record_against(self, baseline_path: str | None, bits: int, horizon: Horizon) -> Recorded:
        """There may be no baseline, as when it does not fit in memory."""
        auditable, first = self.auditable, converted(self.auditable.to_host, self._first_batch)
        baseline = Recording.read(baseline_path, first) if baseline_path else None
        weights, batches = (
            (baseline.weights, baseline.batches) if baseline else (auditable.weights(), [first])
        )
        sizes = {name: weights[name].size for name in self._narrow_weights if name in weights}
        own = self.recording = Recording(weights=weights, batches=batches, narrow_sizes=sizes)
        with locating_errors(auditable, weights):
            training = self._first_steps(weights, horizon, bits if sizes else FP32_BITS)
            self.loss_scale = training.health.loss_scale
            # Before the later steps, which may change what no loading of weights puts back.
            reached = auditable.weights()
            with untimed(auditable):
                self._evaluate()
            auditable.load(reached)
            comparison = finite, errors, _, _ = compare(own, baseline, bits)
            is_wrong_already = not finite.outputs_finite or (self.loss_scale or 1) < 1 or _is_gross(errors)
            if horizon.steps or horizon.watched or not is_wrong_already:
                training.keep_watching(self._macs)
        return _recorded(training, comparison)

    def _first_steps(self, weights: dict[str, Array], horizon: Horizon, bits: int = FP32_BITS) -> Training:
        follow = partial(Follower, probe=self._probe, horizon=horizon, started=self._started)
        training = Training(self.auditable, weights, follow)
        training.take_first_steps(self._is_training, bits)
        self.recording.moved_shares = training.moved_shares
        return training

    @property
    def _macs(self) -> int:
        return sum(operator.macs for operator in self.arithmetic.operators)

    def tensor_core_share(self) -> float | None:
        return arithmetic.tensor_core_share(self.auditable.kernel_seconds())

    def _evaluate(self) -> None:
        """Fills the recording in, from its weights and batches."""
        auditable, recording = self.auditable, self.recording
        for number, batch in enumerate(recording.batches):
            if number < BATCHES:
                recording.seen[number], self.loss_scale = evaluation.observe_scaled(
                    auditable, recording.weights, batch, self.loss_scale, with_predictions=True
                )
            else:
                recording.seen[number] = evaluation.observe_outputs(auditable, batch)
        if self._task.metric and isinstance(auditable, Assessable):
            auditable.load(recording.weights)
            placed = (converted(auditable.place, batch) for batch in recording.batches)
            recording.metric = fmean(
                metric_of(self._task, auditable.assess(batch).outputs, batch) or 0.0 for batch in placed
            )


def _recorded(training: Training, comparison: Comparison) -> Recorded:
    steps, course = training.finish()
    return steps, comparison, training.follower.watched, {"course": course}


def _is_gross(errors: Errors) -> bool:
    return (errors.output_error or 0) > max(GROSS_ERROR, 10 * (errors.output_sensitivity or 0))


def split_batches(
    auditable: AuditableTask, first: Batch, builder: ModelBuilder, samples: int = ENOUGH_SAMPLES
) -> Split:
    """`first` has been drawn from the task already."""
    on_host = partial(converted, auditable.to_host)
    batches = chain([first], (auditable.next_batch() for _ in count()))
    return split(
        map(on_host, batches), lambda: map(on_host, builder.reseeded_batches()), samples, builder.pictures
    )


def start_audit(session: Session, train_first: bool, exact: bool) -> Arithmetic:
    """With `exact`, the builder casts nothing to 16 bits, so that its tables keep their values."""
    adapter, builder, surroundings = session.adapter, session.builder, None
    cast_lines: list[Place] = []
    if isinstance(adapter, Intervenes):
        surroundings = adapter.before_auditing()
        if exact:
            builder = replace(builder, builder=partial(_built_in_fp32, builder.builder, adapter, cast_lines))
    auditable, task, weights, untrained = builder.open(train_first)
    task = getattr(auditable.stepper, "task", task)  # with whatever the model brought
    counted = session.hold(Audit(auditable, task, builder, surroundings)).arithmetic
    auditable.load(weights)
    if session.setting.format in ("fp32", "tf32"):
        counted = arithmetic.with_float32_errors(counted, auditable)
    return replace(
        counted,
        parameters=sum(weights[name].size for name in auditable.trainable()),
        options=dict(session.setting.options),
        weight_bytes=sum(values.nbytes for values in weights.values()),
        pruned="sparsity" in session.setting.options,
        untrained=untrained,
        cast_lines=list(dict.fromkeys(cast_lines)),
        narrow_buffers=auditable.narrow_buffers() if isinstance(auditable, Eager) else [],
    )


def _built_in_fp32(
    build: Callable[[int], object], adapter: Intervenes, lines: list[Place], batch_size: int
) -> object:
    try:
        with adapter.without_narrow_casts(lines):
            return build(batch_size)
    except Exception:  # it may insist on its type. Any other error comes again
        return build(batch_size)
