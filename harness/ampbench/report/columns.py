"""The table of a comparison, shared by the terminal and the page."""

from collections.abc import Callable
from typing import NamedTuple

from ampbench.analysis import figures
from ampbench.analysis.summary import Row
from ampbench.report.console import Grid

ABSENT = "-"


class Column(NamedTuple):
    heading: str
    key: str
    write: Callable[[Row], str]


def _number(heading: str, key: str, write: Callable[[float], str]) -> Column:
    return Column(heading, key, lambda row: write(row[key]))


def _ratio(heading: str, key: str) -> Column:
    def write(row: Row) -> str:
        if row["role"] == "baseline":
            return "baseline"
        return figures.ratio_with_interval(row[key], row[f"{key}_low"], row[f"{key}_high"])

    return Column(heading, key, write)


def _percent(value: float) -> str:
    return f"{value:.0f}%"


def _seconds(value: float) -> str:
    return f"{figures.significant(value)} s" if value >= 1 else f"{figures.significant(value * 1000)} ms"


def _columns(rows: list[Row]) -> list[Column]:
    reference = next((row["precision"] for row in rows if row["role"] == "reference"), "")
    meters = dict.fromkeys(row["memory_meter"] for row in rows if row["memory_meter"])
    return [
        _number("Samples/s", "throughput", figures.significant),
        _ratio("Speed-up (95%)", "speedup"),
        _ratio(f"Over {reference}", "reference_speedup"),
        _number(f"Memory ({', '.join(meters)})", "peak_memory_bytes", figures.size),
        _number("GPU", "gpu_util", _percent),
        _number("CPU", "cpu_util", _percent),
        _number("J/sample", "energy_j_per_sample", figures.significant),
    ]


def _detail_columns() -> list[Column]:
    return [
        _number("Step", "step_seconds", _seconds),
        _number("First step", "first_step_seconds", _seconds),
        _number("Warm-up", "warmup_seconds", _seconds),
        _number("Allocator pool", "allocator_pool_bytes", figures.size),
        _number("Whole device", "device_memory_bytes", figures.size),
        _number("Host RSS", "rss_bytes", figures.size),
        _number("Power", "power_w", lambda watts: f"{watts:.0f} W"),
        _number("SM clock", "sm_clock_mhz", lambda clock: f"{clock:,.0f} MHz"),
        _number("Temperature", "temperature_c", lambda degrees: f"{degrees:.0f} °C"),
    ]


def main_table(rows: list[Row]) -> Grid:
    return _grid(rows, _columns(rows))


def detail_table(rows: list[Row]) -> Grid:
    return _grid([row for row in rows if row["status"] == "ok"], _detail_columns())


def _grid(rows: list[Row], columns: list[Column]) -> Grid:
    """Columns with nothing in them are left out. A cell that did not run shows its status."""
    shown = [column for column in columns if any(row[column.key] is not None for row in rows)]
    headings = ["Precision", *([column.heading for column in shown] or ["Status"])]
    lines = []
    for row in rows:
        if row["status"] == "ok":
            values = [ABSENT if row[column.key] is None else column.write(row) for column in shown]
        else:
            values = [row["status"], *[""] * (len(shown) - 1)]
        lines.append([row["precision"], *values])
    return Grid(headings, lines)
