"""Plots with one line a cell: throughput, speed-up and memory."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes

from ampbench import figures
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.plots.style import FAINT, INK, Plot, colour, label, panelled, ratio_axis
from ampbench.report.tables.side_by_side import by_device, by_environment
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer

LINE_INCHES = 0.36
GROUP_GAP = 0.5
FARTHEST = 4  # times beyond both the speed-up and 1x. An interval that reaches further ends in an arrow
WHISKERS = "The thin lines are 95% intervals over the rounds."
SPEEDUPS = (
    "Speed as a multiple of the baseline's, measured in the same rounds. The line is the 95% interval. "
    "One that crosses 1x shows neither a gain nor a loss."
)


class Line(NamedTuple):
    position: float
    name: str
    result: CellResult
    figure: Estimate


def bar_plots(view: View) -> Iterator[Plot]:
    units = " or ".join(dict.fromkeys(cell.unit for cell in view.run.manifest.plan.cells))
    speeds = partial(with_whiskers, unit=f"{units} a second (more is better)")
    yield from line_plot(view, "speedup", "Speed-up", SPEEDUPS, lambda each: each.speedup, _speedup)
    yield from line_plot(view, "throughput", "Throughput", WHISKERS, lambda each: each.throughput, speeds)
    caption = "The highest reading while timed."
    yield from line_plot(
        view,
        "memory",
        "Peak memory",
        caption,
        lambda each: Estimate(each.readings.peak_memory_bytes or math.nan),
        _memory,
    )


def line_plot(
    view: View,
    name: str,
    title: str,
    caption: str,
    figure_of: Callable[[CellResult], Estimate],
    draw: Callable[[Axes, list[Line]], None],
) -> Iterator[Plot]:
    """Comparisons that differ only in device, or else in environment, share a panel, and so a scale."""
    panels = [
        (group, _lines(group.answers, lambda each: each.location.device, figure_of))
        for group in by_device(view)
    ]
    drawn = {id(answer) for group, _ in panels for answer in group.answers}
    for group in by_environment([answer for answer in view.answers if id(answer) not in drawn]):
        panels.append(
            (
                group,
                _lines(group.answers, lambda each: _without_version(view.environment_title(each)), figure_of),
            )
        )
    panels = [(group, lines) for group, lines in panels if any(line.figure for line in lines)]
    return panelled(
        name,
        title,
        caption,
        panels,
        partial(_draw, draw=draw),
        lambda lines: LINE_INCHES * (lines[-1].position + 1.4),
    )


def _without_version(title: str) -> str:
    return re.sub(r" \d[^\s,]*", "", title, count=1)


def _lines(
    answers: list[Answer], name_of: Callable[[CellResult], str], figure_of: Callable[[CellResult], Estimate]
) -> list[Line]:
    lines: list[Line] = []
    for index, answer in enumerate(answers):
        for result in answer.results:
            name = f"{name_of(result)} {result.label}" if len(answers) > 1 else result.label
            lines.append(Line(len(lines) + GROUP_GAP * index, name, result, figure_of(result)))
    return lines


def _draw(ax: Axes, lines: list[Line], draw: Callable[[Axes, list[Line]], None]) -> None:
    ax.set_yticks([line.position for line in lines], [label(line.name, 22) for line in lines])
    ax.set_ylim(lines[-1].position + 0.7, -0.7)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")
    for line in (line for line in lines if not line.figure):
        status, where = STATUS_WORDS[line.result.outcome.status], ax.get_yaxis_transform()
        if line.result.ran:
            status = "not available" if line.result.trustworthy else "wrong numbers"
        ax.text(0.01, line.position, status, transform=where, va="center", color=FAINT, style="italic")
    draw(ax, [line for line in lines if line.figure])


def _annotate(ax: Axes, x: float, line: Line, text: str) -> None:
    if not line.result.trustworthy:
        text += "\nwrong numbers"
    elif line.result.did_not_engage and line.result.cell.role != "baseline":
        text += "\nnot engaged"
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.annotate(
        text,
        (x, line.position),
        (8, 0),
        textcoords="offset points",
        va="center",
        bbox=backing,
        linespacing=1.05,
    )


def _bar(ax: Axes, line: Line, value: float) -> None:
    hatch = None if line.result.trustworthy else "///"
    ax.barh(line.position, value, 0.66, color=colour(line.result.label), hatch=hatch, edgecolor="white")


def with_whiskers(ax: Axes, lines: list[Line], unit: str) -> None:
    # Two noisy rounds can give an interval that would dwarf every bar.
    farthest, ends = 2 * max(line.figure.value for line in lines), []
    for line in lines:
        figure = line.figure
        _bar(ax, line, figure.value)
        ends.append(min(figure.high, farthest) if figure.has_interval else figure.value)
        if figure.has_interval:
            ax.plot(
                [figure.low, ends[-1]], [line.position] * 2, color=INK, linewidth=1, marker="|", markevery=[0]
            )
            ax.plot(ends[-1], line.position, color=INK, marker="|" if figure.high <= farthest else ">")
        _annotate(ax, ends[-1], line, figures.significant(figure.value))
    ax.set_xlim(0, 1.3 * max(ends))
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(unit)


def _speedup(ax: Axes, lines: list[Line]) -> None:
    extremes = []
    for line in lines:
        ratio, shade, is_baseline = (
            line.figure,
            colour(line.result.label),
            line.result.cell.role == "baseline",
        )
        if ratio.has_interval:
            extremes.append(max(ratio.low, min(ratio.value, 1) / FARTHEST))
            extremes.append(min(ratio.high, max(ratio.value, 1) * FARTHEST))
            ax.plot(extremes[-2:], [line.position] * 2, color=shade, linewidth=2.5)
            for end, bound, arrow in zip(extremes[-2:], (ratio.low, ratio.high), "<>", strict=True):
                marker, size = ("|", 11) if end == bound else (arrow, 7)
                ax.plot(end, line.position, color=shade, marker=marker, markersize=size)
        else:
            extremes.append(ratio.value)
        ax.plot(
            ratio.value, line.position, "o" if line.result.trustworthy else "X", color=shade, markersize=7
        )
        _annotate(ax, extremes[-1], line, "baseline" if is_baseline else figures.ratio_with_interval(ratio))
    ratio_axis(ax, extremes)


def _memory(ax: Axes, lines: list[Line]) -> None:
    most = max(line.figure.value for line in lines)
    unit, scale = ("GiB", 2**30) if most >= 2**30 else ("MiB", 2**20)
    meters = dict.fromkeys(str(line.result.readings.memory_meter) for line in lines)
    for line in lines:
        peak, meter = line.figure.value, f" ({line.result.readings.memory_meter})" if len(meters) > 1 else ""
        _bar(ax, line, peak / scale)
        _annotate(ax, peak / scale, line, figures.size(peak) + meter)
    ax.set_xlim(0, 1.35 * most / scale)
    ax.set_xlabel(f"{unit}, {' or '.join(meters)} (less is better)")
