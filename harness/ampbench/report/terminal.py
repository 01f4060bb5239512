"""The tables and the answer, for a terminal."""

from rich.console import Console

from ampbench.analysis.answer import Answer
from ampbench.report.columns import main_table
from ampbench.report.console import print_grid, say
from ampbench.report.context import failures, notices
from ampbench.store.tables import StoredRun

STYLES = {"gain": "bold green", "loss": "bold yellow", "neutral": "bold", "problem": "bold red"}


def print_run(console: Console, run: StoredRun, answers: list[Answer], page: str) -> None:
    for answer in answers:
        say(console)
        say(console, answer.subject, "bold")
        say(console, answer.setting, "dim")
        print_grid(console, main_table(answer.rows))
        for note in answer.notes:
            say(console, f"- {note}")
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
            say(console, f"{answer.subject}, batch {answer.rows[0]['batch_size']}:")
        say(console, answer.verdict, STYLES[answer.tone])
