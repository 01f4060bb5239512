"""Finds the loss in what a model or a user's step returns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from ampbench.errors import TaskError
from ampbench.protocols.task import Step
from ampbench.worker.data.arranging import NEEDS_A_LOSS

STEP_MUST_RETURN = (
    "Task(step=...) must return the loss as a tensor of one number, and leave the backward pass and the "
    "optimizer to ampbench"
)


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
