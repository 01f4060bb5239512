"""Chooses which tensors count as a model's outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.torch.operators import around_layers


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
