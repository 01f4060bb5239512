"""The summary: one row a cell."""

import pandas as pd

from ampbench.analysis import second_audit
from ampbench.analysis.batches import add_limits
from ampbench.analysis.causes import add_causes
from ampbench.analysis.convergence import convergence
from ampbench.analysis.engagement import ENGAGED_SHARE, engaged, engagement
from ampbench.analysis.frames import ByCell, Row, records
from ampbench.analysis.gains import kept
from ampbench.analysis.numerics import MEASURES, numerics
from ampbench.analysis.places import add_device_ratios, places
from ampbench.analysis.teams import add_teams
from ampbench.analysis.timing import add_timing
from ampbench.plan.cell import SEARCH, SPLIT, TUNED, Cell, Plan
from ampbench.store.tables import StoredRun
from ampbench.text import assignments

PLANNED = [
    "cell_id", "comparison_id", "baseline_id", "reference_id", "role",
    "workload", "framework", "environment", "device", "mode", "precision", "batch_size", "options",
    "series", "stage", "variant", "ranks", "comm_precision", "uncompressed_id", "nodes",
]  # fmt: skip
WHOLE_NUMBERS = [
    "parameters", "macs", "rounds", "steps", "skipped_steps", "warmup_steps", "peak_memory_bytes",
    "allocator_peak_bytes", "allocator_pool_bytes", "program_peak_bytes", "process_device_memory_bytes",
    "device_memory_bytes", "rss_bytes", "slowest_rank", "comm_bytes", "comm_bytes_saved",
]  # fmt: skip
TEAM_ESTIMATES = ["device_speedup", "scaling_efficiency", "comm_share", "comm_speedup", "slowest_lag"]
NUMBERS = [
    "throughput", "throughput_low", "throughput_high", "speedup", "speedup_low", "speedup_high",
    "reference_speedup", "reference_speedup_low", "reference_speedup_high", "step_seconds",
    "gpu_util", "tensor_util", "cpu_util", "power_w", "energy_j_per_sample", "sm_clock_mhz",
    "memory_clock_mhz", "temperature_c", "build_seconds", "first_step_seconds", "warmup_seconds",
    "max_sm_clock_mhz", "throttled_share", "other_processes", "others_cpu_util", "achieved_flops",
    "drift", "slow_start", "single_throughput", "silent_throughput", "least_comm_share", "comm_error",
    *(name + part for name in TEAM_ESTIMATES for part in ("", "_low", "_high")),
]  # fmt: skip
AUDITED = [
    "engaged", "low_precision_share", "stray_low_precision_share", "fp32_layers", "tensor_core_share",
    "tf32_active", "matmul_error", "convolution_error", "engagement_notes",
    "numerics", "numerics_reason", "first_bad_layer", *MEASURES, "headroom", "headroom_layer",
]  # fmt: skip
COLUMNS = [
    *PLANNED, "hardware", "place", "first_device_id", "planned_batch", "shape", "status", "reason", "finding",
    *NUMBERS, *WHOLE_NUMBERS, "memory_meter", "throttle_reasons",
    "finite", "schedule", "live_data", "outlying_rounds", *AUDITED,
    "members", "measures", "causes", "missing", "log", "autocast_rules", *second_audit.COLUMNS,
]  # fmt: skip
CONVERGED = [
    "accuracy", "accuracy_low", "accuracy_high", "accuracy_change", "accuracy_change_low",
    "accuracy_change_high", "seconds_to_target", "epochs_to_target",
]  # fmt: skip


def summarise(run: StoredRun) -> pd.DataFrame:
    plan = run.manifest.plan
    # A run with no rounds is a check, whose cells stand or fall with their audits.
    workers = ByCell(run.workers if plan.rounds else run.audits)
    located = places(plan)
    found = {
        cell.cell_id: {name: getattr(cell, name) for name in PLANNED}
        | {"shape": assignments(cell.shape), "planned_batch": cell.batch_size, "missing": {}, "causes": []}
        | {"autocast_rules": _autocast_rules(cell, plan)}
        | located[cell.cell_id]
        | _outcome(cell, workers[cell.cell_id], run.manifest.lost_jobs.get(cell.comparison_id))
        for cell in plan.cells
    }
    ran = [cell for cell in plan.cells if found[cell.cell_id]["status"] == "ok"]
    if plan.study == "tune":  # its search is neither timed nor audited
        ran = [cell for cell in ran if cell.stage != SEARCH]
    numbers, whole_numbers = NUMBERS, WHOLE_NUMBERS
    if plan.study == "converge":
        _add_convergence(run, ran, found)
        numbers, whole_numbers = [*numbers, *CONVERGED], [*whole_numbers, "seeds_at_target"]
    throughputs = add_timing(run, ran, found) if plan.rounds and plan.study != "converge" else {}
    _add_audits(run, ran, found)
    _add_second_audits(run, found)
    tuned = {(cell.series, cell.precision): found[cell.cell_id] for cell in ran if cell.stage == TUNED}
    for cell in (cell for cell in ran if cell.stage == SPLIT):  # not audited, but its precision was
        if (audited := tuned.get((cell.series, cell.precision), {})).get("numerics") == "broken":
            found[cell.cell_id] |= {name: audited[name] for name in ("numerics", "numerics_reason")}
    if throughputs:
        add_teams(run, ran, found, throughputs)
        add_device_ratios(plan, ran, found, throughputs)
        add_causes(run, ran, found, throughputs)

    for cell in plan.cells:
        if cell.stage == SEARCH and cell.variant:
            found[cell.cell_id]["kept"] = kept(found[cell.cell_id])
    table = pd.DataFrame(found.values())
    table = table.reindex(columns=list(dict.fromkeys([*COLUMNS, *numbers, *whole_numbers, *table.columns])))
    table = table.astype(dict.fromkeys(numbers, float) | dict.fromkeys(whole_numbers, "Int64"))
    return add_limits(table) if plan.study == "sweep" else table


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
        audited_id = cell.uncompressed_id or cell.cell_id
        if not (audit := audits.get(audited_id)):
            continue
        row = found[cell.cell_id]
        baseline = None if audited_id == cell.baseline_id else audits.get(cell.baseline_id, {})
        row |= {name: audit.get(name) for name in ("parameters", "macs")}
        row |= numerics(audit, baseline, cell.format)
        if cell.options.get("compile", "off") != "off":
            row["audited_compiled"] = "options" in audit  # before format 4, audits left compilation out
        if "parameters" in audit:
            row |= engagement(audit, cell.format)
            row["engaged"] = engaged(row, cell.format)
            if cell.keep_fp32 and row.get("low_precision_share"):  # however little the recipe leaves
                row["engaged"] = True
        stray = found[cell.baseline_id].get("stray_low_precision_share", 0)
        if baseline and row["numerics"] == "ok" and stray >= ENGAGED_SHARE:
            row["numerics"] = "inconclusive"
            row["numerics_reason"] = (
                "The baseline ran in low precision too, so agreeing with it shows nothing."
            )
        if (baseline or audit).get("untrained") and row["numerics"] == "ok":
            row["numerics_reason"] += (
                " No training step fitted in memory, so branches that start at zero carried no signal."
            )
        # The timed rounds take far more steps than the audit.
        comparable = baseline is None or found[cell.baseline_id].get("finite") is not False
        if row.get("finite") is False and row["numerics"] != "broken":
            row["numerics"] = "broken" if comparable else "inconclusive"
            row["numerics_reason"] = "The result became NaN or infinite while it was timed."


def _add_second_audits(run: StoredRun, found: dict[str, Row]) -> None:
    audits = {audit["cell_id"]: audit for audit in records(run.audits)}
    for audit in records(run.cuda_audits):
        cell = run.manifest.plan.cell[audit["cell_id"]]
        found[cell.cell_id] |= second_audit.judged(audit, audits.get(cell.baseline_id, {}), cell.format)


def _autocast_rules(cell: Cell, plan: Plan) -> str | None:
    """A watched command has no framework, and so none that ampbench knows of."""
    binding = plan.devices[cell.device].binding(cell.framework) if cell.framework else None
    return cell.autocast_rules or (binding.name if binding else None)


def _outcome(cell: Cell, workers: pd.DataFrame, lost_job: str | None) -> Row:
    if cell.unsupported:
        return {"status": "unsupported", "reason": cell.unsupported, "finding": cell.finding}
    if workers.empty:
        return {
            "status": "failed",
            "reason": lost_job or "The run stopped before this cell's first round ended.",
        }
    problems = workers[workers["status"] != "ok"]
    last = workers.iloc[-1] if problems.empty else problems.iloc[0]
    row = {name: last.get(name) for name in ("status", "reason", "log", "finding")}
    if problems.empty and isinstance(last.get("input_shape"), list):
        row["batch_size"] = int(last["batch_size"])  # what the data gave, which may not be what was asked
        row["shape"] = assignments(cell.shape) or "x".join(map(str, last["input_shape"]))
    return row
