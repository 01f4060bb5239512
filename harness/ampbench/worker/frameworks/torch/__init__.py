"""PyTorch."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ampbench.errors import Unsupported
from ampbench.messages.scripts import OWN
from ampbench.protocols.device import CudaBuild, Device
from ampbench.protocols.finding import Finding
from ampbench.protocols.framework import Framework, Setting, Variables, Wheels
from ampbench.protocols.precision import BF16_PURE, FP16_PURE, INT8, STANDARD_PRECISIONS, Precision
from ampbench.protocols.ranks import Rendezvous
from ampbench.protocols.speed_options import SPEED_OPTIONS
from ampbench.protocols.workload import MODES
from ampbench.worker.frameworks import cuda_major, inherited, search_file, tf32_override

TORCHAO = ("torchao==0.18.0",)
SCALED = tuple(
    Precision(name, name, f"bf16 AMP with linear layers in {how}", by_default=False, packages=TORCHAO)
    for name, how in (
        ("fp8", "fp8, with one scale for each tensor"),
        ("mxfp8", "fp8, with a scale for every 32 values"),
        ("nvfp4", "fp4, with a scale for every 16 values"),
    )
)
PACKAGES = ("torch==2.14.1", "torchvision==0.29.1", "numpy==2.4.6")
RECORDED = (
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_CUDNN_V8_API_DISABLED",
    "TORCH_COMPILE_DISABLE",
    "TORCHDYNAMO_DISABLE",
)
BLACKWELL = 10.0  # the CUDA 12.6 build has no code from this capability on, and there is no 12.8 build


def _variables(setting: Setting) -> Variables:
    # A script's own row runs as it is written. A CPU has no TF32, so there all cells share one fork server.
    if setting.precision == OWN or setting.device_kind == "cpu":
        return inherited(*RECORDED, "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
    return {**inherited(*RECORDED), **tf32_override(setting), "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": None}


def _wheels(device: Device) -> list[Wheels]:
    """The default index has only the CUDA 13 build, which also runs on a CPU. The rest are on PyTorch's."""
    cuda = cuda_major(device, "PyTorch", oldest=12, lowest_capability=5.0)
    if cuda is None:
        return [
            Wheels("cpu", PACKAGES, "250 MB", installer_flags=("--torch-backend", "cpu")),
            Wheels("cpu", PACKAGES, "3 GB"),
        ]
    if cuda == 13:
        return [Wheels("cuda13", PACKAGES, "3 GB")]
    if float(device.facts["compute capability"]) >= BLACKWELL:
        driver = device.facts["driver's CUDA"]
        message = (
            f"Only PyTorch's CUDA 13 wheels have code for the {device.name}, and they need driver 580; "
            f"this one stops at CUDA {driver}."
        )
        remedy = "Update the host's driver, or name a build for CUDA 12.8 with --python."
        raise Unsupported(Finding("driver-too-old", "error", message, remedy))
    return [Wheels("cuda12", PACKAGES, "3 GB", installer_flags=("--torch-backend", "cu126"))]


def _cuda_build(folder: Path, packages: Mapping[str, str]) -> CudaBuild:
    toolkit = search_file(folder / "version.py", r"\ncuda\b.*= ['\"]([\d.]+)")
    return CudaBuild(toolkit, folder / "lib" / "libtorch_cuda.so")


def _torchrun(meeting: Rendezvous) -> list[str]:
    return [
        "torch.distributed.run",
        f"--nnodes={meeting.nodes}",
        f"--node-rank={meeting.node}",
        f"--nproc-per-node={meeting.ranks}",
        f"--master-addr={meeting.address}",
        f"--master-port={meeting.port}",
        "--monitor-interval=2",
    ]


TORCH = Framework(
    title="PyTorch",
    modules=("torch",),
    adapter="ampbench.worker.frameworks.torch.adapter:TorchAdapter",
    precisions=(*STANDARD_PRECISIONS, *SCALED, FP16_PURE, BF16_PURE, replace(INT8, packages=TORCHAO)),
    modes=MODES,
    export_packages=("onnx==1.21.0", "onnxscript==0.7.2"),
    speed_options=SPEED_OPTIONS | {"fused_attention": ("on", "off")},
    variables=_variables,
    wheels=_wheels,
    forkable=True,
    cuda_build=_cuda_build,
    rank_launcher=_torchrun,
    imitates=("cuda",),
    emulates=tuple(precision.format for precision in SCALED),
    remedies=("line", "layer", "search", "master-weights", "eps", "fresh-casts", "no-scaling"),
)
