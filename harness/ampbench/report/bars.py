"""Plots with one line a cell: throughput, speed-up and memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from ampbench.analysis import figures
from ampbench.analysis.answer import Answer, environment_title
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.report.across import device_groups
from ampbench.report.side_by_side import alike, group_title
from ampbench.report.style import FAINT, INK, Plot, colour, label, panelled, ratio_axis
from ampbench.store.manifest import Manifest

LINE_INCHES = 0.32
GROUP_GAP = 0.5


class Line(NamedTuple):
    position: float
    name: str
    row: Row


class Panel(NamedTuple):
    subject: str
    setting: str
    lines: list[Line]


def bar_plots(answers: list[Answer], manifest: Manifest) -> Iterator[Plot]:
    panels = _panels(answers, manifest)
    kinds: list[tuple[str, str, str, str, Callable[[Axes, list[Line]], None]]] = [
        (
            "throughput",
            "Throughput",
            "throughput",
            "Whiskers are 95% intervals over rounds.",
            partial(_with_whiskers, key="throughput", unit="samples a second (more is better)"),
        ),
        (
            "wall-time",
            "Wall time",
            "wall_seconds",
            "Whiskers are 95% intervals over rounds.",
            partial(_with_whiskers, key="wall_seconds", unit="seconds (less is better)"),
        ),
        (
            "speedup",
            "Speed-up",
            "speedup",
            "Each cell against its baseline in the same rounds, with its 95% interval. "
            "An interval that crosses 1x shows no measurable difference.",
            _speedup,
        ),
        ("memory", "Peak memory", "peak_memory_bytes", "The highest reading while timed.", _memory),
    ]
    for name, title, key, caption, draw in kinds:
        drawable = [(each, each.lines) for each in panels if any(line.row.get(key) for line in each.lines)]
        yield from panelled(
            name,
            title,
            caption,
            drawable,
            partial(_draw, key=key, draw=draw),
            lambda lines: LINE_INCHES * (lines[-1].position + 1.4),
        )


def _panels(answers: list[Answer], manifest: Manifest) -> list[Panel]:
    """Comparisons that differ only in device, or else in environment, share a panel, and so a scale."""
    by_device = list(device_groups(answers, manifest))
    panels = [
        Panel(subject, setting, _lines(group, lambda row: row["device"]))
        for subject, setting, group in by_device
    ]
    drawn = {id(answer) for each in by_device for answer in each.answers}
    for group in alike([answer for answer in answers if id(answer) not in drawn], manifest):
        panels.append(
            Panel(
                group_title(group),
                group[0].setting,
                _lines(group, partial(environment_title, manifest=manifest)),
            )
        )
    return panels


def _lines(group: list[Answer], name_of: Callable[[Row], str]) -> list[Line]:
    lines: list[Line] = []
    for index, answer in enumerate(group):
        for row in answer.rows:
            prefix = f"{name_of(row)}  " if len(group) > 1 else ""
            lines.append(Line(len(lines) + GROUP_GAP * index, prefix + row["precision"], row))
    return lines


def _draw(ax: Axes, lines: list[Line], key: str, draw: Callable[[Axes, list[Line]], None]) -> None:
    ax.set_yticks([line.position for line in lines], [label(line.name, 45) for line in lines])
    ax.set_ylim(lines[-1].position + 0.7, -0.7)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")
    for line in lines:
        if line.row[key] is None:
            status = line.row["status"]
            if status == "ok":
                status = "not available" if trustworthy(line.row) else "wrong numbers"
            where = ax.get_yaxis_transform()
            ax.text(0.01, line.position, status, transform=where, va="center", color=FAINT, style="italic")
    draw(ax, [line for line in lines if line.row[key] is not None])


def _annotate(ax: Axes, x: float, line: Line, text: str) -> None:
    if not trustworthy(line.row):
        text += "  (wrong numbers)"
    elif line.row["engaged"] is False and line.row["role"] != "baseline":
        text += "  (not engaged)"
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.annotate(text, (x, line.position), (8, 0), textcoords="offset points", va="center", bbox=backing)


def _bar(ax: Axes, line: Line, value: float) -> None:
    hatch = None if trustworthy(line.row) else "///"
    ax.barh(line.position, value, 0.66, color=colour(line.row["precision"]), hatch=hatch, edgecolor="white")


def _with_whiskers(ax: Axes, lines: list[Line], key: str, unit: str) -> None:
    # Two noisy rounds can give an interval that would dwarf every bar.
    farthest = 2 * max(line.row[key] for line in lines)
    ends = []
    for line in lines:
        value, low, high = (line.row[key + part] for part in ("", "_low", "_high"))
        _bar(ax, line, value)
        ends.append(min(high or value, farthest))
        if low is not None:
            ax.plot([low, ends[-1]], [line.position] * 2, color=INK, linewidth=1, marker="|", markevery=[0])
            ax.plot(ends[-1], line.position, color=INK, marker="|" if high <= farthest else ">")
        _annotate(ax, ends[-1], line, figures.significant(value))
    ax.set_xlim(0, 1.18 * max(ends))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    ax.set_xlabel(unit)


def _speedup(ax: Axes, lines: list[Line]) -> None:
    extremes = []
    for line in lines:
        value, low, high = (line.row[key] for key in ("speedup", "speedup_low", "speedup_high"))
        shade = colour(line.row["precision"])
        if low is not None:
            ax.plot([low, high], [line.position] * 2, color=shade, linewidth=2.5, marker="|", markersize=11)
        ax.plot(value, line.position, "o" if trustworthy(line.row) else "X", color=shade, markersize=7)
        baseline = line.row["role"] == "baseline"
        _annotate(
            ax, high or value, line, "baseline" if baseline else figures.ratio_with_interval(value, low, high)
        )
        extremes += [low or value, high or value]
    ratio_axis(ax, extremes)


def _memory(ax: Axes, lines: list[Line]) -> None:
    most = max(line.row["peak_memory_bytes"] for line in lines)
    unit, scale = ("GiB", 2**30) if most >= 2**30 else ("MiB", 2**20)
    meters = dict.fromkeys(line.row["memory_meter"] for line in lines)
    for line in lines:
        peak = line.row["peak_memory_bytes"]
        _bar(ax, line, peak / scale)
        meter = f" ({line.row['memory_meter']})" if len(meters) > 1 else ""
        _annotate(ax, peak / scale, line, figures.size(peak) + meter)
    ax.set_xlim(0, 1.18 * most / scale)
    ax.set_xlabel(f"{unit}, {' or '.join(meters)} (less is better)")
