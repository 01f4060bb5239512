"""The tables and the answer, for a terminal."""

from rich.console import Console

from ampbench.report.console import print_grid, say
from ampbench.report.tables.builds import build_tables
from ampbench.report.tables.side_by_side import device_tables
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.notices import failures
from ampbench.report.wording.setting import joined

DIFFERENCES_SHOWN = 10


def print_run(console: Console, view: View, page: str) -> None:
    run, answers = view.run, view.answers
    for search in view.searches():
        _print_heading(console, search.subject, search.setting)
        for grid in filter(None, (search.tried, search.found)):
            print_grid(console, grid)
            say(console)
    for answer in answers:
        _print_heading(console, answer.subject, answer.setting)
        for index, grid in enumerate(view.tables(answer.results, everything=False)):
            if index:
                say(console)
            print_grid(console, grid)
        for note in (*answer.evidence, *answer.notes):
            say(console, f"- {note}")
        _print_reasons(console, answer)
    speeds = [
        table._replace(subject=f"{table.subject}, in samples a second") for table in view.side_by_side()
    ]
    for title, setting, grid in (*speeds, *device_tables(view)):
        _print_heading(console, title, setting)
        print_grid(console, grid)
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
    say(console, f"Report: {page}")
    for notice in view.notices():
        say(console, notice)
    for answer in answers:
        if len(answers) > 1:
            say(console)
            say(console, f"{joined(answer.subject, view.size(answer.results))}:")
        for text, style in view.last_lines(answer):
            if text:
                say(console, text, style)


def _print_heading(console: Console, subject: str, setting: str) -> None:
    say(console)
    say(console, subject, "bold")
    say(console, setting, "dim")


def _print_reasons(console: Console, answer: Answer) -> None:
    for number, reason in enumerate(answer.reasons, start=1):
        if not reason.confirmed:
            say(console, f"- {reason.id}, unconfirmed. {' '.join(reason.evidence)}")
            continue
        say(console)
        say(console, f"{number}. {reason.id}", "bold")
        for line in (*reason.evidence, f"Remedy: {reason.remedy}"):
            say(console, f"   {line}")
