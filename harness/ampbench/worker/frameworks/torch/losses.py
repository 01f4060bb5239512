"""Finds the loss, and the tensors that count as outputs, in what a model or a user's step returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from ampbench.errors import TaskError
from ampbench.protocols.task import Step
from ampbench.worker.data.arranging import NEEDS_A_LOSS
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.torch.operators import around_layers

STEP_MUST_RETURN = (
    "Task(step=...) must return the loss as a tensor of one number, and leave the backward pass and the "
    "optimizer to ampbench"
)


def floats_in(value: Any) -> list[torch.Tensor]:
    tensors = [array for array in arrays_in(value) if isinstance(array, torch.Tensor) and not array.is_nested]
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


def outputs_to_compare(outputs: Any) -> list[torch.Tensor]:
    """Single numbers count only if there is nothing else, since a loss near 0 has any relative error."""
    tensors = floats_in(outputs)
    if arrays := [tensor for tensor in tensors if tensor.dim()]:
        return arrays
    return [torch.stack([tensor.float().cpu() for tensor in tensors])] if tensors else []


@contextmanager
def model_outputs(model: torch.nn.Module) -> Iterator[list[Any]]:
    """Catches the outputs of the model's outermost calls, inside a step that returns only the loss."""
    entered: list[str] = []
    seen: list[Any] = []

    def leave(name: str, output: Any) -> None:
        entered.pop()
        if not entered and any(tensor.dim() for tensor in floats_in(output)):
            seen.append(output)

    with around_layers({layer: name for name, layer in model.named_modules()}, entered.append, leave):
        yield seen


class Stepped(nn.Module):
    """The user's step as a module, so that it can be compiled and made data-parallel as a model can."""

    def __init__(self, model: nn.Module, as_given: Any, step: Step) -> None:
        super().__init__()
        self.model = model
        self._call = partial(step, as_given)

    def forward(self, batch: Any) -> Any:
        return self._call(batch)


def loss_of_step(returned: Any, targets: Any) -> torch.Tensor:
    if (loss := _loss_in(returned)) is None:
        raise TaskError(f"{STEP_MUST_RETURN}. It returned {described(returned)}.")
    return loss


def loss_of_model(outputs: Any, targets: Any) -> torch.Tensor:
    if (loss := _loss_in(outputs)) is not None:
        return loss
    if hasattr(outputs, "loss"):
        raise TaskError(f'{NEEDS_A_LOSS} A Hugging Face model returns one if the batch has "labels".')
    raise TaskError(NEEDS_A_LOSS)


def described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _is_one_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() == 1 and value.is_floating_point()


def _loss_in(value: Any) -> torch.Tensor | None:
    """One number; something called `loss`; a dict of losses, which are summed; or a tuple's only number."""
    if isinstance(value, torch.Tensor):
        return value if _is_one_number(value) else None
    named = value.get("loss") if isinstance(value, Mapping) else getattr(value, "loss", None)
    if named is not None:
        return _loss_in(named)
    if isinstance(value, Mapping) and value and all(map(_is_one_number, value.values())):
        terms = [term for name, term in value.items() if "loss" in str(name).lower() or term.requires_grad]
        first, *others = terms or value.values()
        return sum(others, first)  # type: ignore[no-any-return]
    numbers = list(filter(_is_one_number, value)) if isinstance(value, (tuple, list)) else []
    if len(numbers) > 1:
        numbers = [number for number in numbers if number.requires_grad]
    return numbers[0] if len(numbers) == 1 else None
