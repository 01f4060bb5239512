"""What the machine can do, asked of each library directly, so that a fault of ampbench's skips nothing."""

import json
import os
import shlex
import subprocess
import sys
from functools import cache

import pytest

from ampbench.plan.scripts import can_protect_files
from support import cli

# The rehearsal on the simulated card makes the work smaller.
SMALL = shlex.split(os.environ.get("GPU_TEST_SIZE", ""))
ONCE = ["--device", "cuda", "--rounds", 1, "--json", *shlex.split(os.environ.get("GPU_TEST_TIMING", ""))]
ON_THE_CARD = "import torch; x = torch.ones(128, 128, device='cuda').half(); "
# For each ability: code that raises without it, and the reason for a skip.
PROBES = {
    "torch": (ON_THE_CARD, "PyTorch has no GPU."),
    "tf32": (
        ON_THE_CARD + "assert torch.cuda.get_device_capability() >= (8, 0)",
        "The card is older than Ampere.",
    ),
    "fp8": (ON_THE_CARD + "assert torch.cuda.get_device_capability() >= (8, 9)", "The card has no fp8."),
    "nvfp4": (ON_THE_CARD + "assert torch.cuda.get_device_capability() >= (10, 0)", "The card has no nvfp4."),
    "cudnn": (ON_THE_CARD + "assert torch.backends.cudnn.is_acceptable(x)", "PyTorch cannot use cuDNN."),
    "sparsity": (ON_THE_CARD + "torch.sparse.to_sparse_semi_structured(x) @ x", "There are no 2:4 kernels."),
    "profiler": (
        ON_THE_CARD + "\nwith torch.profiler.profile() as seen: (x @ x).cpu()\n"
        "assert any(event.device_type.name == 'CUDA' for event in seen.events())",
        "The profiler sees no kernels.",
    ),
    "transformers": ("import transformers", "transformers is not installed."),
    "tensorflow": (
        "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
        "There is no TensorFlow for the GPU.",
    ),
    "mxnet": ("import mxnet; assert mxnet.context.num_gpus()", "There is no MXNet for the GPU."),
    "jax": ("import flax, jax, optax; jax.devices('gpu')", "There is no JAX for the GPU."),
    "onnxruntime": (
        "import onnxruntime; assert 'CUDAExecutionProvider' in onnxruntime.get_available_providers()",
        "There is no ONNX Runtime for the GPU.",
    ),
    "tensorrt": ("import modelopt, tensorrt", "TensorRT or ModelOpt is not installed."),
}


@cache
def has(ability):
    return not subprocess.run([sys.executable, "-c", PROBES[ability][0]], capture_output=True).returncode


def needs(*abilities):
    assert has("torch"), PROBES["torch"][1]
    for ability in abilities:
        if not has(ability):
            pytest.skip(PROBES[ability][1])


def cards():
    devices = json.loads(cli("list", "--json").stdout)["devices"]
    return [device["id"] for device in devices if "cuda" in device["id"]]


def writes():
    """A script is refused where the kernel cannot protect files. These scripts write none."""
    return [] if can_protect_files() else ["--allow-writes"]
