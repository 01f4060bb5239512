"""Carries a command out, prints its run, and gives its exit status."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ampbench.text import printable

if TYPE_CHECKING:
    from ampbench.api import Run

INTERRUPTED = 130


def carry_out(study: str, targets: list[str] | None, as_json: bool, **flags: Any) -> "Run":
    from ampbench import api

    given = {name: value for name, value in flags.items() if value != []}
    try:
        run = api.conduct_study(study, targets or [], **given)
    except api.Interrupted as stop:
        workloads = (targets or []) if study == "converge" else flags.get("commands", [])
        command = shlex.join(["ampbench", study, *workloads, "--resume", f"--out={stop.folder}"])
        print(printable(f"\nInterrupted. The finished rounds are kept; to go on: {command}"), file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    show(run, run.folder / "report.html", as_json)
    return run


def show(run: "Run", page: Path, as_json: bool) -> None:
    from ampbench.report.console import make_console
    from ampbench.report.export import summary_json
    from ampbench.report.terminal import print_run

    print_run(make_console(stderr=as_json), run.stored, run.summary, run.answers, str(page))
    if as_json:
        print(summary_json(run.summary))


def exit_status(run: "Run") -> int:
    """An unsupported cell alone fails nothing, unless nothing else ran."""
    from ampbench.plan.cell import SEARCH

    summary = run.summary
    # A search is meant to find the limit.
    expected = (summary["stage"] == SEARCH) & summary["status"].isin(["oom", "timeout"])
    return 0 if set(summary["status"][~expected]) - {"unsupported"} == {"ok"} else 1
