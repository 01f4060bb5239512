"""ONNX Runtime, on a CPU or through CUDA."""

from dataclasses import replace

from ampbench.protocols.device import Device
from ampbench.protocols.framework import Wheels
from ampbench.protocols.precision import FP16, FP16_PURE, FP32, INT8
from ampbench.worker.frameworks import cuda_major, onnx_engine

VERSION = "1.30.0"
COMPANIONS = ("onnx==1.21.0", "numpy==2.4.6", "sympy==1.14.0")


def _wheels(device: Device) -> list[Wheels]:
    if not cuda_major(device, "ONNX Runtime", oldest=13, lowest_capability=7.5):
        return [Wheels("cpu", (f"onnxruntime=={VERSION}", *COMPANIONS), "70 MB")]
    return [Wheels("cuda13", (f"onnxruntime-gpu[cuda,cudnn]=={VERSION}", *COMPANIONS), "2 GB")]


ONNX_RUNTIME = onnx_engine(
    title="ONNX Runtime",
    modules=("onnxruntime", "onnx"),
    adapter=f"{__name__}.adapter:OnnxRuntimeAdapter",
    precisions=(
        FP32,
        replace(FP16, summary="the graph in fp16, with softmax, norms and sums in fp32", trains=False),
        FP16_PURE,
        replace(INT8, by_default=True),
    ),
    wheels=_wheels,
    device_kinds=("cpu", "cuda"),
)
