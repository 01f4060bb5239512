"""The plots with a row for each cell: speed-up, throughput, memory, and what several workers lose."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ampbench.analysis.estimate import UNKNOWN, Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import ratio_with_interval, share_with_interval, significant, size
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.plots.style import (
    FAINT,
    INK,
    Plot,
    colour,
    lines_frame,
    mention,
    panelled,
    panels_of,
    ratio_axis,
)
from ampbench.report.tables.side_by_side import Group, by_device, by_environment
from ampbench.report.view import View
from ampbench.report.wording.setting import framework_title, joined, speed_options

ROW_INCHES, BAR_HEIGHT = 0.36, 0.66
FARTHEST = 4  # times beyond both the speed-up and 1x. An interval that reaches further ends in an arrow
BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}
GROUP_GAP = 0.5  # in rows, between the comparisons of one panel
WHISKERS = "The thin lines are 95% intervals over the rounds."
SPEEDUPS = "Speed as a multiple of the baseline's, measured in the same rounds."
INTERVALS = "The line is the 95% interval. One that crosses 1x shows neither a gain nor a loss."
PEAKS = "The highest reading while timed."
SCALING = (
    "Against as many times one rank's speed, in the same rounds. The coloured bar is what the ranks reach."
)
TO_COMMUNICATION = "What they would gain by not exchanging gradients is lost to communication."
VISIBLE_SHARE = 0.005
AT_ONCE = "The bar is a device's speed while all run, and the outline its speed alone, in the same rounds."
FigureOf = Callable[[CellResult], Estimate]


class Row(NamedTuple):
    y: float
    name: str
    result: CellResult
    figure: Estimate
    text: str = ""  # in place of the figure's value
    beyond: float = 0  # how far the caller draws something more on this row


Draw = Callable[[Axes, list[Row]], None]


def height(rows: list[Row]) -> float:
    return ROW_INCHES * (rows[-1].y + 1.4)


def draw_bars(ax: Axes, rows: list[Row], unit: str, room: float = 1.35) -> None:
    """The axis is `room` times as long as the longest row, so that the texts fit."""
    drawn, ends = _frame(ax, rows, unit), []
    # Two noisy rounds can give an interval that would dwarf every bar.
    most = 2 * max(max(row.figure.value, row.beyond) for row in drawn)
    for row in drawn:
        shade, hatch = colour(row.result.label), None if row.result.trustworthy else "///"
        ax.barh(row.y, row.figure.value, BAR_HEIGHT, color=shade, hatch=hatch, edgecolor="white")
        ends.append(max(*_interval(ax, row, 0, most, INK, 1, WHISKERS), row.beyond))
        _write(ax, ends[-1], row, row.text or significant(row.figure.value))
    ax.set_xlim(0, room * max(ends))


def draw_ratios(ax: Axes, rows: list[Row]) -> None:
    ends = []
    for row in _frame(ax, rows, ""):
        ratio, shade = row.figure.value, colour(row.result.label)
        ends += _interval(ax, row, min(ratio, 1) / FARTHEST, max(ratio, 1) * FARTHEST, shade, 2.5, INTERVALS)
        ax.plot(ratio, row.y, "o" if row.result.trustworthy else "X", color=shade, markersize=7)
        is_baseline = row.result.cell.role == "baseline"
        _write(ax, ends[-1], row, "baseline" if is_baseline else ratio_with_interval(row.figure))
    ratio_axis(ax, ends)


def _frame(ax: Axes, rows: list[Row], unit: str) -> list[Row]:
    """Names the rows, says why any has no figure, and returns those that have one."""
    lines_frame(ax, [row.name for row in rows], 1, unit, [row.y for row in rows])
    for row in (row for row in rows if not row.figure):
        why = STATUS_WORDS[row.result.outcome.status]
        if row.result.ran:
            why = "not available" if row.result.trustworthy else "wrong numbers"
        ax.text(0.01, row.y, why, transform=ax.get_yaxis_transform(), va="center", c=FAINT, style="italic")
    return [row for row in rows if row.figure]


def _interval(
    ax: Axes, row: Row, least: float, most: float, shade: str, width: float, meaning: str
) -> list[float]:
    """Draws the interval, with an arrow where it is cut short, and returns the points that it reaches."""
    if not row.figure.has_interval:
        return [row.figure.value]
    mention(ax, meaning)
    shown = row.figure.clipped(least, most)
    ax.plot([shown.low, shown.high], [row.y] * 2, color=shade, linewidth=width)
    for end, bound, arrow in ((shown.low, row.figure.low, "<"), (shown.high, row.figure.high, ">")):
        marker, size = ("|", 3 + 3 * width) if end == bound else (arrow, 7)
        ax.plot(end, row.y, color=shade, marker=marker, markersize=size)
    return [shown.low, shown.high]


def _write(ax: Axes, x: float, row: Row, text: str) -> None:
    if not row.result.trustworthy:
        text += "\nwrong numbers"
    elif row.result.did_not_engage and row.result.cell.role != "baseline":
        text += "\nnot engaged"
    ax.annotate(
        text, (x, row.y), (8, 0), "data", "offset points", va="center", bbox=BACKING, linespacing=1.05
    )


def bar_plots(view: View) -> Iterator[Plot]:
    ranked = panels_of(view.answers, lambda result: result.scaling.members and result.cell.ranks > 1)
    yield from panelled(
        "scaling", "Scaling efficiency", SCALING, ranked, _scaling, lambda own: ROW_INCHES * (len(own) + 2)
    )
    shared = [(answer, _neighbours(answer.results)) for answer in view.answers]
    yield from panelled("concurrent", "Devices at once", AT_ONCE, shared, _at_once, height)
    if any(result.speedup for result in view.shown if result.cell.role != "baseline"):
        yield from row_plot(view, "speedup", "Speed-up", SPEEDUPS, lambda result: result.speedup, draw_ratios)
    units = " or ".join(dict.fromkeys(cell.unit for cell in view.plan.cells))
    speeds = partial(draw_bars, unit=f"{units} a second (more is better)")
    for plot in (
        *row_plot(view, "throughput", "Throughput", "", lambda result: result.throughput, speeds),
        *row_plot(view, "memory", "Peak memory", PEAKS, _peak_memory, _memory),
    ):
        yield plot._replace(is_detail=len(view.answers) > 2)


def row_plot(
    view: View, name: str, title: str, caption: str, figure_of: FigureOf, draw: Draw
) -> Iterator[Plot]:
    """Comparisons that differ only in device, or else in environment, share a panel, and so a scale."""

    def environment(result: CellResult) -> str:
        return joined(framework_title(result, view.manifest, with_version=False), speed_options(result))

    def rows(group: Group, name_of: Callable[[CellResult], str]) -> list[Row]:
        found: list[Row] = []
        for index, answer in enumerate(group.answers):
            for result in answer.results:
                text = f"{name_of(result)} {result.label}" if len(group.answers) > 1 else result.label
                found.append(Row(len(found) + GROUP_GAP * index, text, result, figure_of(result)))
        return found if any(row.figure for row in found) else []

    panels = [(group, rows(group, lambda result: result.location.device)) for group in by_device(view)]
    drawn = {id(answer) for group, _ in panels for answer in group.answers}
    others = by_environment([answer for answer in view.answers if id(answer) not in drawn])
    panels += [(group, rows(group, environment)) for group in others]
    return panelled(name, title, caption, panels, draw, height)


def _peak_memory(result: CellResult) -> Estimate:
    return Estimate(peak) if (peak := result.readings.peak_memory_bytes) else UNKNOWN


def _memory(ax: Axes, rows: list[Row]) -> None:
    unit, scale = ("GiB", 2**30) if any(row.figure.value >= 2**30 for row in rows) else ("MiB", 2**20)
    meters = dict.fromkeys(str(row.result.readings.memory_meter) for row in rows if row.figure)

    def scaled(row: Row) -> Row:
        meter = f" ({row.result.readings.memory_meter})" if len(meters) > 1 else ""
        return row._replace(figure=Estimate(row.figure.value / scale), text=size(row.figure.value) + meter)

    rows = [scaled(row) if row.figure else row for row in rows]
    draw_bars(ax, rows, f"{unit}, {' or '.join(meters)} (less is better)")


def _scaling(ax: Axes, results: list[CellResult]) -> None:
    rows = []
    for y, result in enumerate(results):
        reached = result.scaling.scaling_efficiency
        silent = reached.value / (1 - result.scaling.comm_share.value)  # with no gradients exchanged
        rows.append(Row(y, result.label, result, reached, share_with_interval(reached), max(silent, 1)))
        for name, left, right, shade, hatch in (
            ("lost to communication", reached.value, silent, "#cc6677", None),
            ("lost to sharing, or to a slow rank", silent, 1, "#d5d9e0", "///"),
        ):
            if right - left >= VISIBLE_SHARE:
                entry = "" if name in ax.get_legend_handles_labels()[1] else name
                ax.barh(y, right - left, BAR_HEIGHT, left, color=shade, hatch=hatch, ec="white", label=entry)
        if silent - reached.value >= VISIBLE_SHARE:
            mention(ax, TO_COMMUNICATION)
    draw_bars(ax, rows, "% of perfect scaling (more is better)", room=1.55)
    ax.axvline(1, color=INK, linewidth=0.8)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))


def _neighbours(results: list[CellResult]) -> list[Row]:
    rows: list[Row] = []
    for result in results:
        for member in result.scaling.neighbours:
            speed, alone = member.throughput, member.alone_throughput
            text = f"{significant(speed)}\nalone {significant(alone)}"
            rows.append(
                Row(len(rows), f"{result.label}  {member.device}", result, Estimate(speed), text, alone)
            )
    return rows


def _at_once(ax: Axes, rows: list[Row]) -> None:
    draw_bars(ax, rows, "samples a second (more is better)")
    ax.barh(range(len(rows)), [row.beyond for row in rows], BAR_HEIGHT, fill=False, edgecolor=FAINT)
