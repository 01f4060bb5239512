"""A run's report in text: all of it for a terminal, and for report.md all but the searches and overviews."""

from collections.abc import Iterator

from rich.console import Console

from ampbench.report.console import GAP, Block, Grid, Heading, Item, Paragraph, document, fenced, print_blocks
from ampbench.report.tables.meanings import explained
from ampbench.report.tables.side_by_side import build_tables, device_tables
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.notes import failures
from ampbench.report.wording.reasons import Reason

DIFFERENCES_SHOWN = 10
TONES = {"gain": "bold green", "loss": "bold yellow", "neutral": "bold", "problem": "bold red"}
TONES["forecast"] = "italic magenta"


def print_run(console: Console, view: View, page: str) -> None:
    blocks = list(_results(view, brief=False))
    headings = (heading for block in blocks if isinstance(block, Grid) for heading in block.headings[1:])
    if meanings := explained(headings, view.meanings):
        blocks += [GAP, *(Paragraph(f"{heading}: {meaning}", "dim") for heading, meaning in meanings.items())]
    for title, grid in build_tables(view.manifest):
        blocks += [Heading(title), grid._replace(lines=grid.lines[:DIFFERENCES_SHOWN])]
        if (more := len(grid.lines) - DIFFERENCES_SHOWN) > 0:
            blocks.append(Paragraph(f"The report lists {more} more.", "dim"))
    for failure in failures(view.run):
        logs = (f"Log: {view.run.folder / log}" for log in failure.logs)
        blocks += [GAP, *map(Paragraph, filter(None, [failure.traceback.rstrip(), *logs]))]
    print_blocks(console, [*blocks, GAP, *map(Paragraph, [*view.notices(), f"Report: {page}"])])


def render_markdown(view: View) -> str:
    how = "Measured with:" if view.is_measured else "Forecast with:"
    blocks = [*_results(view, brief=True), *map(Paragraph, [*view.notices(), how])]
    return f"{document(blocks)}\n{fenced(view.manifest.command)}\n"


def _results(view: View, brief: bool) -> Iterator[Block]:
    for sentence in view.overall():
        yield from (GAP, Paragraph(sentence, "bold"))
    for answer in view.answers:
        yield from (Heading(answer.subject, answer.setting), GAP)
        for number, (title, step) in enumerate(answer.lead.lines):
            yield Item(step.text, step.code, "" if number else TONES[answer.tone], title)
        if causes := _causes(answer, answer.confirmed_reasons):
            yield GAP
            yield from causes
        for grid in view.tables(answer.results, everything=False):
            yield from (GAP, grid)
        if support := _support(answer):
            yield GAP
            yield from support
    for search in view.searches():
        if not brief:
            yield Heading(search.subject, search.setting)
        for grid in filter(None, [search.found] if brief else [search.found, search.tried]):
            yield from (GAP, grid._replace(has_long_text=search.has_long_text))
    if not brief:
        for subject, setting, grid in view.side_by_side():
            yield from (Heading(f"{subject}, in samples a second", setting), GAP, grid)
        for subject, setting, grid in device_tables(view):
            yield from (Heading(subject, setting), GAP, grid)


def _support(answer: Answer) -> list[Item]:
    items = [Item(step.text, step.code) for step in answer.later_steps]
    items += map(Item, [*answer.remarks, *answer.evidence, *answer.notes])
    return items + _causes(answer, answer.possible_reasons)


def _causes(answer: Answer, reasons: list[Reason]) -> list[Item]:
    items = []
    for reason in reasons:
        items.append(Item(reason.title, style="bold" if reason.confirmed else ""))
        lines = [*reason.evidence, *reason.advice(answer.lead.next_step.text)]
        items += (Item(line, marker="  ") for line in lines)
    return items
