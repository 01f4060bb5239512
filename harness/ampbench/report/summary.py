"""The summary that users get: results as a table with one row a cell."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import pandas as pd

from ampbench.analysis.changes import Change
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import Cause, CellResult
from ampbench.analysis.results import Analysis
from ampbench.plan.cell import Plan
from ampbench.protocols.auditable import Uncounted
from ampbench.report.wording import findings
from ampbench.report.wording.causes.evidence import evidence, expectation
from ampbench.report.wording.causes.remedies import remedy
from ampbench.report.wording.changes import reason, regressions
from ampbench.report.wording.engagement import engagement_notes

Row = dict[str, Any]
OF_THE_CELL = """cell_id comparison_id baseline_id reference_id role workload framework environment device
    mode precision batch_size options series stage variant ranks comm_precision uncompressed_id nodes"""
OF_THE_AUDIT = """output_error output_sensitivity gradient_error gradient_sensitivity gradient_cosine
    gradient_norm_ratio gradient_underflow lost_gradients loss reference_loss loss_scales"""
PREDICTIONS = ("agreement", "costly_flips", "task_metric", "baseline_task_metric")
# Programs read the CSV by position, so the order is fixed. A * stands for a figure and its two bounds.
ORDER = f"""
    {OF_THE_CELL} hardware place first_device_id planned_batch shape status reason finding
    throughput* speedup* reference_speedup* step_seconds gpu_util tensor_util cpu_util power_w
    energy_j_per_sample sm_clock_mhz memory_clock_mhz temperature_c build_seconds first_step_seconds
    warmup_seconds max_sm_clock_mhz throttled_share other_processes others_cpu_util achieved_flops drift
    slow_start single_throughput silent_throughput least_comm_share comm_error device_speedup*
    scaling_efficiency* comm_share* comm_speedup* slowest_lag* parameters macs rounds steps skipped_steps
    warmup_steps peak_memory_bytes allocator_peak_bytes allocator_pool_bytes program_peak_bytes
    process_device_memory_bytes device_memory_bytes rss_bytes slowest_rank comm_bytes comm_bytes_saved
    memory_meter throttle_reasons finite schedule live_data outlying_rounds engaged low_precision_share
    stray_low_precision_share fp32_layers tensor_core_share tf32_active matmul_error convolution_error
    engagement_notes numerics numerics_reason first_bad_layer {OF_THE_AUDIT} headroom
    headroom_layer members measures causes missing log
"""
# These came later, and so follow even the columns that only some runs have.
LAST = """autocast_rules fault_under_cuda cuda_numerics cuda_engaged cuda_reason audited_compiled
    spilled_bytes tokens_per_second findings agreement costly_flips task_metric baseline_task_metric
    latency_p50_ms latency_p99_ms latency_calls first_token_ms weight_bytes export_seconds calibration_seconds
    engine_build_seconds engine_cached pruning_error pruning_agreement fallback_share upcast_share
    uncounted_operators counted_share file_protection stopped_requests step_speedup step_speedup_low
    step_speedup_high outside_step_share script_changes idle_options graph_file distinct_inputs"""
BOUNDS = ("", "_low", "_high")
COLUMNS = [
    word.rstrip("*") + bound for word in ORDER.split() for bound in (BOUNDS if word.endswith("*") else [""])
]
COMPARED: dict[str, Callable[[CellResult], object]] = {
    "status": lambda result: result.outcome.status,
    "throughput": lambda result: result.throughput.or_none()[0],
    "speedup": lambda result: result.speedup.or_none()[0],
    "peak_memory_bytes": lambda result: (peak := result.readings.peak_memory_bytes) and int(peak),
    "engaged": lambda result: result.engagement.engaged,
    "low_precision_share": lambda result: result.engagement.low_precision_share,
    "numerics": lambda result: result.verdict.numerics,
}
DTYPES = {Estimate: "float", float: "float", float | None: "float", int | None: "Int64"}


def summarise(analysis: Analysis, results: Iterable[CellResult]) -> pd.DataFrame:
    found = []
    dtypes: dict[str, str | None] = {"distinct_inputs": "Int64"}
    for result in results:
        row = _plain_columns(result, analysis.plan) | result.readings.others
        parts = (
            result.location,
            result.timing,
            result.serving,
            result.readings,
            result.engagement,
            result.verdict,
            result.headroom,
            result.protected,
            result.option_use,
        )
        for part in filter(None, (*parts, result.scaling, result.second_audit, analysis.own_columns(result))):
            for name, value, kind in _columns(part):
                row[name] = value
                dtypes[name] = DTYPES.get(kind)
        found.append(row)
    table = pd.DataFrame(found)
    others = [name for name in table if name not in (*COLUMNS, *LAST.split())]
    table = table[[*COLUMNS, *others, *LAST.split()]]
    # Casting leaves the table in many pieces, which a copy joins.
    return table.astype({name: dtype for name, dtype in dtypes.items() if dtype}).copy()


def rows(summary: pd.DataFrame) -> list[Row]:
    """As plain Python values, with None for what is missing."""
    return list(summary.astype(object).where(summary.notna(), None).to_dict("records"))


def change_row(change: Change) -> Row:
    """As `compare` gives it."""
    result, cell = change.result, change.result.cell
    row = {
        name: getattr(cell, name)
        for name in ("workload", "framework", "environment", "mode", "precision", "stage")
    }
    row |= {"place": result.location.place, "variant": cell.variant, "batch_size": result.batch_size}
    row |= {"shape": result.shape, "options": cell.options}
    for name, figure_of in COMPARED.items():
        row |= {
            f"base_{name}": change.base and figure_of(change.base),
            f"new_{name}": change.new and figure_of(change.new),
        }
    row |= as_json(change) | {"verdict": change.judgement.verdict, "reason": reason(change)}
    return row | {"trips": change.trips, "regressions": regressions(change)}


def as_json(value: Any) -> Any:
    """With each dataclass as a dict of its columns."""
    if is_dataclass(value):
        return {name: item for name, item, _ in _columns(value)}
    if isinstance(value, Uncounted):
        return value._asdict()
    return [as_json(item) for item in value] if isinstance(value, list) else value


def _columns(part: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each column's name, value and type. A field that is kept out of `repr` is no column."""
    for field in (field for field in fields(part) if field.repr):
        value = getattr(part, field.name)
        if isinstance(value, Estimate):
            yield from (
                (field.name + bound, item, Estimate)
                for bound, item in zip(BOUNDS, value.or_none(), strict=True)
            )
        else:
            yield field.name, as_json(value), field.type


def _cause_row(cause: Cause, result: CellResult) -> Row:
    row: Row = {"id": cause.id, "confirmed": cause.confirmed}
    row |= {"evidence": evidence(cause, result), "remedy": remedy(cause, result)}
    return {**row, "seconds": cause.seconds, "expectation": expectation(cause), **as_json(cause)}


def _plain_columns(result: CellResult, plan: Plan) -> Row:
    cell, outcome = result.cell, result.outcome
    binding = plan.devices[cell.device].binding(cell.framework) if cell.framework else None
    audit = result.audit
    measured = vars(audit.errors) | vars(audit.finiteness) | vars(audit.real_steps) | vars(audit.predictions)
    return {
        **{name: getattr(cell, name) for name in OF_THE_CELL.split()},
        **{name: measured[name] for name in (*OF_THE_AUDIT.split(), *PREDICTIONS)},
        **{name: as_json(getattr(outcome, name)) for name in ("status", "reason", "finding", "log")},
        "distinct_inputs": audit.predictions.rests_on and audit.predictions.rests_on.count,
        "planned_batch": cell.batch_size,
        "batch_size": result.batch_size,
        "shape": result.shape,
        "script_changes": result.script_changes or None,
        "causes": [_cause_row(cause, result) for cause in result.causes],
        "findings": [
            {
                "id": finding.id,
                "message": findings.message([finding], result),
                "remedy": findings.remedy(finding, result),
                "where": as_json(finding.where),
            }
            for finding in result.findings
        ],
        "numerics_reason": findings.numerics_reason(result),
        "cuda_reason": findings.message(result.second_audit.reasons, result),
        "engagement_notes": engagement_notes(result.engagement),
        "autocast_rules": cell.autocast_rules or (binding and binding.name),
    }
