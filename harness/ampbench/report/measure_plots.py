"""A workload's own measures against the size that a run varied, with the cells that failed their check."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ampbench.analysis.answer import Answer, place_of
from ampbench.analysis.frames import Row
from ampbench.report.style import INK, Plot, colour, label, legend_beside, log_y_axis, panelled
from ampbench.store.manifest import Manifest
from ampbench.text import assignments, slug

CAPTION = "A cross marks a cell that failed the workload's own check, such as a solve that did not converge."


class Series(NamedTuple):
    subject: str
    setting: str
    across: str
    points: dict[str, list[tuple[float, Row]]]  # by precision


def measure_plots(answers: list[Answer], manifest: Manifest) -> Iterator[Plot]:
    found = _series(
        [answer for answer in answers if any(row.get("measures") for row in answer.rows)], manifest
    )
    names = dict.fromkeys(
        name for answer in answers for row in answer.rows for name in row.get("measures") or ()
    )
    for name in names:
        title = name.replace("_", " ").capitalize()
        yield from panelled(
            slug(name), title, CAPTION, [(each, each) for each in found], partial(_draw, name=name), 2.4
        )


def _series(answers: list[Answer], manifest: Manifest) -> list[Series]:
    shapes = {cell.cell_id: cell.shape for cell in manifest.plan.cells}
    found: dict[tuple[str, str, str], Series] = {}
    for answer in answers:
        shape = shapes[answer.rows[0]["cell_id"]]
        for across, value in shape.items():
            if isinstance(value, str) or value <= 0:
                continue
            rest = {"batch": answer.rows[0]["batch_size"]} | {
                key: each for key, each in shape.items() if key != across
            }
            setting = f"{assignments(rest)}, on {place_of(answer.rows[0], manifest)}"
            series = found.setdefault(
                (answer.subject, setting, across), Series(answer.subject, setting, across, {})
            )
            for row in (row for row in answer.rows if row.get("measures")):
                series.points.setdefault(row["precision"], []).append((value, row))
    return [series for series in found.values() if max(map(len, series.points.values())) > 1]


def _draw(ax: Axes, series: Series, name: str) -> None:
    values = [row["measures"].get(name) for points in series.points.values() for _, row in points]
    known = [value for value in values if value is not None] or [1]
    for precision, points in series.points.items():
        xs, rows = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        ys = [max(known) if row["measures"].get(name) is None else row["measures"][name] for row in rows]
        failed = [index for index, row in enumerate(rows) if row["numerics"] == "broken"]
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
    legend_beside(ax)
