"""Plots of the audit: each layer's range and error, and the loss scale."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ampbench.analysis.result import CellResult
from ampbench.figures import significant
from ampbench.protocols.precision import FORMATS
from ampbench.report.plots.style import (
    INK,
    Plot,
    colour,
    counting_x_axis,
    label,
    legend_below,
    log_y_axis,
    panelled,
)
from ampbench.report.view import View

ALARM = "#d55e00"
RANGES = (
    "In fp32, from the 1st percentile of a layer's non-zero magnitudes to the largest. Red layers pass "
    "fp16's largest value, and overflow if they are held in it; values below a smallest normal lose "
    "digits. The axis is squeezed outside fp16's range."
)
ERRORS = (
    "Against fp32, from the same weights and batches. The dotted line is the model's sensitivity: the "
    "error of fp32 with only its weights and inputs rounded to the format."
)
SCALES = "The loss scale over the steps that were checked. Each skipped optimizer step halves it."


def numerics_plots(view: View) -> Iterator[Plot]:
    audited = [
        (answer, [each for each in answer.results if not each.cell.uncompressed_id])
        for answer in view.answers
    ]
    layered = [
        (answer, own)
        for answer, results in audited
        if (own := [each for each in results if each.audit.errors.layers])
    ]
    scaled = [
        (answer, own)
        for answer, results in audited
        if (own := [each for each in results if each.audit.real_steps.loss_scales])
    ]
    yield from panelled("layer-ranges", "Range of each layer's output", RANGES, layered, _ranges, 3.2)
    yield from panelled("layer-errors", "Error of each layer's output", ERRORS, layered, _errors, 1.9)
    yield from panelled("loss-scale", "Loss scale", SCALES, scaled, _scales, 1.1)


def _height(magnitude: Any) -> Any:
    """Decades, with those outside 1e-8 to 1e6 squeezed so that bf16's limits fit too."""
    return np.interp(np.log10(magnitude), (-45, -8, 6, 39), (-11, -8, 6, 9))


def _ranges(ax: Axes, audited: list[CellResult]) -> None:
    counting_x_axis(ax)
    layers = audited[0].audit.errors.layers
    drawn = [(number, layer) for number, layer in enumerate(layers, start=1) if layer.peak]
    numbers = [number for number, _ in drawn]
    tops = _height([layer.peak for _, layer in drawn])
    bottoms = _height([layer.small or layer.peak for _, layer in drawn])
    shades = [ALARM if layer.peak > FORMATS["fp16"].largest else "#9aa3b2" for _, layer in drawn]
    ax.bar(numbers, tops - bottoms, 0.7 if len(layers) < 80 else 1.0, bottom=bottoms, color=shades)
    beside = ax.get_yaxis_transform()
    for name in ("fp16", "bf16"):
        for what, limit in (
            ("largest", FORMATS[name].largest),
            ("smallest", FORMATS[name].smallest_normal),
        ):
            ax.axhline(_height(limit), color=colour(name), linewidth=1.2)
            ax.text(
                1.01,
                _height(limit),
                f"{name}\n{what}",
                transform=beside,
                va="center",
                color=colour(name),
                linespacing=0.9,
            )
    if drawn:
        bad = {result.verdict.first_bad_layer for result in audited}
        number, layer = max(drawn, key=lambda each: (each[1].name in bad, each[1].peak))
        peak = f"{layer.peak:.3g}" if layer.peak > 1e9 else significant(layer.peak)
        _point_at(ax, number, float(_height(layer.peak)), f"{layer.name}: {peak}", len(layers))
    ticks = (1e-38, 1e-8, 1e-4, 1, 1e4, 1e38)
    ax.set_yticks(_height(ticks), [f"{tick:.0e}" if tick != 1 else "1" for tick in ticks])
    ax.set(
        xlim=(0, len(layers) + 1),
        ylim=(-11.5, 10),
        xlabel="layers, in the order that they finish",
        ylabel="magnitude",
    )


def _errors(ax: Axes, audited: list[CellResult]) -> None:
    counting_x_axis(ax)
    log_y_axis(ax)
    for result in audited:
        layers, shade = result.audit.errors.layers, colour(result.label)
        numbers = range(1, len(layers) + 1)
        errors, expected = (
            [each.error or np.nan for each in layers],
            [each.sensitivity or np.nan for each in layers],
        )
        name = label(result.label) + (": none" if all(layer.error == 0 for layer in layers) else "")
        ax.plot(numbers, errors, color=shade, linewidth=1.4, marker=".", markersize=3, label=name)
        ax.plot(numbers, expected, color=shade, linewidth=1, linestyle=":")
        for number, layer in enumerate(layers, start=1):
            if layer.name == result.verdict.first_bad_layer:
                name = f"first bad layer in {result.label}"
                ax.axvline(number, color=shade, linewidth=1, linestyle="--", label=name)
    ax.set(xlabel="layers, in the order that they finish", ylabel="relative error")
    legend_below(ax)


def _scales(ax: Axes, audited: list[CellResult]) -> None:
    counting_x_axis(ax)
    exponents = []
    for result in audited:
        scales = np.log2(result.audit.real_steps.loss_scales or [])
        name = f"{label(result.label)}: {result.audit.real_steps.skipped_steps:.0f} skipped"
        ax.step(range(len(scales)), scales, where="post", color=colour(result.label), marker=".", label=name)
        exponents += list(scales)
    ax.set(xlabel="steps", ylabel="power of 2", ylim=(min(exponents) - 1, max(exponents) + 1))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    legend_below(ax)


def _point_at(ax: Axes, x: int, y: float, text: str, count: int) -> None:
    leftwards = x > count / 2
    ax.annotate(
        label(text, 32),
        (x, y),
        (x + count * (-0.02 if leftwards else 0.02), 7.2),
        va="center",
        ha="right" if leftwards else "left",
        fontsize=9,
        annotation_clip=False,
        arrowprops={"arrowstyle": "-", "color": INK, "linewidth": 0.7},
    ).set_in_layout(False)
