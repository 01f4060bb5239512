"""The plot of a tuned run: each factor of the total gain, laid end to end."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from ampbench import figures
from ampbench.plan.cell import SPLIT
from ampbench.report.plots.style import INK, Plot, colour, panelled, ratio_axis
from ampbench.report.wording.answer import Answer
from ampbench.studies.run.results import Factor, chains

CAPTION = (
    "Each factor is measured against the line above it, in the same rounds, with its 95% interval. "
    "They multiply to the total. In another order they would differ."
)


def gain_plots(answers: list[Answer]) -> Iterator[Plot]:
    panels = [
        (answer, chain)
        for answer in answers
        if answer.baseline.cell.stage == SPLIT
        for chain in chains(answer.results)
    ]
    return panelled(
        "gain", "Where the gain comes from", CAPTION, panels, _draw, lambda chain: 0.36 * (len(chain) + 2)
    )


def _draw(ax: Axes, chain: list[Factor]) -> None:
    last = chain[-1].result
    total = Factor("total", last.speedup, last)
    for line, factor in enumerate([*chain, total]):
        end = factor.result.speedup.value
        start = end / factor.gain.value
        ax.barh(line, end - start, 0.62, left=start, color=colour(factor.result.label))
        ax.plot([end] * 2, [line - 0.31, line + 0.31], color=INK, linewidth=1.5)
        text = figures.ratio_with_interval(factor.gain)
        ax.annotate(text, (max(start, end), line), (8, 0), textcoords="offset points", va="center")
    ax.set_yticks(
        range(len(chain) + 1),
        [*(factor.name for factor in chain), f"total, {last.cell.precision}"],
    )
    ax.set_ylim(len(chain) + 0.6, -0.6)
    ax.tick_params(axis="y", length=0)
    ratio_axis(ax, [factor.result.speedup.value for factor in chain])
