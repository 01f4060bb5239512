"""Readings from NVIDIA's management library. Each query may fail alone."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from ampbench.protocols.collector import Missing, Reading, Readings

GPM_SECONDS = 0.11  # its two samples must be over 100 ms apart
# Idleness, application clocks, sync boost and display settings are not throttling.
THROTTLE_BITS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class ListedCard(NamedTuple):
    name: str
    capability: tuple[int, int] | None


class Inventory(NamedTuple):
    version: str | None
    cards: list[ListedCard]
    mismatched: bool  # the library is not the kernel module's


def take_inventory() -> Inventory:
    """Lists the driver and its cards, as far as NVML can tell."""
    version, cards = None, []
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Inventory(None, [], isinstance(error, pynvml.NVMLError_LibRmVersionMismatch))
    with suppress(pynvml.NVMLError):
        version = pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            card, capability = pynvml.nvmlDeviceGetHandleByIndex(index), None
            with suppress(pynvml.NVMLError):
                capability = pynvml.nvmlDeviceGetCudaComputeCapability(card)
            cards.append(ListedCard(pynvml.nvmlDeviceGetName(card), capability))
    with suppress(pynvml.NVMLError):
        pynvml.nvmlShutdown()
    return Inventory(version, cards, False)


class TensorActivity:
    """The share of time that tensor cores were busy, between one reading and the next. Hopper and later."""

    def __init__(self) -> None:
        self._samples: list[Any] = []
        self._sampled_at = 0.0

    def read(self, card: Any) -> float | Missing | None:
        if not self._samples:
            if not pynvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice:
                return Missing("NVML reads tensor activity only on Hopper and later cards")
            self._samples = [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        if time.monotonic() - self._sampled_at < GPM_SECONDS:
            return None
        older, newer = self._samples
        pynvml.nvmlGpmSampleGet(card, newer)
        self._samples.reverse()
        first, self._sampled_at = not self._sampled_at, time.monotonic()
        if first:
            return None
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 1
        request.sample1, request.sample2 = older, newer
        request.metrics[0].metricId = pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL
        pynvml.nvmlGpmMetricsGet(request)
        if status := request.metrics[0].nvmlReturn:
            raise pynvml.NVMLError(status)
        return float(request.metrics[0].value)

    def close(self) -> None:
        while self._samples:
            pynvml.nvmlGpmSampleFree(self._samples.pop())


class NvmlSensors:
    def __init__(self, uuid: str) -> None:
        self._started = False
        self._tensor_activity = TensorActivity()
        self._card: Any
        try:
            pynvml.nvmlInit()
            self._started = True
            self._card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        except pynvml.NVMLError as error:
            self._card = Missing(f"NVML cannot open the card: {error}")

    def read(self, pids: frozenset[int]) -> Readings:
        queries: dict[str, Callable[[Any], Reading]] = {
            "gpu_util": lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu,
            "tensor_util": self._tensor_activity.read,
            "device_memory_bytes": _memory_in_use,
            "process_device_memory_bytes": lambda card: _memory_of(card, pids),
            "power_w": lambda card: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
            "energy_j": lambda card: pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1000,
            "sm_clock_mhz": lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
            "max_sm_clock_mhz": lambda card: pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_SM),
            "memory_clock_mhz": lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),
            "temperature_c": lambda card: pynvml.nvmlDeviceGetTemperature(card, pynvml.NVML_TEMPERATURE_GPU),
            "throttle_reasons": _throttle_reasons,
            "other_processes": lambda card: _strangers(card, pids),
        }
        return {name: self._ask(query) for name, query in queries.items()}

    def close(self) -> None:
        if self._started:
            with suppress(pynvml.NVMLError):
                self._tensor_activity.close()
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _ask(self, query: Callable[[Any], Reading]) -> Reading:
        if isinstance(self._card, Missing):
            return self._card
        try:
            return query(self._card)
        except pynvml.NVMLError as error:
            return Missing(f"NVML: {error}")


def _memory_in_use(card: Any) -> float:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(card, version=pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:
        # Older drivers cannot tell their own reserve apart.
        return float(pynvml.nvmlDeviceGetMemoryInfo(card).used)
    # Drivers disagree on whether `used` includes the reserve.
    return float(memory.total - memory.free - memory.reserved)


def _memory_of(card: Any, pids: frozenset[int]) -> float | Missing:
    ours = [entry for entry in pynvml.nvmlDeviceGetComputeRunningProcesses(card) if entry.pid in pids]
    if not ours:
        return Missing("NVML does not list the worker's process id, as is usual in a container")
    return sum(entry.usedGpuMemory or 0 for entry in ours) or Missing("NVML gives no memory by process here")


def _strangers(card: Any, pids: frozenset[int]) -> float:
    running = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    # Where process ids are the host's, one of them is taken to be the worker.
    ours = sum(entry.pid in pids for entry in running) or bool(pids)
    return max(len(running) - ours, 0)


def _throttle_reasons(card: Any) -> str:
    try:
        bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
    except pynvml.NVMLError_FunctionNotFound:
        bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card)
    return ", ".join(name for bit, name in THROTTLE_BITS.items() if bits & bit)
