"""MXNet 1.9.1, its last release."""

import re
from collections.abc import Mapping
from pathlib import Path

from ampbench.protocols.device import CudaBuild, Device
from ampbench.protocols.framework import Framework, Setting, Variables, Wheels
from ampbench.protocols.precision import STANDARD_PRECISIONS
from ampbench.worker.frameworks import cuda_major, inherited, no_wheels_for, tf32_override

# MXNet imports np.bool, which this numpy is the last to have. It has no wheels past Python 3.11.
NUMPY = "numpy==1.23.5"
PYTHONS = ("3.11", "3.10")
CUDA_LIBRARIES = {
    "cuda-runtime": "11.7.99",
    "cublas": "11.10.3.66",
    "cudnn": "8.5.0.96",
    "cufft": "10.9.0.58",
    "curand": "10.2.10.91",
    "cusolver": "11.4.0.1",
    "cusparse": "11.7.4.91",
    "nccl": "2.14.3",
    "nvtx": "11.7.91",
}
NO_KERNELS = (
    "MXNet 1.9.1's wheels hold code for compute capability 5.0 to 8.9 only, and no PTX for later cards"
)
RECORDED = (
    "MXNET_CUDA_ALLOW_TENSOR_CORE",
    "MXNET_CUDA_TENSOR_OP_MATH_ALLOW_CONVERSION",
    "MXNET_FC_TRUE_FP16",
    "MXNET_SAFE_ACCUMULATION",
    "MXNET_USE_FUSION",
    "MXNET_ENGINE_TYPE",
    "MXNET_GPU_MEM_POOL_TYPE",
    "MXNET_GPU_MEM_POOL_RESERVE",
)


def _variables(setting: Setting) -> Variables:
    # The override is its only switch for TF32, which it asks for in every fp32 matmul.
    return {**inherited(*RECORDED), **tf32_override(setting)}


def _nvrtc(device: Device) -> str:
    """MXNet compiles fused operators for the card's own capability, and NVRTC knows 8.9 from 11.8 on.

    A driver cannot load the PTX of a later NVRTC than its own, but no driver before 11.8 runs such a card.
    """
    return "11.8.89" if float(device.facts.get("driver's CUDA", 11.8)) >= 11.8 else "11.7.99"


def _wheels(device: Device) -> list[Wheels]:
    if not cuda_major(device, "MXNet", oldest=11, lowest_capability=5.0):
        return [Wheels("cpu", ("mxnet==1.9.1", NUMPY), "70 MB", PYTHONS)]
    if float(device.facts["compute capability"]) >= 9:
        raise no_wheels_for(device, NO_KERNELS)
    versions = CUDA_LIBRARIES | {"cuda-nvrtc": _nvrtc(device)}
    libraries = [f"nvidia-{name}-cu11=={version}" for name, version in versions.items()]
    packages = ("mxnet-cu117==1.9.1", NUMPY, *libraries)
    return [Wheels("cuda11", packages, "2.5 GB", PYTHONS, library_folders="nvidia/*/lib")]


def _cuda_build(folder: Path, packages: Mapping[str, str]) -> CudaBuild:
    named = [match for name in packages if (match := re.match(r"mxnet-cu(\d+)(\d)", name))]
    # A build from source keeps its library beside the Python package's parent.
    places = [folder, folder.parents[1] / "lib", folder.parents[1] / "build"]
    library = next((place / "libmxnet.so" for place in places if (place / "libmxnet.so").is_file()), None)
    if named:
        return CudaBuild(".".join(named[0].groups()), library)
    return CudaBuild(None if library else "", library)


MXNET = Framework(
    title="MXNet",
    modules=("mxnet",),
    adapter="ampbench.worker.frameworks.mxnet.adapter:MXNetAdapter",
    precisions=STANDARD_PRECISIONS,
    lacks={
        ("cpu", "fp16"): "MXNet cannot run float16 AMP on this CPU: it has no float16 matmul for CPUs.",
        ("cuda", "bf16"): "MXNet 1.9.1 has bfloat16 operators only for CPUs.",
    },
    variables=_variables,
    wheels=_wheels,
    speed_options={"layout": ("nchw",), "compile": ("off", "on")},
    cuda_build=_cuda_build,
)
