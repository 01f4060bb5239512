"""The overview heat map: a line for each comparison, and a column for each machine's precisions."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

from ampbench import figures
from ampbench.analysis.result import CellResult
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.overview.machines import Source, run_names
from ampbench.report.plots.style import INK, Plot, label, panelled
from ampbench.report.wording.setting import joined, speed_options
from ampbench.report.wording.speed import tone

FULL_COLOUR = 4.0  # the speed-up, or the slowdown, at which the scale ends
BLANK = "#ffffff"
WIDTH_INCHES = 9.0  # it is only saved as a file. The page has it as a table
LINES_A_PLOT, COLUMNS_A_PLOT = 50, 9


class Tile(NamedTuple):
    text: str
    colour: str = BLANK
    ink: str = INK
    anchor: str = ""
    words: str = ""  # by which a filter finds it, beside those that are shown


@dataclass(frozen=True)
class HeatMap:
    columns: list[tuple[str, str]]  # machine and precision
    lines: dict[str, list[Tile]]
    subject = "AMP's speed-up"
    setting = "purple is faster and orange slower; brackets mean that the interval includes 1x"
    caption = (
        "Speed-up over the same line's baseline on the same machine: purple is faster and orange slower. "
        "A figure is in brackets if its 95% interval includes 1x, or if it has none."
    )

    @property
    def machines(self) -> Counter[str]:
        """Counts each machine's columns."""
        return Counter(machine for machine, _ in self.columns)

    def split(self, most: int) -> Iterator["HeatMap"]:
        """Gives parts of whole machines, with at most this many columns unless one machine has more."""
        parts: list[list[int]] = []
        for machine in self.machines:
            own = [position for position, column in enumerate(self.columns) if column[0] == machine]
            if parts and len(parts[-1]) + len(own) <= most:
                parts[-1] += own
            else:
                parts.append(own)
        for positions in parts:
            lines = {name: [line[position] for position in positions] for name, line in self.lines.items()}
            filled = {name: line for name, line in lines.items() if any(tile.text for tile in line)}
            yield HeatMap([self.columns[position] for position in positions], filled)


def heat_map(sources: Sequence[Source]) -> HeatMap:
    tiles: dict[str, dict[tuple[str, str], Tile]] = {}
    columns: dict[tuple[str, str], Tile] = {}  # each with a blank tile, for the lines that lack it
    reshaped = with_several_shapes(sources)
    for source, machine in run_names(sources).items():
        named: set[str] = set()
        for baseline, *others in (answer.results for answer in source.view.speed_answers):
            name = source.view.overview_name(baseline, particulars(baseline, reshaped))
            if name in named:  # as for two searches that ended alike
                name += f", {baseline.cell.comparison_id}"
            named.add(name)
            for result in others:
                column = machine if len(sources) > 1 else "", result.label
                columns[column] = Tile("")
                tiles.setdefault(name, {})[column] = _tile(result)._replace(
                    anchor=source.anchor(result), words=source.view.environment_title(result)
                )
    return HeatMap(list(columns), {name: list((columns | line).values()) for name, line in tiles.items()})


def heat_plots(heat: HeatMap) -> Iterator[Plot]:
    pages = [
        (part, HeatMap(part.columns, dict(list(part.lines.items())[first : first + LINES_A_PLOT])))
        for part in heat.split(COLUMNS_A_PLOT)
        for first in range(0, len(part.lines), LINES_A_PLOT)
    ]
    return panelled("overview", "Overview", heat.caption, pages, _draw, _inches, WIDTH_INCHES, most_panels=1)


def with_several_shapes(sources: Sequence[Source]) -> set[str]:
    """Finds the workloads whose shape must be shown, to tell their lines apart."""
    baselines = (answer.baseline for source in sources for answer in source.view.answers)
    shapes = {(baseline.cell.workload, baseline.shape) for baseline in baselines}
    return {workload for workload, count in Counter(workload for workload, _ in shapes).items() if count > 1}


def particulars(result: CellResult, reshaped: set[str]) -> str:
    """Says what may set a cell apart, beyond its workload, framework, mode and batch size."""
    shape = result.shape if result.cell.workload in reshaped else ""
    return joined(speed_options(result), result.location.place, shape)


def _tile(result: CellResult) -> Tile:
    if not result.trustworthy:
        return Tile("broken" if result.ran else STATUS_WORDS[result.outcome.status])
    if result.did_not_engage or not result.speedup:
        return Tile("not engaged" if result.did_not_engage else "no baseline")
    text = figures.times(result.speedup.value)
    if tone(result.speedup) == "neutral":
        return Tile(f"({text})", "#f2f2f2")
    strength = max(-1, min(math.log(result.speedup.value, FULL_COLOUR), 1))
    shade = matplotlib.colormaps["PuOr"](0.5 + 0.08 * math.copysign(1, strength) + 0.36 * strength)
    return Tile(text, to_hex(shade), BLANK if strength > 0.55 or strength < -0.85 else INK)


def _inches(heat: HeatMap) -> float:
    return 0.3 * len(heat.lines) + 0.9


def _draw(ax: Axes, heat: HeatMap) -> None:
    colours = [[to_rgb(tile.colour) for tile in line] for line in heat.lines.values()]
    ax.imshow(colours, aspect="auto", interpolation="nearest")
    for y, line in enumerate(heat.lines.values()):
        for x, tile in enumerate(line):
            ax.text(x, y, tile.text, color=tile.ink, ha="center", va="center", fontsize=7.5, in_layout=False)
    names = [label(name, 8 if len(heat.columns) > COLUMNS_A_PLOT // 2 else 16) for _, name in heat.columns]
    ax.set_xticks(range(len(names)), names, fontsize=8)
    edge, under_the_names = -0.5, (0, -8 - 10 * max(len(name.splitlines()) for name in names))
    for machine, count in heat.machines.items():
        ax.axvline(edge, color=BLANK, linewidth=3)
        text, middle = label(machine, max(round(56 * count / len(names)), 6)), (edge + count / 2, 0)
        note = ax.annotate(text, middle, under_the_names, ax.get_xaxis_transform(), "offset points")
        note.set(ha="center", va="top", fontsize=8)
        edge += count
    ax.set_yticks(range(len(heat.lines)), [label(name, 56) for name in heat.lines], fontsize=7.5)
    ax.tick_params(length=0)
