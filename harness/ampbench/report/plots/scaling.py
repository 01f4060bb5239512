"""Plots of cells with several workers: what scaling over ranks loses, and what running at once does."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from ampbench.analysis.result import CellResult, Neighbour
from ampbench.figures import share_with_interval, significant
from ampbench.report.plots.style import FAINT, INK, Plot, colour, legend_below, lines_frame, panelled
from ampbench.report.view import View

LINE_INCHES = 0.36
LOSSES = {
    "lost to communication": ("#cc6677", None),
    "lost to sharing, or to a slow rank": ("#d5d9e0", "///"),
}
SCALING = (
    "Against as many times one rank's speed, measured in the same rounds. The coloured bar is what the ranks "
    "reach, with its 95% interval. What they gain by not exchanging gradients is lost to communication."
)
AT_ONCE = "The bar is a device's speed while all run, and the outline its speed alone, in the same rounds."


def scaling_plots(view: View) -> Iterator[Plot]:
    groups = [(answer, [each for each in answer.results if each.scaling.members]) for answer in view.answers]
    ranked = [(answer, results) for answer, results in groups if results and answer.baseline.cell.ranks > 1]
    yield from panelled(
        "scaling", "Scaling efficiency", SCALING, ranked, _scaling, lambda own: LINE_INCHES * (len(own) + 2)
    )
    lines = [
        (answer, [(each, one) for each in results for one in each.scaling.neighbours])
        for answer, results in groups
    ]
    shared = [panel for panel in lines if panel[1]]
    yield from panelled(
        "concurrent", "Devices at once", AT_ONCE, shared, _at_once, lambda own: LINE_INCHES * (len(own) + 1)
    )


def _scaling(ax: Axes, results: list[CellResult]) -> None:
    farthest = 100.0
    for line, result in enumerate(results):
        efficiency = result.scaling.scaling_efficiency
        reached = 100 * efficiency.value
        silent = reached / (1 - result.scaling.comm_share.value)
        ax.barh(line, reached, 0.66, color=colour(result.label))
        for (name, (shade, hatch)), left, right in zip(
            LOSSES.items(), (reached, silent), (silent, 100), strict=True
        ):
            width, named = max(right - left, 0), "" if line else name
            ax.barh(line, width, 0.66, left=left, color=shade, hatch=hatch, edgecolor="white", label=named)
        if efficiency.has_interval:
            interval = [min(100 * end, 2 * max(reached, 100)) for end in (efficiency.low, efficiency.high)]
            ax.plot(interval, [line] * 2, color=INK, linewidth=1, marker="|")
            farthest = max(farthest, interval[1])
        farthest, text = max(farthest, silent), share_with_interval(efficiency)
        ax.annotate(text, (1, line), (6, 0), ax.get_yaxis_transform(), "offset points", va="center")
    ax.axvline(100, color=INK, linewidth=0.8)
    lines_frame(
        ax, [each.label for each in results], 1.02 * farthest, "% of perfect scaling (more is better)"
    )
    legend_below(ax, grid=False)


def _at_once(ax: Axes, lines: list[tuple[CellResult, Neighbour]]) -> None:
    ends = [max(member.throughput, member.alone_throughput) for _, member in lines]
    for line, (result, member) in enumerate(lines):
        ax.barh(line, member.throughput, 0.66, color=colour(result.label))
        ax.barh(line, member.alone_throughput, 0.66, fill=False, edgecolor=FAINT)
        text = f"{significant(member.throughput)}\nalone {significant(member.alone_throughput)}"
        ax.annotate(text, (ends[line], line), (8, 0), textcoords="offset points", va="center")
    names = [f"{result.label}  {member.device}" for result, member in lines]
    lines_frame(ax, names, 1.35 * max(ends), "samples a second (more is better)")
