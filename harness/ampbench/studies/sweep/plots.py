"""Plots of a sweep: throughput and memory against batch size."""

from collections.abc import Callable, Iterator

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ampbench.analysis.result import CellResult
from ampbench.report.console import Search
from ampbench.report.plots.style import Plot, colour, label, legend_below, panelled
from ampbench.studies.sweep.results import Curve

SPEEDS = "Each point is one round, so small differences are noise. A ring marks each precision's fastest."
MEMORY = "A dashed line marks the first batch that did not fit."


def sweep_plots(sweeps: list[tuple[Search, list[Curve]]]) -> Iterator[Plot]:
    for name, title, caption, figure_of, draw in (
        ("batch-throughput", "Throughput against batch size", SPEEDS, _speed, _draw_speeds),
        ("batch-memory", "Peak memory against batch size", MEMORY, _gibibytes, _draw_memory),
    ):
        panels = [
            (sweep, own)
            for sweep, curves in sweeps
            if (own := [c for c in curves if any(map(figure_of, c.ran))])
        ]
        yield from panelled(name, title, caption, panels, draw, 2.4)


def _speed(result: CellResult) -> float:
    return result.throughput.value if result.throughput else 0


def _gibibytes(result: CellResult) -> float:
    return (result.readings.peak_memory_bytes or 0) / 2**30


def _draw_speeds(ax: Axes, curves: list[Curve]) -> None:
    for curve in curves:
        if best := curve.fastest:
            ax.plot(
                best.batch_size or 0,
                _speed(best),
                "o",
                color=colour(curve.label),
                fillstyle="none",
                markersize=11,
            )
    _draw(ax, curves, _speed, "samples a second")


def _draw_memory(ax: Axes, curves: list[Curve]) -> None:
    for curve in curves:
        if (failure := curve.first_failure) and failure.outcome.status == "oom":
            ax.axvline(failure.cell.batch_size, color=colour(curve.label), linestyle="--", linewidth=1)
    _draw(ax, curves, _gibibytes, f"GiB, {next(filter(_gibibytes, curves[0].ran)).readings.memory_meter}")


def _draw(ax: Axes, curves: list[Curve], figure_of: Callable[[CellResult], float], unit: str) -> None:
    for curve in curves:
        points = [(each.batch_size, figure_of(each)) for each in curve.ran if figure_of(each)]
        ax.plot(*zip(*points, strict=True), color=colour(curve.label), marker=".", label=label(curve.label))
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.set(xlabel="batch size", ylabel=unit)
    ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    legend_below(ax)
