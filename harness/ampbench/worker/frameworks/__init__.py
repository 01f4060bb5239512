"""One folder a framework. Its `__init__` describes it to the harness and imports none of it."""

import os
import re
from functools import partial
from pathlib import Path

from ampbench.errors import Unsupported
from ampbench.protocols.device import Device
from ampbench.protocols.finding import Finding
from ampbench.protocols.framework import Framework, Setting, Variables

MOMENTUM = 0.9  # of the default optimiser in every framework
# These change what NVIDIA's libraries do under any framework.
NVIDIA_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING")


def tf32_override(setting: Setting) -> Variables:
    """NVIDIA's libraries obey this whatever a framework or a model's own code switches on."""
    return {"NVIDIA_TF32_OVERRIDE": None if setting.format == "tf32" else "0"}


# An inference engine runs a graph that PyTorch exports, and is measured against PyTorch.
onnx_engine = partial(Framework, variables=tf32_override, modes=("infer",), baseline="torch", takes_onnx=True)


def inherited(*names: str) -> Variables:
    """The user's own values of variables that change results. Passing them on gets them recorded."""
    return {name: os.environ[name] for name in (*NVIDIA_VARIABLES, *names) if name in os.environ}


def cuda_major(device: Device, title: str, oldest: int, lowest_capability: float) -> int | None:
    """The newest CUDA whose wheels suit both the card and its driver, or None for the CPU."""
    if device.on_host:
        return None
    if device.kind != "cuda" or "Tegra" in device.facts:
        raise Unsupported(
            f"ampbench knows no {title} wheels for {device.name}. Install its maker's build beside ampbench, "
            "or name its interpreter with --python."
        )
    capability = float(device.facts["compute capability"])
    if capability < lowest_capability:
        raise no_wheels_for(device, f"{title}'s wheels need compute capability {lowest_capability}")
    # CUDA 13 dropped every card before Turing.
    newest = 13 if capability >= 7.5 else 12
    driver = device.facts.get("driver's CUDA", newest)  # a card that is not installed has no driver yet
    if int(float(driver)) < oldest:
        message = f"{title}'s wheels need a driver for CUDA {oldest}; this one stops at CUDA {driver}."
        remedy = "Update the host's driver, or name an older build with --python."
        raise Unsupported(Finding("driver-too-old", "error", message, remedy))
    return min(int(float(driver)), newest)


def no_wheels_for(device: Device, reason: str) -> Unsupported:
    message = f"{reason}; {device.name} has {device.facts['compute capability']}."
    remedy = "No current release runs on this card. Use another card or framework, or --device cpu."
    return Unsupported(Finding("unsupported-architecture", "error", message, remedy))


def search_file(path: Path, pattern: str) -> str | None:
    """The pattern's first group in a text file, if both are there."""
    match = re.search(pattern, path.read_text()) if path.is_file() else None
    return match[1] if match else None
