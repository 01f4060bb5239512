"""The weights of a model that is served: how they came, and how they are pruned or quantised."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.ao.nn.quantized import dynamic

from ampbench.errors import Unsupported
from ampbench.messages.timing import OwnPrecision
from ampbench.protocols.framework import Setting
from ampbench.worker.data.nesting import arrays_in

PURE = {torch.float16: "fp16-pure", torch.bfloat16: "bf16-pure"}
GROUP, PRUNED = 4, 2
SPARSE_MULTIPLES = 32, 64  # of a weight's rows and columns, which both of PyTorch's 2:4 backends take
SPARSE_CAPABILITY = (8, 0)
INT8_MULTIPLE = 8  # torchao would copy a GPU's layers of other sizes to the CPU, at every call


def precision_of(model: nn.Module) -> OwnPrecision:
    if quantised := [layer for layer in model.modules() if _is_quantised(layer)]:
        are_linear = all(isinstance(layer, (nn.Linear, dynamic.Linear)) for layer in quantised)
        return OwnPrecision("int8", can_be_widened=are_linear and model not in quantised)
    largest = max(model.parameters(), key=Tensor.numel, default=None)
    return OwnPrecision("fp32" if largest is None else PURE.get(largest.dtype, "fp32"))


def dequantise(model: nn.Module) -> None:
    """The model must be one that can be widened. Its weights keep the values that quantisation gave them."""
    layer: Any
    for name, layer in list(model.named_modules()):
        if _is_quantised(layer):
            is_packed = callable(layer.weight)
            weight, bias = (layer.weight(), layer.bias()) if is_packed else (layer.weight, layer.bias)
            model.set_submodule(name, _linear_from(weight.dequantize().float(), bias))


def _linear_from(weight: Tensor, bias: Any) -> nn.Linear:
    layer = nn.Linear(weight.size(1), weight.size(0), bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().contiguous())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach())
    return layer.eval()


def weight_bytes(model: nn.Module) -> int:
    """Tied weights count once, and a quantised or sparse one counts as what it stores."""
    stored = (part for tensor in arrays_in(model.state_dict()) for part in _parts(tensor))
    return sum({part.data_ptr(): part.numel() * part.element_size() for part in stored}.values())


def _parts(tensor: Any) -> Iterator[Tensor]:
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        yield from _parts(getattr(tensor, name))


def _is_quantised(layer: nn.Module) -> bool:
    """torchao has its own tensors, and torch.ao.quantization's layers have a method for their weights."""
    weight = getattr(layer, "weight", None)
    if isinstance(weight, Tensor):
        return type(weight).__module__.startswith("torchao")
    return callable(weight) and ".quantized" in type(layer).__module__


class Source(NamedTuple):
    """Where a layer's weight is among the weights of the model as it came."""

    name: str
    is_transposed: bool


class Compression:
    def __init__(
        self, model: nn.Module, setting: Setting, dtype: torch.dtype | None, quantises: bool
    ) -> None:
        """`dtype` is the 16-bit type in which the cell computes, if it does."""
        self._prunes = "sparsity" in setting.options
        on_card = setting.device_kind == "cuda"
        has_kernels = on_card and torch.cuda.get_device_capability() >= SPARSE_CAPABILITY
        self._sparse_dtype = dtype if self._prunes and has_kernels else None
        self.layers = _linear_layers(model) if self._prunes or quantises else {}
        multiple = INT8_MULTIPLE if on_card else 1
        wanted = list(self.layers) if quantises else []
        self._left_wide = [layer for layer in wanted if any(size % multiple for size in layer.weight.shape)]
        self._quantised = set(wanted) - set(self._left_wide)
        if self._prunes and not any(layer.in_features % GROUP == 0 for layer in self.layers):
            raise Unsupported(
                "2:4 sparsity is for linear layers whose inputs are a multiple of 4, and the model has none."
            )
        for layer in self.layers:
            self.set_weight(layer, layer.weight.detach())

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._quantised:
            notes.append("torchao quantised the linear layers, and scales their inputs at each call.")
        if self._left_wide:
            notes.append(
                f"{len(self._left_wide)} of {len(self.layers)} linear layers stayed in fp32, since a GPU's "
                f"int8 matmul needs sizes that are multiples of {INT8_MULTIPLE}."
            )
        if dense := self._sparse_dtype and sum(not _fits_the_kernels(layer.weight) for layer in self.layers):
            notes.append(
                f"{dense} of {len(self.layers)} linear layers have sizes that 2:4 kernels do not take, and "
                "ran dense."
            )
        return notes

    def set_weight(self, layer: nn.Linear, weight: Tensor) -> None:
        if self._prunes and layer.in_features % GROUP == 0:
            weight = _pruned(weight)
        if self._sparse_dtype and _fits_the_kernels(weight):
            weight = torch.sparse.to_sparse_semi_structured(weight.to(self._sparse_dtype).contiguous())
        layer.weight = nn.Parameter(weight, requires_grad=False)
        if layer in self._quantised:
            _quantise(layer)

    def dense_weight(self, layer: nn.Linear) -> Tensor:
        weight = layer.weight.detach()
        return weight.dequantize() if layer in self._quantised else weight.to_dense()


def _linear_layers(model: nn.Module) -> dict[nn.Linear, Source]:
    """Subclasses, such as attention's output projection, are not called as layers."""
    names: dict[Tensor, str] = {weight: name for name, weight in model.named_parameters()}
    found = {}
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Linear and layer.weight in names:
            found[layer] = Source(names[layer.weight], False)
        elif type(layer).__name__ == "Conv1D" and name:  # Hugging Face's GPT-2 has these for linear layers
            weight = layer.get_parameter("weight")
            model.set_submodule(name, linear := _linear_from(weight.T, layer.bias))
            found[linear] = Source(names[weight], True)
    return found


def _pruned(weight: Tensor) -> Tensor:
    """The two smallest of every four weights along a row become 0."""
    groups = weight.reshape(-1, GROUP)
    smallest = groups.abs().float().topk(PRUNED, largest=False).indices
    return groups.scatter(1, smallest, 0).view_as(weight)


def _fits_the_kernels(weight: Tensor) -> bool:
    return not any(size % multiple for size, multiple in zip(weight.shape, SPARSE_MULTIPLES, strict=True))


def _quantise(layer: nn.Linear) -> None:
    try:
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
    except ImportError:
        raise Unsupported("int8 in PyTorch needs torchao: pip install torchao.") from None
    quantize_(layer, Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
