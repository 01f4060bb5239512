"""The one comparison of a recording with the baseline's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from ampbench.messages.audits import Comparison, Errors, Finiteness, LayerRange, Predictions, Updates
from ampbench.worker.audit import distance
from ampbench.worker.audit.distance import Distance, Pair, newly_non_finite
from ampbench.worker.audit.observation import MASKED, Digest, Observation, compare_predictions
from ampbench.worker.audit.recording import Recording

FEWEST_FOR_TIES = 32
RUNS = 0.6  # of the values that equal the one before. A smooth picture has fewer in any 16-bit format


def compare(own: Recording, baseline: Recording | None = None, bits: int = 0) -> Comparison:
    """`bits` are those of the cell's format. With nothing to compare with, only finiteness is measured."""
    pairs = own.beside(baseline) if baseline else []
    finite = replace(
        finiteness(pairs or [(seen, None) for seen in own.seen.values()]), batches=len(own.batches)
    )
    if not baseline or not pairs:
        other_batches = bool(baseline and own.seen.keys() & baseline.seen.keys())
        return finite, Errors(batches_differ=other_batches), Predictions(task_metric=own.metric), Updates()
    predicted = [(ours.predicted, theirs.predicted) for ours, theirs in pairs]
    predictions = replace(
        compare_predictions(predicted) if finite.outputs_finite else Predictions(),
        task_metric=own.metric,
        baseline_task_metric=baseline.metric,
        metric_samples=sum(batch.samples for batch in own.batches),
    )
    if predictions.agreement is not None:
        predictions = replace(predictions, rests_on=baseline.inputs)
    predictions = replace(predictions, tied_share=max(predictions.tied_share or 0, _tied_share(pairs)))
    sensitivity = baseline.sensitivity.get(bits, Distance())
    return finite, errors(pairs, sensitivity), predictions, _updates(own, baseline)


def finiteness(pairs: Sequence[tuple[Observation, Observation | None]]) -> Finiteness:
    layers: list[str] = []
    gradients: list[str] = []
    outputs_finite = True
    for own, reference in pairs:
        theirs = reference or Observation()
        layers += [
            key[0] for key, digest in own.layers.items() if newly_non_finite(digest, theirs.layers.get(key))
        ]
        outputs = dict(enumerate(theirs.outputs))
        for index, digest in enumerate(own.outputs):
            outputs_finite &= not newly_non_finite(digest, outputs.get(index))
        outputs_finite &= math.isfinite(own.loss or 0)
        gradients += [name for name, seen in own.gradients.items() if seen and (seen.invalid or seen.masked)]
    return Finiteness(
        outputs_finite=outputs_finite,
        non_finite_layer=layers[0] if layers else None,
        non_finite_gradient=gradients[-1] if gradients else None,  # backward ends at the first parameter
        loss=_mean_loss([own for own, _ in pairs]),
    )


def errors(pairs: list[Pair], sensitivity: Distance) -> Errors:
    moved = Distance(pairs)
    zeroed, present = map(sum, zip(*(distance.underflow(*pair) for pair in pairs), strict=True))
    return Errors(
        compared=True,
        reference_loss=_mean_loss([reference for _, reference in pairs]),
        output_error=moved.output_error,
        output_sensitivity=sensitivity.output_error,
        gradient_error=moved.gradients.error,
        gradient_sensitivity=sensitivity.gradients.error,
        gradient_cosine=moved.gradients.cosine,
        gradient_norm_ratio=moved.gradients.norm_ratio,
        gradient_underflow=zeroed / present if present and moved.gradients.error is not None else None,
        lost_gradients=sorted(set.intersection(*(distance.lost_gradients(*pair) for pair in pairs))),
        lost_small_gradients=sorted(
            set.intersection(*(distance.lost_small_gradients(*pair, sensitivity) for pair in pairs))
        ),
        layers=list(_layer_ranges(pairs, moved, sensitivity)),
        outputs_differ_in_size=moved.outputs_differ_in_size,
    )


def _tied_share(pairs: list[Pair]) -> float:
    """Of the first output's values, how many more tie here than in the baseline: at the top, or in runs."""
    both = [
        (own.outputs[0].sample, theirs.outputs[0].sample)
        for own, theirs in pairs
        if own.outputs and theirs.outputs
    ]
    if sum(len(own) for own, _ in both) < FEWEST_FOR_TIES:
        return 0.0
    own, theirs = (np.concatenate(side) for side in zip(*both, strict=True))
    if len(theirs) < FEWEST_FOR_TIES:
        return 0.0
    at_the_top = float(np.mean(own == own.max()) - np.mean(theirs == theirs.max()))
    in_runs = float(np.mean(own[1:] == own[:-1]) - np.mean(theirs[1:] == theirs[:-1]))
    return max(at_the_top, in_runs if in_runs > RUNS else 0.0)


def _mean_loss(observations: list[Observation]) -> float | None:
    losses = [seen.loss for seen in observations if seen.loss is not None]
    return sum(losses) / len(losses) if losses else None


def _updates(own: Recording, baseline: Recording) -> Updates:
    # After a skipped step, an optimizer's state is no longer the baseline's.
    steps = [number for number in own.update_norms if number in baseline.update_norms]
    usual = fmean(baseline.update_norms[number] for number in steps) if steps else 0
    is_comparable = usual and steps == list(range(1, len(steps) + 1))
    ratio = fmean(own.update_norms[number] for number in steps) / usual if is_comparable else None
    moving = {
        name: size * baseline.moved_shares[name]
        for name, size in own.narrow_sizes.items()
        if name in own.moved_shares and baseline.moved_shares.get(name)
    }
    if not moving:
        return Updates(update_ratio=ratio)
    stuck = {
        name: max(count - own.narrow_sizes[name] * own.moved_shares[name], 0)
        for name, count in moving.items()
    }
    share = sum(stuck.values()) / sum(moving.values())
    return Updates(stuck_share=share, stuck_parameter=max(stuck, key=stuck.__getitem__), update_ratio=ratio)


def _layer_ranges(pairs: list[Pair], moved: Distance, usual: Distance) -> Iterator[LayerRange]:
    digests: dict[str, list[Digest]] = {}
    dtypes: dict[str, str | None] = {}
    for own, reference in pairs:
        for key, digest in reference.layers.items():
            digests.setdefault(key[0], []).append(digest)
            dtypes.setdefault(key[0], own.dtypes.get(key))
    for name, outputs in digests.items():
        samples = (digest.sample for digest in outputs)
        present = (sample[np.isfinite(sample) & (sample > MASKED) & (sample != 0)] for sample in samples)
        small = min(
            (float(np.percentile(np.abs(values), 1)) for values in present if len(values)), default=None
        )
        peak = _short(max(digest.peak for digest in outputs)) or 0.0
        sizes = _short(moved.layers[name].error), _short(usual.layers[name].error)
        yield LayerRange(name, dtypes[name], peak, _short(small), *sizes)


def _short(value: float | None) -> float | None:
    """A large model has thousands of these, and all are stored."""
    return value and float(f"{value:.5g}")
