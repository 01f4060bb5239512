"""A workload's own measures against the size that a run varied, with the cells that failed their check."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ampbench.analysis.result import CellResult
from ampbench.report.plots.style import INK, Plot, colour, label, legend_below, log_y_axis, panelled
from ampbench.report.view import View
from ampbench.report.wording.setting import place
from ampbench.text import assignments, slug

CAPTION = "A cross marks a run that failed the workload's own check, such as a solve that did not converge."


class Series(NamedTuple):
    subject: str
    setting: str
    across: str
    points: dict[str, list[tuple[float, CellResult]]]  # by precision


def measure_plots(view: View) -> Iterator[Plot]:
    panels = [(series, series) for series in _series(view) if max(map(len, series.points.values())) > 1]
    for name in dict.fromkeys(name for each in view.shown for name in each.timing.measures or ()):
        title = name.replace("_", " ").capitalize()
        yield from panelled(slug(name), title, CAPTION, panels, partial(_draw, name=name), 2.4)


def _series(view: View) -> list[Series]:
    found: dict[tuple[str, str, str], Series] = {}
    for answer in view.answers:
        shape, measured = (
            answer.baseline.cell.shape,
            [each for each in answer.results if each.timing.measures],
        )
        for across, value in shape.items() if measured else ():
            if isinstance(value, str) or value <= 0:
                continue
            rest = {"batch": answer.baseline.batch_size} | {
                key: each for key, each in shape.items() if key != across
            }
            key = answer.subject, f"{assignments(rest)}, on {place(answer.results, view.plan)}", across
            for result in measured:
                found.setdefault(key, Series(*key, {})).points.setdefault(result.label, []).append(
                    (value, result)
                )
    return list(found.values())


def _draw(ax: Axes, series: Series, name: str) -> None:
    def measure(result: CellResult) -> float | None:
        return (result.timing.measures or {}).get(name)

    values = [measure(result) for points in series.points.values() for _, result in points]
    known = [value for value in values if value is not None] or [1]
    for precision, points in series.points.items():
        xs, results = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        ys = [max(known) if value is None else value for value in map(measure, results)]
        failed = [index for index, result in enumerate(results) if result.verdict.is_broken]
        ax.plot(xs, ys, color=colour(precision), marker=".", label=label(precision))
        ax.plot(xs, ys, "X", color=colour(precision), markevery=failed, markersize=9)
    ax.plot([], [], "X", color=INK, label="failed")
    if min(known) > 0 and max(known) > 100 * min(known):
        log_y_axis(ax)
    ticks = sorted({x for points in series.points.values() for x, _ in points})
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel=label(series.across), ylabel=label(name.replace("_", " ")))
    legend_below(ax)
