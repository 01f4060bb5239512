"""The look of every plot: one colour-blind-safe colour for each precision, throughout."""

import io
import math
import textwrap
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from ampbench.report.plots.description import describe
from ampbench.text import anonymous, printable

# Okabe and Ito's palette, with greys for the baseline and its control.
COLOURS = {"fp32": "#6b7280", "control": "#b6bcc6", "tf32": "#009e73", "fp16": "#e69f00", "bf16": "#0072b2"}
COLOURS |= {"fp64": "#1f2430", "recipe": "#882255", "fp8": "#cc79a7", "fp16-graph": "#d55e00"}
COLOURS |= {"fp16-pure": "#a6761d", "bf16-pure": "#56b4e9", "int8": "#aa4499", "AMP": "#44aa99"}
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
    description: str  # of what it shows, for a reader who cannot see it
    is_detail: bool = False  # the page shows it only when asked


def colour(precision: str) -> str:
    """Cells that are numbered, as in "command 2", take the palette's colours in turn."""
    precision = precision.partition(" + ")[0].rpartition(" ")[2]
    precision = NUMBERED.get(precision, precision)
    return COLOURS.get(precision) or SPARE_COLOURS[zlib.crc32(precision.encode()) % len(SPARE_COLOURS)]


def label(text: str, width: int = 40) -> str:
    return textwrap.fill(printable(anonymous(text)), width, max_lines=4, placeholder="...")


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


def log_y_axis(ax: Axes) -> None:
    """Matplotlib's own labels for it are mathematics, which is switched off."""
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))


def counting_x_axis(ax: Axes) -> None:
    """For layers, steps or epochs, which have no fractions even where there is only one."""
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def lines_frame(ax: Axes, names: Sequence[str], farthest: float, unit: str) -> None:
    """For horizontal bars, one on each line."""
    ax.set_yticks(range(len(names)), [label(name, 18) for name in names])
    ax.set(xlim=(0, farthest), ylim=(len(names) - 0.4, -0.6), xlabel=unit)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(axis="y", length=0)


def legend_below(ax: Axes, grid: bool = True) -> None:
    ax.grid(grid, axis="y")
    names = ax.get_legend_handles_labels()[1]
    columns = max(1, min(len(names), TITLE_LETTERS // (max(map(len, names), default=0) + 8)))
    under_the_label = ax.transAxes + ScaledTranslation(0, -0.52, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=under_the_label,
        ncols=columns,
        borderaxespad=0,
        borderpad=0,
    )


def panelled(
    name: str,
    title: str,
    caption: str,
    panels: Sequence[tuple[Titled, Item]],
    draw: Callable[[Axes, Item], None],
    inches: float | Callable[[Item], float],
    width: float = WIDTH_INCHES,
) -> Iterator[Plot]:
    """One panel under another, over several files if there are many. `inches` is a panel's height."""
    for number, first in enumerate(range(0, len(panels), MOST_PANELS), start=1):
        page = panels[first : first + MOST_PANELS]
        heights = [inches(content) if callable(inches) else inches for _, content in page]
        figure = Figure(figsize=(width, sum(heights) + 1.0 * len(page) + 0.35), layout="constrained")
        figure.suptitle(label(title, 44), x=0.01, ha="left", fontsize=12, fontweight="bold")
        descriptions = []
        for part, (titled, content) in zip(
            figure.subfigures(len(page), squeeze=False, height_ratios=[each + 1 for each in heights])[:, 0],
            page,
            strict=True,
        ):
            heading = (
                label(each, round(TITLE_LETTERS * width / WIDTH_INCHES))
                for each in (titled.subject, titled.setting)
            )
            part.suptitle("\n".join(heading), x=0.01, ha="left", fontsize=10, color=FAINT)
            draw(ax := part.subplots(), content)
            descriptions.append(f"{titled.subject}: {describe(ax)}")
        room = sum(_extra_inches(part) for part in figure.subfigs)
        figure.set_figheight(figure.get_figheight() + room)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=180, metadata={"Software": None})
        yield Plot(
            name if number == 1 else f"{name}-{number}",
            title,
            caption,
            buffer.getvalue(),
            " ".join(descriptions),
        )


def _extra_inches(panel: SubFigure) -> float:
    """For a heading that wraps, and a legend."""
    legend = panel.axes[0].get_legend()
    rows = math.ceil(len(legend.get_texts()) / legend._ncols) if legend else 0  # type: ignore[attr-defined]
    return 0.17 * (panel.get_suptitle().count("\n") - 1) + 0.22 * rows
