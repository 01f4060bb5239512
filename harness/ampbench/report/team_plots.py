"""Plots of cells with several workers: what scaling over ranks loses, and what running at once does."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from ampbench.analysis import figures
from ampbench.analysis.answer import Answer
from ampbench.analysis.frames import Row
from ampbench.analysis.team_words import share_with_interval
from ampbench.report.style import FAINT, INK, Plot, colour, label, panelled

LINE_INCHES = 0.36
LOSSES = {
    "lost to communication": ("#cc6677", None),
    "lost to sharing, or to a slow rank": ("#d5d9e0", "///"),
}
SCALING = (
    "Against as many times one rank's speed, measured in the same rounds. The coloured bar is what the ranks "
    "reach, with its 95% interval. What they gain by not exchanging gradients is lost to communication."
)
AT_ONCE = "The bar is a device's speed while all run, and the outline its speed alone, in the same rounds."


def team_plots(answers: list[Answer]) -> Iterator[Plot]:
    teams = [(answer, rows) for answer in answers if (rows := [row for row in answer.rows if row["members"]])]
    ranked = [(answer, rows) for answer, rows in teams if rows[0]["ranks"] > 1]
    yield from panelled(
        "scaling", "Scaling efficiency", SCALING, ranked, _scaling, lambda rows: LINE_INCHES * (len(rows) + 2)
    )
    shared = [
        (answer, [(row, each) for row in rows for each in row["members"]])
        for answer, rows in teams
        if rows[0]["ranks"] == 1
    ]
    yield from panelled(
        "concurrent",
        "Devices at once",
        AT_ONCE,
        shared,
        _at_once,
        lambda lines: LINE_INCHES * (len(lines) + 1),
    )


def _scaling(ax: Axes, rows: list[Row]) -> None:
    farthest = 100.0
    for line, row in enumerate(rows):
        reached = 100 * row["scaling_efficiency"]
        silent = reached / (1 - row["comm_share"])
        ax.barh(line, reached, 0.66, color=colour(row["precision"]))
        for (name, (shade, hatch)), left, right in zip(
            LOSSES.items(), (reached, silent), (silent, 100), strict=True
        ):
            named = "" if line else name
            ax.barh(
                line,
                max(right - left, 0),
                0.66,
                left=left,
                color=shade,
                hatch=hatch,
                edgecolor="white",
                label=named,
            )
        if row["scaling_efficiency_low"] is not None:
            interval = [
                min(100 * row[f"scaling_efficiency_{end}"], 2 * max(reached, 100)) for end in ("low", "high")
            ]
            ax.plot(interval, [line] * 2, color=INK, linewidth=1, marker="|")
            farthest = max(farthest, interval[1])
        farthest = max(farthest, silent)
        text = share_with_interval(row, "scaling_efficiency")
        ax.annotate(text, (1, line), (6, 0), ax.get_yaxis_transform(), "offset points", va="center")
    ax.axvline(100, color=INK, linewidth=0.8)
    _frame(ax, [row["precision"] for row in rows], 1.02 * farthest, "% of perfect scaling (more is better)")
    ax.set_ylim(top=-1.4)
    ax.legend(loc="upper left", ncols=2, borderaxespad=0)


def _at_once(ax: Axes, lines: list[tuple[Row, Row]]) -> None:
    ends = [max(member["throughput"], member["alone_throughput"]) for _, member in lines]
    for line, (row, member) in enumerate(lines):
        ax.barh(line, member["throughput"], 0.66, color=colour(row["precision"]))
        ax.barh(line, member["alone_throughput"], 0.66, fill=False, edgecolor=FAINT)
        together, alone = (figures.significant(member[key]) for key in ("throughput", "alone_throughput"))
        text = f"{together}, and alone {alone}"
        ax.annotate(text, (ends[line], line), (8, 0), textcoords="offset points", va="center")
    names = [f"{row['precision']}  {member['device']}" for row, member in lines]
    _frame(ax, names, 1.35 * max(ends), "samples a second (more is better)")


def _frame(ax: Axes, names: list[str], farthest: float, unit: str) -> None:
    ax.set_yticks(range(len(names)), [label(name, 30) for name in names])
    ax.set(xlim=(0, farthest), ylim=(len(names) - 0.4, -0.6), xlabel=unit)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.tick_params(axis="y", length=0)
