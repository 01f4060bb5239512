"""Plots of a convergence study: accuracy and loss as training goes on."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ampbench.analysis.answer import Answer
from ampbench.analysis.convergence import with_elapsed
from ampbench.analysis.frames import ByCell, Row
from ampbench.report.style import (
    INK,
    Plot,
    colour,
    label,
    legend_beside,
    log_y_axis,
    panelled,
)
from ampbench.store.tables import StoredRun

SEEDS = "The line is the mean over seeds, and the band runs from the worst seed to the best."
KINDS = (
    ("accuracy", "Held-out accuracy", "epoch", "accuracy", SEEDS),
    (
        "accuracy-by-time",
        "Held-out accuracy against time",
        "elapsed",
        "accuracy",
        "Compilation and evaluation are left out.",
    ),
    ("loss", "Training loss", "epoch", "loss", "Of each epoch's last batch."),
)


def curve_plots(answers: list[Answer], run: StoredRun) -> Iterator[Plot]:
    epochs, target = ByCell(with_elapsed(run.epochs)), run.manifest.plan.study_options["target"]
    panels = [
        (answer, rows)
        for answer in answers
        if (rows := [row for row in answer.rows if row["accuracy"] is not None])
    ]
    for name, title, across, key, caption in KINDS:
        draw = partial(_draw, epochs=epochs, across=across, key=key, target=target)
        yield from panelled(name, title, caption, panels, draw, 2.2)


def _draw(ax: Axes, rows: list[Row], epochs: ByCell, across: str, key: str, target: float) -> None:
    for row in rows:
        curve = epochs[row["cell_id"]].astype({key: float}).groupby("epoch", as_index=False)
        x, y, shade = curve.mean(numeric_only=True)[across], curve[key], colour(row["precision"])
        ax.plot(x, y.mean()[key], color=shade, marker=".", label=label(row["precision"]))
        ax.fill_between(x, y.min()[key], y.max()[key], color=shade, alpha=0.15, linewidth=0)
    if key == "accuracy":
        ax.axhline(target, color=INK, linewidth=0.8, linestyle="--", label="target")
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        log_y_axis(ax)
    if across == "epoch":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("epochs" if across == "epoch" else "seconds of training")
    legend_beside(ax)
