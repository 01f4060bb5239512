"""Spares a script with fake weights the calls that only repeat, of which an evaluation makes thousands.

A fake operator computes nothing, and still takes longer than a small real one.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.forecast.fakes import fake_weights
from ampbench.worker.frameworks.torch.internals import FakeTensor
from ampbench.worker.replacing import patch

UNCHANGING = (bool, int, float, str, type(None))


class Seen(NamedTuple):
    operators: Counter[Any]
    outputs: Any
    is_settled: bool  # the call before it ran the same operators, so the model keeps no cache that grows


class RepeatedCalls:
    """A model call without gradients is answered from its like, whose operators are counted once more."""

    def __init__(self, operators: Counter[Any], hold: Callable[[list[Any]], object]) -> None:
        """`operators` counts those that run. `hold` is told of the outputs that are made up here."""
        self._operators, self._hold = operators, hold
        self._seen: dict[object, Seen] = {}
        self._is_in_a_model = False
        patch(nn.Module, "__call__", self._call)

    def forget(self) -> None:
        self._seen.clear()

    def _call(self, original: Any, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_a_model:
            return original(model, *args, **kwargs)
        key = None if torch.is_grad_enabled() else _outline(model, args, kwargs)
        if (seen := self._seen.get(key)) and seen.is_settled:
            self._operators.update(seen.operators)
            self._hold([outputs := _afresh(seen.outputs)])
            return outputs
        before, self._is_in_a_model = self._operators.copy(), True
        try:
            outputs = original(model, *args, **kwargs)
        finally:
            self._is_in_a_model = False
        if key and all(isinstance(leaf, FakeTensor | None) for leaf in internals.tree_leaves(outputs)):
            ran = self._operators - before
            self._seen[key] = Seen(ran, _afresh(outputs), bool(seen and seen.operators == ran))
        return outputs


def _outline(model: nn.Module, *inputs: Any) -> object:
    """Gives all that decides a call's operators, or None if an input is an object, such as a cache."""
    if not all(isinstance(leaf, (Tensor, *UNCHANGING)) for leaf in internals.tree_leaves(inputs)):
        return None
    shapes = internals.tree_map_only(Tensor, lambda tensor: (tensor.shape, tensor.dtype), inputs)
    return model, model.training, torch.is_autocast_enabled("cpu"), repr(shapes)


def _afresh(outputs: Any) -> Any:
    return internals.tree_map_only(Tensor, fake_weights().empty_like, outputs)
