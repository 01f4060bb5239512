"""The look of every plot: one colour-blind-safe colour for each precision, throughout."""

import io
import textwrap
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from ampbench.text import printable

# Okabe and Ito's palette, with greys for the baseline and its control.
COLOURS = {"fp32": "#6b7280", "control": "#b6bcc6", "tf32": "#009e73", "fp16": "#e69f00", "bf16": "#0072b2"}
SPARE_COLOURS = ("#cc79a7", "#d55e00", "#56b4e9")
INK, FAINT = "#1f2430", "#667085"
WIDTH_INCHES = 9.0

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
}

Item = TypeVar("Item")


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes


def colour(precision: str) -> str:
    return COLOURS.get(precision) or SPARE_COLOURS[zlib.crc32(precision.encode()) % len(SPARE_COLOURS)]


def label(text: str, width: int = 105) -> str:
    return textwrap.fill(printable(text), width, max_lines=3, placeholder="...")


@contextmanager
def styled() -> Iterator[None]:
    """Leaves a caller's own matplotlib settings as they were."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(SETTINGS)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def stacked(title: str, heights: Sequence[float]) -> tuple[Figure, list[Axes]]:
    """A figure with one panel under another; `heights` are of their plotting areas, in inches."""
    figure = Figure(figsize=(WIDTH_INCHES, sum(heights) + 0.8 * len(heights) + 0.4), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=13, fontweight="bold")
    return figure, list(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def log_y_axis(ax: Axes) -> None:
    """Matplotlib's own labels for it are mathematics, which is switched off."""
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return buffer.getvalue()


def name_panel(ax: Axes, subject: str, setting: str) -> None:
    ax.set_title(f"{label(subject, 80)}\n{label(setting, 80)}", color=FAINT)


def legend_beside(ax: Axes) -> None:
    ax.grid(axis="y")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def pages(name: str, panels: Sequence[Item], most: int = 6) -> Iterator[tuple[str, Sequence[Item]]]:
    """Splits a plot with many panels over several files."""
    for number, first in enumerate(range(0, len(panels), most), start=1):
        yield name if number == 1 else f"{name}-{number}", panels[first : first + most]
