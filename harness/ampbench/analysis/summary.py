"""The summary: one row a cell."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ampbench.analysis import telemetry
from ampbench.analysis.convergence import convergence
from ampbench.analysis.engagement import ENGAGED_SHARE, engaged, engagement
from ampbench.analysis.intervals import geometric_mean, paired_ratio
from ampbench.analysis.numerics import MEASURES, numerics
from ampbench.plan.cell import Cell
from ampbench.protocols.device import Device
from ampbench.store.tables import StoredRun
from ampbench.text import assignments

Row = dict[str, Any]

# Best first. The process's RSS says nothing of an accelerator's memory, so it never stands in there.
ACCELERATOR_METERS = {
    "allocator_peak_bytes": "allocator peak",
    "program_peak_bytes": "compiled program",
    "process_device_memory_bytes": "process on device",
    "device_memory_bytes": "whole device",
}
HOST_METERS = {"rss_bytes": "host RSS"}

PLANNED = [
    "cell_id", "comparison_id", "baseline_id", "reference_id", "role",
    "workload", "framework", "environment", "device", "mode", "precision", "batch_size", "options",
]  # fmt: skip
WHOLE_NUMBERS = [
    "parameters", "macs", "rounds", "steps", "skipped_steps", "warmup_steps", "peak_memory_bytes",
    "allocator_peak_bytes", "allocator_pool_bytes", "program_peak_bytes", "process_device_memory_bytes",
    "device_memory_bytes", "rss_bytes",
]  # fmt: skip
NUMBERS = [
    "throughput", "throughput_low", "throughput_high", "speedup", "speedup_low", "speedup_high",
    "reference_speedup", "reference_speedup_low", "reference_speedup_high", "step_seconds",
    "gpu_util", "tensor_util", "cpu_util", "power_w", "energy_j_per_sample", "sm_clock_mhz",
    "memory_clock_mhz", "temperature_c", "build_seconds", "first_step_seconds", "warmup_seconds",
]  # fmt: skip
AUDITED = [
    "engaged", "low_precision_share", "stray_low_precision_share", "fp32_layers", "tensor_core_share",
    "tf32_active", "matmul_error", "convolution_error", "engagement_notes",
    "numerics", "numerics_reason", "first_bad_layer", *MEASURES, "headroom", "headroom_layer",
]  # fmt: skip
COLUMNS = [
    *PLANNED, "shape", "status", "reason", *NUMBERS, *WHOLE_NUMBERS, "memory_meter", "throttle_reasons",
    "finite", "schedule", *AUDITED, "missing", "log",
]  # fmt: skip
CONVERGED = [
    "accuracy", "accuracy_low", "accuracy_high", "accuracy_change", "accuracy_change_low",
    "accuracy_change_high", "seconds_to_target", "epochs_to_target",
]  # fmt: skip


def summarise(run: StoredRun) -> pd.DataFrame:
    plan = run.manifest.plan
    # A run with no rounds is a check, whose cells stand or fall with their audits.
    workers = ByCell(run.workers if plan.rounds else run.audits)
    found = {
        cell.cell_id: {name: getattr(cell, name) for name in PLANNED}
        | {"shape": assignments(cell.shape), "missing": {}}
        | _outcome(cell, workers[cell.cell_id])
        for cell in plan.cells
    }
    ran = [cell for cell in plan.cells if found[cell.cell_id]["status"] == "ok"]
    numbers, whole_numbers = NUMBERS, WHOLE_NUMBERS
    if plan.study == "converge":
        _add_convergence(run, ran, found)
        numbers, whole_numbers = [*numbers, *CONVERGED], [*whole_numbers, "seeds_at_target"]
    elif plan.rounds:
        _add_timing(run, ran, found)
    _add_audits(run, ran, found)

    table = pd.DataFrame(found.values())
    table = table.reindex(columns=list(dict.fromkeys([*COLUMNS, *numbers, *whole_numbers, *table.columns])))
    return table.astype(dict.fromkeys(numbers, float) | dict.fromkeys(whole_numbers, "Int64"))


def _add_timing(run: StoredRun, ran: list[Cell], found: dict[str, Row]) -> None:
    tables = [ByCell(table) for table in (run.workers, run.blocks, run.telemetry, run.missing)]
    throughputs: dict[str | None, dict[int, float]] = {}
    for cell in ran:
        workers, blocks, samples, missing = (table[cell.cell_id] for table in tables)
        totals = blocks.groupby("round")[["samples", "seconds"]].sum()
        throughputs[cell.cell_id] = (totals["samples"] / totals["seconds"]).to_dict()
        row = found[cell.cell_id]
        row |= geometric_mean(throughputs[cell.cell_id].values()).named("throughput")
        row |= _timing(workers, blocks)
        row |= _readings(row, run.manifest.plan.devices[cell.device], workers, samples, missing)
    for cell in ran:
        row = found[cell.cell_id]
        for name, other in (("speedup", cell.baseline_id), ("reference_speedup", cell.reference_id)):
            row |= paired_ratio(throughputs[cell.cell_id], throughputs.get(other, {})).named(name)
        if cell.role == "baseline":
            row["speedup_low"] = row["speedup_high"] = None


def _add_convergence(run: StoredRun, ran: list[Cell], found: dict[str, Row]) -> None:
    epochs = ByCell(run.epochs)
    for cell in ran:
        compared = cell.role != "baseline" and found[cell.baseline_id]["status"] == "ok"
        baseline = epochs[cell.baseline_id] if compared else None
        found[cell.cell_id] |= convergence(
            epochs[cell.cell_id], baseline, run.manifest.plan.study_options["target"]
        )


def _add_audits(run: StoredRun, ran: list[Cell], found: dict[str, Row]) -> None:
    audits = {audit["cell_id"]: audit for audit in records(run.audits)}
    for cell in ran:
        if not (audit := audits.get(cell.cell_id)):
            continue
        row = found[cell.cell_id]
        baseline = None if cell.role == "baseline" else audits.get(cell.baseline_id, {})
        row |= {name: audit.get(name) for name in ("parameters", "macs")}
        row |= numerics(audit, baseline, cell.format)
        if "parameters" in audit:
            row |= engagement(audit, cell.format)
            row["engaged"] = engaged(row, cell.format)
        stray = found[cell.baseline_id].get("stray_low_precision_share", 0)
        if baseline and row["numerics"] == "ok" and stray >= ENGAGED_SHARE:
            row["numerics"] = "inconclusive"
            row["numerics_reason"] = (
                "The baseline ran in low precision too, so agreeing with it shows nothing."
            )
        # The timed rounds take far more steps than the audit.
        comparable = baseline is None or found[cell.baseline_id].get("finite") is not False
        if row.get("finite") is False and row["numerics"] != "broken":
            row["numerics"] = "broken" if comparable else "inconclusive"
            row["numerics_reason"] = "The result became NaN or infinite while it was timed."


def records(table: pd.DataFrame) -> list[Row]:
    """Each row with only the fields that it has."""
    return [{name: value for name, value in row.items() if value is not None} for row in rows(table)]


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


def _outcome(cell: Cell, workers: pd.DataFrame) -> Row:
    if cell.unsupported:
        return {"status": "unsupported", "reason": cell.unsupported}
    if workers.empty:
        return {"status": "failed", "reason": "The run stopped before this cell's first round ended."}
    problems = workers[workers["status"] != "ok"]
    last = workers.iloc[-1] if problems.empty else problems.iloc[0]
    row = {name: last[name] for name in ("status", "reason", "log")}
    if problems.empty and isinstance(last.get("input_shape"), list):
        row["batch_size"] = int(last["batch_size"])  # what the data gave, which may not be what was asked
        row["shape"] = assignments(cell.shape) or "x".join(map(str, last["input_shape"]))
    return row


def _timing(workers: pd.DataFrame, blocks: pd.DataFrame) -> Row:
    first = workers.iloc[0]
    row = {name: workers[name].median() for name in ("build_seconds", "first_step_seconds", "warmup_seconds")}
    return row | {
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
    reasons["cpu_util"] = reasons.pop("cpu_seconds", "no sample was taken")
    reasons = dict.fromkeys(("gpu_util", "power_w", "peak_memory_bytes"), otherwise) | reasons
    return found | {"missing": {name: reason for name, reason in reasons.items() if name not in found}}
