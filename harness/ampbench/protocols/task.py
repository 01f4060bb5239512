"""What a workload's builder returns: a Task, or a Stepper of its own."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, SupportsFloat, runtime_checkable


@dataclass
class Task:
    """A model with its data and loss.

    `data` yields `(inputs, targets)`. Inputs are a tensor, a tuple (positional) or a dict (keywords).
    A list of batches is moved to the device once; any other iterable is read live, and again when
    it runs out. `loss(outputs, targets)` gives a scalar, and is needed only for training. The default
    `optimizer` is SGD with momentum. Samples are counted along `batch_axis` of the first input.
    """

    model: Any
    data: Iterable[Any]
    loss: Callable[[Any, Any], Any] | None = None
    optimizer: Any = None
    batch_axis: int = 0


@dataclass(frozen=True)
class Prepared:
    """What the harness must know about a stepper before it times it."""

    live_data: bool = False
    warmup_steps: int = 1  # to see every input shape, or to use up prefetched batches


@dataclass(frozen=True)
class Health:
    """A stepper's state, read between blocks."""

    finite: bool = True  # the last loss, or in inference the last outputs
    loss: float | None = None
    loss_scale: float | None = None
    clean_steps: int | None = None  # since the loss scale last changed
    input_shape: tuple[int, ...] = ()  # of one sample
    # For a workload that checks itself: its figures (lower is better), and what is wrong, if anything.
    measures: Mapping[str, float] | None = None
    failure: str | None = None

    @classmethod
    def of_loss(
        cls,
        loss: SupportsFloat | None,
        loss_scale: float | None,
        clean_steps: int | None,
        input_shape: tuple[int, ...],
    ) -> "Health":
        value = None if loss is None else float(loss)
        return cls(value is None or math.isfinite(value), value, loss_scale, clean_steps, input_shape)


@runtime_checkable
class Stepper(Protocol):
    """The object that the one timed loop drives. It has no timer of its own."""

    def prepare(self) -> Prepared:
        """Put everything on the device."""

    def step(self) -> int:
        """Queue one step, without waiting for the device, and return its number of samples."""

    def synchronise(self) -> None:
        """Wait until every queued step is done."""

    def check(self) -> Health:
        """Read results back. Never called inside a timed block."""
