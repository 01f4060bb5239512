"""Plots of GPU and CPU utilisation over time."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ampbench.analysis import telemetry
from ampbench.analysis.answer import Answer
from ampbench.analysis.frames import ByCell
from ampbench.report.style import (
    Plot,
    colour,
    label,
    legend_beside,
    panelled,
)
from ampbench.store.tables import StoredRun

PANEL_INCHES = 1.7
ROUNDS = "Each cell's timed seconds are laid end to end, with a break between rounds."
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


def timeline_plots(answers: list[Answer], run: StoredRun) -> Iterator[Plot]:
    samples, plan = ByCell(run.telemetry), run.manifest.plan
    answers = [answer for answer in answers if not plan.cell[answer.rows[0]["cell_id"]].devices]
    series = {
        row["cell_id"]: telemetry.over_time(
            samples[row["cell_id"]], plan.devices[plan.cell[row["cell_id"]].device].sensor_lag_seconds
        )
        for answer in answers
        for row in answer.rows
        if row["rounds"]
    }
    for key, (name, title, unit, caption) in KINDS.items():
        panels = [(answer, answer) for answer in answers if any(row[key] is not None for row in answer.rows)]
        draw = partial(_draw, key=key, unit=unit, series=series)
        yield from panelled(name, title, caption, panels, draw, PANEL_INCHES)


def _draw(ax: Axes, answer: Answer, key: str, unit: str, series: dict[str, pd.DataFrame]) -> None:
    highest = 100.0
    for row in answer.rows:
        if row[key] is None:
            continue
        shade = colour(row["precision"])
        points = series[row["cell_id"]].reindex(columns=["round", "seconds", key]).dropna(subset=key)
        for _, one_round in points.groupby("round"):
            ax.plot(
                one_round["seconds"], one_round[key], color=shade, linewidth=1.3, marker=".", markersize=3
            )
            highest = max(highest, one_round[key].max())
        ax.plot([], [], color=shade, linewidth=3, label=f"{label(row['precision'])}: mean {row[key]:.0f}%")
    ax.set_ylabel(unit)
    ax.set_xlim(left=0)
    ax.set_ylim(0, 1.08 * highest)
    ax.set_xlabel("timed seconds")
    legend_beside(ax)
