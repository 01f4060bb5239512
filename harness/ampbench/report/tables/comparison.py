"""The tables of one comparison, with a row for each cell."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ampbench.analysis.engagement import executed_share
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import duration, percent, ratio_with_interval, share_with_interval, significant, size
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.console import ABSENT, Grid
from ampbench.report.wording.numbers import agreeing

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


def column_groups(results: list[CellResult], reference: str, everything: bool) -> list[list[Column]]:
    compressed = any(result.cell.uncompressed_id for result in results)
    return [
        _speed_columns(results, reference),
        _SERVING_COLUMNS if results[0].cell.mode != "train" else [],
        _RANK_COLUMNS,
        _EXCHANGE_COLUMNS if compressed or everything else [],
        _audit_columns(results, everything),
        _detail_columns(results) if everything else [],
    ]


def grids(results: list[CellResult], groups: list[list[Column]], heading: str) -> list[Grid]:
    """Leaves out empty columns. The first table shows every cell, and the others those that have figures."""
    found: list[Grid] = []
    for group in groups:
        if columns := [column for column in group if any(map(column.text, results))]:
            found.append(_grid(results, columns, heading, every_row=not found))
    if not found and not all(result.ran for result in results):
        found.append(_grid(results, [Column("Status", lambda _: None)], heading, every_row=True))
    if found and (neighbours := _neighbour_grid(results)).lines:
        found.insert(1, neighbours)
    return found


def _grid(results: list[CellResult], columns: list[Column], heading: str, every_row: bool) -> Grid:
    lines = []
    for result in results:
        texts = [column.text(result) for column in columns]
        if any(texts) or (every_row and result.ran):
            lines.append([result.label, *(text or ABSENT for text in texts)])
        elif every_row:
            lines.append([result.label, STATUS_WORDS[result.outcome.status], *[""] * (len(texts) - 1)])
    return Grid([heading, *(column.heading for column in columns)], lines)


def _neighbour_grid(results: list[CellResult]) -> Grid:
    lines = []
    for result in results:
        for member in result.scaling.neighbours:
            speeds = significant(member.alone_throughput), significant(member.throughput)
            lines.append([result.label, member.device, *speeds, share_with_interval(member.loss)])
    return Grid(["Precision", "Device", "Samples/s alone", "At once", "Loss (95%)"], lines)


def _ratio_column(heading: str, ratio_of: Callable[[CellResult], Estimate]) -> Column:
    text = column(heading, ratio_of, ratio_with_interval).text
    return Column(heading, lambda row: "baseline" if row.cell.role == "baseline" and text(row) else text(row))


def _speed_columns(results: list[CellResult], reference: str) -> list[Column]:
    meters = ", ".join(dict.fromkeys(filter(None, (result.readings.memory_meter for result in results))))
    columns, unit = [], results[0].cell.unit.capitalize()
    if len({result.cell.batch_size for result in results}) > 1:
        columns.append(column("Batch", lambda row: row.batch_size, "{:,}".format))
    if results[0].cell.mode == "solve":
        unit = "Solves"
        columns.append(
            column("Time to solution", lambda row: row.throughput, lambda rate: duration(1 / rate.value))
        )
    device = "GPU" if "cuda" in results[0].location.device else "Device"
    return [
        *columns,
        column(f"{unit}/s", lambda row: row.throughput, lambda rate: significant(rate.value)),
        column("Tokens/s", lambda row: row.timing.tokens_per_second, significant),
        _ratio_column("Speed-up (95% interval)", lambda row: row.speedup),
        _ratio_column("Of the steps alone", lambda row: row.timing.step_speedup),
        column("Outside the steps", lambda row: row.timing.outside_step_share, percent),
        _ratio_column(f"Over {reference}", lambda row: row.timing.reference_speedup),
        column(f"Memory ({meters})", lambda row: row.readings.peak_memory_bytes, size),
        column(device, lambda row: row.readings.gpu_util, "{:.0f}%".format),
        column("CPU", lambda row: row.readings.cpu_util, "{:.0f}%".format),
        column("J/sample", lambda row: row.readings.energy_j_per_sample, significant),
    ]


def _agreement(result: CellResult) -> str | None:
    """An untrained model's predictions are near-ties, so in training the figure would only mislead."""
    judged = result.audit.predictions
    if result.cell.mode == "train" or judged.agreement is None:
        return None
    share = percent(judged.agreement)
    return f"{share} ({agreeing(judged)})" if judged.predictions else share


def _audit_columns(results: list[CellResult], everything: bool) -> list[Column]:
    details = [
        column("Gradient size", lambda row: row.audit.errors.gradient_norm_ratio, "{:.3f}x".format),
        column("Gradient underflow", lambda row: row.audit.errors.gradient_underflow, percent),
        column("Loss", lambda row: row.audit.finiteness.loss, "{:.5g}".format),
    ]
    return [
        Column("Numbers", lambda row: row.verdict.numerics),
        column("In low precision", lambda row: executed_share(row.engagement), percent),
        column("On tensor cores", lambda row: row.engagement.tensor_core_share, percent),
        column("Output error", lambda row: row.audit.errors.output_error, percent),
        Column("Same predictions", _agreement),
        column("Metric", lambda row: row.audit.predictions.task_metric, "{:.4g}".format),
        column("Gradient cosine", lambda row: row.audit.errors.gradient_cosine, "{:.4f}".format),
        *(details if everything else []),
        column("Headroom", lambda row: row.headroom.headroom, _headroom),
        *map(_measure, next((result.timing.measures for result in results if result.timing.measures), {})),
    ]


def _detail_columns(results: list[CellResult]) -> list[Column]:
    rail = next((f" ({name})" for row in results if (name := row.readings.others.get("power_rail"))), "")
    return [
        column("Step", lambda row: row.timing.step_seconds, duration),
        column("First step", lambda row: row.timing.first_step_seconds, duration),
        column("Warm-up", lambda row: row.timing.warmup_seconds, duration),
        column("Allocator pool", lambda row: row.readings.allocator_pool_bytes, size),
        column("Whole device", lambda row: row.readings.device_memory_bytes, size),
        column("Host RSS", lambda row: row.readings.rss_bytes, size),
        column("Tensor activity", lambda row: row.readings.tensor_util, "{:.0f}%".format),
        column(f"Power{rail}", lambda row: row.readings.power_w, _watts),
        column("Board power", lambda row: row.readings.others.get("board_power_w"), _watts),
        column("SM clock", lambda row: row.readings.sm_clock_mhz, "{:,.0f} MHz".format),
        column("Temperature", lambda row: row.readings.temperature_c, "{:.0f} °C".format),
    ]


def _measure(name: str) -> Column:
    def write(measures: dict[str, float | None]) -> str:
        if (value := measures[name]) is None:
            return "NaN"
        if name.endswith("_share"):
            return percent(value)
        return size(value) if name.endswith("_bytes") else f"{value:.3g}"

    heading = name.replace("_", " ").capitalize().replace("Gmres", "GMRES")
    return column(heading, lambda row: row.timing.measures, write)


def _headroom(room: float) -> str:
    return "ample" if room > 1e9 else f"{significant(room, 2)}x"


def _slowest_rank(result: CellResult) -> str | None:
    if not (ranks := result.scaling).single_throughput:
        return None
    lag = ranks.slowest_lag
    return f"rank {ranks.slowest_rank}, {lag.value:.2f}x" if lag.is_above(1) else "none"


def _watts(value: float | str) -> str:
    return f"{significant(float(value), 2)} W"


def _milliseconds(value: float) -> str:
    return duration(value / 1000)


_SERVING_COLUMNS = [
    column("Latency (median)", lambda row: row.serving.latency_p50_ms, _milliseconds),
    column("Latency (p99)", lambda row: row.serving.latency_p99_ms, _milliseconds),
    column("First token", lambda row: row.serving.first_token_ms, _milliseconds),
    column("Weights", lambda row: row.serving.weight_bytes, size),
    column("Export", lambda row: row.serving.export_seconds, duration),
    column("Calibration", lambda row: row.serving.calibration_seconds, duration),
    column("Engine build", lambda row: row.serving.engine_build_seconds, duration),
]
_RANK_COLUMNS = [
    column("One rank alone", lambda row: row.scaling.single_throughput, significant),
    column("Scaling (95%)", lambda row: row.scaling.scaling_efficiency, share_with_interval),
    column("Communicating", lambda row: row.scaling.comm_share, share_with_interval),
    Column("Slowest rank", _slowest_rank),
]
_EXCHANGE_COLUMNS = [
    column("Gradients a step", lambda row: row.scaling.comm_bytes, size),
    column("Their error", lambda row: row.scaling.comm_error, percent),
    _ratio_column("Speed over uncompressed (95%)", lambda row: row.scaling.comm_speedup),
]
