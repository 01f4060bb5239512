"""How much arithmetic each of PyTorch's matmuls, convolutions and attentions does."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ampbench.protocols.auditable import Geometry
from ampbench.protocols.precision import FORMATS
from ampbench.worker.frameworks.torch import internals

# In these, an operator's name tells what it does. Any other library's operator may hide a matmul.
KNOWN_NAMESPACES = re.compile(
    r"aten|prims?|_?quantized\w*|sparse|mkl\w*|onednn|inductor\w*|_?c10d\w*|fsdp|symm_mem|profiler|torchvision"
)
PRODUCT_NAME = re.compile(
    r"(^|_)([a-z0-9]*mm|(add)?mv|addr|v?dot|matmul|(q|tri)?linear|q?conv(\dd|olution)?|attention|rnn|lstm|gru"
    r"|transformer|euclidean)(_|$)"
)
NOT_PRODUCTS = {
    r"_(pre|un)pack(_fp16|_legacy)*$|_reorder_|_flatten_weight|_pack_gemm_": "It only lays out weights.",
    r"_mm_search$": "It only chooses a kernel.",
    r"^_thnn_fused_(gru|lstm)_cell": "It is elementwise. The cell's matmuls are operators of their own.",
    r"^addr$|^_compute_linear_combination$": "It sums over no long axis, so tensor cores cannot help it.",
}
_NOT_PRODUCT_NAME = re.compile("|".join(NOT_PRODUCTS))


class Work(NamedTuple):
    macs: int  # multiply-accumulates
    operands: list[Tensor]
    geometry: Geometry | None = None


class Call(NamedTuple):
    args: tuple[Any, ...]
    named: Mapping[str, Any]  # every argument that was given, by its name
    output: Any


Formula = Callable[[Call], Work]


def name_of(operator: Any) -> str:
    """Gives a name such as "addmm" or "quantized::linear". The in-place form has the same name."""
    return str(operator.name()).partition(".")[0].removeprefix("aten::").removesuffix("_")


def may_multiply(name: str) -> bool:
    """Whether this operator is a matmul, a convolution or an attention, or is unknown."""
    namespace, _, plain = name.rpartition("::")
    if not KNOWN_NAMESPACES.fullmatch(namespace or "aten"):
        return True
    return bool(PRODUCT_NAME.search(plain)) and not _NOT_PRODUCT_NAME.search(plain)


def formula_for(name: str) -> Formula | None:
    if name.startswith(("quantized::linear", "quantized::conv")) and may_multiply(name):
        # torch.ao.quantization's fp16 operators compute in their input's type.
        return _by_output(0, -1) if "fp16" in name else _packed_int8
    return FORMULAS.get(name)


def _product(first: int, has_one_weight: bool = False) -> Formula:
    """`first` is the position of its left operand."""

    def work(call: Call) -> Work:
        left, right = call.args[first : first + 2]
        rows = left.numel() if left.layout == torch.strided else internals.stored_count(left)
        macs = rows * (right.size(-1) if right.dim() > 1 else 1)
        return Work(macs, [left, right], Geometry.of(macs, *right.shape) if has_one_weight else None)

    return work


def _grouped_product(call: Call) -> Work:
    """A matrix among stacks of matrices is split between them, so each of its parts meets only one."""
    left, right = call.args[:2]
    groups = left.size(0) if left.dim() > right.dim() else 1
    return Work(left.numel() // groups * right.size(-1), [left, right])


def _by_output(dense: int, axis: int) -> Formula:
    """The weight is packed or sparse. The dense operand's axis is the one that is summed over."""
    return lambda call: Work(call.output.numel() * call.args[dense].size(axis), [call.args[dense]])


def _convolution(call: Call) -> Work:
    images, kernels, transposed = *call.args[:2], call.named.get("transposed")
    macs = (images if transposed else call.output).numel() * (kernels.numel() // kernels.size(0))
    is_plain = not transposed and call.named.get("groups") == 1
    geometry = Geometry.of(macs, kernels.size(1), kernels.size(0), tuple(kernels.shape[2:]))
    return Work(macs, [images, kernels], geometry if is_plain else None)


def _convolution_backward(call: Call) -> Work:
    """The gradients of the input and of the kernels each cost as much as the forward pass."""
    gradient, images, kernels = call.args[:3]
    macs = (images if call.named["transposed"] else gradient).numel() * (kernels.numel() // kernels.size(0))
    return Work(macs * sum(call.named["output_mask"][:2]), [gradient, images, kernels])


def _attention(length_axis: int) -> Formula:
    """It is counted in full, even where a causal kernel skips half."""

    def work(call: Call) -> Work:
        named = call.named
        query, key, value = named["query"], named["key"], named["value"]
        starts = [named.get(f"cum_seq_{side}", named.get(f"cu_seqlens_{side}")) for side in "qk"]
        if all(side is not None and side.numel() for side in starts):  # sequences that lie end to end
            pairs = query.size(-2) * int((starts[0].diff().long() * starts[1].diff()).sum())
        else:
            pairs = query.numel() // query.size(-1) * key.size(length_axis)
        return Work(pairs * (query.size(-1) + value.size(-1)), [query, key, value])

    return work


def _fused_layer(weights_of: Callable[[Any], Any], attends: bool = False) -> Formula:
    """A recurrent layer or an inference fast path: every token meets every weight matrix."""

    def work(call: Call) -> Work:
        inputs = call.args[0]
        weights = [given for given in weights_of(call.args) if isinstance(given, Tensor) and given.dim() == 2]
        macs = inputs.numel() // inputs.size(-1) * sum(weight.numel() for weight in weights)
        if attends:
            macs += sum(2 * sequence.numel() * sequence.size(0) for sequence in inputs.unbind())
        return Work(macs, [inputs, *weights])

    return work


def _packed_int8(call: Call) -> Work:
    packed: Any = next(argument for argument in call.args if isinstance(argument, torch.ScriptObject))
    depth = packed.weight()[0].numel() if hasattr(packed, "weight") else call.args[0].size(-1)
    return Work(call.output.numel() * depth, [torch.empty(0, dtype=torch.int8)])


def _scaled_product(call: Call) -> Work:
    """It takes wide operands, and rounds them to the format that it is told."""
    left, right, name = call.args[:3]
    dtype = getattr(torch, str(FORMATS[name].dtype))
    return Work(left.numel() * right.size(0), [torch.empty(0, dtype=dtype)])


def _with_backward(formulas: dict[str, Formula]) -> dict[str, Formula]:
    """Each has a backward operator with the same arguments, which does twice the arithmetic."""

    def twice(forward: Formula) -> Formula:
        return lambda call: (work := forward(call))._replace(macs=2 * work.macs)

    return formulas | {f"{name.removesuffix('_forward')}_backward": twice(f) for name, f in formulas.items()}


def _sharing(names: str, formula: Formula) -> dict[str, Formula]:
    return dict.fromkeys(names.split(), formula)


_KERNELS = "flash_attention flash_attention_for_cpu efficient_attention cudnn_attention"
FORMULAS: dict[str, Formula] = {
    "mm": _product(0, has_one_weight=True),
    **_sharing("addmm _addmm_activation", _product(1, has_one_weight=True)),
    **_sharing("bmm mv dot vdot _int_mm _scaled_mm _scaled_mm_v2", _product(0)),
    **_sharing("baddbmm addbmm addmv _sparse_addmm", _product(1)),
    **_sharing("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", _grouped_product),
    **_sharing(
        "linear mkldnn_linear _mixed_dtypes_linear _sparse_semi_structured_linear _dyn_quant_matmul_4bit "
        "_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu "
        "_weight_int4pack_mm_with_scales_and_zeros",
        _by_output(0, -1),
    ),
    "ampbench::scaled_mm": _scaled_product,
    "_cslt_sparse_mm": _by_output(1, 0),
    "_sparse_semi_structured_mm": _by_output(2, 0),
    "_sparse_semi_structured_addmm": _by_output(3, 0),
    **_sharing("convolution _convolution convolution_overrideable", _convolution),
    "convolution_backward": _convolution_backward,
    **_with_backward(
        {
            **{f"_scaled_dot_product_{kernel}": _attention(-2) for kernel in _KERNELS.split()},
            **_sharing("_scaled_dot_product_fused_attention_overrideable", _attention(-2)),
            **_sharing("_cudnn_attention_forward flex_attention", _attention(-2)),
            **_sharing("_flash_attention_forward _efficient_attention_forward", _attention(-3)),
            **_sharing("_cudnn_rnn miopen_rnn", _fused_layer(lambda args: args[1])),
            "mkldnn_rnn_layer": _fused_layer(lambda args: args[1:3]),
        }
    ),
    "_flash_attention_forward_no_dropout_inplace": _attention(-3),
    "_native_multi_head_attention": _fused_layer(lambda args: args[5:9], attends=True),
    "_transformer_encoder_layer_fwd": _fused_layer(lambda args: args[1:18], attends=True),
}
