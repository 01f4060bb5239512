"""Plots of a sweep: throughput and memory against batch size."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ampbench.analysis.batches import Curve
from ampbench.report.searches import Search
from ampbench.report.style import Plot, colour, label, legend_beside, panelled


def sweep_plots(sweeps: list[Search]) -> Iterator[Plot]:
    for name, title, key, caption in (
        (
            "batch-throughput",
            "Throughput against batch size",
            "throughput",
            "Each point is one round, so small differences are noise. A ring marks each precision's fastest.",
        ),
        (
            "batch-memory",
            "Peak memory against batch size",
            "peak_memory_bytes",
            "A dashed line marks the first batch that did not fit.",
        ),
    ):
        panels = [
            (sweep, drawn)
            for sweep in sweeps
            if (drawn := [curve for curve in sweep.curves if any(row[key] for row in curve.ran)])
        ]
        yield from panelled(name, title, caption, panels, partial(_draw, key=key), 2.4)


def _draw(ax: Axes, curves: list[Curve], key: str) -> None:
    scale = 1 if key == "throughput" else 2**-30
    for curve in curves:
        rows, shade = [row for row in curve.ran if row[key]], colour(curve.precision)
        batches, values = [row["batch_size"] for row in rows], [scale * row[key] for row in rows]
        ax.plot(batches, values, color=shade, marker=".", label=label(curve.precision))
        if key == "throughput" and curve.fastest:
            ax.plot(
                curve.fastest["batch_size"],
                curve.fastest[key],
                "o",
                color=shade,
                fillstyle="none",
                markersize=11,
            )
        elif key != "throughput" and curve.first_failure and curve.first_failure["status"] == "oom":
            ax.axvline(curve.first_failure["batch_size"], color=shade, linestyle="--", linewidth=1)
    meter = next(row["memory_meter"] for row in curves[0].ran if row[key])
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.set(xlabel="batch size", ylabel="samples a second" if key == "throughput" else f"GiB, {meter}")
    ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    legend_beside(ax)
