"""Plots of `explain`: where a step's time and memory go, and arithmetic against the device's peak."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from matplotlib.axes import Axes

from ampbench import figures
from ampbench.analysis.result import CellResult
from ampbench.report.plots.style import Plot, colour, legend_below, lines_frame, panelled
from ampbench.report.wording.answer import Answer
from ampbench.studies.explain.results import Breakdown

# Paul Tol's muted palette, which shares no colour with the precisions'.
PART_COLOURS = ("#332288", "#88ccee", "#cc6677", "#44aa99", "#ddcc77", "#aa4499")
LINE_INCHES = 0.36
TIME = (
    "Operators' shares come from the framework's profiler. Host is the time in which none ran. "
    "Waiting for input is the live step less the step on cached batches."
)
FLOPS = (
    "The outline is the better of a large matmul and a large convolution in that precision. The model's "
    "count covers its matmuls, convolutions and attention, with a backward pass as twice a forward one."
)
MEMORY = "Counted from the tensors' sizes. Workspaces, and the framework itself, come on top."


def step_plots(answers: list[Answer], breakdown: Callable[[CellResult], Breakdown]) -> Iterator[Plot]:
    rates = "Arithmetic achieved, against the device's measured peak"
    times = partial(_split, unit="ms a step", scale=1e3, write=figures.duration)
    sizes = partial(_split, unit="MiB", scale=2**-20, write=figures.size)
    for name, title, caption, column, draw in (
        ("step-time", "Where a step's time goes", TIME, "step_split", times),
        ("flops", rates, FLOPS, "peak_flops", partial(_flops)),
        ("memory-split", "What a training step holds", MEMORY, "memory_split", sizes),
    ):
        panels = []
        for answer in answers:
            values = ((result, getattr(breakdown(result), column)) for result in answer.results)
            if lines := [(result, value) for result, value in values if value]:
                panels.append((answer, lines))
        yield from panelled(
            name, title, caption, panels, draw, lambda lines: max(1.4, LINE_INCHES * (len(lines) + 1))
        )


def _split(
    ax: Axes,
    lines: Sequence[tuple[CellResult, Mapping[str, float]]],
    unit: str,
    scale: float,
    write: Callable[[float], str],
) -> None:
    ends = [0.0] * len(lines)
    for part, shade in zip(lines[0][1], PART_COLOURS, strict=False):
        widths = [scale * split[part] for _, split in lines]
        if any(widths):
            ax.barh(range(len(lines)), widths, 0.66, left=ends, color=shade, label=part)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    for line, end in enumerate(ends):
        ax.annotate(write(end / scale), (end, line), (6, 0), textcoords="offset points", va="center")
    lines_frame(ax, [result.label for result, _ in lines], 1.25 * max(ends), unit)
    ax.grid(axis="x")
    legend_below(ax, grid=False)


def _flops(ax: Axes, lines: list[tuple[CellResult, float]]) -> None:
    most = max(max(peak, result.timing.achieved_flops or 0) for result, peak in lines)
    unit, scale = ("TFLOP/s", 1e-12) if most >= 1e12 else ("GFLOP/s", 1e-9)
    for line, (result, peak) in enumerate(lines):
        achieved, shade = result.timing.achieved_flops or 0, colour(result.label)
        ax.barh(line, scale * peak, 0.66, fill=False, edgecolor=shade)
        ax.barh(line, scale * achieved, 0.66, color=shade)
        text = (f"{figures.percent(achieved / peak)} of " if achieved else "") + figures.flops(peak)
        end = scale * max(peak, achieved)
        ax.annotate(text, (end, line), (6, 0), textcoords="offset points", va="center")
    lines_frame(ax, [result.label for result, _ in lines], 1.9 * scale * most, unit)
    ax.grid(axis="x")
