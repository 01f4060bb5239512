"""A cell's memory, utilisation and energy while it was timed."""

from dataclasses import fields

import pandas as pd

from ampbench.analysis import telemetry
from ampbench.analysis.result import Readings, Timing
from ampbench.messages.timing import MemoryPeaks
from ampbench.plan.cell import Cell
from ampbench.protocols.device import Device
from ampbench.store.record_types import MissingRecord, WorkerRecord

# Best first. The process's RSS says nothing of an accelerator's memory, so it never stands in there.
ACCELERATOR_METERS = {
    "allocator_peak_bytes": "allocator peak",
    "program_peak_bytes": "compiled program",
    "process_device_memory_bytes": "process on device",
    "device_memory_bytes": "whole device",
    "board_memory_bytes": "whole board, shared with the host",
}
HOST_METERS = {"rss_bytes": "host RSS"}
# What the card does as a whole says nothing of one worker while others use it too.
WHOLE_DEVICE = ["gpu_util", "tensor_util", "power_w", "energy_j", "device_memory_bytes"]
WHOLE_BOARD = ["board_memory_bytes", "board_power_w"]
NO_ACCELERATOR = "the cell ran on the CPU"


def readings(
    cell: Cell,
    device: Device,
    timing: Timing,
    workers: list[WorkerRecord],
    samples: pd.DataFrame,
    gaps: list[MissingRecord],
) -> Readings:
    """Readings go by name here, since collector plugins choose their own."""
    shared = device.accelerator and timing.schedule == "turns"
    average = telemetry.group_averages if cell.devices else telemetry.averages
    own = samples.drop(columns=WHOLE_DEVICE + WHOLE_BOARD, errors="ignore") if shared else samples
    found = average(own, device.sensor_lag_seconds)
    for meter in fields(MemoryPeaks):
        if peaks := [peak for worker in workers if (peak := getattr(worker, meter.name)) is not None]:
            found[meter.name] = max(peaks)
    meters = ACCELERATOR_METERS if device.accelerator else HOST_METERS
    if best := next((name for name in meters if name in found), None):
        found |= {"peak_memory_bytes": found[best], "memory_meter": meters[best]}
    if "power_w" in found:
        found["energy_j_per_sample"] = found["power_w"] / timing.throughput.value if timing.by_round else None
    # Under WSL and Windows, a card's driver takes what does not fit from the host, without an error.
    held = max(found.get("peak_memory_bytes", 0), found.get("allocator_pool_bytes", 0))
    if not device.on_host and 0 < device.memory_bytes < held:
        found["spilled_bytes"] = int(held) - device.memory_bytes
    missing = {name: reason for name, reason in _reasons(gaps, device, shared).items() if name not in found}
    known = {field.name: found.pop(field.name) for field in fields(Readings) if field.name in found}
    return Readings(**known, missing=missing, others=found)


def _reasons(gaps: list[MissingRecord], device: Device, shared: bool) -> dict[str, str]:
    """Why each reading would be absent, if it is."""
    reasons, otherwise = {gap.reading: gap.reason for gap in gaps}, NO_ACCELERATOR
    if device.accelerator:
        otherwise = "the precisions took turns on the device" if shared else "the device gave no such reading"
    reasons["energy_j_per_sample"] = reasons.pop("energy_j", otherwise)
    reasons.pop("others_cpu_seconds", None)
    reasons["cpu_util"] = reasons.pop("cpu_seconds", "no sample was taken")
    return dict.fromkeys(("gpu_util", "power_w", "peak_memory_bytes"), otherwise) | reasons
