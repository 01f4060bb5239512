"""The table of a comparison, shared by the terminal and the page."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ampbench.analysis import convergence, figures
from ampbench.analysis.frames import Row
from ampbench.analysis.team_words import has_straggler, share_with_interval
from ampbench.plan.cell import CONCURRENT, SPLIT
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


def _columns(rows: list[Row]) -> list[Column]:
    reference = next((row["precision"] for row in rows if row["role"] == "reference"), "")
    reference = "the step before" if rows[0]["stage"] == SPLIT else reference
    solving = rows[0]["mode"] == "solve"
    meters = dict.fromkeys(row["memory_meter"] for row in rows if row["memory_meter"])
    return [
        *[_number("Batch", "batch_size", "{:,}".format)] * (len({row["planned_batch"] for row in rows}) > 1),
        _number("Wall time", "wall_seconds", figures.duration),
        *[Column("Time to solution", "throughput", lambda row: figures.duration(1 / row["throughput"]))]
        * solving,
        _number("Solves/s" if solving else "Samples/s", "throughput", figures.significant),
        _ratio("Speed-up (95%)", "speedup"),
        _ratio(f"Over {reference}", "reference_speedup"),
        _number(f"Memory ({', '.join(meters)})", "peak_memory_bytes", figures.size),
        _number("GPU" if "cuda" in rows[0]["device"] else "Device", "gpu_util", _percent),
        _number("CPU", "cpu_util", _percent),
        _number("J/sample", "energy_j_per_sample", figures.significant),
        _number("J/run", "energy_j_per_run", figures.significant),
        Column("Accuracy (95%)", "accuracy", convergence.accuracy_text),
        Column("Change, points", "accuracy_change", convergence.change_text),
        Column(
            "Seeds at target", "seeds_at_target", lambda row: f"{row['seeds_at_target']} of {row['rounds']}"
        ),
        _number("Time to target", "seconds_to_target", figures.duration),
    ]


def _audit_columns(everything: bool) -> list[Column]:
    main = [
        Column("Numerics", "numerics", lambda row: row["numerics"]),
        _number("In format", "low_precision_share", figures.percent),
        _number("On tensor cores", "tensor_core_share", figures.percent),
        _number("Output error", "output_error", figures.percent),
        _number("Gradient cosine", "gradient_cosine", lambda cosine: f"{cosine:.4f}"),
    ]
    more = [
        _number("Gradient size", "gradient_norm_ratio", lambda ratio: f"{ratio:.3f}x"),
        _number("Gradient underflow", "gradient_underflow", figures.percent),
        _number("Loss", "loss", lambda loss: f"{loss:.5g}"),
    ]
    headroom = _number(
        "Headroom", "headroom", lambda room: "over 1e9x" if room > 1e9 else f"{figures.significant(room, 2)}x"
    )
    return [*main, *more * everything, headroom]


def _measure_columns(rows: list[Row]) -> list[Column]:
    def measure(name: str) -> Column:
        def write(row: Row) -> str:
            return "NaN" if row["measures"][name] is None else f"{row['measures'][name]:.3g}"

        return Column(name.replace("_", " ").capitalize(), "measures", write)

    return list(map(measure, next((row["measures"] for row in rows if row["measures"]), ())))


def _step_columns(rows: list[Row]) -> list[Column]:
    def part(name: str) -> Column:
        return Column(name.capitalize(), "step_split", lambda row: figures.duration(row["step_split"][name]))

    splits = [row["step_split"] for row in rows if row.get("step_split")]
    names = [name for name in (splits[0] if splits else ()) if any(split[name] for split in splits)]
    rates = [
        _number("Achieved", "achieved_flops", figures.flops),
        _number("Peak", "peak_flops", figures.flops),
    ]
    return [*map(part, names), *rates * any(row.get("peak_flops") for row in rows)]


def _rank_columns() -> list[Column]:
    def slowest(row: Row) -> str:
        lag = f"{row['slowest_rank']}, at {row['slowest_lag']:.2f}x"
        return lag if has_straggler(row) else f"({lag})"

    return [
        _number("One rank alone", "single_throughput", figures.significant),
        Column("Scaling (95%)", "single_throughput", partial(share_with_interval, key="scaling_efficiency")),
        Column("Communicating", "comm_share", partial(share_with_interval, key="comm_share")),
        Column("Slowest rank", "slowest_rank", slowest),
    ]


def _exchange_columns() -> list[Column]:
    return [
        _number("Gradients a step", "comm_bytes", figures.size),
        _number("Their error", "comm_error", figures.percent),
        _ratio("Speed over uncompressed (95%)", "comm_speedup"),
    ]


def _member_grid(rows: list[Row]) -> Grid:
    lines = [
        [
            row["precision"],
            member["device"],
            *(figures.significant(member[key]) for key in ("alone_throughput", "throughput")),
            share_with_interval(member, "loss"),
        ]
        for row in rows
        for member in row["members"] or ()
    ]
    return Grid(["Precision", "Device", "Samples/s alone", "At once", "Loss (95%)"], lines)


def _detail_columns(rows: list[Row]) -> list[Column]:
    rail = next((f"({row['power_rail']})" for row in rows if row.get("power_rail")), "")
    return [
        _number("Step", "step_seconds", figures.duration),
        _number("First step", "first_step_seconds", figures.duration),
        _number("Warm-up", "warmup_seconds", figures.duration),
        _number("Allocator pool", "allocator_pool_bytes", figures.size),
        _number("Whole device", "device_memory_bytes", figures.size),
        _number("Host RSS", "rss_bytes", figures.size),
        _number("Tensor activity", "tensor_util", _percent),
        _number(f"Power {rail}".strip(), "power_w", lambda watts: f"{figures.significant(watts, 2)} W"),
        _number("Board power", "board_power_w", lambda watts: f"{figures.significant(watts, 2)} W"),
        _number("SM clock", "sm_clock_mhz", lambda clock: f"{clock:,.0f} MHz"),
        _number("Temperature", "temperature_c", lambda degrees: f"{degrees:.0f} °C"),
    ]


def tables(rows: list[Row], everything: bool) -> list[Grid]:
    """The measurements, the audits and, with `everything`, the details. The first shows every cell."""
    groups = [
        _columns(rows),
        _rank_columns(),
        _exchange_columns() * any(row["uncompressed_id"] or everything for row in rows),
        _audit_columns(everything) + _measure_columns(rows),
        _step_columns(rows),
        *[_detail_columns(rows)] * everything,
    ]
    filled = [
        each for each in groups if any(row.get(column.key) is not None for column in each for row in rows)
    ]
    ran = [row for row in rows if row["status"] == "ok"]
    if not filled and len(ran) == len(rows):  # as for a search
        return []
    grids = [_grid(ran if index else rows, columns) for index, columns in enumerate(filled or [[]])]
    if rows[0]["stage"] == CONCURRENT and any(row["members"] for row in rows):
        grids.insert(1, _member_grid(rows))
    return grids


def _grid(rows: list[Row], columns: list[Column]) -> Grid:
    """Columns with nothing in them are left out. A cell that did not run shows its status."""
    shown = [column for column in columns if any(row.get(column.key) is not None for row in rows)]
    headings = [
        "Command" if rows[0]["mode"] == "run" else "Precision",
        *([column.heading for column in shown] or ["Status"]),
    ]
    lines = []
    for row in rows:
        if row["status"] == "ok":
            values = [ABSENT if row.get(column.key) is None else column.write(row) for column in shown]
        else:
            values = [row["status"], *[""] * (len(shown) - 1)]
        lines.append([row["precision"], *values])
    return Grid(headings, lines)
