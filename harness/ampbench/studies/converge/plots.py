"""The plots of a convergence study: its score and its loss as training goes on."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ampbench.analysis.result import CellResult
from ampbench.report.plots.style import (
    INK,
    Plot,
    colour,
    counting_x_axis,
    label,
    log_y_axis,
    panelled,
    panels_of,
)
from ampbench.report.wording.answer import Answer
from ampbench.studies.converge.results import ACCURACY, ConvergeAnalysis

SEEDS = "The line is the mean over seeds, and the band runs from the worst seed to the best."
UNTIMED = "Compilation and evaluation are left out."


def curve_plots(answers: list[Answer], analysis: ConvergeAnalysis) -> Iterator[Plot]:
    panels = panels_of(answers, lambda result: result.ran)
    score = analysis.score_of([result for _, trained in panels for result in trained]).title.capitalize()
    for name, title, caption, by_time, loss in (
        ("accuracy", score, SEEDS, False, False),
        ("accuracy-by-time", f"{score} against time", UNTIMED, True, False),
        ("loss", "Training loss", "Of each epoch's last batch.", False, True),
    ):
        draw = partial(_draw, analysis=analysis, by_time=by_time, loss=loss)
        yield from panelled(name, title, caption, panels, draw, 2.2)


def _draw(ax: Axes, results: list[CellResult], analysis: ConvergeAnalysis, by_time: bool, loss: bool) -> None:
    score, target = analysis.score_of(results), analysis.training.target
    for result in results:
        seeds, shade = analysis.seeds(result.cell.cell_id).values(), colour(result.label)
        x = np.mean([[epoch.seconds if by_time else 1 for epoch in seed] for seed in seeds], 0).cumsum()
        y = pd.DataFrame(
            [[epoch.loss if loss else score.of(epoch) for epoch in seed] for seed in seeds], dtype=float
        )
        ax.plot(x, y.mean(), color=shade, marker=".", label=label(result.label))
        ax.fill_between(x, y.min(), y.max(), color=shade, alpha=0.15, linewidth=0)
    if loss and ax.dataLim.ymin > 0:
        log_y_axis(ax)
    if not loss and target is not None:
        ax.axhline(target, color=INK, linewidth=0.8, linestyle="--", label="target")
    if not loss and score is ACCURACY:
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if not by_time:
        counting_x_axis(ax)
    ax.set_xlabel("seconds of training" if by_time else "epochs")
