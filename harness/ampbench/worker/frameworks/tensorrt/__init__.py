"""TensorRT. From version 11 it has no precision flags and no calibrator, so types come from the graph."""

from dataclasses import replace

from ampbench.errors import Unsupported
from ampbench.protocols.device import Device
from ampbench.protocols.framework import Wheels
from ampbench.protocols.precision import BF16, BF16_PURE, FP16, FP16_PURE, FP32, INT8
from ampbench.worker.frameworks import cuda_major, onnx_engine

# ModelOpt needs PyTorch, which also holds the engine's inputs and outputs.
PACKAGES = ("tensorrt-cu13==11.4.0.106", "nvidia-modelopt[onnx]==0.49.0", "torch==2.14.1", "numpy==2.4.6")
AUTOCAST = "the graph converted by ModelOpt's AutoCast, with large values in fp32"


def _wheels(device: Device) -> list[Wheels]:
    if not cuda_major(device, "TensorRT", oldest=13, lowest_capability=7.5):
        raise Unsupported("TensorRT runs only on an NVIDIA GPU.")
    return [Wheels("cuda13", PACKAGES, "8 GB")]


TENSORRT = onnx_engine(
    title="TensorRT",
    modules=("tensorrt", "modelopt", "onnx", "torch"),
    adapter=f"{__name__}.adapter:TensorRtAdapter",
    precisions=(
        FP32,
        replace(FP16, summary=AUTOCAST, trains=False),
        replace(BF16, summary=AUTOCAST, trains=False, by_default=False),
        FP16_PURE,
        BF16_PURE,
        replace(INT8, by_default=True),
    ),
    wheels=_wheels,
    device_kinds=("cuda",),
)
