"""The report of several runs, or of one with too many comparisons to draw each."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from rich.console import Console

from ampbench.analysis import figures
from ampbench.analysis.answer import environment_title
from ampbench.analysis.frames import Row
from ampbench.analysis.hardware import Choice, Source, choices
from ampbench.analysis.notes import trustworthy
from ampbench.plan.cell import CONCURRENT
from ampbench.report import heat
from ampbench.report.across import device_tables
from ampbench.report.columns import ABSENT, tables
from ampbench.report.console import Grid, print_grid, say
from ampbench.report.context import failures, notices
from ampbench.report.export import write_files
from ampbench.report.measure_plots import measure_plots
from ampbench.report.page import templates
from ampbench.report.searches import searches
from ampbench.report.style import Plot, colour, label, panelled, styled

MOST_DRAWN_CHOICES = 12
MEASURES = {
    "throughput": ("speed", "Speed", "samples a second (more is better)"),
    "energy_j_per_sample": ("energy", "Energy", "joules a sample (less is better)"),
    "cost_per_million": ("cost", "Cost", "cost of a million samples (less is better)"),
}


class Entry(NamedTuple):
    text: str
    value: float | None = None  # to sort by


def write_overview(sources: Sequence[Source], out: Path) -> Path:
    chosen, heat_map = choices(sources), heat.heat_map(sources)
    with styled():
        drawn, mapped = list(_choice_plots(chosen)), list(heat.heat_plots(heat_map))
        measured = (
            list(measure_plots(sources[0].answers, sources[0].stored.manifest)) if len(sources) == 1 else []
        )
    script = (files("ampbench.report") / "templates/overview.js").read_text()
    reshaped = heat.with_several_shapes(sources)
    lines = [
        (source, row, _entries(source, row, reshaped))
        for source in sources
        for answer in source.answers
        for row in answer.rows
    ]
    headings = [
        name
        for name in (lines[0][2] if lines else ())
        if any(each[name].text != ABSENT for _, _, each in lines)
    ]
    page = (
        templates()
        .get_template("overview.html")
        .render(
            sources=sources,
            choices=[(choice, choice_grid(choice)) for choice in chosen],
            plots=[(plot, base64.b64encode(plot.png).decode()) for plot in drawn],
            measured=[(plot, base64.b64encode(plot.png).decode()) for plot in measured],
            heat=heat_map,
            heat_caption=heat.CAPTION,
            headings=[
                name
                for name in headings
                if name != "Machine" or len({row["machine"] for _, row, _ in lines}) > 1
            ],
            lines=lines,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **{
                each.__name__: each
                for each in (heat.anchor, device_tables, tables, notices, failures, searches)
            },
        )
    )
    return write_files(out, merged_summary(sources), [*drawn, *measured, *mapped], page)


def merged_summary(sources: Sequence[Source]) -> pd.DataFrame:
    return pd.concat([source.summary.astype(object) for source in sources], ignore_index=True)


def print_overview(console: Console, sources: Sequence[Source], page: str) -> None:
    for part in heat.heat_map(sources).split(0):
        say(console)
        say(console, " on ".join(filter(None, ["Speed-up", *part.machines])), "bold")
        lines = [[name, *(tile.text for tile in line)] for name, line in part.lines.items()]
        print_grid(console, Grid(["Comparison", *(name for _, name in part.columns)], lines))
    for source in sources:
        for answer in (answer for answer in source.answers if answer.tone == "problem"):
            say(console, f"- {answer.subject}, {answer.setting}: {answer.verdict}")
    for choice in choices(sources):
        say(console)
        say(console, f"{choice.subject}, {choice.setting}", "bold")
        print_grid(console, choice_grid(choice))
        say(console, choice.verdict)
    say(console)
    for notice in dict.fromkeys(
        f"{source.name}: {notice}" for source in sources for notice in notices(source.stored)
    ):
        say(console, notice)
    say(console, f"Report: {page}")


def choice_grid(choice: Choice) -> Grid:
    titles = dict(zip(MEASURES, ("Samples/s", "J/sample", "Cost/million"), strict=True))
    shown = [key for key in MEASURES if any(row[key] for row in choice.rows)]
    return Grid(
        ["Machine", "Its fastest sound cell", *(titles[key] for key in shown)],
        [
            [row["machine"], _cell_name(row), *(_number(row, key).text for key in shown)]
            for row in choice.rows
        ],
    )


def _cell_name(row: Row) -> str:
    return str(
        f"{row['environment']}, {row['precision']}, batch {row['batch_size']}"
        + f", {row['ranks']} ranks" * (row["ranks"] > 1)
        + ", unaudited" * (not row["numerics"])
    )


def _number(row: Row, key: str) -> Entry:
    value = row.get(key)
    write = figures.size if key.endswith("bytes") else figures.significant
    return Entry(ABSENT if value is None else write(value), value)


def _entries(source: Source, row: Row, reshaped: set[str]) -> dict[str, Entry]:
    speedup = Entry(ABSENT)
    if row["speedup"] and row["role"] != "baseline":
        speedup = Entry(
            figures.ratio_with_interval(row["speedup"], row["speedup_low"], row["speedup_high"]),
            row["speedup"],
        )
    setting = ", ".join(
        filter(None, [row["stage"] * (row["stage"] != CONCURRENT), heat.particulars(row, reshaped)])
    )
    outcome = row["numerics"] or "unaudited" if trustworthy(row) else "broken"
    return {
        "Workload": Entry(row["workload"]),
        "Machine": Entry(row["machine"]),
        "Framework": Entry(environment_title(row, source.stored.manifest) or ABSENT),
        "Mode": Entry(row["mode"]),
        "Setting": Entry(setting or ABSENT),
        "Batch": Entry(str(row["batch_size"] or ABSENT), row["batch_size"]),
        "Precision": Entry(row["precision"]),
        "Samples/s": _number(row, "throughput"),
        "Speed-up (95%)": speedup,
        "Memory": _number(row, "peak_memory_bytes"),
        "J/sample": _number(row, "energy_j_per_sample"),
        "Cost/million": _number(row, "cost_per_million"),
        "Outcome": Entry(
            row["status"] if row["status"] != "ok" else "not engaged" if row["engaged"] is False else outcome
        ),
    }


def _choice_plots(chosen: list[Choice]) -> Iterator[Plot]:
    caption = (
        "Of each machine's fastest cell whose numbers were not found wrong. The colour is its precision's."
    )
    for key, (name, title, unit) in MEASURES.items():
        panels = [
            (each, rows)
            for each in chosen[:MOST_DRAWN_CHOICES]
            if (rows := [row for row in each.rows if row[key]])
        ]
        draw = partial(_draw, key=key, unit=unit)
        yield from panelled(name, title, caption, panels, draw, lambda rows: 0.34 * (len(rows) + 0.5))


def _draw(ax: Axes, rows: list[Row], key: str, unit: str) -> None:
    bars = ax.barh(
        range(len(rows)), [row[key] for row in rows], 0.66, color=[colour(row["precision"]) for row in rows]
    )
    ax.bar_label(bars, [f"{figures.significant(row[key])} ({row['precision']})" for row in rows], padding=6)
    ax.set_yticks(range(len(rows)), [label(row["machine"], 40) for row in rows])
    ax.set(xlim=(0, 1.3 * max(row[key] for row in rows)), ylim=(len(rows) - 0.4, -0.6), xlabel=unit)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.tick_params(axis="y", length=0)
