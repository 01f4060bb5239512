"""What a workload's builder returns: a Task, or a Stepper of its own."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, SupportsFloat, runtime_checkable

Step = Callable[[Any, Any], Any]


@dataclass
class Task:
    """A model with its data, and whatever else its training loop has. See docs/tasks/own-model.md.

    `data` yields batches. A list of them is moved to the device once; any other iterable is read live, and
    again when it runs out. The loss comes from one of three places:

    - `loss(outputs, targets)`, if each batch is `(inputs, targets)`.
    - `step(model, batch)`, for a batch of any form. For inference it returns the output.
    - The model itself, if it returns its loss, is a LightningModule, or is a compiled Keras model.

    ampbench applies autocast and loss scaling, and runs the backward pass and the optimizer step.
    """

    model: Any
    data: Iterable[Any]
    loss: Callable[[Any, Any], Any] | None = None
    optimizer: Any = None  # or a list of them; by default SGD with momentum
    batch_axis: int = 0  # of the first input, along which samples are counted
    step: Step | Sequence[Step] | None = None  # with a list, each step has the optimizer in its position
    samples: Callable[[Any], int] | None = None  # counts a batch's samples
    tokens: Callable[[Any], int] | None = None  # counts a batch's tokens, without the padding
    clip_grad_norm: float | None = None
    accumulate: int = 1  # batches in an optimizer step
    scheduler: Any = None  # or a list of them, stepped after every optimizer step
    metric: Callable[[Any, Any], SupportsFloat] | None = None  # of outputs and targets; higher is better
    held_out: Iterable[Any] | None = None  # the batches on which `converge` tests the model
    notes: Sequence[str] = ()  # sentences for the report, on how the task was made
    batch_size: int | None = None  # the size that was asked for, which ampbench fills in


@dataclass(frozen=True)
class Prepared:
    """What the harness must know about a stepper before it times it."""

    live_data: bool = False
    warmup_steps: int = 1  # to see every input shape, or to use up prefetched batches
    batches_a_step: int = 1  # more if a step accumulates gradients
    weight_bytes: int | None = None  # of the model, as it is held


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
    tokens: int = 0  # in all its steps so far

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
