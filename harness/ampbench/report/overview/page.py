"""The overview, as a page and for a terminal."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from rich.console import Console

from ampbench import figures
from ampbench.analysis.result import CellResult
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.plan.cell import CONCURRENT
from ampbench.report.console import ABSENT, Grid, print_grid, say
from ampbench.report.export import write_files
from ampbench.report.markdown import document, escaped, table
from ampbench.report.overview import heat_map as heat
from ampbench.report.overview.machines import (
    COST,
    ENERGY,
    SPEED,
    Choice,
    Entry,
    Measure,
    Source,
    choices,
    run_names,
)
from ampbench.report.page import Script, embedded, templates
from ampbench.report.plots.measures import measure_plots
from ampbench.report.plots.style import Plot, colour, lines_frame, panelled, styled
from ampbench.report.tables.side_by_side import link_tables
from ampbench.report.wording.notices import failures
from ampbench.report.wording.setting import joined
from ampbench.text import listed

MOST_DRAWN_CHOICES = 12
MEASURES = (SPEED, ENERGY, COST)


class Field(NamedTuple):
    text: str
    value: float | None = None  # to sort by


def write_overview(sources: Sequence[Source], out: Path) -> Path:
    chosen, heat_map = choices(sources), heat.heat_map(sources)
    with styled():
        drawn, mapped = list(_choice_plots(chosen)), list(heat.heat_plots(heat_map))
        measured = list(measure_plots(sources[0].view)) if len(sources) == 1 else []
    reshaped = heat.with_several_shapes(sources)
    results = (
        (source, result) for source in sources for answer in source.view.answers for result in answer.results
    )
    lines = [(source, result, _fields(source, result, reshaped)) for source, result in results]
    headings = [
        name
        for name in (lines[0][2] if lines else ())
        if any(each[name].text != ABSENT for _, _, each in lines)
    ]
    if len({each["Machine"] for _, _, each in lines}) == 1:
        headings.remove("Machine")
    template = templates().get_template("overview.html")
    page = template.render(
        sources=sources,
        choices=[(choice, choice_grid(choice)) for choice in chosen],
        plots=embedded(drawn),
        measured=embedded(measured),
        heat=heat_map,
        heat_caption=heat.CAPTION,
        headings=headings,
        lines=lines,
        script=Script.of("page.js", "overview.js"),
        names=run_names(sources),
        anchor=heat.anchor,
        link_tables=link_tables,
        failures=failures,
        notices=shared_notices(sources),
    )
    return write_files(
        out, merged_summary(sources), [*drawn, *measured, *mapped], page, _markdown(sources, heat_map, chosen)
    )


def merged_summary(sources: Sequence[Source]) -> pd.DataFrame:
    return pd.concat([source.summary.astype(object) for source in sources], ignore_index=True)


def _speedup_grids(heat_map: heat.HeatMap) -> Iterator[tuple[str, Grid]]:
    for part in heat_map.split(0):
        lines = [[name, *(tile.text for tile in line)] for name, line in part.lines.items()]
        title = " on ".join(filter(None, ["Speed-up", *part.machines]))
        yield title, Grid(["Comparison", *(name for _, name in part.columns)], lines)


def _markdown(sources: Sequence[Source], heat_map: heat.HeatMap, chosen: list[Choice]) -> str:
    parts = []
    for choice in chosen:
        parts += [
            f"### {escaped(choice.subject)}, {escaped(choice.setting)}",
            escaped(choice.verdict),
            table(choice_grid(choice)),
        ]
    for title, grid in _speedup_grids(heat_map):
        parts += [f"### {escaped(title)}", table(grid)]
    return document([*parts, *map(escaped, shared_notices(sources))])


def print_overview(console: Console, sources: Sequence[Source], page: str) -> None:
    for title, grid in _speedup_grids(heat.heat_map(sources)):
        say(console)
        say(console, title, "bold")
        print_grid(console, grid)
    for source in sources:
        for answer in (answer for answer in source.view.answers if answer.tone == "problem"):
            lead = answer.lead
            say(console, f"- {answer.subject}, {answer.setting}: {lead.advice}")
            say(console, f"  AMP engaged: {lead.engagement} Numbers held: {lead.numbers}")
    for choice in choices(sources):
        say(console)
        say(console, f"{choice.subject}, {choice.setting}", "bold")
        print_grid(console, choice_grid(choice))
        say(console, choice.verdict)
    say(console)
    for notice in shared_notices(sources):
        say(console, notice)
    say(console, f"Report: {page}")


def shared_notices(sources: Sequence[Source]) -> list[str]:
    """Each is said once, with the runs that it is about."""
    runs: dict[str, list[str]] = {}
    for source in sources:
        caveat = source.view.cpu_caveat()
        for notice in source.view.notices():
            # Why each machine had no GPU is left to that run's own page.
            shared = caveat if len(sources) > 1 and notice.startswith(caveat) else notice
            runs.setdefault(shared, []).append(str(source.number))
    if len(sources) == 1:
        return list(runs)
    return [
        f"{'Runs' if len(numbers) > 1 else 'Run'} {listed(numbers)}: {notice}"
        for notice, numbers in runs.items()
    ]


def choice_grid(choice: Choice) -> Grid:
    shown = [measure for measure in MEASURES if any(map(measure.of, choice.entries))]
    lines = [
        [each.machine, _cell_name(each.result), *(_number(measure.of(each)).text for measure in shown)]
        for each in choice.entries
    ]
    return Grid(["Machine", "Fastest with correct numbers", *(measure.heading for measure in shown)], lines)


def _cell_name(result: CellResult) -> str:
    ranks = f"{result.cell.ranks} ranks" if result.cell.ranks > 1 else ""
    audited = "" if result.verdict.numerics else "numbers not checked"
    return joined(result.cell.environment, result.label, f"batch {result.batch_size}", ranks, audited)


def _number(value: float | None, write: Callable[[float], str] = figures.significant) -> Field:
    return Field(ABSENT if value is None else write(value), value)


def _fields(source: Source, result: CellResult, reshaped: set[str]) -> dict[str, Field]:
    cell, entry, speedup = result.cell, source.entry(result), Field(ABSENT)
    if result.speedup and cell.role != "baseline":
        speedup = Field(figures.ratio_with_interval(result.speedup), result.speedup.value)
    setting = joined("" if cell.stage == CONCURRENT else cell.stage, heat.particulars(result, reshaped))
    return {
        "Workload": Field(cell.workload),
        "Precision": Field(result.label),
        "Outcome": Field(_outcome(result)),
        "Speed-up (95%)": speedup,
        "Machine": Field(entry.machine),
        "Framework": Field(source.view.environment_title(result) or ABSENT),
        "Mode": Field(cell.mode),
        "Setting": Field(setting or ABSENT),
        "Batch": _number(result.batch_size, str),
        SPEED.heading: _number(SPEED.of(entry)),
        "Memory": _number(result.readings.peak_memory_bytes, figures.size),
        ENERGY.heading: _number(ENERGY.of(entry)),
        COST.heading: _number(COST.of(entry)),
    }


def _outcome(result: CellResult) -> str:
    if not result.ran or result.did_not_engage:
        return "not engaged" if result.ran else STATUS_WORDS[result.outcome.status]
    return (result.verdict.numerics or "not checked") if result.trustworthy else "broken"


def _choice_plots(chosen: list[Choice]) -> Iterator[Plot]:
    caption = "Each machine's fastest precision whose numbers were not found wrong."
    for measure in MEASURES:
        panels = [
            (each, own)
            for each in chosen[:MOST_DRAWN_CHOICES]
            if (own := list(filter(measure.of, each.entries)))
        ]
        title, draw = measure.name.capitalize(), partial(_draw, measure=measure)
        yield from panelled(measure.name, title, caption, panels, draw, lambda own: 0.34 * (len(own) + 0.5))


def _draw(ax: Axes, entries: list[Entry], measure: Measure) -> None:
    values, labels = [measure.of(each) or 0 for each in entries], [each.result.label for each in entries]
    bars = ax.barh(range(len(entries)), values, 0.66, color=list(map(colour, labels)))
    texts = [f"{figures.significant(value)} ({label})" for value, label in zip(values, labels, strict=True)]
    ax.bar_label(bars, texts, padding=6)
    lines_frame(ax, [each.machine for each in entries], 1.7 * max(values), measure.unit)
