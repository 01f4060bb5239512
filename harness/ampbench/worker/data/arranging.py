"""Decides how a batch goes into a model: as positional arguments, as keywords, or whole."""

import inspect
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from ampbench.errors import TaskError
from ampbench.protocols.task import Task
from ampbench.worker.data.nesting import is_array, is_packed

Call = tuple[tuple[Any, ...], dict[str, Any]]
TARGET_NAMES = ("labels", "targets", "target", "label", "y")
OWN_STEP = "Task(step=...), a function of the model and the batch"
NEEDS_A_LOSS = (
    f"Training needs a loss, and the model does not return one. Give Task(loss=...) or {OWN_STEP}; "
    "or pass --mode infer."
)


class Arranger:
    def __init__(self, task: Task, training: bool) -> None:
        self._task, self._training = task, training
        self._signature = _signature_of(task.model)
        self._names = list(self._signature.parameters)
        first = next(iter(self._signature.parameters.values()), None)
        self._wants_a_list = bool(first and re.match(r"(typing\.|<class ')?[Ll]ist\b", str(first.annotation)))
        self._takes = cache(self._binds)

    def __call__(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """The model's arguments and keywords, and the targets."""
        if self._task.step:
            return (batch,), {}, None
        args, kwargs, targets = self._of_pair(batch) if self._is_pair(batch) else self._of_inputs(batch)
        if not self._takes(len(args), tuple(kwargs)):
            given = f"the keywords {', '.join(kwargs)}" if kwargs else f"{len(args)} of the batch's items"
            raise TaskError(
                f"The model takes ({', '.join(self._names)}), so it cannot be called with {given}. "
                f"Give {OWN_STEP}, and call it there."
            )
        return args, kwargs, targets

    def _is_pair(self, batch: Any) -> bool:
        if not isinstance(batch, (tuple, list)) or len(batch) != 2:
            return False
        return not (self._wants_a_list and not self._task.loss and all(map(is_array, batch)))

    def _of_pair(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        inputs, targets = batch
        if "targets" in self._names and _is_for_a_detector(inputs, targets):
            return (inputs, targets) if self._training else (inputs,), {}, targets
        args, kwargs = self._spread(inputs)
        makes_its_loss = self._training and not self._task.loss
        if targets is None or (self._takes(len(args), tuple(kwargs)) and not makes_its_loss):
            return args, kwargs, targets
        free = [name for name in self._names[len(args) :] if name not in kwargs]
        if name := next((name for name in TARGET_NAMES if name in free), None):
            return args, kwargs | {name: targets}, targets
        if self._takes(len(args) + 1, tuple(kwargs)) and not kwargs:
            return (*args, targets), kwargs, targets
        if makes_its_loss:
            raise TaskError(NEEDS_A_LOSS)
        return args, kwargs, targets

    def _of_inputs(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        if isinstance(batch, Mapping):
            return *self._spread(batch), batch
        if self._training and self._task.loss:
            found = type(batch).__name__ + (f" of {len(batch)}" if isinstance(batch, (tuple, list)) else "")
            raise TaskError(
                f"With Task(loss=...), Task.data must yield (inputs, targets) pairs; it gave a {found}. "
                f"For any other batch, give {OWN_STEP}."
            )
        return *self._spread(batch), None

    def _spread(self, inputs: Any) -> Call:
        """A container is spread over the model's parameters if they fit it, or else passed as it is."""
        spread: Call
        if isinstance(inputs, Mapping):
            spread = (), dict(inputs)
        elif isinstance(inputs, (tuple, list)) and not is_packed(inputs):
            if self._wants_a_list and all(map(is_array, inputs)):
                return (inputs,), {}
            spread = tuple(inputs), {}  # loaders collate a tuple of inputs into a list
        else:
            return (inputs,), {}
        whole = not self._takes(len(spread[0]), tuple(spread[1])) and self._takes(1, ())
        return ((inputs,), {}) if whole else spread

    def _binds(self, count: int, keywords: tuple[str, ...]) -> bool:
        try:
            self._signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError:
            return False
        return True


def _signature_of(model: Any) -> inspect.Signature:
    """Only PyTorch's modules say what they take. A traced one does not, and is taken to accept anything."""
    try:
        return inspect.signature(model.forward if hasattr(model, "named_parameters") else _anything)
    except ValueError:
        return inspect.signature(_anything)


def _anything(*args: Any, **kwargs: Any) -> None: ...


def _is_for_a_detector(images: Any, targets: Any) -> bool:
    """torchvision's detectors take an image and a dict of targets for each sample."""
    if not isinstance(images, (tuple, list)) or not isinstance(targets, (tuple, list)):
        return False
    return len(images) == len(targets) and all(isinstance(target, Mapping) for target in targets)
