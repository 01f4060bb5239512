import json
from pathlib import Path
from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.errors import UsageError


def compare_command(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The run to measure against.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The run in question.")],
    fail_slower: Annotated[
        str | None,
        option(
            "--fail-slower",
            metavar="PERCENT",
            help="Exit with 1 if anything is shown to be slower by more, or newly fails, vanishes or breaks.",
        ),
    ] = None,
    fail_memory: Annotated[
        str | None,
        option("--fail-memory", metavar="PERCENT", help="Exit with 1 if peak memory rises by more."),
    ] = None,
    fail_numerics: Annotated[
        bool, typer.Option("--fail-numerics", help="Exit with 1 if a numerics verdict gets worse.")
    ] = False,
    drift: Annotated[
        str | None,
        option(
            "--drift",
            metavar="PERCENT",
            help="How far the machine may move between runs. Default: 3 on a GPU, 15 on a CPU.",
        ),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show how each configuration changed between two runs, and what differs between their machines."""
    if markdown and as_json:
        raise UsageError("Choose one of --markdown and --json.")
    from ampbench.api.comparing import compare
    from ampbench.report.console import make_console
    from ampbench.report.wording.changes import print_account

    found = compare(base, new, fail_slower, drift, fail_memory, fail_numerics)
    print_account(make_console(stderr=as_json or markdown), found.account)
    if as_json:
        differences = [dict(zip(("fact", "base", "new"), line, strict=True)) for line in found.differences]
        print(
            json.dumps({"tripped": found.tripped, "cells": found.rows, "differences": differences}, indent=1)
        )
    elif markdown:
        print(found.markdown(), end="")
    raise typer.Exit(found.tripped)
