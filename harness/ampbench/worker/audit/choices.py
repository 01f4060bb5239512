"""Compares a choice of fp32 layers with all of fp32, for `tune`, whether they are a Task's or a script's."""

import math
from collections import Counter

from ampbench.errors import TaskError
from ampbench.messages.tuning import ChoiceErrors
from ampbench.protocols.auditable import Trace
from ampbench.protocols.precision import Format
from ampbench.protocols.recipe import LOSS
from ampbench.worker.audit.comparison import finiteness
from ampbench.worker.audit.distance import Distance, Pair, newly_non_finite
from ampbench.worker.audit.observation import Observation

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
