"""Precisions: how a cell does its arithmetic."""

from dataclasses import dataclass
from typing import NamedTuple


class Format(NamedTuple):
    """A number format, as the audits judge it."""

    dtype: str | None  # of operands that are stored in it; TF32 is not
    bits: int  # of the significand, the implied one included
    largest: float
    smallest_normal: float
    needs: str | None = None  # for a format that devices do not list: one of theirs that shows that it runs

    @property
    def is_scaled(self) -> bool:
        """Whether only linear layers' operands are scaled into it, while all else is as under bf16 AMP."""
        return (self.dtype or "").startswith(("float8", "float4"))

    @property
    def held_in(self) -> "Format":
        """The format of the values between the matmuls."""
        return FORMATS["bf16"] if self.is_scaled else self


@dataclass(frozen=True)
class Precision:
    name: str
    format: str  # the number format that the device must support
    summary: str
    by_default: bool = True
    # A second baseline: what people run when they believe that they run the first.
    reference: bool = False
    packages: tuple[str, ...] = ()  # pinned, that it needs beside the framework
    definition: Format | None = None  # of its `format`, if that is not in FORMATS
    trains: bool = True  # False if it is only for inference


FP32 = Precision("fp32", "fp32", "strict single precision, TF32 off")
TF32 = Precision("tf32", "tf32", "fp32 with TF32 matmuls and convolutions", reference=True)
FP16 = Precision("fp16", "fp16", "AMP with fp32 master weights and dynamic loss scaling")
BF16 = Precision("bf16", "bf16", "AMP with fp32 master weights and no loss scaling")
STANDARD_PRECISIONS = (FP32, TF32, FP16, BF16)

# For serving. int8 is judged by what it costs, so its range and its bits are only nominal.
INT8_FORMAT = Format("int8", 7, 3.4028235e38, 2.0**-126, needs="fp32")
INT8 = Precision(
    "int8", "int8", "8-bit integer weights and activations", False, definition=INT8_FORMAT, trains=False
)
FP16_PURE = Precision("fp16-pure", "fp16", "weights held in fp16, with no autocast", False, trains=False)
BF16_PURE = Precision("bf16-pure", "bf16", "weights held in bf16, with no autocast", False, trains=False)
SERVING_PRECISIONS = {precision.name: precision for precision in (FP16_PURE, BF16_PURE, INT8)}

FORMATS = {
    "fp32": Format(None, 24, 3.4028235e38, 2.0**-126),
    "tf32": Format(None, 11, 3.4011621e38, 2.0**-126),
    "fp16": Format("float16", 11, 65504.0, 2.0**-14),
    "bf16": Format("bfloat16", 8, 3.3895314e38, 2.0**-126),
    # Tensors are scaled into these, and held in bf16 between matmuls, so they have its range.
    "fp8": Format("float8_e4m3fn", 4, 3.3895314e38, 2.0**-126),
    "mxfp8": Format("float8_e4m3fn", 4, 3.3895314e38, 2.0**-126),
    "nvfp4": Format("float4_e2m1fn_x2", 2, 3.3895314e38, 2.0**-126),
}
# The scaled formats, each with the first of NVIDIA's compute capabilities that has it.
SCALED_CAPABILITIES = {"fp8": (8, 9), "mxfp8": (10, 0), "nvfp4": (10, 0)}
SCALED_FORMATS = tuple(SCALED_CAPABILITIES)
SCALED_MULTIPLE = 16  # of the sizes of a linear layer that they take
