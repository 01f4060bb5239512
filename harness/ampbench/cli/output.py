"""Carries a command out, prints its run, and gives its exit status."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ampbench.text import assignments, counted, printable

if TYPE_CHECKING:
    from ampbench.api import Run

INTERRUPTED = 130


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value != []}


def carry_out(study: str, targets: list[str] | None, as_json: bool, **flags: Any) -> "Run":
    from ampbench import api

    def to_resume(folder: Path) -> str:
        workloads = (targets or []) if study in ("converge", "tune") else flags.get("commands", [])
        return printable(shlex.join(["ampbench", study, *workloads, "--resume", f"--out={folder}"]))

    try:
        run = api.conduct_study(study, targets or [], **_given(flags))
    except api.Interrupted as stop:
        print(
            f"\nInterrupted. The finished rounds are kept; to go on: {to_resume(stop.folder)}",
            file=sys.stderr,
        )
        raise typer.Exit(INTERRUPTED) from None
    if run.stored.to_retry:
        print(
            "A worker was killed, timed out or ran out of memory. If other work on this machine was the "
            f"cause, this tries it again and keeps the finished rounds: {to_resume(run.folder)}",
            file=sys.stderr,
        )
    show(run, run.folder / "report.html", as_json)
    return run


def list_cells(targets: list[str] | None, as_json: bool, out: object, resume: object, **flags: Any) -> None:
    from ampbench import api
    from ampbench.plan.cell import SEARCH
    from ampbench.report.console import Grid, make_console, print_grid, say

    cells = api.dry_run(*targets or [], **_given(flags))
    if as_json:
        print(json.dumps(cells, indent=1))
        return
    lines = [
        [
            cell["workload"],
            cell["environment"],
            ",".join(dict.fromkeys(cell["devices"] or [cell["device"]]))
            + f", {cell['ranks']} ranks" * (cell["ranks"] > 1),
            cell["mode"],
            str(cell["batch_size"]),
            cell["precision"] + f" + {cell['variant']}" * bool(cell["variant"]),
            assignments(cell["shape"] | cell["options"])
            + f" (unsupported: {cell['unsupported']})" * bool(cell["unsupported"]),
        ]
        for cell in cells
    ]
    console = make_console()
    print_grid(
        console,
        Grid(["Workload", "Framework", "Device", "Mode", "Batch", "Precision", ""], lines),
        numbers=False,
    )
    more = ", and those that the search goes on to" * any(cell["stage"] == SEARCH for cell in cells)
    say(console, f"{counted(len(cells), 'cell')}{more}.")


def show(run: "Run", page: Path, as_json: bool) -> None:
    from ampbench.report.console import make_console, say
    from ampbench.report.export import summary_json
    from ampbench.report.files import RECIPE, needs_overview
    from ampbench.report.overview import print_overview
    from ampbench.report.terminal import print_run

    console = make_console(stderr=as_json)
    if needs_overview(run.source):
        print_overview(console, [run.source], str(page))
    else:
        print_run(console, run.stored, run.summary, run.answers, str(page))
    if run.recipe:
        say(console, f"Recipe: {page.with_name(RECIPE)}")
    if as_json:
        print(
            json.dumps(run.tuning | {"recipe": run.recipe and str(page.with_name(RECIPE))}, indent=1)
            if run.tuning
            else summary_json(run.summary)
        )


def exit_status(run: "Run") -> int:
    """An unsupported cell alone fails nothing, unless nothing else ran."""
    from ampbench.plan.cell import SEARCH

    summary = run.summary
    # A search is meant to find the limit, and a path that fails is merely not kept.
    expected = (summary["stage"] == SEARCH) & (
        summary["status"].isin(["oom", "timeout"]) | (summary["variant"] != "")
    )
    return 0 if set(summary["status"][~expected]) - {"unsupported"} == {"ok"} else 1
