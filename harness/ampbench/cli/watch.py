from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.cli.output import carry_out, exit_status


def watch_command(
    commands: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND...", help="Shell commands, each in quotes. The first is the baseline."
        ),
    ],
    device: Annotated[
        str | None,
        option(
            "--device", metavar="auto|cpu|cuda|cuda:N", help="To watch. If named, the commands see only it."
        ),
    ] = None,
    rounds: Annotated[
        int | None, option("--rounds", metavar="N", help="Runs of each command. Default: 3.")
    ] = None,
    timeout: Annotated[
        float | None, option("--timeout", metavar="S", help="For each run. Default: a day.")
    ] = None,
    within: options.Within = None,
    budget: options.Budget = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Compare commands that you will not change: wall time, memory, GPU and CPU utilisation."""
    run = carry_out("watch", targets=None, **locals())
    raise typer.Exit(exit_status(run))
