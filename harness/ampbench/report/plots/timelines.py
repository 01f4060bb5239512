"""Plots of GPU and CPU utilisation over time."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from ampbench.analysis import telemetry
from ampbench.report.plots.style import Plot, colour, label, legend_below, panelled
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer

PANEL_INCHES = 1.7
ROUNDS = "Each precision's timed seconds are laid end to end, with a break between rounds."
KINDS = {
    "gpu_util": (
        "gpu-utilisation",
        "GPU utilisation",
        "% of time busy",
        f"The share of time in which any kernel ran, which is not how full the card was. {ROUNDS}",
    ),
    "cpu_util": (
        "cpu-utilisation",
        "CPU utilisation",
        "% of one core",
        f"Of the worker and its child processes; 200% is two busy cores. {ROUNDS}",
    ),
}


def timeline_plots(view: View) -> Iterator[Plot]:
    lone = [answer for answer in view.answers if not answer.baseline.cell.devices]
    for reading, (name, title, unit, caption) in KINDS.items():
        panels = [
            (each, each)
            for each in lone
            if any(getattr(one.readings, reading) is not None for one in each.results)
        ]
        yield from panelled(
            name, title, caption, panels, partial(_draw, view=view, reading=reading, unit=unit), PANEL_INCHES
        )


def _draw(ax: Axes, answer: Answer, view: View, reading: str, unit: str) -> None:
    highest = 100.0
    for result in answer.results:
        if (mean := getattr(result.readings, reading)) is None:
            continue
        shade, lag = colour(result.label), view.plan.devices[result.cell.device].sensor_lag_seconds
        series = telemetry.over_time(view.run.samples_of(result.cell.cell_id), lag)
        for _, points in (
            series.reindex(columns=["round", "seconds", reading]).dropna(subset=reading).groupby("round")
        ):
            ax.plot(points["seconds"], points[reading], color=shade, linewidth=1.3, marker=".", markersize=3)
            highest = max(highest, points[reading].max())
        ax.plot([], [], color=shade, linewidth=3, label=f"{label(result.label)}: mean {mean:.0f}%")
    ax.set_ylabel(unit)
    ax.set_xlim(left=0)
    ax.set_ylim(0, 1.08 * highest)
    ax.set_xlabel("timed seconds")
    legend_below(ax)
