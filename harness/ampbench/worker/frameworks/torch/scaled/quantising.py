"""Rounds a matrix to each format, by its published recipe. Blocks run along the last axis."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torchao.float8.float8_utils import tensor_to_scale, to_fp8_saturated
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import per_tensor_amax_to_scale

E4M3 = torch.finfo(torch.float8_e4m3fn)
MX_BLOCK, NV_BLOCK = 32, 16
LARGEST_FP4 = 6.0
SIGNS = (1, 1, 1, -1, 1, -1, -1, -1, -1, -1, -1, 1, -1, 1, -1, -1)  # any fixed random ones will do


class Quantised(NamedTuple):
    elements: Tensor  # fp4's are held in fp32, until a kernel needs them packed
    block_scales: Tensor | None
    scale: Tensor | None  # of the whole matrix

    def widened(self) -> Tensor:
        values = _in_fp32(self.elements)
        if self.block_scales is not None:
            blocks = values.reshape(*self.block_scales.shape, -1)
            values = (blocks * _in_fp32(self.block_scales).unsqueeze(-1)).flatten(1)
        return values if self.scale is None else values * self.scale


def to_fp8(matrix: Tensor, is_gradient: bool) -> Quantised:
    """Gradients give up one bit of precision for range."""
    dtype = torch.float8_e5m2 if is_gradient else torch.float8_e4m3fn
    scale = tensor_to_scale(matrix, dtype)
    return Quantised(to_fp8_saturated(matrix.float() * scale, dtype), None, scale.reciprocal())


def to_mxfp8(matrix: Tensor) -> Quantised:
    scales, elements = to_mx(matrix.contiguous(), torch.float8_e4m3fn, MX_BLOCK, ScaleCalculationMode.RCEIL)
    return Quantised(elements, scales, None)


def to_nvfp4(matrix: Tensor, at_random: bool = False, in_squares: bool = False) -> Quantised:
    """Without its options this is torchao's NVFP4Tensor, which has them only in kernels for Blackwell.

    Rounding `at_random` keeps gradients unbiased. `in_squares` gives a weight and its transpose one rounding.
    """
    blocks = matrix.contiguous().float().unflatten(1, (-1, NV_BLOCK))
    peaks = blocks.abs().amax(-1)
    if in_squares:
        peaks = peaks.unflatten(0, (-1, NV_BLOCK)).amax(1).repeat_interleave(NV_BLOCK, 0)
    scale = per_tensor_amax_to_scale(peaks.max().clamp(min=1e-30))
    scales = (peaks / LARGEST_FP4 / scale).clamp(E4M3.tiny, E4M3.max).to(torch.float8_e4m3fn)
    values = (blocks * (1 / scale / scales.float()).unsqueeze(-1)).clamp_(-LARGEST_FP4, LARGEST_FP4)
    # fp4 has steps of 0.5 up to 2, of 1 up to 4, and then of 2.
    steps = values.abs().mul_(0.5).floor_().clamp_(0.5, 2)
    values = values.div_(steps)
    values = values.add_(_noise(values)).floor_() if at_random else values.round_()
    return Quantised(values.mul_(steps).clamp_(-LARGEST_FP4, LARGEST_FP4).flatten(1), scales, scale)


def rotated(matrix: Tensor) -> Tensor:
    """A Hadamard transform spreads an outlier over its block. On both operands, it leaves their product."""
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]], device=matrix.device)
    hadamard = torch.kron(torch.kron(pair, pair), torch.kron(pair, pair))
    rotation: Tensor = hadamard * torch.tensor(SIGNS, device=matrix.device).unsqueeze(1) / NV_BLOCK**0.5
    return (matrix.float().reshape(-1, NV_BLOCK) @ rotation).reshape(matrix.shape)


def _in_fp32(narrow: Tensor) -> Tensor:
    """A CPU looks all 256 values up several times as fast as it casts them."""
    if narrow.element_size() > 1:
        return narrow
    table = torch.arange(256, dtype=torch.uint8, device=narrow.device).view(narrow.dtype).float()
    return table.index_select(0, narrow.view(torch.uint8).flatten().int()).view(narrow.shape)


def _noise(like: Tensor) -> Tensor:
    """It leaves the model's own random numbers alone, but compiled code can take no generator."""
    if torch.compiler.is_compiling() or like.is_meta:
        return torch.rand_like(like)
    return torch.rand(like.shape, device=like.device, generator=_generator(like.device))


@cache
def _generator(device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(torch.initial_seed() ^ 1)
