"""Reads matmuls, convolutions and attention from the dispatcher, below autocast."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch.utils._python_dispatch import TorchDispatchMode

from ampbench.protocols.auditable import Geometry, Operator
from ampbench.protocols.recipe import WHOLE_MODEL

if TYPE_CHECKING:
    from ampbench.worker.frameworks.torch.places import Places

# fp8 keeps gradients in a second layout, and quantised tensors have types of their own.
SAME_FORMAT = {"float8_e5m2": "float8_e4m3fn", "uint8": "int8", "qint8": "int8", "quint8": "int8"}
Work = tuple[int, list[Tensor]]  # multiply-accumulates, and the operands


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _product(left: Tensor, right: Tensor) -> Work:
    return left.numel() * (right.size(-1) if right.dim() > 1 else 1), [left, right]


def _convolution(args: Any, output: Tensor) -> Work:
    images, kernels, transposed = args[0], args[1], args[6]
    return (images if transposed else output).numel() * (kernels.numel() // kernels.size(0)), [
        images,
        kernels,
    ]


def _convolution_backward(args: Any, output: Any) -> Work:
    """The gradients of the input and of the kernels each cost as much as the forward pass."""
    (gradient, images, kernels), transposed, wanted = args[:3], args[7], args[10]
    macs = (images if transposed else gradient).numel() * (kernels.numel() // kernels.size(0))
    return macs * sum(wanted[:2]), [gradient, images, kernels]


def _twice(forward: Work) -> Work:
    return 2 * forward[0], forward[1]


def _attention(query: Tensor, key: Tensor, value: Tensor) -> Work:
    """Counted in full, even where a causal kernel skips half."""
    pairs = query.numel() // query.size(-1) * key.size(-2)
    return pairs * (query.size(-1) + value.size(-1)), [query, key, value]


def _fused_layer(args: Any, attends: bool) -> Work:
    """A recurrent layer or an inference fast path: every token meets every weight matrix."""
    inputs, weights = args[0], [each for each in args[1:] if isinstance(each, Tensor) and each.dim() == 2]
    sequences = inputs.unbind() if attends else [inputs]
    macs = inputs.numel() // inputs.size(-1) * sum(weight.numel() for weight in weights)
    return macs + attends * sum(2 * each.numel() * each.size(0) for each in sequences), [inputs, *weights]


FORMULAS: dict[str, Callable[[Any, Any], Work]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "_scaled_mm", "_int_mm"), lambda args, _: _product(*args[:2])),
    **dict.fromkeys(
        ("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), lambda args, _: _product(*args[1:3])
    ),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "mkldnn_rnn_layer": lambda args, _: _fused_layer(args[:3], attends=False),
    "_cudnn_rnn": lambda args, _: _fused_layer([args[0], *args[1]], attends=False),
    "convolution_backward": _convolution_backward,
    "mkldnn_rnn_layer_backward": lambda args, _: _twice(_fused_layer(args[:3], attends=False)),
    "_cudnn_rnn_backward": lambda args, _: _twice(_fused_layer([args[0], *args[1]], attends=False)),
    "_native_multi_head_attention": lambda args, _: _fused_layer([args[0], *args[5:9]], attends=True),
    "_transformer_encoder_layer_fwd": lambda args, _: _fused_layer(args[:18], attends=True),
}


def _geometry(name: str, args: Any, macs: int, weight: Tensor) -> Geometry | None:
    if name in ("mm", "addmm", "_addmm_activation"):
        return Geometry.of(macs, weight.size(0), weight.size(1))
    if name.endswith("convolution") and not args[6] and args[8] == 1:  # neither transposed nor grouped
        return Geometry.of(macs, weight.size(1), weight.size(0), tuple(weight.shape[2:]))
    return None


class OperatorLog(TorchDispatchMode):
    def __init__(self, places: "Places") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators: list[Operator] = []
        self._places = places

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            torch.is_inference_mode_enabled() and func._can_decompose()
        ):  # such as linear, which hides a matmul
            with self:
                return func.decompose(*args, **kwargs or {})
        self._places.note(func)
        output = func(*args, **kwargs or {})
        name = func.overloadpacket.__name__.removesuffix("_") if hasattr(func, "overloadpacket") else ""
        if name.startswith("_scaled_dot_product"):
            self._note(
                *(_twice(_attention(*args[1:4])) if name.endswith("backward") else _attention(*args[:3]))
            )
        elif getattr(func, "namespace", "") == "quantized" and name.startswith(("linear", "conv")):
            self._note_packed(name, args, output)
        elif name in FORMULAS:
            macs, operands = FORMULAS[name](args, output)
            self._note(macs, operands, _geometry(name, args, macs, operands[-1]))
        return output

    def _note_packed(self, name: str, args: Any, output: Any) -> None:
        """torch.ao.quantization's operators, whose weights are packed. Its fp16 ones compute in fp32."""
        if "pack" not in name:
            packed: Any = next(each for each in args if isinstance(each, torch.ScriptObject))
            depth = args[0].size(-1) if name.startswith("linear") else packed.weight()[0].numel()
            operand = args[0] if "fp16" in name else torch.empty(0, dtype=torch.int8)
            self._note(output.numel() * depth, [operand])

    def _note(self, macs: int, operands: list[Tensor], geometry: Geometry | None = None) -> None:
        # torchao wraps fp8 data in a tensor that claims the dtype it came from.
        widest = max((getattr(each, "_data", each) for each in operands), key=Tensor.element_size)
        layer = self._places.here(None).layer or WHOLE_MODEL
        dtype = SAME_FORMAT.get(dtype_name(widest), dtype_name(widest))
        self.operators.append(Operator(layer, macs, dtype, geometry, self._places.is_backward))


@contextmanager
def around_layers(
    names: Mapping[torch.nn.Module, str], enter: Callable[[str], object], leave: Callable[[str, Any], object]
) -> Iterator[None]:
    """With global hooks, since hooks on a module switch PyTorch's inference fast paths off."""

    def before(module: torch.nn.Module, args: Any) -> None:
        if module in names:
            enter(names[module])

    def after(module: torch.nn.Module, args: Any, output: Any) -> None:
        if module in names:
            leave(names[module], output)

    with modules.register_module_forward_pre_hook(before), modules.register_module_forward_hook(after):
        yield
