"""A linear layer's three matmuls. The emulation rounds as the GPU's path does, and only sums differently."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import ScalingType, SwizzleType
from torchao.prototype.mx_formats.kernels import f32_to_f4_unpacked, pack_uint4
from torchao.prototype.mx_formats.utils import to_blocked

from ampbench.worker.frameworks.torch.scaled import quantising
from ampbench.worker.frameworks.torch.scaled.quantising import Quantised

# A product's role: the forward pass in either mode, and the two of the backward pass.
INFERENCE, TRAINING, INPUT_GRADIENT, WEIGHT_GRADIENT = "inference", "training", "input", "weight"
DEPTHS = {"fp8": 16, "mxfp8": 32, "nvfp4": 32}  # the kernels sum over multiples of these


class Product(torch.autograd.Function):
    """Gives `left @ right.T`."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, name: str, role: str, is_native: bool) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.format_name, ctx.is_native = name, is_native
        # As one operator, its parts are hidden from the audits. A compiler must see them, to fuse them.
        multiply = _multiply if is_native and torch.compiler.is_compiling() else _as_one_operator
        return multiply(left, right, name, role, is_native)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), gradient, of_left, of_right = ctx.saved_tensors, gradients[0], None, None
        if ctx.needs_input_grad[0]:
            of_left = Product.apply(gradient, right.T, ctx.format_name, INPUT_GRADIENT, ctx.is_native)
        if ctx.needs_input_grad[1]:
            of_right = Product.apply(gradient.T, left.T, ctx.format_name, WEIGHT_GRADIENT, ctx.is_native)
        return of_left, of_right, None, None, None


def _multiply(left: Tensor, right: Tensor, name: str, role: str, is_native: bool) -> Tensor:
    first, second = _operands(left, right, name, role)
    if not is_native:
        exact = left.new_empty(len(left), len(right), dtype=torch.float32)  # autocast leaves `out` alone
        return torch.mm(first.widened(), second.widened().T, out=exact).to(left.dtype)
    (a, a_scales, recipe, swizzle), (b, b_scales, _, _) = _for_kernels(first), _for_kernels(second)
    return functional.scaled_mm(
        a, b.T, a_scales, recipe, b_scales, recipe, swizzle, swizzle, output_dtype=left.dtype,
        use_fast_accum=name == "fp8" and role in (INFERENCE, TRAINING),  # as torchao's Float8Linear has it
    )  # fmt: skip


_as_one_operator = torch.library.custom_op("ampbench::scaled_mm", _multiply, mutates_args=())
_as_one_operator.register_fake(lambda left, right, *_: left.new_empty(len(left), len(right)))


def _operands(left: Tensor, right: Tensor, name: str, role: str) -> tuple[Quantised, Quantised]:
    if missing := -left.size(1) % DEPTHS[name]:
        left, right = functional.pad(left, (0, missing)), functional.pad(right, (0, missing))
    is_gradient = role in (INPUT_GRADIENT, WEIGHT_GRADIENT)
    if name == "fp8":
        return quantising.to_fp8(left, is_gradient), quantising.to_fp8(right, is_gradient=False)
    if name == "mxfp8":
        return quantising.to_mxfp8(left), quantising.to_mxfp8(right)
    if role == WEIGHT_GRADIENT:
        left, right = quantising.rotated(left), quantising.rotated(right)
    in_squares = role in (TRAINING, INPUT_GRADIENT) and len(right) % quantising.NV_BLOCK == 0
    return quantising.to_nvfp4(left, at_random=is_gradient), quantising.to_nvfp4(right, in_squares=in_squares)


def _for_kernels(matrix: Quantised) -> tuple[Tensor, list[Any], list[Any], list[Any]]:
    """Gives the elements, the scales, what each scale covers, and how each is laid out."""
    elements, plain, tiled = matrix.elements.contiguous(), SwizzleType.NO_SWIZZLE, SwizzleType.SWIZZLE_32_4_4
    if matrix.block_scales is None:
        return elements, [matrix.scale], [ScalingType.TensorWise], []
    if matrix.scale is None:
        return elements, [to_blocked(matrix.block_scales)], [ScalingType.BlockWise1x32], [tiled]
    packed = pack_uint4(f32_to_f4_unpacked(elements)).view(torch.float4_e2m1fn_x2)
    scales = [to_blocked(matrix.block_scales), matrix.scale]
    return packed, scales, [ScalingType.BlockWise1x16, ScalingType.TensorWise], [tiled, plain]
