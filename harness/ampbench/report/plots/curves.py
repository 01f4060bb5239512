"""The plots of one figure against another: accuracy and latency, a measure and a size, load and time."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes

from ampbench.analysis import readings
from ampbench.analysis.result import CellResult
from ampbench.figures import duration, percent
from ampbench.report.plots.style import INK, Plot, colour, label, log_y_axis, mention, panelled, panels_of
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.setting import place
from ampbench.report.wording.speed import USE, recommend
from ampbench.text import assignments, slug

SERVING = "Up and to the left is better."
RING = "The ring marks the recommendation: the fastest choice that holds the accuracy."
FAILED = "A cross marks a run that failed the workload's own check, such as a solve that did not converge."
ROUNDS = "Each precision's timed seconds are laid end to end, with a break between rounds."
GPU_LOAD = f"The share of time in which any kernel ran, which is not how full the card was. {ROUNDS}"
CPU_LOAD = f"Of the worker and its child processes; 200% is two busy cores. {ROUNDS}"
MARKERS = {"onnxruntime": "s", "tensorrt": "^"}
Points = dict[str, list[tuple[float, CellResult]]]  # by precision


class Series(NamedTuple):
    """Comparisons that differ in only one size of their shape."""

    subject: str
    setting: str
    size_name: str


def serving_plots(view: View) -> Iterator[Plot]:
    panels = [
        (answer, answer)
        for answer in view.answers
        if any(result.cell.is_for_serving for result in answer.results) and len(_served(answer.results)) > 1
    ]
    return panelled("accuracy-latency", "Accuracy against latency", SERVING, panels, _accuracies, 2.4)


def _served(results: list[CellResult]) -> list[CellResult]:
    baseline, *others = results
    checked = [baseline, *(result for result in others if result.audit.errors.output_error is not None)]
    return [result for result in checked if result.serving.latency_p50_ms]


def _accuracies(ax: Axes, answer: Answer) -> None:
    results = answer.results
    (decision, best), drawn = recommend(results), _served(results)
    advised = answer.chosen or (best if decision == USE else results[0])
    others = (result for result in drawn if result is not results[0])
    by_predictions = all(result.audit.predictions.agreement is not None for result in others)
    for result in drawn:
        audit = result.audit
        kept = audit.predictions.agreement if by_predictions else 1 - (audit.errors.output_error or 0)
        kept, latency = 1 if kept is None else max(kept, 0), result.serving.latency_p50_ms or 0
        name = label(f"{result.label}: {percent(kept)}, {duration(latency / 1000)}", 56)
        marker = MARKERS.get(result.cell.framework, "o")
        ax.plot(latency, 100 * kept, marker, color=colour(result.label), markersize=8, label=name)
        if result is advised:
            ax.plot(latency, 100 * kept, "o", color=INK, fillstyle="none", markersize=17)
            mention(ax, RING)
    span = max(100 - ax.dataLim.ymin, 2)
    ax.set(xlim=(0, 1.1 * ax.dataLim.xmax), ylim=(100 - 1.15 * span, 100 + 0.15 * span))
    ax.set_yticks([tick for tick in ax.get_yticks() if ax.get_ylim()[0] <= tick <= 100])
    ax.set_xlabel("median latency in ms")
    ax.set_ylabel("% same predictions" if by_predictions else "100% less the output error")


def measure_plots(view: View) -> Iterator[Plot]:
    """Plots each of a workload's own measures against any size that the run varied."""
    found: dict[Series, Points] = {}
    for answer, measured in panels_of(view.answers, lambda result: result.timing.measures):
        shape, where = answer.baseline.cell.shape, place(answer.results, view.plan)
        for varied, value in shape.items():
            rest = {"batch": answer.baseline.batch_size} | {key: shape[key] for key in shape if key != varied}
            series = Series(answer.subject, f"{assignments(rest)}, on {where}", varied)
            for result in measured:
                if not isinstance(value, str) and value > 0:
                    found.setdefault(series, {}).setdefault(result.label, []).append((value, result))
    panels = [(series, series) for series, points in found.items() if max(map(len, points.values())) > 1]
    for name in dict.fromkeys(name for result in view.shown for name in result.timing.measures or ()):
        title, draw = name.replace("_", " ").capitalize(), partial(_measures, found=found, name=name)
        yield from panelled(slug(name), title, "", panels, draw, 2.4)


def _measures(ax: Axes, series: Series, found: dict[Series, Points], name: str) -> None:
    def measure(result: CellResult) -> float | None:
        return (result.timing.measures or {}).get(name)

    every_point = [point for points in found[series].values() for point in points]
    known = [value for _, result in every_point if (value := measure(result)) is not None] or [1]
    for precision, points in found[series].items():
        xs, results = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        ys = [max(known) if value is None else value for value in map(measure, results)]
        failed = [result.verdict.is_broken for result in results]
        ax.plot(xs, ys, color=colour(precision), marker=".", label=label(precision))
        ax.plot(xs, ys, "X", color=colour(precision), markevery=failed, markersize=9)
    if any(result.verdict.is_broken for _, result in every_point):
        ax.plot([], [], "X", color=INK, label="failed")
        mention(ax, FAILED)
    if min(known) > 0 and max(known) > 100 * min(known):
        log_y_axis(ax)
    ticks = sorted({x for x, _ in every_point})
    ax.set(xscale="log", xlabel=label(series.size_name), ylabel=label(name.replace("_", " ")))
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)


def utilisation_plots(view: View) -> Iterator[Plot]:
    lone = [answer for answer in view.answers if not answer.baseline.cell.devices]

    def plots(kind: str, unit: str, caption: str) -> Iterator[Plot]:
        panels = panels_of(lone, lambda result: getattr(result.readings, f"{kind}_util") is not None)
        draw = partial(_utilisation, view=view, reading=f"{kind}_util", unit=unit)
        return panelled(f"{kind}-utilisation", f"{kind.upper()} utilisation", caption, panels, draw, 1.7)

    yield from plots("gpu", "% of time busy", GPU_LOAD)
    yield from plots("cpu", "% of one core", CPU_LOAD)


def _utilisation(ax: Axes, results: list[CellResult], view: View, reading: str, unit: str) -> None:
    for result in results:
        shade, lag = colour(result.label), view.plan.devices[result.cell.device].sensor_lag_seconds
        samples = readings.over_time(view.run.samples_of(result.cell.cell_id), lag)
        samples = samples.reindex(columns=["round", "seconds", reading]).dropna(subset=reading)
        for _, points in samples.groupby("round"):
            ax.plot(points["seconds"], points[reading], color=shade, linewidth=1.3, marker=".", markersize=3)
        mean = getattr(result.readings, reading)
        name = f"{label(result.label)}: mean {mean:.0f}%{'' if len(samples) else ', too brief to draw'}"
        ax.plot([], [], color=shade, linewidth=3 if len(samples) else 0, label=name)
    ax.set(xlim=(0, None), ylim=(0, 1.08 * max(100, ax.dataLim.y1)), xlabel="timed seconds", ylabel=unit)
