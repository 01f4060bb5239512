"""Turns declared options into typer's. Their values are checked later, as they are from Python."""

from typing import Annotated, Any

import typer

from ampbench.options.kinds import SWITCH
from ampbench.options.option import Option


def option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


def flag_for(declared: Option[Any]) -> Any:
    if declared.kind is SWITCH:
        return typer.Option(declared.flag, help=declared.description)
    flags = filter(None, (declared.short, declared.flag))
    return option(*flags, metavar=declared.kind.metavar, help=declared.description)


Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the configurations, and run nothing.")]
