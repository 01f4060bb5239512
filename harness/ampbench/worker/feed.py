"""Hands a Task's batches to a stepper, in any framework."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.protocols.task import Prepared, Task

# A prefetch queue fills during the slow first step and drains only gradually afterwards.
QUEUE_PASSES = 3
HELD_BATCHES = 3


class Loading(NamedTuple):
    """How a live loader works ahead."""

    workers: int = 0
    queue: int = 0  # batches


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to everything that has a shape, inside tuples, lists, dicts and dataclasses."""
    if hasattr(value, "shape"):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_arrays(function, item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [map_arrays(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_dataclass(value) and not isinstance(value, type):
        changed = copy.copy(value)
        for field in fields(value):
            object.__setattr__(changed, field.name, map_arrays(function, getattr(value, field.name)))
        return changed
    return value


def arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, value)
    return found


def outputs_are_finite(outputs: Any, read: Callable[[Any], Any]) -> bool:
    """Judged by each one's maximum, which shows NaN and +inf and passes a mask's -inf."""
    return all(math.isfinite(read(output).max()) for output in arrays_in(outputs) if math.prod(output.shape))


class Feed:
    """`place` moves one array to the device."""

    def __init__(self, task: Task, place: Callable[[Any], Any], loading: Loading | None = None) -> None:
        if not isinstance(task.data, Iterable) and not hasattr(task.data, "__getitem__"):
            raise TaskError(f"Task.data must yield (inputs, targets); it is {type(task.data).__name__}.")
        self._place = place
        own = getattr(task.data, "loading", None)
        self.loading = own if isinstance(own, Loading) else loading or Loading()
        self._listed: list[Batch] = []
        self._batch_axis = task.batch_axis
        self._batches: Iterator[Batch]
        if isinstance(task.data, list):
            batches = self._listed = [self._batch(pair) for pair in task.data]
            if not batches:
                raise TaskError("Task.data is an empty list.")
            self._batches = itertools.cycle(batches)
            self.prepared = Prepared(warmup_steps=_steps_to_see_every_shape(batches))
        else:
            self._batches = self._read_live(task.data)
            self.prepared = Prepared(live_data=True, warmup_steps=1 + QUEUE_PASSES * self.loading.queue)
        self.sample_shape: tuple[int, ...] = ()

    def __next__(self) -> Batch:
        batch = next(self._batches)
        self.sample_shape = batch.sample_shape
        return batch

    def like(self, task: Task) -> "Feed":
        """Another task's data, for the same stepper."""
        return Feed(task, self._place)

    def take(self) -> list[Batch]:
        """All of a list, or a live loader's next few."""
        return self._listed or list(itertools.islice(self._batches, HELD_BATCHES))

    @contextmanager
    def replaying(self, batches: list[Batch]) -> Iterator[None]:
        usual, self._batches = self._batches, itertools.cycle(batches)
        try:
            yield
        finally:
            self._batches = usual

    def _read_live(self, data: Iterable[Any]) -> Iterator[Batch]:
        for epoch in itertools.count():
            empty = True
            for pair in data:
                empty = False
                yield self._batch(pair)
            if empty and epoch:
                raise TaskError(
                    "Task.data ran out and cannot be read again. "
                    "Give a list, a loader or an endless generator."
                )
            if empty:
                raise TaskError("Task.data yields no batch.")

    def _batch(self, pair: Any) -> Batch:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            found = type(pair).__name__ + (f" of {len(pair)}" if isinstance(pair, (tuple, list)) else "")
            raise TaskError(f"Task.data must yield (inputs, targets) pairs; it gave a {found}.")
        inputs, targets = map_arrays(self._place, tuple(pair))
        samples, sample_shape = self._measure(inputs)
        if isinstance(inputs, dict):
            return Batch((), inputs, targets, samples, sample_shape)
        # Loaders collate a tuple of inputs into a list.
        args = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
        return Batch(args, {}, targets, samples, sample_shape)

    def _measure(self, inputs: Any) -> tuple[int, tuple[int, ...]]:
        for array in arrays_in(inputs):
            shape = [int(size) for size in array.shape]
            if len(shape) > self._batch_axis:
                return shape.pop(self._batch_axis), tuple(shape)
        raise TaskError(f"No input is a tensor with an axis {self._batch_axis} to count samples along.")


def _steps_to_see_every_shape(batches: list[Batch]) -> int:
    first_seen: dict[object, int] = {}
    for step, batch in enumerate(batches, start=1):
        arrays = arrays_in((batch.args, batch.kwargs, batch.targets))
        first_seen.setdefault(tuple(tuple(array.shape) for array in arrays), step)
    return max(first_seen.values())
