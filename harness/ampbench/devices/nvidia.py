"""NVIDIA cards: found through the CUDA driver, and watched through NVML."""

import json
import os
import re
import subprocess
import sys
from typing import Any

from ampbench.devices import cuda_driver
from ampbench.devices.nvml import NvmlSensors, installed_driver
from ampbench.protocols.device import Device, Discovery

DRIVER_SECONDS = 60
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "fp8": (8, 9)}


class NvidiaVendor:
    def discover(self) -> Discovery:
        answer = _ask_driver()
        version, card_names = installed_driver()
        if not answer.get("cards"):
            return Discovery(reason=_why_no_card(answer.get("error", NO_DEVICE), card_names))
        major, minor = divmod(answer["cuda_version"] // 10, 100)
        facts = {"driver": version or "unknown", "driver's CUDA": f"{major}.{minor}"}
        return Discovery(tuple(_device(index, card, facts) for index, card in enumerate(answer["cards"])))

    def sensors(self, device: Device) -> NvmlSensors:
        return NvmlSensors(str(device.uuid))


def _ask_driver() -> dict[str, Any]:
    command = [sys.executable, "-I", "-S", cuda_driver.__file__]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=DRIVER_SECONDS)
    except subprocess.SubprocessError:
        return {"error": "no-answer"}
    return dict(json.loads(done.stdout))


def _why_no_card(error: int | str, card_names: list[str]) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if error == "no-library":
        cause = "the driver's library, libcuda.so.1, is missing"
    elif error == "no-answer":
        cause = f"the CUDA driver crashed or gave no answer in {DRIVER_SECONDS} s"
    elif error != NO_DEVICE:
        cause = f"the CUDA driver failed to start, with error {error}"
    elif visible is not None:
        cause = f"CUDA sees no card with CUDA_VISIBLE_DEVICES={visible!r}"
    else:
        cause = "the CUDA driver sees no card"
    installed = f", although NVML lists {', '.join(card_names)}" if card_names else ""
    return f"No NVIDIA GPU can be used: {cause}{installed}."


def _device(index: int, card: dict[str, Any], driver_facts: dict[str, str]) -> Device:
    name, capability = card["name"], tuple(card["capability"])
    spelt = "{}.{}".format(*capability)
    formats: dict[str, str | None] = dict.fromkeys(("fp64", "fp32", "fp16"))
    for number_format, first in FIRST_CAPABILITY.items():
        reason = f"{number_format} needs compute capability {first[0]}.{first[1]}; {name} has {spelt}."
        formats[number_format] = reason if capability < first else None
    # The GTX 16 series reports capability 7.5 but was made without them.
    tensor_cores = capability >= (7, 0) and not re.search(r"GTX 16\d\d", name)
    return Device(
        id=f"cuda:{index}",
        kind="cuda",
        name=name,
        accelerator=True,
        memory_bytes=card["memory_bytes"],
        formats=formats,
        uuid=card["uuid"],
        facts={"compute capability": spelt, **driver_facts},
        variables={"CUDA_VISIBLE_DEVICES": card["uuid"]},
        caveats={} if tensor_cores else {"fp16": "this card has no tensor cores"},
        sensor_lag_seconds=1.0,
    )
