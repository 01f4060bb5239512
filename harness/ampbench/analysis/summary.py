"""The summary: one row a cell."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ampbench.analysis import telemetry
from ampbench.analysis.intervals import Estimate, geometric_mean, paired_ratio
from ampbench.plan.cell import Cell
from ampbench.protocols.device import Device
from ampbench.store.tables import StoredRun
from ampbench.text import assignments

Row = dict[str, Any]

# Best first. The process's RSS says nothing of an accelerator's memory, so it never stands in there.
ACCELERATOR_METERS = {
    "allocator_peak_bytes": "allocator peak",
    "process_device_memory_bytes": "process on device",
    "device_memory_bytes": "whole device",
}
HOST_METERS = {"rss_bytes": "host RSS"}

PLANNED = [
    "cell_id", "comparison_id", "baseline_id", "reference_id", "role",
    "workload", "framework", "environment", "device", "mode", "precision", "batch_size", "options",
]  # fmt: skip
WHOLE_NUMBERS = [
    "rounds", "steps", "skipped_steps", "warmup_steps", "peak_memory_bytes", "allocator_peak_bytes",
    "allocator_pool_bytes", "process_device_memory_bytes", "device_memory_bytes", "rss_bytes",
]  # fmt: skip
NUMBERS = [
    "throughput", "throughput_low", "throughput_high", "speedup", "speedup_low", "speedup_high",
    "reference_speedup", "reference_speedup_low", "reference_speedup_high", "step_seconds",
    "gpu_util", "cpu_util", "power_w", "energy_j_per_sample", "sm_clock_mhz", "memory_clock_mhz",
    "temperature_c", "build_seconds", "first_step_seconds", "warmup_seconds",
]  # fmt: skip
COLUMNS = [
    *PLANNED, "shape", "status", "reason", *NUMBERS, *WHOLE_NUMBERS,
    "memory_meter", "throttle_reasons", "finite", "schedule", "missing", "log",
]  # fmt: skip


def summarise(run: StoredRun) -> pd.DataFrame:
    plan = run.manifest.plan
    tables = [ByCell(table) for table in (run.workers, run.blocks, run.telemetry, run.missing)]
    found: dict[str, Row] = {}
    throughputs: dict[str | None, dict[int, float]] = {}
    for cell in plan.cells:
        workers, blocks, samples, missing = (table[cell.cell_id] for table in tables)
        row = found[cell.cell_id] = {name: getattr(cell, name) for name in PLANNED}
        row |= {"shape": assignments(cell.shape), **_outcome(cell, workers), "missing": {}}
        if row["status"] == "ok":
            totals = blocks.groupby("round")[["samples", "seconds"]].sum()
            throughputs[cell.cell_id] = (totals["samples"] / totals["seconds"]).to_dict()
            row |= _named("throughput", geometric_mean(throughputs[cell.cell_id].values()))
            row |= _timing(cell, workers, blocks)
            row |= _readings(row, plan.devices[cell.device], workers, samples, missing)

    for cell in plan.cells:
        own = throughputs.get(cell.cell_id, {})
        row = found[cell.cell_id]
        row |= _named("speedup", paired_ratio(own, throughputs.get(cell.baseline_id, {})))
        row |= _named("reference_speedup", paired_ratio(own, throughputs.get(cell.reference_id, {})))
        if cell.role == "baseline":
            row["speedup_low"] = row["speedup_high"] = None

    table = pd.DataFrame(found.values())
    table = table.reindex(columns=[*COLUMNS, *table.columns.difference(COLUMNS, sort=False)])
    return table.astype(dict.fromkeys(NUMBERS, float) | dict.fromkeys(WHOLE_NUMBERS, "Int64"))


def rows(summary: pd.DataFrame) -> list[Row]:
    """As plain Python values, with None for what is missing."""
    return list(summary.astype(object).where(summary.notna(), None).to_dict("records"))


def comparisons(summary: pd.DataFrame) -> Iterator[list[Row]]:
    """Each comparison's rows, the baseline first."""
    grouped: dict[str, list[Row]] = {}
    for row in rows(summary):
        grouped.setdefault(row["comparison_id"], []).append(row)
    yield from grouped.values()


class ByCell:
    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._positions = table.groupby("cell_id").indices

    def __getitem__(self, cell_id: str) -> pd.DataFrame:
        return self._table.iloc[self._positions.get(cell_id, [])]


def _named(name: str, estimate: Estimate) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _outcome(cell: Cell, workers: pd.DataFrame) -> Row:
    if cell.unsupported:
        return {"status": "unsupported", "reason": cell.unsupported}
    if workers.empty:
        return {"status": "failed", "reason": "The run stopped before this cell's first round ended."}
    problems = workers[workers["status"] != "ok"]
    last = workers.iloc[-1] if problems.empty else problems.iloc[0]
    return {name: last[name] for name in ("status", "reason", "log")}


def _timing(cell: Cell, workers: pd.DataFrame, blocks: pd.DataFrame) -> Row:
    first = workers.iloc[0]
    row = {name: workers[name].median() for name in ("build_seconds", "first_step_seconds", "warmup_seconds")}
    if not cell.shape:
        row["shape"] = "x".join(map(str, first["input_shape"]))
    return row | {
        "batch_size": int(first["batch_size"]),  # what the data gave, which may not be what was asked
        "schedule": first["schedule"],
        "rounds": workers["round"].nunique(),
        "warmup_steps": workers["warmup_steps"].max(),
        "steps": blocks["steps"].sum(),
        "step_seconds": blocks["seconds"].sum() / blocks["steps"].sum(),
        "skipped_steps": blocks["skipped_steps"].sum(),
        "finite": bool(blocks["finite"].all()),
    }


def _readings(
    row: Row, device: Device, workers: pd.DataFrame, samples: pd.DataFrame, gaps: pd.DataFrame
) -> Row:
    shared = device.accelerator and row["schedule"] == "turns"
    found = telemetry.averages(telemetry.attributable(samples, shared), device.sensor_lag_seconds)
    for name in ("allocator_peak_bytes", "allocator_pool_bytes"):
        if name in workers and workers[name].notna().any():
            found[name] = workers[name].max()
    meters = ACCELERATOR_METERS if device.accelerator else HOST_METERS
    if best := next((name for name in meters if name in found), None):
        found |= {"peak_memory_bytes": found[best], "memory_meter": meters[best]}
    if "power_w" in found:
        found["energy_j_per_sample"] = found["power_w"] / row["throughput"]

    reasons = dict(zip(gaps["reading"], gaps["reason"], strict=True))
    if not device.accelerator:
        otherwise = "the cell ran on the CPU"
    else:
        otherwise = "the cells took turns on the device" if shared else "the device gave no such reading"
    reasons["energy_j_per_sample"] = reasons.pop("energy_j", otherwise)
    reasons["cpu_util"] = reasons.pop("cpu_seconds", "no sample was taken")
    reasons = dict.fromkeys(("gpu_util", "power_w", "peak_memory_bytes"), otherwise) | reasons
    return found | {"missing": {name: reason for name, reason in reasons.items() if name not in found}}
