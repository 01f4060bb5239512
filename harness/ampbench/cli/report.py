from pathlib import Path
from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.output import show


def report_command(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write it. Default: the run folder.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Rebuild a run's report, plots and summary.csv from its folder."""
    from ampbench.api import load

    run = load(folder)
    show(run, run.report(out), as_json)
