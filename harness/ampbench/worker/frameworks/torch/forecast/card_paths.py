"""Sends a CPU down the paths that PyTorch takes on a card, where the two launch or keep different things.

The results have the right shapes and types, and may have other values. Only a forecast may use these.
"""

import warnings
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.cuda_rules import RECURRENT


class CardPaths:
    """Holds for the rest of this process."""

    def __init__(self) -> None:
        self.saw_recurrence = False
        kernels: dict[str, Any] = {"dropout": _dropout, "scaled_dot_product_attention": _attention}
        self.kernels = kernels
        for name in RECURRENT:
            kernels[f"{name}.input"] = partial(self._recurrent, 0)
            kernels[f"{name}.data"] = partial(self._recurrent, 1)
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch says that its kernels are being replaced
            for name, kernel in kernels.items():
                for key in ("AutogradCPU", "CPU"):
                    self._library.impl(name, kernel, key, allow_override=True)
        torch.backends.mha.set_fastpath_enabled(False)  # it hides a whole layer in one operator
        register_optimizer_step_pre_hook(_update_weights_together)

    def _recurrent(self, skipped: int, inputs: Tensor, *args: Any) -> tuple[Tensor, ...]:
        """cuDNN takes a whole sequence in one call. This does the same products, all steps at once."""
        self.saw_recurrence = True
        states, weights, _, layers, _, _, both_ways = args[skipped : skipped + 7]
        states = list(states) if isinstance(states, (list, tuple)) else [states]
        each = len(weights) // (layers * (1 + both_ways))
        remaining = (weights[first : first + each] for first in range(0, len(weights), each))
        for _ in range(layers):
            inputs = torch.cat([_direction(inputs, next(remaining)) for _ in range(1 + both_ways)], -1)
        return inputs, *(state + inputs.mean() for state in states)


card_paths = cache(CardPaths)


def _direction(inputs: Tensor, weights: list[Tensor]) -> Tensor:
    from_input, from_state, *rest = weights
    biases: list[Any] = [weight for weight in rest if weight.dim() == 1] or [None, None]
    width = from_state.size(1)
    gates = linear(inputs, from_input, biases[0])
    return (gates + linear(gates[..., :width], from_state, biases[1])).tanh()[..., :width]


def _dropout(inputs: Tensor, share: float, train: bool) -> Tensor:
    """A card does it in one kernel, and keeps a mask of bytes."""
    return torch.native_dropout(inputs, share, True)[0] if train and share else inputs


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Any = None, dropout: float = 0, *args: Any, **kwargs: Any
) -> Any:
    """The CPU's fused kernel refuses dropout and a learnt mask, both of which a card's take."""
    operator = torch.ops.aten.scaled_dot_product_attention.default
    whole = internals.kernel_of(operator, internals.Key.CompositeImplicitAutograd)
    if query.dim() == 4 and torch.backends.cuda.flash_sdp_enabled():
        mask, dropout = None if mask is None else mask.detach(), 0
    return whole(query, key, value, mask, dropout, *args, **kwargs)


def _update_weights_together(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in optimizer.param_groups:
        if group.get("foreach", False) is None and not group.get("fused") and not group.get("differentiable"):
            group["foreach"] = True
