"""The NVIDIA driver, from three witnesses: the kernel module, NVML, and the CUDA library."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ampbench.devices.host import container
from ampbench.devices.nvidia import cuda_driver
from ampbench.devices.nvidia.nvml import Inventory
from ampbench.protocols.finding import Finding, Severity

KERNEL_MODULE = Path("/proc/driver/nvidia/version")
PCI_DEVICES = Path("/sys/bus/pci/devices")
DRIVER_SECONDS = 20
STUB_LIBRARY, NO_DEVICE, DRIVER_MISMATCH, NO_FORWARD_COMPATIBILITY = 34, 100, 803, 804
PASS_THE_GPU = (
    "Start the container with docker run --gpus all, which needs the NVIDIA Container Toolkit on the "
    "host, and with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
)
RELOAD = (
    "If the driver was just updated, reboot. In a container, remove any libcuda or libnvidia-ml that the "
    "image installs, so that the host's are used."
)
NO_COMPATIBILITY_LIBRARY = (
    "Take /usr/local/cuda/compat off the library path (or remove the cuda-compat package), or update the "
    "host's driver."
)


def ask_cuda() -> dict[str, Any]:
    command = [sys.executable, "-I", "-S", cuda_driver.__file__]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=DRIVER_SECONDS)
    except subprocess.SubprocessError:
        return {"error": "no-answer"}
    return dict(json.loads(done.stdout))


def kernel_module_version() -> str | None:
    """Only the number is taken: the line also names whoever built the module."""
    with suppress(OSError):
        if match := re.search(r"Kernel Module.*?\s(\d+\.\d+(?:\.\d+)?)\s", KERNEL_MODULE.read_text()):
            return match[1]
    return None


def why_no_card(error: int | str, version: str | None, nvml: Inventory) -> Finding:
    """`error` is what the CUDA library answered; `version` is the kernel module's."""
    listed = f", although NVML lists {', '.join(card.name for card in nvml.cards)}" if nvml.cards else ""
    if error == NO_FORWARD_COMPATIBILITY:
        return compatibility_library(f" (error 804){listed}")
    if error == DRIVER_MISMATCH or nvml.mismatched:
        code = f" (error {error})" if isinstance(error, int) else ""
        return mismatch(version, f"{code}{listed}")
    if error == "no-answer":
        message = f"The CUDA driver crashed or gave no answer in {DRIVER_SECONDS} s{listed}."
        return Finding("driver-failed", "error", message, "Look for NVRM errors in dmesg, and reboot.")
    if not version and error in ("no-library", STUB_LIBRARY, NO_DEVICE):
        return _no_driver()
    if error in ("no-library", STUB_LIBRARY):
        return _no_library(version, "is missing" if error == "no-library" else "is only the toolkit's stub")
    if error != NO_DEVICE:
        message = f"The CUDA driver failed to start, with error {error}{listed}."
        remedy = "Check that /dev/nvidia* exist and can be opened, and that the nvidia_uvm module is loaded."
        return Finding("driver-failed", "error", message, remedy)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        message = f"CUDA sees no card with CUDA_VISIBLE_DEVICES={visible!r}{listed}."
        return Finding("gpu-hidden", "warning", message, "Unset CUDA_VISIBLE_DEVICES.")
    message = f"Driver {version} is loaded, but CUDA sees no card{listed}."
    if container():
        return Finding("no-gpu-in-container", "error", message, PASS_THE_GPU)
    return Finding("driver-failed", "error", message, "Look for NVRM errors in dmesg.")


def mismatch(version: str | None, detail: str = "", severity: Severity = "error") -> Finding:
    module = f"The kernel driver, {version}," if version else "The kernel driver"
    message = f"{module} and the driver's libraries are of different versions{detail}."
    return Finding("driver-library-mismatch", severity, message, RELOAD)


def compatibility_library(detail: str = "") -> Finding:
    message = f"A forward-compatibility libcuda was loaded, which this card cannot use{detail}."
    return Finding("driver-library-mismatch", "error", message, NO_COMPATIBILITY_LIBRARY)


def _no_library(version: str | None, fault: str) -> Finding:
    message = (
        f"The kernel driver {version} is loaded, but its library, libcuda.so.1, {fault}: no GPU was passed "
        'into this container. CUDA reports that as "driver version is insufficient", whatever the version.'
    )
    remedy = f"{PASS_THE_GPU} Reinstalling the driver will not bring the library into a container."
    if not container():
        remedy += " If this is no container, install the driver's compute libraries, which hold libcuda."
    return Finding("no-gpu-in-container", "error", message, remedy)


def _no_driver() -> Finding:
    remedy = "Install NVIDIA's driver on the host, and reboot."
    remedy += f" {PASS_THE_GPU}" if container() else ""
    if _has_nvidia_card():
        return Finding("no-driver", "error", "There is an NVIDIA card, but no driver is loaded.", remedy)
    remedy = f"{remedy} None is needed to run on the CPU."
    return Finding("no-driver", "warning", "No NVIDIA driver or card was found.", remedy)


def _has_nvidia_card() -> bool:
    with suppress(OSError):
        return any(
            (slot / "vendor").read_text().strip() == "0x10de"
            and (slot / "class").read_text().startswith("0x03")
            for slot in PCI_DEVICES.iterdir()
        )
    return False
