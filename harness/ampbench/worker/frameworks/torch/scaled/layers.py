"""Converts linear layers in place. Their classes, names and weights stay as they are."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary

from ampbench.errors import Unsupported
from ampbench.protocols.precision import SCALED_CAPABILITIES, SCALED_MULTIPLE
from ampbench.worker.frameworks.torch.dispatch import PLAIN


class _Scaled:
    """A layer's `forward`. Where autocast is off, as in a recipe's layers, an fp32 layer stays in fp32."""

    def __init__(self, layer: Any, name: str, is_native: bool | None) -> None:
        self.layer, self.name, self.is_native = layer, name, is_native

    def __call__(self, input: Tensor) -> Any:
        from ampbench.worker.frameworks.torch.scaled.products import INFERENCE, TRAINING, Product

        if has_torch_function_unary(input):  # a remedy that keeps a line in fp32 then takes the whole call
            return handle_torch_function(self, (input,), input)
        layer, device = self.layer, input.device.type
        is_on = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if is_on else layer.weight.dtype
        if dtype != torch.bfloat16 or input.dtype == torch.float64 or input.is_nested or not input.numel():
            return type(layer).forward(layer, input)
        weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
        is_native = has_kernels(input.device, self.name) if self.is_native is None else self.is_native
        rows, role = input.to(dtype).reshape(-1, input.size(-1)), TRAINING if layer.training else INFERENCE
        output = Product.apply(rows, weight, self.name, role, is_native).reshape(*input.shape[:-1], -1)
        return output if layer.bias is None else output + layer.bias.to(dtype)


def has_kernels(device: torch.device, name: str) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= SCALED_CAPABILITIES[name]


def convert(model: nn.Module, name: str, is_native: bool | None = None) -> bool:
    """Gives whether any layer fits. Unless it is told, each call asks its device for kernels."""
    try:
        import_module(f"{__package__}.products")
    except ImportError as error:
        raise Unsupported(f"{name} needs torchao 0.18 or later: pip install -U torchao. ({error})") from None
    restore(model)
    fitting = list(filter(_fits, model.modules()))
    for layer in fitting:
        vars(layer)["forward"] = _Scaled(layer, name, is_native)
    return bool(fitting)


def none_fits(name: str) -> str:
    return f"{name} is for linear layers whose sizes are multiples of {SCALED_MULTIPLE}; the model has none."


def restore(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer.forward, _Scaled):
            del layer.forward


def format_of(models: Iterable[nn.Module]) -> str | None:
    forwards = (layer.forward for model in models for layer in model.modules())
    return next((forward.name for forward in forwards if isinstance(forward, _Scaled)), None)


def _fits(layer: Any) -> bool:
    """Hugging Face's GPT-2 has Conv1D for its linear layers, with the weights transposed."""
    is_linear = type(layer).forward is nn.Linear.forward or type(layer).__name__ == "Conv1D"
    weight = getattr(layer, "weight", None) if is_linear and "forward" not in vars(layer) else None
    if weight is None or type(weight) not in PLAIN or weight.dim() != 2:
        return False
    return not any(size % SCALED_MULTIPLE for size in weight.shape)
