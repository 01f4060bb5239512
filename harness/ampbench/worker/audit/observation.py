"""Keeps what one evaluation showed, its predictions included, in a size that does not grow with the model."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ampbench.messages.audits import Predictions
from ampbench.protocols.auditable import Array
from ampbench.worker.data.nesting import arrays_in, members

MOST_SCORES, RUNNERS_UP = 2**24, 32
# A flip is costly if the baseline finds the new choice over 10% less likely than its own, and the gap is
# not tiny beside the scores' spread. Any rounding flips the others, which are near-ties.
COSTLY_GAP, COSTLY_SHARE_OF_SPREAD = 0.1, 0.03
TIED = 3  # scores that share the top. Two do so by chance in any 16-bit model
LAYER_SAMPLE, GRADIENT_SAMPLE, OUTPUT_SAMPLE = 2**13, 2**16, 2**18
MAX_LAYER_CALLS = 4000
# Masks add -1e9, the most negative float or -inf. No activation comes near.
MASKED = -1e8


@dataclass(frozen=True)
class Predicted:
    best: Array  # a row for each prediction, with the best choices first
    scores: Array | None = None  # of those choices, as logits
    spread: Array | None = None  # of each row's scores


def predicted(outputs: Any, targets: Any, to_host: Callable[[Array], Array]) -> Predicted | None:
    """None if the outputs are not class scores or integers, as a regression's and an encoder's are not."""
    arrays = [array for array in arrays_in(outputs) if len(array.shape) and math.prod(array.shape)]
    if not (floats := [array for array in arrays if "float" in str(array.dtype)]):
        return Predicted(to_host(arrays[0]).reshape(-1, 1)[:MOST_SCORES]) if arrays else None
    if not isinstance(outputs, (tuple, list)) and (named := members(outputs)) is not None:
        floats = arrays_in([item for name, item in named.items() if "logit" in str(name)])
    elif _is_nested(outputs):
        return None
    axis = _class_axis(tuple(floats[0].shape), arrays_in(targets)) if floats else None
    if axis is None:
        return None
    scores = floats[0][: max(1, MOST_SCORES * len(floats[0]) // math.prod(floats[0].shape))]
    rows = np.moveaxis(to_host(scores), axis, -1).reshape(-1, scores.shape[axis])
    return _ranked(rows[:: math.ceil(rows.size / MOST_SCORES)])


def _is_nested(outputs: Any) -> bool:
    """Such as a detector's dict for each image."""
    return isinstance(outputs, (tuple, list)) and members(outputs[0]) is not None


def _class_axis(shape: tuple[int, ...], targets: list[Array]) -> int | None:
    """Integer targets show it. Without any, it is the last axis of a matrix or of a batch of sequences."""
    axis = len(shape) - 1 if len(shape) in (2, 3) else None
    for target in targets:
        if "float" in str(target.dtype) and tuple(target.shape) == shape:
            return None
        if len(shape) > 2 and tuple(target.shape) == (shape[0], *shape[2:]) != shape[:-1]:
            axis = 1
    return axis if axis and shape[axis] > 1 else None


def _ranked(rows: Array) -> Predicted:
    rows = np.nan_to_num(rows, nan=-1e30, posinf=1e30, neginf=-1e30)
    if rows.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=0.02):  # probabilities
        rows = np.log(np.maximum(rows, 1e-30))
    count = min(RUNNERS_UP, rows.shape[1])
    near = np.sort(np.argpartition(-rows, count - 1, axis=1)[:, :count], axis=1)  # a tie goes to the first
    best = np.take_along_axis(near, np.argsort(-np.take_along_axis(rows, near, 1), 1, kind="stable"), 1)
    sample = rows[:, :: math.ceil(rows.shape[1] / 1024)]
    spread = np.subtract(*np.percentile(sample, [84, 16], axis=1)) / 2
    return Predicted(best, np.take_along_axis(rows, best, 1), np.where(spread < 1e6, spread, 0))


def compare_predictions(pairs: list[tuple[Predicted | None, Predicted | None]]) -> Predictions:
    """Each pair is the cell's and the baseline's, for one batch."""
    count = same = costly = tied = 0
    for own, theirs in pairs:
        if own is None or theirs is None or len(own.best) != len(theirs.best):
            return Predictions()
        count += len(own.best)
        same += int((own.best[:, 0] == theirs.best[:, 0]).sum())
        if theirs.scores is not None and theirs.spread is not None:
            chosen = np.where(theirs.best == own.best[:, :1], theirs.scores, theirs.scores[:, -1:]).max(1)
            gap = theirs.scores[:, 0] - chosen
            costly += int((gap > np.maximum(COSTLY_GAP, COSTLY_SHARE_OF_SPREAD * theirs.spread)).sum())
        if own.scores is not None and theirs.scores is not None and own.scores.shape[1] >= TIED:
            is_tied = [scores[:, 0] == scores[:, TIED - 1] for scores in (own.scores, theirs.scores)]
            tied += int((is_tied[0] & ~is_tied[1] & (own.best[:, 0] != theirs.best[:, 0])).sum())
    has_scores = all(theirs and theirs.scores is not None for _, theirs in pairs)
    return Predictions(
        predictions=count,
        agreement=same / count,
        costly_flips=costly / count if has_scores else None,
        tied_share=tied / count,
    )


@dataclass(frozen=True)
class Digest:
    size: int
    sample: Array  # the same positions in every precision
    peak: float  # the largest finite magnitude, masks apart
    invalid: int  # NaN and +inf
    masked: int  # -inf and the like


@dataclass
class Observation:
    layers: dict[tuple[str, int], Digest] = field(default_factory=dict)  # by name and call, in order
    dtypes: dict[tuple[str, int], str] = field(default_factory=dict)
    inputs: list[Digest] = field(default_factory=list)  # of a script, which draws its batches itself
    input_rows: list[bytes] = field(default_factory=list)  # a hash of each row of the first
    outputs: list[Digest] = field(default_factory=list)
    gradients: dict[str, Digest | None] = field(default_factory=dict)
    loss: float | None = None
    predicted: Predicted | None = None

    @property
    def gradients_are_finite(self) -> bool:
        return not any(digest.invalid or digest.masked for digest in self.gradients.values() if digest)


class Recorder:
    """An Observer. Gradients are kept unscaled."""

    def __init__(
        self,
        to_host: Callable[[Array], Array],
        loss_scale: float,
        with_predictions: bool,
        with_layers: bool = True,
    ) -> None:
        self._with_predictions, self._most_layers = with_predictions, MAX_LAYER_CALLS if with_layers else 0
        self.seen = Observation()
        self._to_host = to_host
        self._loss_scale = loss_scale
        self._calls: Counter[str] = Counter()

    def layer(self, name: str, dtype: str, output: Array) -> None:
        if len(self.seen.layers) < self._most_layers:
            key = name, self._calls[name]
            self._calls[name] += 1
            self.seen.layers[key], self.seen.dtypes[key] = self._digest(output, LAYER_SAMPLE), dtype

    def input(self, array: Array) -> None:
        if not self.seen.inputs and len(array.shape):
            self.seen.input_rows = [hashlib.sha256(row.tobytes()).digest() for row in self._host(array)]
        self.seen.inputs.append(self._digest(array, LAYER_SAMPLE))

    def output(self, output: Array) -> None:
        self.seen.outputs.append(self._digest(output, OUTPUT_SAMPLE))

    def prediction(self, outputs: Any, targets: Any) -> None:
        if self._with_predictions:
            self.seen.predicted = predicted(outputs, targets, self._host)

    def loss(self, value: float) -> None:
        self.seen.loss = value

    def gradient(self, name: str, gradient: Array | None) -> None:
        self.seen.gradients[name] = (
            None if gradient is None else self._digest(gradient, GRADIENT_SAMPLE, self._loss_scale, -math.inf)
        )

    def _digest(self, array: Array, most: int, scale: float = 1.0, masked_from: float = MASKED) -> Digest:
        flat = array.reshape(-1)
        size = int(flat.shape[0])
        sample = self._host(flat[:: _stride(size, most)]).astype(np.float32) / np.float32(scale)
        low, high = (float(flat.min()), float(flat.max())) if size else (0.0, 0.0)
        if low > masked_from and high < math.inf:  # the usual case leaves the tensor on its device
            return Digest(size, sample, max(-low, high) / scale, 0, 0)
        values = self._host(flat)
        masked, invalid = values <= masked_from, np.isnan(values) | (values == math.inf)
        peak = float(np.abs(values[~(masked | invalid)]).max(initial=0))
        return Digest(size, sample, peak / scale, int(invalid.sum()), int(masked.sum()))

    def _host(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else self._to_host(array)


def _stride(size: int, most: int) -> int:
    """Shares no factor with the size, so that the sample meets every channel."""
    stride = max(1, math.ceil(size / most))
    while stride > 1 and math.gcd(stride, size) > 1:
        stride += 1
    return stride
