"""The overview heat map: a line for each comparison, and a column for each machine's precisions."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

from ampbench.analysis import figures, speed
from ampbench.analysis.answer import ACTIVITIES, paths_of
from ampbench.analysis.frames import Row
from ampbench.analysis.hardware import Source
from ampbench.analysis.notes import trustworthy
from ampbench.plan.cell import CONCURRENT, SPLIT
from ampbench.report.style import INK, Plot, label, panelled

FULL_COLOUR = 4.0  # the speed-up, or the slowdown, at which the scale ends
BLANK = "#ffffff"
LINES_A_PLOT = 50
CAPTION = (
    "Speed-up over the same line's baseline on the same machine: purple is faster and brown slower. "
    "A figure in brackets is no measurable difference, or has no interval."
)


class Tile(NamedTuple):
    text: str
    colour: str = BLANK
    ink: str = INK
    anchor: str = ""


class HeatMap(NamedTuple):
    columns: list[tuple[str, str]]  # machine and precision
    lines: dict[str, list[Tile]]
    subject: str = "AMP's speed-up"
    setting: str = "purple is faster and brown slower; brackets mean no measurable difference"


def anchor(source: Source, row: Row) -> str:
    return f"run-{source.number}-{row['comparison_id']}"


def heat_map(sources: Sequence[Source]) -> HeatMap:
    tiles: dict[str, dict[tuple[str, str], Tile]] = {}
    columns: dict[tuple[str, str], None] = {}
    timed = [source for source in sources if source.stored.manifest.plan.study not in ("check", "converge")]
    for source in timed:
        for answer in (answer for answer in source.answers if answer.rows[0]["stage"] != SPLIT):
            for row in answer.rows[1:]:
                column = source.name if len(sources) > 1 else "", row["precision"]
                columns[column] = None
                tile = _tile(row)._replace(anchor=anchor(source, row))
                tiles.setdefault(_line_name(answer.rows[0]), {})[column] = tile
    return HeatMap(
        list(columns), {name: [line.get(each, Tile("")) for each in columns] for name, line in tiles.items()}
    )


def heat_plots(heat: HeatMap) -> Iterator[Plot]:
    names = list(heat.lines)
    for number, first in enumerate(range(0, len(names), LINES_A_PLOT), start=1):
        part = heat._replace(lines={name: heat.lines[name] for name in names[first : first + LINES_A_PLOT]})
        name = "overview" if number == 1 else f"overview-{number}"
        yield from panelled(name, "Overview", CAPTION, [(part, part)], _draw, 0.3 * len(part.lines) + 0.5)


def _line_name(row: Row) -> str:
    if row["mode"] not in ACTIVITIES:
        return "watched commands"
    size = f"batch {row['planned_batch']}" if row["stage"] in ("", CONCURRENT) else row["stage"]
    parts = (
        f"{row['workload']} {ACTIVITIES[row['mode']]}",
        row["environment"],
        size,
        paths_of(row),
        row["place"],
        row["shape"],
    )
    return ", ".join(filter(None, parts))


def _tile(row: Row) -> Tile:
    if row["status"] != "ok":
        return Tile(row["status"])
    if not trustworthy(row):
        return Tile("broken")
    if row["engaged"] is False or row["speedup"] is None:
        return Tile("not engaged" if row["engaged"] is False else "no baseline")
    if speed.tone(row) == "neutral":
        return Tile(f"({figures.times(row['speedup'])})", "#f2f2f2")
    strength = max(-1, min(math.log(row["speedup"], FULL_COLOUR), 1))
    shade = matplotlib.colormaps["PuOr"](0.5 + 0.08 * math.copysign(1, strength) + 0.36 * strength)
    return Tile(figures.times(row["speedup"]), to_hex(shade), BLANK if abs(strength) > 0.6 else INK)


def _draw(ax: Axes, heat: HeatMap) -> None:
    ax.imshow([[to_rgb(tile.colour) for tile in line] for line in heat.lines.values()], aspect="auto")
    for y, line in enumerate(heat.lines.values()):
        for x, tile in enumerate(line):
            ax.text(x, y, tile.text, color=tile.ink, ha="center", va="center", fontsize=7.5).set_in_layout(
                False
            )
    ax.set_xticks(
        range(len(heat.columns)),
        [f"{label(machine, 14)}\n{name}".strip() for machine, name in heat.columns],
        fontsize=8,
    )
    ax.set_yticks(range(len(heat.lines)), [label(name, 56) for name in heat.lines], fontsize=7.5)
    ax.tick_params(length=0)
