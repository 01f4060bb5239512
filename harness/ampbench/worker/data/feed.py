"""Hands a Task's batches to a stepper, in any framework."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, SupportsFloat

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.worker.data.arranging import Arranger
from ampbench.worker.data.counting import SampleCounter, count_tokens
from ampbench.worker.data.nesting import arrays_in, map_arrays, outputs_are_finite

# A prefetch queue fills during the slow first step and drains only gradually afterwards.
QUEUE_PASSES = 3
HELD_BATCHES = 3


class Loading(NamedTuple):
    """How a live loader works ahead."""

    workers: int = 0
    queue: int = 0  # batches


class Feed:
    """`place` moves one array to the device, and `place_other` anything else in a batch."""

    def __init__(
        self,
        task: Task,
        place: Callable[[Any], Any],
        loading: Loading | None = None,
        training: bool = True,
        place_other: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(task.data, Iterable) and not hasattr(task.data, "__getitem__"):
            raise TaskError(f"Task.data must yield batches; it is {type(task.data).__name__}.")
        self.task, self._place, self._place_other, self._training = task, place, place_other, training
        own = getattr(task.data, "loading", None)
        self.loading = own if isinstance(own, Loading) else loading or Loading()
        self._arrange, self._counter = Arranger(task, training), SampleCounter(task)
        self._listed: list[Batch] = []
        self._batches: Iterator[Batch]
        if isinstance(task.data, list):
            batches = self._listed = list(map(self.prepare, task.data))
            if not batches:
                raise TaskError("Task.data is an empty list.")
            self._batches = itertools.cycle(batches)
            self.prepared = Prepared(warmup_steps=_steps_to_see_every_shape(batches))
        else:
            self._batches = self._read_live(task.data)
            self.prepared = Prepared(live_data=True, warmup_steps=1 + QUEUE_PASSES * self.loading.queue)
        self._sample_shape: tuple[int, ...] = ()
        self._tokens = 0

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Batch:
        batch = next(self._batches)
        self._sample_shape = batch.sample_shape
        self._tokens += batch.tokens
        return batch

    def prepare(self, given: Any) -> Batch:
        """Puts a batch of the loader's on the device, and arranges it for the model."""
        args, kwargs, targets = self._arrange(map_arrays(self._place, given, self._place_other))
        count = self._counter.count(given, [*args, *kwargs.values()], targets)
        return Batch(args, kwargs, targets, *count, count_tokens(self.task, given))

    def training_health(
        self, loss: SupportsFloat | None, loss_scale: float | None = None, clean_steps: int | None = None
    ) -> Health:
        return replace(Health.of_loss(loss, loss_scale, clean_steps, self._sample_shape), tokens=self._tokens)

    def inference_health(self, outputs: Any, read: Callable[[Any], Any]) -> Health:
        return Health(outputs_are_finite(outputs, read), input_shape=self._sample_shape, tokens=self._tokens)

    def like(self, task: Task) -> "Feed":
        """Feeds another task's data to the same stepper."""
        changed = replace(self.task, data=task.data, batch_size=task.batch_size)
        return Feed(changed, self._place, None, self._training, self._place_other)

    def take(self) -> list[Batch]:
        """Gives all of a list, or a live loader's next few."""
        return self._listed or list(itertools.islice(self._batches, HELD_BATCHES))

    def hold(self) -> None:
        """From now on it gives only a few batches of the first one's shapes, which stay on the device.

        They are every other one, as an engine's are, so that both count the same tokens.
        """
        taken = self._listed or list(itertools.islice(self._batches, 2 * HELD_BATCHES))
        self._listed = [batch for batch in taken if shapes_of(batch) == shapes_of(taken[0])][::2][
            :HELD_BATCHES
        ]
        self._batches, self.prepared = itertools.cycle(self._listed), Prepared()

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
            for given in data:
                empty = False
                yield self.prepare(given)
            if empty and epoch:
                raise TaskError(
                    "Task.data ran out and cannot be read again. "
                    "Give a list, a loader or an endless generator."
                )
            if empty:
                raise TaskError("Task.data yields no batch.")


def _steps_to_see_every_shape(batches: list[Batch]) -> int:
    first_seen: dict[object, int] = {}
    for step, batch in enumerate(batches, start=1):
        first_seen.setdefault(shapes_of(batch), step)
    return max(first_seen.values())


def shapes_of(batch: Batch) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(array.shape) for array in arrays_in(batch[:3]))
