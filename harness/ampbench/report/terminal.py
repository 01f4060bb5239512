"""The tables and the answer, for a terminal."""

import pandas as pd
from rich.console import Console

from ampbench.analysis.answer import Answer
from ampbench.report.across import device_tables
from ampbench.report.columns import tables
from ampbench.report.console import print_grid, say
from ampbench.report.context import failures, notices
from ampbench.report.searches import searches
from ampbench.report.side_by_side import build_tables, overviews
from ampbench.store.tables import StoredRun

DIFFERENCES_SHOWN = 10
STYLES = {"gain": "bold green", "loss": "bold yellow", "neutral": "bold", "problem": "bold red"}


def print_run(
    console: Console, run: StoredRun, summary: pd.DataFrame, answers: list[Answer], page: str
) -> None:
    for search in searches(summary, run):
        say(console)
        say(console, search.subject, "bold")
        say(console, search.setting, "dim")
        for grid in filter(None, (search.tried, search.limits)):
            print_grid(console, grid)
            say(console)
    for answer in answers:
        say(console)
        say(console, answer.subject, "bold")
        say(console, answer.setting, "dim")
        for index, grid in enumerate(tables(answer.rows, everything=False)):
            if index:
                say(console)
            print_grid(console, grid)
        for note in (*answer.evidence, *answer.notes):
            say(console, f"- {note}")
        _print_reasons(console, answer)
    for title, setting, grid in overviews(answers, run.manifest):
        say(console)
        say(console, f"{title}, in samples a second", "bold")
        say(console, setting, "dim")
        print_grid(console, grid)
    for title, setting, grid in device_tables(answers, run.manifest):
        say(console)
        say(console, title, "bold")
        say(console, setting, "dim")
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
    for notice in notices(run):
        say(console, notice)
    for answer in answers:
        if len(answers) > 1:
            say(console)
            say(console, f"{answer.subject}, {answer.setting.partition(', on ')[0]}:")
        if run.manifest.plan.study == "converge":
            for sentence in reversed(answer.others):
                say(console, sentence)
        # The last line is what the command was run for.
        explained = run.manifest.plan.experiments
        if answer.conclusion and not explained:
            say(console, answer.conclusion)
        say(console, answer.verdict, STYLES[answer.tone])
        if answer.conclusion and explained:
            say(console, answer.conclusion, "bold")


def _print_reasons(console: Console, answer: Answer) -> None:
    for number, reason in enumerate(answer.reasons, start=1):
        if not reason.confirmed:
            say(console, f"- {reason.id}, unconfirmed. {' '.join(reason.evidence)}")
            continue
        say(console)
        say(console, f"{number}. {reason.id}", "bold")
        for line in (*reason.evidence, f"Remedy: {reason.remedy}"):
            say(console, f"   {line}")
