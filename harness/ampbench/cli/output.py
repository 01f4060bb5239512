"""Prints a run, and gives its exit status."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ampbench.api import Run


def show(run: "Run", page: Path, as_json: bool) -> None:
    from ampbench.report.console import make_console
    from ampbench.report.export import summary_json
    from ampbench.report.terminal import print_run

    print_run(make_console(stderr=as_json), run.stored, run.answers, str(page))
    if as_json:
        print(summary_json(run.summary))


def exit_status(run: "Run") -> int:
    """An unsupported cell alone fails nothing, unless nothing else ran."""
    return 0 if set(run.summary["status"]) - {"unsupported"} == {"ok"} else 1
