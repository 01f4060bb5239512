"""The tables of one comparison."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ampbench.analysis.engagement import executed_share
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult, Scaling
from ampbench.figures import duration, percent, ratio_with_interval, share_with_interval, significant, size
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.console import ABSENT, Grid

Value = TypeVar("Value")


class Column(NamedTuple):
    heading: str
    text: Callable[[CellResult], str | None]  # None where the cell has no such figure


def column(
    heading: str, value_of: Callable[[CellResult], Value | None], write: Callable[[Value], str]
) -> Column:
    def text(result: CellResult) -> str | None:
        value = value_of(result)
        return None if value is None or (isinstance(value, Estimate) and not value) else write(value)

    return Column(heading, text)


def ratio_column(heading: str, ratio_of: Callable[[CellResult], Estimate]) -> Column:
    text = column(heading, ratio_of, ratio_with_interval).text
    return Column(
        heading, lambda each: "baseline" if each.cell.role == "baseline" and text(each) else text(each)
    )


def column_groups(results: list[CellResult], reference: str, everything: bool) -> list[list[Column]]:
    compressed = any(each.cell.uncompressed_id for each in results)
    return [
        _speed_columns(results, reference),
        _SERVING_COLUMNS if results[0].cell.mode != "train" else [],
        _RANK_COLUMNS,
        _EXCHANGE_COLUMNS if compressed or everything else [],
        _audit_columns(results, everything),
        _detail_columns(results) if everything else [],
    ]


def grids(results: list[CellResult], groups: list[list[Column]], heading: str) -> list[Grid]:
    """The first shows every cell, and the others those that ran. Empty columns are left out."""
    shown = [[each for each in group if any(map(each.text, results))] for group in groups]
    filled, ran = [group for group in shown if group], [each for each in results if each.ran]
    if not filled and len(ran) == len(results):  # as for a search
        return []
    found = [
        _grid([each for each in results if not index or _has(each, columns)], columns, heading)
        for index, columns in enumerate(filled or [[]])
    ]
    if any(each.scaling.neighbours for each in results):
        found.insert(1, _neighbour_grid(results))
    return found


def _has(result: CellResult, columns: list[Column]) -> bool:
    return any(each.text(result) for each in columns)


def _grid(results: list[CellResult], columns: list[Column], heading: str) -> Grid:
    lines = []
    for result in results:
        values = [each.text(result) or ABSENT for each in columns]
        lines.append(
            [
                result.label,
                *(
                    values
                    if result.ran or _has(result, columns)
                    else [STATUS_WORDS[result.outcome.status], *("" for _ in values[1:])]
                ),
            ]
        )
    return Grid([heading, *([each.heading for each in columns] or ["Status"])], lines)


def _neighbour_grid(results: list[CellResult]) -> Grid:
    lines = [
        [
            result.label,
            each.device,
            *map(significant, (each.alone_throughput, each.throughput)),
            share_with_interval(each.loss),
        ]
        for result in results
        for each in result.scaling.neighbours
    ]
    return Grid(["Precision", "Device", "Samples/s alone", "At once", "Loss (95%)"], lines)


def _whole_percent(value: float) -> str:
    return f"{value:.0f}%"


def _watts(value: float) -> str:
    return f"{significant(value, 2)} W"


def _speed_columns(results: list[CellResult], reference: str) -> list[Column]:
    meters = ", ".join(dict.fromkeys(filter(None, (each.readings.memory_meter for each in results))))
    columns, solving = [], results[0].cell.mode == "solve"
    if len({each.cell.batch_size for each in results}) > 1:
        columns.append(column("Batch", lambda each: each.batch_size, "{:,}".format))
    if solving:
        columns.append(
            column("Time to solution", lambda each: each.throughput, lambda rate: duration(1 / rate.value))
        )
    device = "GPU" if "cuda" in results[0].location.device else "Device"
    return [
        *columns,
        column(
            "Solves/s" if solving else f"{results[0].cell.unit.capitalize()}/s",
            lambda each: each.throughput,
            lambda rate: significant(rate.value),
        ),
        column("Tokens/s", lambda each: each.timing.tokens_per_second, significant),
        ratio_column("Speed-up (95% interval)", lambda each: each.speedup),
        ratio_column(f"Over {reference}", lambda each: each.timing.reference_speedup),
        column(f"Memory ({meters})", lambda each: each.readings.peak_memory_bytes, size),
        column(device, lambda each: each.readings.gpu_util, _whole_percent),
        column("CPU", lambda each: each.readings.cpu_util, _whole_percent),
        column("J/sample", lambda each: each.readings.energy_j_per_sample, significant),
    ]


def _audit_columns(results: list[CellResult], everything: bool) -> list[Column]:
    columns = [
        Column("Numbers", lambda each: each.verdict.numerics),
        column("In low precision", lambda each: executed_share(each.engagement), percent),
        column("On tensor cores", lambda each: each.engagement.tensor_core_share, percent),
        column("Output error", lambda each: each.audit.errors.output_error, percent),
        column("Same predictions", lambda each: each.audit.predictions.agreement, percent),
        column("Metric", lambda each: each.audit.predictions.task_metric, "{:.4g}".format),
        column("Gradient cosine", lambda each: each.audit.errors.gradient_cosine, "{:.4f}".format),
    ]
    if everything:
        columns += [
            column("Gradient size", lambda each: each.audit.errors.gradient_norm_ratio, "{:.3f}x".format),
            column("Gradient underflow", lambda each: each.audit.errors.gradient_underflow, percent),
            column("Loss", lambda each: each.audit.finiteness.loss, "{:.5g}".format),
        ]
    measures = next((each.timing.measures for each in results if each.timing.measures), {})
    return [
        *columns,
        column("Headroom", lambda each: each.headroom.headroom, _headroom),
        *map(_measure, measures),
    ]


def _headroom(room: float) -> str:
    return "ample" if room > 1e9 else f"{significant(room, 2)}x"


def _measure(name: str) -> Column:
    def write(measures: dict[str, float | None]) -> str:
        return (
            "NaN"
            if measures[name] is None
            else size(measures[name] or 0)
            if name.endswith("_bytes")
            else f"{measures[name]:.3g}"
        )

    return column(
        name.replace("_", " ").capitalize().replace("Gmres", "GMRES"),
        lambda each: each.timing.measures,
        write,
    )


def _ranks(result: CellResult) -> Scaling | None:
    return result.scaling if result.scaling.single_throughput else None


def _slowest(ranks: Scaling) -> str:
    if not ranks.slowest_lag.is_above(1):
        return "none"
    return f"rank {ranks.slowest_rank}, {ranks.slowest_lag.value:.2f}x"


def _milliseconds(value: float) -> str:
    return duration(value / 1000)


_SERVING_COLUMNS = [
    column("Latency (median)", lambda each: each.serving.latency_p50_ms, _milliseconds),
    column("Latency (p99)", lambda each: each.serving.latency_p99_ms, _milliseconds),
    column("First token", lambda each: each.serving.first_token_ms, _milliseconds),
    column("Weights", lambda each: each.serving.weight_bytes, size),
    column("Export", lambda each: each.serving.export_seconds, duration),
    column("Calibration", lambda each: each.serving.calibration_seconds, duration),
    column("Engine build", lambda each: each.serving.engine_build_seconds, duration),
]
_RANK_COLUMNS = [
    column("One rank alone", lambda each: each.scaling.single_throughput, significant),
    column("Scaling (95%)", _ranks, lambda ranks: share_with_interval(ranks.scaling_efficiency)),
    column("Communicating", lambda each: each.scaling.comm_share, share_with_interval),
    column("Slowest rank", _ranks, _slowest),
]
_EXCHANGE_COLUMNS = [
    column("Gradients a step", lambda each: each.scaling.comm_bytes, size),
    column("Their error", lambda each: each.scaling.comm_error, percent),
    ratio_column("Speed over uncompressed (95%)", lambda each: each.scaling.comm_speedup),
]


def _detail_columns(results: list[CellResult]) -> list[Column]:
    rail = next((f" ({name})" for each in results if (name := each.readings.others.get("power_rail"))), "")
    return [
        column("Step", lambda each: each.timing.step_seconds, duration),
        column("First step", lambda each: each.timing.first_step_seconds, duration),
        column("Warm-up", lambda each: each.timing.warmup_seconds, duration),
        column("Allocator pool", lambda each: each.readings.allocator_pool_bytes, size),
        column("Whole device", lambda each: each.readings.device_memory_bytes, size),
        column("Host RSS", lambda each: each.readings.rss_bytes, size),
        column("Tensor activity", lambda each: each.readings.tensor_util, _whole_percent),
        column(f"Power{rail}", lambda each: each.readings.power_w, _watts),
        column(
            "Board power",
            lambda each: each.readings.others.get("board_power_w"),
            lambda watts: _watts(float(watts)),
        ),
        column("SM clock", lambda each: each.readings.sm_clock_mhz, "{:,.0f} MHz".format),
        column("Temperature", lambda each: each.readings.temperature_c, "{:.0f} °C".format),
    ]
