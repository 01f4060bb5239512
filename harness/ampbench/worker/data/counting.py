"""Counts a batch's samples and tokens. Where the batch allows several counts, it asks the user."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ampbench.errors import TaskError
from ampbench.protocols.task import Task
from ampbench.text import listed
from ampbench.worker.data.nesting import arrays_in, is_array, is_packed, members

LONGEST_RECORD = 3  # a batch of more like items is a list of samples, not (inputs, targets, weights)
SAY_HOW = "Give Task(samples=...), a function from a batch to its number of samples."
Place = tuple[object, ...]  # the keys that lead to something in a batch


class Count(NamedTuple):
    samples: int
    sample_shape: tuple[int, ...]


Counts = dict[Place, Count]


class SampleCounter:
    """Chooses what to count on the first batch, and counts the same thing in the others."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._chosen: Place | None = None

    def count(self, batch: Any, inputs: list[Any], targets: Any) -> Count:
        """`batch` is as the loader gave it, and `inputs` are the model's arguments."""
        if self._task.samples:
            shape = next((tuple(map(int, array.shape)) for array in arrays_in(inputs)), ())
            samples = _called(self._task.samples, batch, "samples", least=1)
            return Count(samples, shape[1:] if shape[:1] == (samples,) else shape)
        by_item: Counts = {}
        if len(inputs) == 1 and _is_a_record(inputs[0]):
            by_item = {("items",): Count(len(inputs[0]), ())} if _are_alike(inputs[0]) else {}
            inputs, targets = list(inputs[0][:1]), inputs[0][1:]
            of_targets = self._counts(dict(enumerate(targets)), ("targets",))
        else:
            of_targets = self._counts(targets, ("targets",))
        of_inputs = self._counts(dict(enumerate(inputs)), ())
        counts = of_inputs | of_targets | by_item
        if self._chosen not in counts:
            self._chosen = self._choose(of_inputs, of_targets, counts)
        return counts[self._chosen]

    def _counts(self, value: Any, place: Place) -> Counts:
        """Every way to count it. A list of like items may hold samples, or several views of one batch."""
        if is_packed(value):
            return {place: Count(int(value.batch_sizes[0]), tuple(value.data.shape[1:]))}
        if is_array(value):
            shape, axis = [int(size) for size in value.shape], self._task.batch_axis
            return {place: Count(shape.pop(axis), tuple(shape))} if len(shape) > axis else {}
        if not _are_alike(value):
            groups = (self._counts(item, (*place, key)) for key, item in (members(value) or {}).items())
            return {inner: count for group in groups for inner, count in group.items()}
        found = {(*place, "items"): Count(len(value), tuple(map(int, getattr(value[0], "shape", ()))))}
        if is_array(value[0]) and len({tuple(item.shape[:1]) for item in value}) == 1:
            found |= self._counts(value[0], (*place, "rows"))
        return found

    def _choose(self, of_inputs: Counts, of_targets: Counts, counts: Counts) -> Place:
        if not of_inputs:
            axis = self._task.batch_axis
            raise TaskError(f"No input is a tensor with an axis {axis} to count samples along. {SAY_HOW}")
        first = next(iter(of_inputs))
        own = [first]
        if first[-1:] == ("items",) and (rows := (*first[:-1], "rows")) in of_inputs:
            own.append(rows)
        if self._task.batch_axis:  # the user has said how
            return own[-1]
        asked = {self._task.batch_size}
        targets = {count.samples for place, count in of_targets.items() if place[-1] != "rows"}
        others = {count.samples for place, count in of_inputs.items() if place not in own}
        for places, support in ((own, targets), (counts, asked), (own, others)):
            fitting = [place for place in places if counts[place].samples in support]
            if len({counts[place].samples for place in fitting}) == 1:
                return fitting[0]
        if len(sizes := {count.samples for count in counts.values()}) == 1:
            return first
        raise TaskError(
            f"A batch might hold {listed(map(str, sorted(sizes)), 'or')} samples, and ampbench will not "
            f"guess. {SAY_HOW}"
        )


def count_tokens(task: Task, batch: Any) -> int:
    """Counts text without its padding. Any other batch has 0."""
    if task.tokens:
        return _called(task.tokens, batch, "tokens", least=0)
    inputs = batch[0] if type(batch) in (tuple, list) and batch else batch
    if is_packed(inputs):
        return len(inputs.data) if inputs.data.ndim == 1 and "int" in str(inputs.data.dtype) else 0
    named = {} if isinstance(inputs, (tuple, list)) else members(inputs) or {}
    ids: Any = named.get("input_ids")
    mask: Any = named.get("attention_mask")
    if not is_array(ids) or "pixel_values" in named:
        return 0
    if is_array(mask) and tuple(mask.shape) == tuple(ids.shape):
        return _nonzero(mask != 0)
    padding = getattr(getattr(task.model, "config", None), "pad_token_id", None)
    return int(math.prod(ids.shape)) if padding is None else _nonzero(ids != padding)


def _nonzero(mask: Any) -> int:
    return int(mask.sum() if hasattr(mask, "sum") else np.sum(mask))


def _called(function: Callable[[Any], Any], batch: Any, name: str, least: int) -> int:
    given = function(batch)
    try:
        if (count := operator.index(given)) >= least:
            return count
    except TypeError:
        pass
    raise TaskError(f"Task({name}=...) must return a whole number from {least} up, not {given!r:.60}.")


def _are_alike(value: Any) -> bool:
    if type(value) not in (tuple, list) or not value:
        return False
    if all(map(is_array, value)):
        return len({(len(item.shape), str(item.dtype)) for item in value}) == 1
    return any(all(isinstance(item, kind) for item in value) for kind in (Mapping, str))


def _is_a_record(value: Any) -> bool:
    """A record is a batch such as (inputs, targets), which a step takes whole."""
    if type(value) not in (tuple, list) or len(value) < 2:
        return False
    if not _are_alike(value):
        return True
    batched = all(map(is_array, value)) and len({tuple(item.shape[:1]) for item in value}) == 1
    return batched and len(value) <= LONGEST_RECORD
