"""The plot of a search for fp32 layers: each evaluation's error and coverage."""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ampbench.report.plots.style import INK, Plot, counting_x_axis, legend_below, log_y_axis, panelled
from ampbench.report.wording.answer import Answer
from ampbench.studies.tune.records import Evaluation

STYLES = {True: ("#0072b2", "o", "within the tolerance"), False: ("#d55e00", "X", "past it")}


def search_plots(answer: Answer, evaluations: Sequence[Evaluation], tolerance: float) -> Iterator[Plot]:
    steps = [step for step in evaluations if step.passes is not None]
    panels = [(answer, steps)] if steps else []
    caption = (
        "Each point is one choice of fp32 layers. One that gave NaN or raised an exception is drawn at the "
        "top, and one with no error at the bottom."
    )
    yield from panelled(
        "search-error", "The search: error", caption, panels, partial(_errors, tolerance=tolerance), 2.0
    )
    caption = "The share of the arithmetic outside the layers kept in fp32."
    yield from panelled(
        "search-coverage", "The search: share in low precision", caption, panels, _coverage, 2.0
    )


def _points(ax: Axes, steps: list[Evaluation], values: list[float]) -> None:
    for passes, (shade, marker, name) in STYLES.items():
        if points := [
            (step.number, value) for step, value in zip(steps, values, strict=True) if step.passes == passes
        ]:
            ax.plot(*zip(*points, strict=True), marker, color=shade, label=name)
    counting_x_axis(ax)
    ax.set(xlabel="trial", xlim=(0, steps[-1].number + 1))
    legend_below(ax)


def _errors(ax: Axes, steps: list[Evaluation], tolerance: float) -> None:
    known = [tolerance, *(step.error for step in steps if step.error)]
    top, bottom = 5 * max(known), min(known) / 5
    log_y_axis(ax)
    ax.axhline(tolerance, color=INK, linewidth=0.8, linestyle="--", label="tolerance")
    for step in (step for step in steps if not step.error):
        text, height = ("0", bottom) if step.error == 0 else ("NaN", top)
        ax.annotate(text, (step.number, height), (7, 0), textcoords="offset points", va="center", fontsize=8)
    _points(ax, steps, [top if step.error is None else step.error or bottom for step in steps])
    ax.set(ylabel="relative error", ylim=(bottom / 1.6, top * 1.6))


def _coverage(ax: Axes, steps: list[Evaluation]) -> None:
    _points(ax, steps, [step.coverage for step in steps])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(ylabel="in low precision", ylim=(-0.05, 1.05))
