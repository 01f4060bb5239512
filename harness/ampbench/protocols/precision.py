"""Precisions: how a cell does its arithmetic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    name: str
    format: str  # the number format that the device must support
    summary: str
    by_default: bool = True
    # A second baseline: what people run when they believe that they run the first.
    reference: bool = False


FP32 = Precision("fp32", "fp32", "strict single precision, TF32 off")
TF32 = Precision("tf32", "tf32", "fp32 with TF32 matmuls and convolutions", reference=True)
FP16 = Precision("fp16", "fp16", "AMP with fp32 master weights and dynamic loss scaling")
BF16 = Precision("bf16", "bf16", "AMP with fp32 master weights and no loss scaling")
STANDARD_PRECISIONS = (FP32, TF32, FP16, BF16)
