"""The look of every plot, and `panelled`, which makes the figures, their panels, headings and legends.

A plot only draws on the axes that it is given. Each precision has one colour-blind-safe colour throughout.
"""

import io
import math
import textwrap
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Annotation, Text
from matplotlib.ticker import LogFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from ampbench.analysis.result import CellResult
from ampbench.figures import significant
from ampbench.report.wording.answer import Answer
from ampbench.text import shareable

# Okabe and Ito's palette, with greys for the baseline and its control.
COLOURS = {"fp32": "#6b7280", "control": "#b6bcc6", "tf32": "#009e73", "fp16": "#e69f00", "bf16": "#0072b2"}
COLOURS |= {"fp64": "#1f2430", "recipe": "#882255", "fp8": "#cc79a7", "fp16-graph": "#d55e00"}
COLOURS |= {"fp16-pure": "#a6761d", "bf16-pure": "#56b4e9", "int8": "#aa4499", "AMP": "#44aa99"}
COLOURS |= {"mxfp8": "#7b5ea7", "nvfp4": "#332288"}
NUMBERED = {"1": "fp32", "2": "fp16", "3": "bf16", "4": "tf32"}
SPARE_COLOURS = ("#56b4e9", "#44aa99", "#999933")
INK, FAINT = "#1f2430", "#4b5565"
WIDTH_INCHES = 5.4  # so that a plot's text can be read on a phone. A wider page shows two side by side
TITLE_LETTERS = 58
MOST_PANELS, MOST_TICKS = 4, 5
RATIO_TICKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
CLOSE_RATIO_TICKS = (0.25, 0.33, 0.5, 0.67, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4)

SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is only a $
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.edgecolor": "#c9ced6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": "#e8eaee",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0,
}

Item = TypeVar("Item")
MOST_NAMED = 12
_MENTIONS: WeakKeyDictionary[Axes, list[str]] = WeakKeyDictionary()


class Titled(Protocol):
    @property
    def subject(self) -> str: ...

    @property
    def setting(self) -> str: ...


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes
    description: str  # of what it shows, for a reader who cannot see it
    is_detail: bool = False  # the page shows it only when asked


def colour(precision: str) -> str:
    """Cells that are numbered, as in "command 2", take the palette's colours in turn."""
    precision = precision.partition(" + ")[0].rpartition(" ")[2]
    precision = NUMBERED.get(precision, precision)
    return COLOURS.get(precision) or SPARE_COLOURS[zlib.crc32(precision.encode()) % len(SPARE_COLOURS)]


def mention(ax: Axes, sentence: str) -> None:
    """Adds to the caption. Whatever draws a mark calls this, so that no absent mark is explained."""
    _MENTIONS.setdefault(ax, []).append(sentence)


def label(text: str, width: int = 40) -> str:
    return textwrap.fill(shareable(text), width, max_lines=4, placeholder="...")


def ratio_axis(ax: Axes, values: Sequence[float]) -> None:
    """Makes the x axis a log scale of speed-ups, with room on the right for labels."""
    extremes = [1.0, *values]
    span = max(max(extremes) / min(extremes), 1.3)
    left, right = min(extremes) / span**0.15, max(extremes) * span**0.9
    ax.axvline(1, color=INK, linewidth=0.8, zorder=1)
    ax.set_xscale("log")
    ticks = [tick for tick in (RATIO_TICKS if span > 3 else CLOSE_RATIO_TICKS) if left <= tick <= right]
    every = math.ceil(len(ticks) / MOST_TICKS)
    ticks = ticks[ticks.index(1) % every :: every]
    ax.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(left, right)
    ax.set_xlabel("speed (right of 1x is faster; log scale)")


class _LogLabels(LogFormatter):
    """Writes all of an axis's numbers in one style. Matplotlib's own labels are mathematics, which is off."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not self.axis or not super().__call__(x, pos):  # it leaves out labels that would crowd
            return ""
        low, high = self.axis.get_view_interval()
        return f"{x:,.10g}" if low >= 1e-4 and high < 1e6 else np.format_float_scientific(x, 3, trim="-")


def log_y_axis(ax: Axes) -> None:
    ax.set_yscale("log")
    ax.yaxis.set(major_formatter=_LogLabels(), minor_formatter=_LogLabels())


def counting_x_axis(ax: Axes) -> None:
    """Layers, steps and epochs have no fractions, even where there is only one."""
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def lines_frame(ax: Axes, names: Sequence[str], farthest: float, unit: str, at: Sequence[float] = ()) -> None:
    """Sets the axes up for horizontal bars. The lines are evenly spaced unless `at` places them."""
    at = at or range(len(names))
    ax.set_yticks(at, [label(name, 22) for name in names])
    ax.set(xlim=(0, farthest), ylim=(at[-1] + 0.7, -0.7), xlabel=unit)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=4)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")


def _legend_below(ax: Axes, grid: bool) -> float:
    """Names whatever was drawn with a label, and returns the inches that this takes."""
    if not (names := ax.get_legend_handles_labels()[1]):
        return 0
    ax.grid(grid, axis="y")
    columns = max(1, min(len(names), TITLE_LETTERS // (max(map(len, names)) + 8)))
    under_the_label = ax.transAxes + ScaledTranslation(0, -0.52, ax.figure.dpi_scale_trans)
    ax.legend(loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=under_the_label, ncols=columns)
    return 0.22 * math.ceil(len(names) / columns)


def panels_of(
    answers: Iterable[Answer], is_drawn: Callable[[CellResult], object]
) -> list[tuple[Answer, list[CellResult]]]:
    """Gives each comparison a panel, with those of its cells that have something to draw."""
    return [(answer, list(filter(is_drawn, answer.results))) for answer in answers]


def panelled(
    name: str,
    title: str,
    caption: str,
    panels: Sequence[tuple[Titled, Item]],
    draw: Callable[[Axes, Item], None],
    inches: float | Callable[[Item], float],
    width: float = WIDTH_INCHES,
    most_panels: int = MOST_PANELS,
) -> Iterator[Plot]:
    """Draws the panels that are not empty, one under another, and over several files if there are many.

    `inches` is a panel's height. A caller's own matplotlib settings are left as they were.
    """
    filled, letters = [panel for panel in panels if panel[1]], round(TITLE_LETTERS * width / WIDTH_INCHES)
    for number, first in enumerate(range(0, len(filled), most_panels), start=1):
        page, descriptions, png = filled[first : first + most_panels], [], io.BytesIO()
        sentences = [caption]
        heights = [1 + (inches(content) if callable(inches) else inches) for _, content in page]
        with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure(figsize=(width, sum(heights) + 0.35), layout="constrained")
            figure.suptitle(label(title, 44), x=0.01, ha="left", fontsize=12, fontweight="bold")
            parts = figure.subfigures(len(page), squeeze=False, height_ratios=heights)[:, 0]
            for part, (titled, content) in zip(parts, page, strict=True):
                heading = f"{label(titled.subject, letters)}\n{label(titled.setting, letters)}"
                part.suptitle(heading, x=0.01, ha="left", fontsize=10, color=FAINT)
                draw(ax := part.subplots(), content)
                more = 0.17 * (heading.count("\n") - 1) + _legend_below(ax, grid=not ax.yaxis_inverted())
                figure.set_figheight(figure.get_figheight() + more)
                descriptions.append(f"{titled.subject}: {describe(ax)}")
                sentences += _MENTIONS.get(ax, ())
            figure.savefig(png, format="png", dpi=180, metadata={"Software": None})
        file_name = name if number == 1 else f"{name}-{number}"
        yield Plot(
            file_name,
            title,
            " ".join(dict.fromkeys(sentences)).strip(),
            png.getvalue(),
            " ".join(descriptions),
        )


def describe(ax: Axes) -> str:
    if ax.yaxis_inverted():  # the plot has rows, each with its figure written on it
        names, rows = [text.get_text() for text in ax.get_yticklabels()], np.array(ax.get_yticks())
        texts = sorted(ax.texts, key=_height)
        facts = [f"{names[np.abs(rows - _height(text)).argmin()]} {text.get_text()}" for text in texts]
    else:
        lines = (line for line in ax.get_lines() if line.get_linestyle() != ":")  # dotted ones only guide
        named = (line for line in lines if not str(line.get_label()).startswith("_"))
        facts = [*map(_range, named), *(text.get_text() for text in ax.texts)]
    more = f"; and {len(facts) - MOST_NAMED} more" if len(facts) > MOST_NAMED else ""
    units = "; ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
    return " ".join(f"{'; '.join(facts[:MOST_NAMED])}{more}. The axes show {units}.".split())


def _height(text: Text) -> float:
    return text.xy[1] if isinstance(text, Annotation) else text.get_position()[1]


def _range(line: Line2D) -> str:
    name, values = str(line.get_label()), np.asarray(line.get_ydata(), float)
    if not len(values := values[np.isfinite(values)]) or line.get_linestyle() == "--":
        return name
    low, high = (f"{end:.2g}" if abs(end) < 0.01 else significant(end) for end in (min(values), max(values)))
    return f"{name} is {low}" if low == high else f"{name} ranges from {low} to {high}"
