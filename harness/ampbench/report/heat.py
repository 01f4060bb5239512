"""The overview heat map: a line for each comparison, and a column for each machine's precisions."""

import math
from collections import Counter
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
LINES_A_PLOT, COLUMNS_A_PLOT = 50, 9
CAPTION = (
    "Speed-up over the same line's baseline on the same machine: purple is faster and orange slower. "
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
    setting: str = "purple is faster and orange slower; brackets mean no measurable difference"

    @property
    def machines(self) -> Counter[str]:
        """With how many columns each has."""
        return Counter(machine for machine, _ in self.columns)

    def part(self, positions: Sequence[int]) -> "HeatMap":
        """These columns, and the lines that have something in them."""
        lines = {name: [line[each] for each in positions] for name, line in self.lines.items()}
        filled = {name: line for name, line in lines.items() if any(tile.text for tile in line)}
        return HeatMap([self.columns[each] for each in positions], filled)

    def split(self, most: int) -> list["HeatMap"]:
        """Into parts of whole machines, with at most this many columns unless one machine has more."""
        parts: list[list[int]] = []
        for machine in self.machines:
            own = [position for position, column in enumerate(self.columns) if column[0] == machine]
            if parts and len(parts[-1]) + len(own) <= most:
                parts[-1] += own
            else:
                parts.append(own)
        return list(map(self.part, parts))


def anchor(source: Source, row: Row) -> str:
    return f"run-{source.number}-{row['comparison_id']}"


def heat_map(sources: Sequence[Source]) -> HeatMap:
    tiles: dict[str, dict[tuple[str, str], Tile]] = {}
    columns: dict[tuple[str, str], None] = {}
    timed = [source for source in sources if source.stored.manifest.plan.study not in ("check", "converge")]
    reshaped = with_several_shapes(sources)
    for source in timed:
        named: set[str] = set()
        for answer in (answer for answer in source.answers if answer.rows[0]["stage"] != SPLIT):
            name = _line_name(answer.rows[0], reshaped)
            if name in named:  # as for two searches that ended alike
                name += f", {answer.rows[0]['comparison_id']}"
            named.add(name)
            for row in answer.rows[1:]:
                column = source.name if len(sources) > 1 else "", row["precision"]
                columns[column] = None
                tiles.setdefault(name, {})[column] = _tile(row)._replace(anchor=anchor(source, row))
    return HeatMap(
        list(columns), {name: [line.get(each, Tile("")) for each in columns] for name, line in tiles.items()}
    )


def heat_plots(heat: HeatMap) -> Iterator[Plot]:
    pages = [
        part._replace(lines=dict(list(part.lines.items())[first : first + LINES_A_PLOT]))
        for part in heat.split(COLUMNS_A_PLOT)
        for first in range(0, len(part.lines), LINES_A_PLOT)
    ]
    for number, page in enumerate(pages, start=1):
        name = "overview" if number == 1 else f"overview-{number}"
        yield from panelled(name, "Overview", CAPTION, [(page, page)], _draw, 0.3 * len(page.lines) + 0.9)


def with_several_shapes(sources: Sequence[Source]) -> set[str]:
    """The workloads whose shape must be shown, to tell their lines apart."""
    shapes = {
        (each.rows[0]["workload"], each.rows[0]["shape"]) for source in sources for each in source.answers
    }
    return {workload for workload, count in Counter(workload for workload, _ in shapes).items() if count > 1}


def particulars(row: Row, reshaped: set[str]) -> str:
    """What may set a cell apart, beyond its workload, framework, mode and batch size."""
    parts = (paths_of(row), row["place"], row["shape"] * (row["workload"] in reshaped))
    return ", ".join(filter(None, parts))


def _line_name(row: Row, reshaped: set[str]) -> str:
    if row["mode"] not in ACTIVITIES:
        return "watched commands"
    size = f"batch {row['planned_batch']}" if row["stage"] in ("", CONCURRENT) else row["stage"]
    parts = (
        f"{row['workload']} {ACTIVITIES[row['mode']]}",
        row["environment"],
        size,
        particulars(row, reshaped),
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
    return Tile(
        figures.times(row["speedup"]), to_hex(shade), BLANK if strength > 0.55 or strength < -0.85 else INK
    )


def _draw(ax: Axes, heat: HeatMap) -> None:
    ax.imshow([[to_rgb(tile.colour) for tile in line] for line in heat.lines.values()], aspect="auto")
    for y, line in enumerate(heat.lines.values()):
        for x, tile in enumerate(line):
            ax.text(x, y, tile.text, color=tile.ink, ha="center", va="center", fontsize=7.5).set_in_layout(
                False
            )
    narrow = len(heat.columns) > COLUMNS_A_PLOT // 2
    names = [label(name, 8 if narrow else 16) for _, name in heat.columns]
    ax.set_xticks(range(len(names)), names, fontsize=8)
    edge = -0.5
    for machine, count in heat.machines.items():
        ax.axvline(edge, color=BLANK, linewidth=3)
        width = round(56 * count / len(names))  # in letters
        where = (edge + count / 2, 0), (0, -8 - 10 * max(len(name.splitlines()) for name in names))
        ax.annotate(
            label(machine, max(width, 6)),
            *where,
            ax.get_xaxis_transform(),
            "offset points",
            ha="center",
            va="top",
            fontsize=8,
        )
        edge += count
    ax.set_yticks(range(len(heat.lines)), [label(name, 56) for name in heat.lines], fontsize=7.5)
    ax.tick_params(length=0)
