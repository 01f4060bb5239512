"""A device plugin that needs no special hardware: each of the first few CPU cores is a device.

Comments say what a real chip, such as Cambricon's MLU, would have instead.
"""

import os

import psutil

from ampbench.protocols.collector import Missing, Readings
from ampbench.protocols.device import Binding, Device, Discovery

MOST_CORES = 4
RUNTIME = "ampbench_cores.runtime"
BINDINGS = {
    "torch": Binding("cpu", module=RUNTIME, collectives="gloo"),  # Binding("mlu", "torch_mlu", "cncl")
}


class CoreVendor:
    def discover(self) -> Discovery:
        """A chip's plugin would ask its driver here. With none, it returns Discovery(reason="...")."""
        cores = sorted(os.sched_getaffinity(0))[:MOST_CORES]
        return Discovery(tuple(_device(index, core) for index, core in enumerate(cores)))

    def sensors(self, device: Device) -> "CoreSensors":
        return CoreSensors(int(device.facts["core"]))


def _device(index: int, core: int) -> Device:
    return Device(
        id=f"core:{index}",
        kind="core",
        name="One CPU core",
        accelerator=True,
        emulated=True,  # a real chip leaves this out
        memory_bytes=psutil.virtual_memory().total,
        formats={"fp32": None, "bf16": None, "fp16": "This example leaves fp16 out."},
        facts={"core": str(core)},
        variables={"CORE_VISIBLE_DEVICES": str(core), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        bindings=BINDINGS,
    )


class CoreSensors:
    def __init__(self, core: int) -> None:
        self._core = core
        self._before = self._busy_and_idle()

    def read(self, pids: frozenset[int]) -> Readings:
        now, before = self._busy_and_idle(), self._before
        busy, idle = now[0] - before[0], now[1] - before[1]
        self._before = now
        return {
            "gpu_util": 100 * busy / (busy + idle) if busy + idle else None,
            "power_w": Missing("a core has no power meter of its own"),
        }

    def close(self) -> None:
        pass

    def _busy_and_idle(self) -> tuple[float, float]:
        times = psutil.cpu_times(percpu=True)[self._core]
        return times.user + times.nice + times.system, times.idle
