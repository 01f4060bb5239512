"""The plot for choosing how to serve a model: accuracy against latency."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from ampbench.analysis.result import CellResult
from ampbench.figures import duration, percent
from ampbench.report.plots.style import INK, Plot, colour, label, legend_below, panelled
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.recommendation import USE, recommend

CAPTION = (
    "Up and to the left is better. The ring marks the recommendation: the fastest choice that holds the "
    "accuracy."
)
MARKERS = {"onnxruntime": "s", "tensorrt": "^"}


def serving_plots(view: View) -> Iterator[Plot]:
    panels = [
        (answer, answer)
        for answer in view.answers
        if any(each.cell.is_for_serving for each in answer.results) and len(_drawn(answer)) > 1
    ]
    return panelled("accuracy-latency", "Accuracy against latency", CAPTION, panels, _draw, 2.4)


def _drawn(answer: Answer) -> list[CellResult]:
    return [
        each
        for each in answer.results
        if each.serving.latency_p50_ms
        and (each is answer.baseline or each.audit.errors.output_error is not None)
    ]


def _draw(ax: Axes, answer: Answer) -> None:
    (decision, best), drawn = recommend(answer.results), _drawn(answer)
    by_predictions = all(
        each.audit.predictions.agreement is not None for each in drawn if each is not answer.baseline
    )
    for each in drawn:
        kept = (
            each.audit.predictions.agreement if by_predictions else 1 - (each.audit.errors.output_error or 0)
        )
        kept, latency = 1 if kept is None else max(kept, 0), each.serving.latency_p50_ms or 0
        name = label(f"{each.label}: {percent(kept)}, {duration(latency / 1000)}", 56)
        ax.plot(
            latency,
            100 * kept,
            MARKERS.get(each.cell.framework, "o"),
            color=colour(each.label),
            markersize=8,
            label=name,
        )
        if each is (best if decision == USE else answer.baseline):
            ax.plot(latency, 100 * kept, "o", color=INK, fillstyle="none", markersize=17)
    lowest = min(ax.dataLim.ymin, 98)
    ax.set(
        xlim=(0, 1.1 * ax.dataLim.xmax), ylim=(lowest - 0.15 * (100 - lowest), 100 + 0.15 * (100 - lowest))
    )
    ax.set_yticks([tick for tick in ax.get_yticks() if ax.get_ylim()[0] <= tick <= 100])
    ax.set(
        xlabel="median latency in ms",
        ylabel="% same predictions" if by_predictions else "100% less the output error",
    )
    legend_below(ax)
