"""The summary's columns that come from timed rounds: speed, memory and sensors."""

import pandas as pd

from ampbench.analysis import steadiness, telemetry
from ampbench.analysis.frames import ByCell, Row
from ampbench.analysis.intervals import Estimate, geometric_mean, paired_ratio, round_ratios
from ampbench.analysis.self_checks import own_check
from ampbench.plan.cell import Cell
from ampbench.protocols.device import Device
from ampbench.store.tables import StoredRun

# Best first. The process's RSS says nothing of an accelerator's memory, so it never stands in there.
ACCELERATOR_METERS = {
    "allocator_peak_bytes": "allocator peak",
    "program_peak_bytes": "compiled program",
    "process_device_memory_bytes": "process on device",
    "device_memory_bytes": "whole device",
    "board_memory_bytes": "whole board, shared with the host",
}
UNTIMED = ("build_seconds", "first_step_seconds", "warmup_seconds")
HOST_METERS = {"rss_bytes": "host RSS"}


def add_timing(run: StoredRun, ran: list[Cell], found: dict[str, Row]) -> dict[str, dict[int, float]]:
    """Returns each cell's throughput by round."""
    tables = [ByCell(table) for table in (run.workers, run.blocks, run.telemetry, run.missing)]
    throughputs: dict[str, dict[int, float]] = {}
    confidence = run.manifest.plan.confidence
    for cell in ran:
        workers, blocks, samples, missing = (table[cell.cell_id] for table in tables)
        throughputs[cell.cell_id] = round_throughputs(blocks)
        row = found[cell.cell_id]
        row |= geometric_mean(throughputs[cell.cell_id].values(), confidence).named("throughput")
        row |= _timing(workers, blocks[blocks["rank"] == 0] if cell.ranks > 1 else blocks)
        row["finite"] = bool(blocks["finite"].all())
        row |= _readings(row, cell, run.manifest.plan.devices[cell.device], workers, samples, missing)
        row |= own_check(blocks)
        if row["throughput"] is None:
            throughputs[cell.cell_id] = {}
        if cell.mode == "run":
            row |= _as_command(row, workers, blocks, confidence)
    for cell in ran:
        row = found[cell.cell_id]
        for name, other in (("speedup", cell.baseline_id), ("reference_speedup", cell.reference_id)):
            row |= paired_ratio(
                throughputs[cell.cell_id], throughputs.get(other or "", {}), confidence
            ).named(name)
        own = throughputs[cell.cell_id]
        if cell.role == "baseline":
            row |= {"speedup_low": None, "speedup_high": None, "drift": steadiness.drift(own)}
        else:
            row["outlying_rounds"] = steadiness.outlying_rounds(
                round_ratios(own, throughputs.get(cell.baseline_id, {}))
            )
    return throughputs


def round_throughputs(blocks: pd.DataFrame) -> dict[int, float]:
    """Summed over a cell's workers."""
    totals: dict[tuple[int, int], list[float]] = {}
    for number, rank, samples, seconds in zip(
        *(blocks[name].tolist() for name in ("round", "rank", "samples", "seconds")), strict=True
    ):
        total = totals.setdefault((int(number), rank), [0.0, 0.0])
        total[0] += samples
        total[1] += seconds
    found: dict[int, float] = {}
    for (number, _), (samples, seconds) in totals.items():
        found[number] = found.get(number, 0) + samples / seconds
    return found


def _as_command(row: Row, workers: pd.DataFrame, blocks: pd.DataFrame, confidence: float) -> Row:
    """A watched command has a wall time, and no samples or steps that could be counted."""
    uncounted = [*Estimate().named("throughput"), "energy_j_per_sample", "steps", "skipped_steps", "finite"]
    row["missing"].pop("cpu_util", None)
    return {
        **dict.fromkeys([*uncounted, "step_seconds", "batch_size"]),
        **geometric_mean(blocks["seconds"], confidence).named("wall_seconds"),
        "first_wall_seconds": blocks["seconds"].iloc[0],
        "later_wall_seconds": geometric_mean(blocks["seconds"].iloc[1:]).value,
        "cpu_util": 100 * workers["cpu_seconds"].sum() / blocks["seconds"].sum(),
        "energy_j_per_run": row.get("energy_j_per_sample"),
    }


def _timing(workers: pd.DataFrame, blocks: pd.DataFrame) -> Row:
    first = workers.iloc[0]
    row = {name: first.get(name) for name in UNTIMED}  # later rounds may find compiled code in a cache
    return row | {
        "schedule": first["schedule"],
        "rounds": workers["round"].nunique(),
        "slow_start": steadiness.slow_start(blocks),
        "live_data": first.get("live_data"),
        "warmup_steps": workers["warmup_steps"].max() if "warmup_steps" in workers else None,
        "steps": blocks["steps"].sum(),
        "step_seconds": blocks["seconds"].sum() / blocks["steps"].sum(),
        "skipped_steps": blocks["skipped_steps"].sum(),
    }


def _readings(
    row: Row, cell: Cell, device: Device, workers: pd.DataFrame, samples: pd.DataFrame, gaps: pd.DataFrame
) -> Row:
    shared = device.accelerator and row["schedule"] == "turns"
    average = telemetry.team_averages if cell.devices else telemetry.averages
    found = average(telemetry.attributable(samples, shared), device.sensor_lag_seconds)
    for name in ("allocator_peak_bytes", "allocator_pool_bytes", "program_peak_bytes"):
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
    reasons.pop("others_cpu_seconds", None)
    reasons["cpu_util"] = reasons.pop("cpu_seconds", "no sample was taken")
    reasons = dict.fromkeys(("gpu_util", "power_w", "peak_memory_bytes"), otherwise) | reasons
    return found | {"missing": {name: reason for name, reason in reasons.items() if name not in found}}
