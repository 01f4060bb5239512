"""Turns declared options into typer's. Their values are checked later, as they are from Python."""

from typing import Any

import typer

from ampbench.options.kinds import SWITCH
from ampbench.options.option import Option


def option(flags: str, metavar: str, help: str) -> Any:
    return typer.Option(None, *flags.split(), metavar=metavar, help=help, show_default=False)


def switch(flag: str, help: str) -> Any:
    return typer.Option(False, flag, help=help)


def argument(metavar: str, help: str, required: bool = True) -> Any:
    return typer.Argument(... if required else None, metavar=metavar, help=help, show_default=False)


def flag_for(declared: Option[Any]) -> Any:
    if declared.kind is SWITCH:
        return switch(declared.flag, declared.description)
    return option(f"{declared.short} {declared.flag}", declared.kind.metavar, declared.description)


JSON = switch("--json", "Print only JSON on standard output.")
