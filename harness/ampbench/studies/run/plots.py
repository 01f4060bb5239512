"""The plot of a tuned run: each factor of the total gain, laid end to end."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from ampbench import figures
from ampbench.analysis.result import CellResult
from ampbench.plan.cell import SPLIT
from ampbench.report.plots.style import INK, Plot, colour, panelled, ratio_axis
from ampbench.report.wording.answer import Answer
from ampbench.studies.run.results import chains, factor_name

CAPTION = (
    "Each factor is measured against the line above it, in the same rounds, with its 95% interval. "
    "They multiply to the total. In another order they would differ."
)


def gain_plots(answers: list[Answer]) -> Iterator[Plot]:
    splits = (answer for answer in answers if answer.baseline.cell.stage == SPLIT)
    panels = [(answer, chain) for answer in splits for chain in chains(answer.results)]
    return panelled(
        "gain", "Where the gain comes from", CAPTION, panels, _draw, lambda chain: 0.36 * (len(chain) + 2)
    )


def _draw(ax: Axes, chain: list[CellResult]) -> None:
    last = chain[-1]
    gains = [*((step, step.timing.reference_speedup) for step in chain), (last, last.speedup)]
    for line, (step, gain) in enumerate(gains):
        start, end = step.speedup.value / gain.value, step.speedup.value
        ax.barh(line, end - start, 0.62, left=start, color=colour(step.label))
        ax.plot([end] * 2, [line - 0.31, line + 0.31], color=INK, linewidth=1.5)
        text = figures.ratio_with_interval(gain)
        ax.annotate(text, (max(start, end), line), (8, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(len(gains)), [*map(factor_name, chain), f"total, {last.cell.precision}"])
    ax.set_ylim(len(chain) + 0.6, -0.6)
    ax.tick_params(axis="y", length=0)
    ratio_axis(ax, [step.speedup.value for step in chain])
