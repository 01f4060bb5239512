"""The overview, as a page, as Markdown and for a terminal."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.console import Console

from ampbench import figures
from ampbench.analysis.result import CellResult
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.report.console import ABSENT, GAP, Block, Grid, Heading, Item, Paragraph, document, print_blocks
from ampbench.report.export import write_files
from ampbench.report.overview import heat_map as heat
from ampbench.report.overview.choices import COST, ENERGY, SPEED, Choice, choice_plots, choices
from ampbench.report.overview.machines import Source, run_names
from ampbench.report.page import render
from ampbench.report.plots.curves import measure_plots
from ampbench.report.wording.setting import ACTIVITIES, joined
from ampbench.text import listed


class Field(NamedTuple):
    text: str
    value: float | None = None  # to sort by


def write_overview(sources: Sequence[Source], out: Path) -> Path:
    chosen, heat_map, reshaped = choices(sources), heat.heat_map(sources), heat.with_several_shapes(sources)
    drawn, notices = list(choice_plots(chosen)), shared_notices(sources)
    measured = list(measure_plots(sources[0].view)) if len(sources) == 1 else []
    lines = [
        (source, result, _fields(source, result, reshaped)) for source in sources for result in source.results
    ]
    texts: dict[str, set[str]] = {}
    for name, field in (pair for *_, fields in lines for pair in fields.items()):
        texts.setdefault(name, set()).add(field.text)
    if len(texts.get("Machine", ())) == 1:
        del texts["Machine"]
    page = render(
        "overview.html",
        sources=sources,
        choices=chosen,
        plots=drawn,
        measured=measured,
        heat=heat_map,
        headings=[name for name in texts if texts[name] != {ABSENT}],
        lines=lines,
        names=run_names(sources),
        notices=notices,
        legends={source.view.plan.study: source.view.meanings for source in sources},
        activities=ACTIVITIES,
    )
    plots = [*drawn, *measured, *heat.heat_plots(heat_map)]
    markdown = document([*_best_machines(chosen), *_speedups(sources, heat_map), *map(Paragraph, notices)])
    return write_files(out, merged_summary(sources), plots, page, markdown)


def merged_summary(sources: Sequence[Source]) -> pd.DataFrame:
    return pd.concat([source.summary.astype(object) for source in sources], ignore_index=True)


def print_overview(console: Console, sources: Sequence[Source], page: str) -> None:
    blocks = [*_speedups(sources, heat.heat_map(sources)), *_best_machines(choices(sources))]
    print_blocks(console, [*blocks, GAP, *map(Paragraph, [*shared_notices(sources), f"Report: {page}"])])


def _best_machines(chosen: list[Choice]) -> Iterator[Block]:
    for choice in chosen:
        yield from (Heading(f"{choice.subject}, {choice.setting}"), choice.grid, Paragraph(choice.verdict))


def _speedups(sources: Sequence[Source], heat_map: heat.HeatMap) -> Iterator[Block]:
    """Gives each machine's table, and then the comparisons that had a problem."""
    for part in heat_map.split(0):
        lines = [[name, *(tile.text for tile in line)] for name, line in part.lines.items()]
        yield Heading(" on ".join(filter(None, ["Speed-up", *part.machines])))
        yield Grid(["Comparison", *(name for _, name in part.columns)], lines)
    answers = ((source, answer) for source in sources for answer in source.view.answers)
    for source, answer in (pair for pair in answers if pair[1].tone == "problem"):
        run = f"Run {source.number}, " if len(sources) > 1 else ""
        yield Item(f"{run}{answer.subject}, {answer.setting}: {answer.lead.advice}")
        yield Item(f"AMP engaged: {answer.lead.engagement} Numbers held: {answer.lead.numbers}", marker="  ")


def shared_notices(sources: Sequence[Source]) -> list[str]:
    """Says each once, with the runs that it is about. Why a machine had no GPU is left to its own page."""
    if len(sources) == 1:
        return sources[0].view.notices()
    runs: dict[str, list[str]] = {}
    for source in sources:
        for notice in source.view.notices(with_cause=False):
            runs.setdefault(notice, []).append(str(source.number))
    return [f"{'Runs' if len(own) > 1 else 'Run'} {listed(own)}: {notice}" for notice, own in runs.items()]


def _number(value: float | None, write: Callable[[float], str] = figures.significant) -> Field:
    return Field(ABSENT if value is None else write(value), value)


def _fields(source: Source, result: CellResult, reshaped: set[str]) -> dict[str, Field]:
    """Gives a cell's line in the table of configurations, by heading."""
    cell, entry, speedup = result.cell, source.entry(result), Field(ABSENT)
    if result.speedup and cell.role != "baseline":
        speedup = Field(figures.ratio_with_interval(result.speedup), result.speedup.value)
    setting = joined(cell.chosen_as, heat.particulars(result, reshaped))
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
        SPEED.heading: _number(entry.speed),
        "Memory": _number(result.readings.peak_memory_bytes, figures.size),
        ENERGY.heading: _number(entry.energy),
        COST.heading: _number(entry.cost),
    }


def _outcome(result: CellResult) -> str:
    if not result.ran or result.did_not_engage:
        return "not engaged" if result.ran else STATUS_WORDS[result.outcome.status]
    return (result.verdict.numerics or "not checked") if result.trustworthy else "broken"
