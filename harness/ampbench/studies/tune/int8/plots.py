"""Draws where int8's error comes from, and what keeping layers in fp32 bought."""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ampbench.report.plots.style import INK, Plot, panelled
from ampbench.report.wording.answer import Answer
from ampbench.studies.tune.int8.records import Int8Evaluation, Int8Goal
from ampbench.studies.tune.view import STYLES


def search_plots(answer: Answer, evaluations: Sequence[Int8Evaluation], goal: Int8Goal) -> Iterator[Plot]:
    choices = [tried for tried in evaluations if tried.passes is not None and tried.error is not None]
    caption = (
        "Each point is one choice of settings and fp32 layers, on the search's own data. To pass, it must "
        "clear the goal by a margin."
    )
    panels = [(answer, choices)] if len(choices) > 1 else []
    title = "The search: accuracy against the share in int8"
    yield from panelled("search-accuracy", title, caption, panels, partial(_trade, goal=goal), 2.4)


def _trade(ax: Axes, choices: list[Int8Evaluation], goal: Int8Goal) -> None:
    by_predictions = all(tried.agreement is not None for tried in choices)
    for passes, (shade, marker, _) in STYLES.items():
        if chosen := [tried for tried in choices if tried.passes == passes]:
            heights = [(tried.agreement if by_predictions else tried.error) or 0 for tried in chosen]
            shares = [tried.coverage for tried in chosen]
            ax.plot(shares, heights, marker, color=shade, label="passes" if passes else "fails")
    ax.axhline(goal.agreement if by_predictions else goal.tolerance, color=INK, lw=0.8, ls="--", label="goal")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(
        xlabel="in int8", xlim=(-0.03, 1.03), ylabel="same predictions" if by_predictions else "output error"
    )
