"""The look of every plot: one colour-blind-safe colour for each precision, throughout."""

import io
import textwrap
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator

from ampbench.text import anonymous, printable

# Okabe and Ito's palette, with greys for the baseline and its control.
COLOURS = {"fp32": "#6b7280", "control": "#b6bcc6", "tf32": "#009e73", "fp16": "#e69f00", "bf16": "#0072b2"}
COLOURS |= {"fp64": "#1f2430", "recipe": "#882255", "fp8": "#cc79a7", "fp16-graph": "#d55e00"}
NUMBERED = {"1": "fp32", "2": "fp16", "3": "bf16", "4": "tf32"}
SPARE_COLOURS = ("#56b4e9", "#44aa99", "#999933")
INK, FAINT = "#1f2430", "#667085"
WIDTH_INCHES = 9.0
MOST_PANELS = 6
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
}

Item = TypeVar("Item")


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


def colour(precision: str) -> str:
    """Cells that are numbered, as in "command 2", take the palette's colours in turn."""
    precision = precision.partition(" + ")[0]
    if (number := precision.rpartition(" ")[2]) in NUMBERED:
        precision = NUMBERED[number]
    return COLOURS.get(precision) or SPARE_COLOURS[zlib.crc32(precision.encode()) % len(SPARE_COLOURS)]


def label(text: str, width: int = 105) -> str:
    return textwrap.fill(printable(anonymous(text)), width, max_lines=3, placeholder="...")


@contextmanager
def styled() -> Iterator[None]:
    """Leaves a caller's own matplotlib settings as they were."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(SETTINGS)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def ratio_axis(ax: Axes, values: Sequence[float]) -> None:
    """Leaves room on the right for labels."""
    extremes = [1.0, *values]
    span = max(max(extremes) / min(extremes), 1.3)
    left, right = min(extremes) / span**0.15, max(extremes) * span**0.5
    ax.axvline(1, color=INK, linewidth=0.8, zorder=1)
    ax.set_xscale("log")
    ticks = [tick for tick in (RATIO_TICKS if span > 3 else CLOSE_RATIO_TICKS) if left <= tick <= right]
    ax.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(left, right)
    ax.set_xlabel("speed over the baseline's (right of 1x is faster; log scale)")


def log_y_axis(ax: Axes) -> None:
    """Matplotlib's own labels for it are mathematics, which is switched off."""
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))


def lines_frame(ax: Axes, names: Sequence[str], farthest: float, unit: str) -> None:
    """For horizontal bars, one on each line."""
    ax.set_yticks(range(len(names)), [label(name, 40) for name in names])
    ax.set(xlim=(0, farthest), ylim=(len(names) - 0.4, -0.6), xlabel=unit)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.tick_params(axis="y", length=0)


def legend_beside(ax: Axes) -> None:
    ax.grid(axis="y")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def panelled(
    name: str,
    title: str,
    caption: str,
    panels: Sequence[tuple[Titled, Item]],
    draw: Callable[[Axes, Item], None],
    inches: float | Callable[[Item], float],
) -> Iterator[Plot]:
    """One panel under another, over several files if there are many. `inches` is a panel's height."""
    for number, first in enumerate(range(0, len(panels), MOST_PANELS), start=1):
        page = panels[first : first + MOST_PANELS]
        heights = [inches(content) if callable(inches) else inches for _, content in page]
        figure = Figure(figsize=(WIDTH_INCHES, sum(heights) + 0.8 * len(page) + 0.4), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontsize=13, fontweight="bold")
        axes = figure.subplots(len(page), squeeze=False, height_ratios=heights)[:, 0]
        for ax, (titled, content) in zip(axes, page, strict=True):
            ax.set_title(f"{label(titled.subject, 80)}\n{label(titled.setting, 80)}", color=FAINT)
            draw(ax, content)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
        yield Plot(name if number == 1 else f"{name}-{number}", title, caption, buffer.getvalue())
