"""How a Task is checked, stepped and opened for audits, as far as that is the same in every framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

import numpy as np

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Array, Batch, Observer, Tensor
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.worker.data.feed import Feed, Loading
from ampbench.worker.metric import targets_of

MOST_ACCUMULATED = 4096
# Wraps each layer's call: around(name, call) -> output.
Around = Callable[[str, Callable[[], Any]], Any]
# The model's outputs and, in training, the loss and the gradients by name.
Evaluation = tuple[Any, Any, Mapping[str, Any]]


def as_list(value: Any) -> list[Any]:
    """Some of a Task's arguments take one thing or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, (tuple, list)) else [value]


def check_task(task: Task) -> None:
    if task.step and task.loss:
        raise TaskError("Task takes step= or loss=, not both. Call the loss inside the step.")
    for name in ("loss", "step", "samples", "tokens", "metric"):
        if wrong := [given for given in as_list(getattr(task, name)) if not callable(given)]:
            raise TaskError(f"Task({name}=...) takes a function, not {wrong[0]!r:.60}.")
    if not isinstance(task.accumulate, Integral) or not 1 <= task.accumulate <= MOST_ACCUMULATED:
        limits = f"a whole number from 1 to {MOST_ACCUMULATED:,}"
        raise TaskError(f"Task(accumulate=...) takes {limits}, not {task.accumulate!r}.")
    if (clip := task.clip_grad_norm) is not None and not (isinstance(clip, Real) and clip > 0):
        raise TaskError(f"Task(clip_grad_norm=...) takes a number above 0, not {clip!r}.")


def wrong_model(task: Task, wanted: str) -> TaskError:
    return TaskError(
        f"Task.model must be {wanted}, not {type(task.model).__name__}. For another framework, pass -f."
    )


class PlainStepper(ABC):
    """The base for a framework in which a Task has one step and one optimizer."""

    title: str
    instead: tuple[tuple[str, str], ...]  # each argument of Task that it lacks, with its own way
    read: Callable[[Any], Array] = staticmethod(np.asarray)

    def __init__(self, task: Task, setting: Setting, loading: Loading | None = None) -> None:
        self.task, self.training, self.notes = task, setting.mode == "train", list(task.notes)
        self._check_task()
        self.feed = Feed(task, self.place, loading, self.training)
        self._loss_function: Any = task.loss
        self._result: Any = None  # the last step's loss, or in inference its outputs

    @abstractmethod
    def place(self, array: Any) -> Any: ...

    @abstractmethod
    def loss_scale(self) -> tuple[float, int] | None:
        """The scale, if the loss is scaled, and the steps since it last changed."""

    def prepare(self) -> Prepared:
        return self.feed.prepared

    def check(self) -> Health:
        if not self.training:
            return self.feed.inference_health(self._result, self.read)
        loss = None if self._result is None else self.read(self._result).item()
        return self.feed.training_health(loss, *self.loss_scale() or ())

    def _check_task(self) -> None:
        check_task(task := self.task)
        if isinstance(task.step, (tuple, list)) or isinstance(task.optimizer, list):
            raise TaskError(f"In {self.title}, Task takes one step and one optimizer.")
        if not self.training:
            return
        if task.loss is None and task.step is None:
            raise TaskError(
                "Training needs Task(loss=...) or Task(step=...). Give one, or pass --mode infer."
            )
        for name, way in self.instead:
            if getattr(task, name) != getattr(Task, name):
                raise TaskError(f"ampbench has no Task({name}=...) for {self.title}. {way}")


OwnStepper = TypeVar("OwnStepper", bound=PlainStepper)


class OpenedTask(ABC, Generic[OwnStepper]):
    """The base of an AuditableTask whose stepper is a PlainStepper."""

    def __init__(self, stepper: OwnStepper) -> None:
        self.stepper, self.place = stepper, stepper.place

    @abstractmethod
    def to_host(self, array: Any) -> Array: ...

    @abstractmethod
    def _floats_in(self, value: Any) -> list[Any]: ...

    @abstractmethod
    def _observed_pass(self, batch: Batch, observer: Observer, loss_scale: float) -> Evaluation:
        """Runs forward and, in training, backward. It shows the observer the layers, and nothing else."""

    def next_batch(self) -> Batch:
        return next(self.stepper.feed)

    def evaluate(self, batch: Batch, observer: Observer, loss_scale: float) -> None:
        outputs, loss, gradients = self._observed_pass(batch, observer, loss_scale)
        for output in self._floats_in(outputs):
            observer.output(self.to_host(output))
        observer.prediction(outputs, targets_of(self.stepper.task, batch, labels_only=True))
        if self.stepper.training:
            observer.loss(self.to_host(loss).item())
            for name, gradient in gradients.items():
                observer.gradient(name, None if gradient is None else self.to_host(gradient))

    def kernel_seconds(self) -> dict[str, float]:
        return {}


def sizes_of(
    arrays: Iterable[Any], itemsize: Callable[[Any], int] = lambda dtype: np.dtype(dtype).itemsize
) -> list[Tensor]:
    return [Tensor(tuple(array.shape), itemsize(array.dtype)) for array in arrays]
