"""Models that come already halved or quantised."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.nn.quantized import dynamic

from ampbench.messages.serving import Arrival
from ampbench.worker.data.nesting import arrays_in

PURE = {torch.float16: "fp16-pure", torch.bfloat16: "bf16-pure"}


def arrival_of(model: nn.Module) -> Arrival:
    if quantised := [layer for layer in model.modules() if _is_quantised(layer)]:
        widens = all(
            isinstance(each, (nn.Linear, dynamic.Linear)) and each is not model for each in quantised
        )
        return Arrival("int8", widens)
    largest = max(model.parameters(), key=Tensor.numel, default=None)
    return Arrival("fp32" if largest is None else PURE.get(largest.dtype, "fp32"))


def dequantise(model: nn.Module) -> None:
    """For a model that can be widened. Its weights keep the values that quantisation gave them."""
    for name, layer in list(model.named_modules()):
        if _is_quantised(layer):
            weight, bias = (
                (layer.weight(), layer.bias()) if callable(layer.weight) else (layer.weight, layer.bias)
            )
            model.set_submodule(name, linear_from(weight.dequantize().float(), bias))


def linear_from(weight: Tensor, bias: Any) -> nn.Linear:
    layer = nn.Linear(weight.size(1), weight.size(0), bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().contiguous())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach())
    return layer.eval()


def weight_bytes(model: nn.Module) -> int:
    """Tied weights count once, and a quantised or sparse one counts as what it stores."""
    stored = (part for each in arrays_in(list(model.state_dict().values())) for part in _parts(each))
    return sum({each.data_ptr(): each.numel() * each.element_size() for each in stored}.values())


def _parts(tensor: Any) -> Iterator[Tensor]:
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        yield from _parts(getattr(tensor, name))


def _is_quantised(layer: nn.Module) -> bool:
    """By torchao, or by torch.ao.quantization, whose layers have a method for their packed weights."""
    weight = getattr(layer, "weight", None)
    if isinstance(weight, Tensor):
        return type(weight).__module__.startswith("torchao")
    return callable(weight) and ".quantized" in type(layer).__module__
