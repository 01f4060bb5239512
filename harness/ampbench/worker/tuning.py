"""Measures one choice of fp32 layers for `tune`: its errors, its coverage and its speed."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.tuning import ChoiceErrors, ModelOutline
from ampbench.protocols.auditable import Batch, Trace, Tunable, untimed
from ampbench.protocols.precision import FORMATS, Format
from ampbench.protocols.recipe import LOSS, WHOLE_MODEL
from ampbench.protocols.task import Stepper
from ampbench.worker.audit import evaluation
from ampbench.worker.audit.arithmetic import batch_seen
from ampbench.worker.audit.comparison import finiteness
from ampbench.worker.audit.distance import Distance, Pair, newly_non_finite
from ampbench.worker.audit.observation import Observation
from ampbench.worker.audit.splitting import digest_of
from ampbench.worker.data.nesting import converted
from ampbench.worker.diagnosis.protocols import Eager
from ampbench.worker.experiments.turns import Side, take_turns
from ampbench.worker.session import Session
from ampbench.worker.timing import TimedLoop

MOST_BATCHES = 8


def check_reference(reference: Observation) -> None:
    if any(digest.invalid for digest in reference.outputs) or not reference.gradients_are_finite:
        raise TaskError(
            "The model gives NaN or infinity in fp32 too, so no choice of precisions can mend it."
        )
    if not any(digest.peak for digest in reference.outputs):
        raise TaskError("The model gives no floating-point output, or only zeros, to compare.")


def macs_by_layer(trace: Trace) -> dict[str, int]:
    macs: Counter[str] = Counter()
    for operator in trace.operators:
        macs[operator.layer] += operator.macs
    return macs


def share_in(number_format: Format, trace: Trace) -> float:
    narrow = sum(operator.macs for operator in trace.operators if operator.dtype == number_format.dtype)
    return narrow / max(sum(operator.macs for operator in trace.operators), 1)


def choice_errors(pairs: list[Pair], number_format: Format) -> ChoiceErrors:
    errors: list[float | None] = []
    suspicion: dict[str, float] = {}
    peaks = [(0.0, "")]
    for seen, reference in pairs:
        moved, finite = Distance([(seen, reference)]), finiteness([(seen, reference)])
        sound = finite.outputs_finite and not finite.non_finite_gradient and moved.output_error is not None
        error = max(moved.output_error or 0, moved.gradients.error or 0) if sound else math.inf
        errors.append(error if error < math.inf else None)
        for name, score in _suspects(seen, reference, moved, number_format).items():
            suspicion[name] = max(score, suspicion.get(name, 0))
        peaks += [
            (digest.peak, key[0])
            for key, digest in reference.layers.items()
            if seen.dtypes.get(key) == number_format.dtype
        ]
    peak, layer = max(peaks, key=lambda entry: entry[0])  # the first, since later layers pass it on
    return ChoiceErrors(errors, suspicion, number_format.largest / peak if peak else None, layer or None)


def _suspects(
    seen: Observation, reference: Observation, moved: Distance, number_format: Format
) -> dict[str, float]:
    """The error that each layer adds to the largest before it; 1 for one that overflows."""
    worst, finite = 0.0, True
    scores: dict[str, float] = {}
    for key, digest in seen.layers.items():
        name, theirs = key[0], reference.layers.get(key)
        overflows = theirs and seen.dtypes[key] == number_format.dtype and theirs.peak > number_format.largest
        broke = finite and newly_non_finite(digest, theirs)
        error = (moved.layers[name].error or 0) if finite else 0
        scores[name] = max(scores.get(name, 0), 1.0 if overflows or broke else min(error - worst, 1))
        worst, finite = max(worst, error), finite and not broke
    if finite and not math.isfinite(seen.loss or 0):
        scores[LOSS] = 1.0
    return scores


class Tuning:
    """`spare_batches` is asked only if the task has too few that differ. `baseline` steps in true fp32."""

    def __init__(
        self,
        auditable: Tunable,
        number_format: str,
        spare_batches: Iterator[Batch],
        baseline: Callable[[], Stepper],
    ) -> None:
        self._auditable, self._format, self._baseline = auditable, FORMATS[number_format], baseline
        self._weights = auditable.weights()
        self._loss_scale = auditable.stepper.check().loss_scale
        self._references: dict[int, Observation] = {}
        self._settled = False
        distinct: dict[bytes, Batch] = {}
        for source in (iter(auditable.next_batch, None), spare_batches):
            for batch in itertools.islice(source, MOST_BATCHES if len(distinct) < 2 else 0):
                on_host = converted(auditable.to_host, batch)
                distinct.setdefault(digest_of(on_host), on_host)
        self._batches = list(distinct.values())[:MOST_BATCHES]

    def describe(self, settings: dict[str, str]) -> ModelOutline:
        check_reference(self._reference(0))
        with self._auditable.kept([WHOLE_MODEL]):
            macs = macs_by_layer(self._auditable.trace(self._placed(0)))
        seen = batch_seen(self._auditable, self._batches[0])
        layers = self._auditable.called_layers(self._placed(0))
        return ModelOutline(len(self._batches), layers, macs, seen, settings)

    def evaluate(self, kept: list[str], batches: list[int]) -> ChoiceErrors:
        pairs = []
        for index in batches:
            reference = self._reference(index)
            with self._auditable.kept(kept), untimed(self._auditable):
                try:
                    seen, _ = evaluation.observe_scaled(
                        self._auditable, self._weights, self._batches[index], self._loss_scale
                    )
                except Exception as error:
                    if not (layer := self._layer_that_raises(error, index)):
                        raise
                    return ChoiceErrors([None] * len(batches), {layer: 1.0}, None, None, raised=True)
            pairs.append((seen, reference))
        return choice_errors(pairs, self._format)

    def coverage(self, kept: list[str]) -> float:
        with self._auditable.kept(kept), untimed(self._auditable):
            return share_in(self._format, self._auditable.trace(self._placed(0)))

    def race(self, kept: list[str], other: list[str], seconds: float) -> float:
        """How many times as fast the other choice is. The whole model in fp32 needs no loss scaling."""
        auditable = self._auditable
        auditable.load(self._weights)
        if not self._settled:  # a step that the scaler skips is quicker
            with auditable.kept(kept):
                TimedLoop(auditable.stepper).warm_up(0, seconds)
            self._settled = True
        sides = [
            Side(self._baseline())
            if names == [WHOLE_MODEL]
            else Side(auditable.stepper, partial(auditable.kept, names))
            for names in (kept, other)
        ]
        take_turns(sides, seconds)
        return sides[1].throughput / sides[0].throughput

    def _layer_that_raises(self, error: Exception, index: int) -> str | None:
        """fp32 has run this batch, so an error is the precision's, unless memory ran out."""
        if not isinstance(self._auditable, Eager) or "out of memory" in str(error):
            return None
        raised = self._auditable.locate_error(self._placed(index))
        return raised.place.layer if raised else None

    def _placed(self, index: int) -> Batch:
        return converted(self._auditable.place, self._batches[index])

    def _reference(self, index: int) -> Observation:
        if index not in self._references:
            with self._auditable.kept([WHOLE_MODEL]):
                self._references[index] = evaluation.observe(
                    self._auditable, self._weights, self._batches[index]
                )
        return self._references[index]


def start_tuning(session: Session, train_first: bool) -> ModelOutline:
    exact = type(session.adapter)(replace(session.setting, precision="fp32", format="fp32"))
    auditable, task, weights, _ = session.builder.open(train_first, trainer=exact)
    if not isinstance(auditable, Tunable):
        raise Unsupported("This framework's layers cannot be kept in fp32 one by one.")
    auditable.load(weights)
    spare, baseline = session.builder.reseeded_batches(), cache(lambda: exact.stepper(task))
    tuning = session.hold(Tuning(auditable, session.setting.format, spare, baseline))
    return tuning.describe(session.adapter.settings())
