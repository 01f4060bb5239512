"""Plots of `explain`: where a step's time and memory go, and arithmetic against the device's peak."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.axes import Axes

from ampbench.analysis import figures
from ampbench.analysis.answer import Answer
from ampbench.analysis.frames import Row
from ampbench.report.style import Plot, colour, label, panelled

# Paul Tol's muted palette, which shares no colour with the precisions'.
PART_COLOURS = ("#332288", "#88ccee", "#cc6677", "#44aa99", "#ddcc77", "#aa4499")
LINE_INCHES = 0.36


def step_plots(answers: list[Answer]) -> Iterator[Plot]:
    kinds: list[tuple[str, str, str, str, Callable[[Axes, list[Row]], None]]] = [
        (
            "step-time",
            "Where a step's time goes",
            "step_split",
            "Operators' shares come from the framework's profiler. Host is the time in which none ran. "
            "Waiting for input is the live step less the step on cached batches.",
            partial(_split, key="step_split"),
        ),
        (
            "flops",
            "Arithmetic achieved, against the device's measured peak",
            "peak_flops",
            "The outline is the better of a large matmul and a large convolution in that "
            "precision. The model's "
            "count covers its matmuls, convolutions and attention, with a backward pass as twice "
            "a forward one.",
            _flops,
        ),
        (
            "memory-split",
            "What a training step holds",
            "memory_split",
            "Counted from the tensors' sizes. Workspaces, and the framework itself, come on top.",
            partial(_split, key="memory_split"),
        ),
    ]
    for name, title, key, caption, draw in kinds:
        panels = [
            (answer, rows) for answer in answers if (rows := [row for row in answer.rows if row.get(key)])
        ]
        yield from panelled(
            name, title, caption, panels, draw, lambda rows: max(1.4, LINE_INCHES * (len(rows) + 1))
        )


def _frame(ax: Axes, rows: list[Row], unit: str, longest: float) -> None:
    ax.set_yticks(range(len(rows)), [label(row["precision"], 30) for row in rows])
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlim=(0, longest), xlabel=unit)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")


def _split(ax: Axes, rows: list[Row], key: str) -> None:
    timed = key == "step_split"
    unit, scale, write = ("ms a step", 1e3, figures.duration) if timed else ("MiB", 2**-20, figures.size)
    ends = [0.0] * len(rows)
    for part, shade in zip(rows[0][key], PART_COLOURS, strict=False):
        widths = [scale * row[key][part] for row in rows]
        if any(widths):
            ax.barh(range(len(rows)), widths, 0.66, left=ends, color=shade, label=part)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    for line, end in enumerate(ends):
        ax.annotate(write(end / scale), (end, line), (6, 0), textcoords="offset points", va="center")
    _frame(ax, rows, unit, 1.16 * max(ends))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _flops(ax: Axes, rows: list[Row]) -> None:
    most = max(max(row["peak_flops"], row["achieved_flops"] or 0) for row in rows)
    unit, scale = ("TFLOP/s", 1e-12) if most >= 1e12 else ("GFLOP/s", 1e-9)
    for line, row in enumerate(rows):
        peak, achieved, shade = row["peak_flops"], row["achieved_flops"] or 0, colour(row["precision"])
        ax.barh(line, scale * peak, 0.66, fill=False, edgecolor=shade)
        ax.barh(line, scale * achieved, 0.66, color=shade)
        text = (
            f"{figures.percent(achieved / peak)} of {figures.flops(peak)}"
            if achieved
            else figures.flops(peak)
        )
        ax.annotate(
            text, (scale * max(peak, achieved), line), (6, 0), textcoords="offset points", va="center"
        )
    _frame(ax, rows, unit, 1.3 * scale * most)
