"""A model's predictions, and what it costs when they differ from the baseline's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ampbench.messages.audits import Predictions
from ampbench.protocols.auditable import Array
from ampbench.worker.data.nesting import arrays_in, members

MOST_SCORES, RUNNERS_UP = 2**24, 32
# A flip is costly if the baseline finds the new choice over 10% less likely than its own, and the gap is
# not tiny beside the scores' spread. Any rounding flips the others, which are near-ties.
COSTLY_GAP, COSTLY_SHARE_OF_SPREAD = 0.1, 0.03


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
    count = same = costly = 0
    for own, theirs in pairs:
        if own is None or theirs is None or len(own.best) != len(theirs.best):
            return Predictions()
        count += len(own.best)
        same += int((own.best[:, 0] == theirs.best[:, 0]).sum())
        if theirs.scores is not None and theirs.spread is not None:
            chosen = np.where(theirs.best == own.best[:, :1], theirs.scores, theirs.scores[:, -1:]).max(1)
            gap = theirs.scores[:, 0] - chosen
            costly += int((gap > np.maximum(COSTLY_GAP, COSTLY_SHARE_OF_SPREAD * theirs.spread)).sum())
    has_scores = all(theirs and theirs.scores is not None for _, theirs in pairs)
    return Predictions(
        predictions=count, agreement=same / count, costly_flips=costly / count if has_scores else None
    )
