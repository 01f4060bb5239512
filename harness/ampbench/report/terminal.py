"""The answer and the tables, for a terminal."""

from rich.console import Console

from ampbench.report.console import Grid, print_grid, say, say_indented
from ampbench.report.tables.builds import build_tables
from ampbench.report.tables.meanings import explained
from ampbench.report.tables.side_by_side import device_tables
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer, Step
from ampbench.report.wording.notices import failures

DIFFERENCES_SHOWN = 10
TONES = {"gain": "bold green", "loss": "bold yellow", "neutral": "bold", "problem": "bold red"}
HEADING_WIDTH = len("Numbers held: ")


def print_run(console: Console, view: View, page: str) -> None:
    run, headings = view.run, list[str]()

    def show(grid: Grid, numbers: bool = True) -> None:
        say(console)
        print_grid(console, grid, numbers)
        headings.extend(grid.headings[1:])

    for sentence in view.overall():
        say(console)
        say(console, sentence, "bold")
    for answer in view.answers:
        _print_heading(console, answer.subject, answer.setting)
        say(console)
        for number, (heading, step) in enumerate(answer.lead.lines):
            _print_step(
                console, f"{heading}:".ljust(HEADING_WIDTH), step, "" if number else TONES[answer.tone]
            )
        for grid in view.tables(answer.results, everything=False):
            show(grid)
        _print_support(console, answer)
    for search in view.searches():
        _print_heading(console, search.subject, search.setting)
        for grid in filter(None, (search.found, search.tried)):
            show(grid, numbers=not search.has_long_text)
    speeds = [
        table._replace(subject=f"{table.subject}, in samples a second") for table in view.side_by_side()
    ]
    for title, setting, grid in (*speeds, *device_tables(view)):
        _print_heading(console, title, setting)
        show(grid)
    if meanings := explained(headings, view.meanings):
        say(console)
        for heading, meaning in meanings.items():
            say(console, f"{heading}: {meaning}", "dim")
    for title, grid in build_tables(run.manifest):
        say(console)
        say(console, title, "bold")
        print_grid(console, grid._replace(lines=grid.lines[:DIFFERENCES_SHOWN]), numbers=False)
        if len(grid.lines) > DIFFERENCES_SHOWN:
            say(console, f"The report lists {len(grid.lines) - DIFFERENCES_SHOWN} more.", "dim")
    for failure in failures(run):
        say(console)
        if failure.traceback:
            say(console, failure.traceback.rstrip())
        for log in failure.logs:
            say(console, f"Log: {run.folder / log}")
    say(console)
    for notice in view.notices():
        say(console, notice)
    say(console, f"Report: {page}")


def _print_heading(console: Console, subject: str, setting: str) -> None:
    say(console)
    say(console, subject, "bold")
    say(console, setting, "dim")


def _print_step(console: Console, start: str, step: Step, style: str = "") -> None:
    """Code is never wrapped, so that it can be copied."""
    say_indented(console, start, step.text, style)
    for line in step.code.splitlines():
        say(console, " " * len(start) + line, "cyan")


def _print_support(console: Console, answer: Answer) -> None:
    remarks = [*answer.remarks, *answer.evidence, *answer.notes]
    if remarks or answer.further_reasons or answer.later_steps:
        say(console)
    for step in (*answer.later_steps, *map(Step, remarks)):
        _print_step(console, "- ", step)
    for reason in answer.further_reasons:
        say_indented(console, "- ", reason.title, "bold" if reason.confirmed else "")
        for line in (*reason.evidence, *reason.advice(answer.lead.next_step.text)):
            say_indented(console, "  ", line)
