"""Draws horizontal plots: a row for each figure, with its interval, and its value written beside it."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.axes import Axes

from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import ratio_with_interval, significant
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.plots.style import FAINT, INK, colour, lines_frame, ratio_axis

ROW_INCHES, BAR_HEIGHT = 0.36, 0.66
FARTHEST = 4  # times beyond both the speed-up and 1x. An interval that reaches further ends in an arrow
BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}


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
        ends.append(max(*_interval(ax, row, 0, most, INK, 1), row.beyond))
        _write(ax, ends[-1], row, row.text or significant(row.figure.value))
    ax.set_xlim(0, room * max(ends))


def draw_ratios(ax: Axes, rows: list[Row]) -> None:
    ends = []
    for row in _frame(ax, rows, ""):
        ratio, shade = row.figure.value, colour(row.result.label)
        ends += _interval(ax, row, min(ratio, 1) / FARTHEST, max(ratio, 1) * FARTHEST, shade, 2.5)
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


def _interval(ax: Axes, row: Row, least: float, most: float, shade: str, width: float) -> list[float]:
    """Draws the interval, with an arrow where it is cut short, and returns the points that it reaches."""
    if not row.figure.has_interval:
        return [row.figure.value]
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
