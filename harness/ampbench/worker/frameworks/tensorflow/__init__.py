"""TensorFlow 2 with Keras 3."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ampbench.protocols.device import CudaBuild, Device
from ampbench.protocols.framework import Framework, Setting, Variables, Wheels
from ampbench.protocols.precision import STANDARD_PRECISIONS, Precision
from ampbench.worker.frameworks import cuda_major, inherited, search_file, tf32_override
from ampbench.worker.frameworks.nvidia_wheels import CUDA_12, CURAND_12

GRAPH_REWRITE = Precision(
    "fp16-graph",
    "fp16",
    "TensorFlow's auto_mixed_precision graph rewrite, with loss scaling",
    by_default=False,
)
COMPANIONS = ("keras==3.16.0", "numpy==2.4.6")
RECORDED = (
    "XLA_FLAGS",
    "TF_GPU_ALLOCATOR",
    "TF_GPU_THREAD_MODE",
    "TF_CUDNN_USE_AUTOTUNE",
    "TF_CUDNN_DETERMINISTIC",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
)
AUTOMATIC_XLA = re.compile(r"--tf_xla_(auto_jit|cpu_global_jit)\b\S*\s*")


def _variables(setting: Setting) -> Variables:
    return {
        **inherited(*RECORDED),
        **tf32_override(setting),
        "TF_XLA_FLAGS": _without_automatic_xla(os.environ.get("TF_XLA_FLAGS", "")),
        "KERAS_BACKEND": "tensorflow",
        # Either would turn the baseline into something else.
        "TF_USE_LEGACY_KERAS": None,
        "TF_ENABLE_AUTO_MIXED_PRECISION": None,
    }


def _without_automatic_xla(flags: str) -> str | None:
    """Those flags overrule `set_jit(False)`, and whether XLA runs is the cell's choice."""
    flags = flags.strip()
    if flags and not flags.startswith("--"):  # TensorFlow takes it for the name of a file of flags
        try:
            flags = Path(flags).read_text()
        except (OSError, ValueError):
            return flags  # TensorFlow says what is wrong with it
    return AUTOMATIC_XLA.sub("", flags).strip() or None


def _wheels(device: Device) -> list[Wheels]:
    if cuda_major(device, "TensorFlow", oldest=12, lowest_capability=6.0):
        return [Wheels("cuda12", ("tensorflow[and-cuda]==2.22.0", *COMPANIONS, *CUDA_12, CURAND_12), "4 GB")]
    builds = (
        'tensorflow-cpu==2.22.0; platform_machine == "x86_64"',
        'tensorflow==2.22.0; platform_machine != "x86_64"',
    )
    return [Wheels("cpu", (*builds, *COMPANIONS), "350 MB")]


def _cuda_build(folder: Path, packages: Mapping[str, str]) -> CudaBuild:
    info = folder / "python" / "platform" / "build_info.py"
    if search_file(info, r"is_cuda_build\W+(\w+)") == "False":
        return CudaBuild(None)
    toolkit = search_file(info, r"cuda_version\W+([\d.]+)") or packages.get("nvidia-cuda-runtime-cu12", "")
    return CudaBuild(toolkit, folder / "libtensorflow_cc.so.2")


TENSORFLOW = Framework(
    title="TensorFlow",
    modules=("tensorflow", "keras"),
    adapter="ampbench.worker.frameworks.tensorflow.adapter:TensorFlowAdapter",
    precisions=(*STANDARD_PRECISIONS, GRAPH_REWRITE),
    variables=_variables,
    wheels=_wheels,
    speed_options={
        "layout": ("nhwc",),
        "compile": ("off", "on"),
        "fused_optimizer": ("off",),
        "fused_attention": ("off",),
    },
    forkable=True,
    cuda_build=_cuda_build,
    channels_last=True,
    remedies=("layer",),
)
