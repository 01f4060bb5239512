"""The commands that read stored runs: `report` and `compare`."""

# ruff: noqa: B008 (typer reads each flag from its parameter's default)
import json
from pathlib import Path

import typer

from ampbench import api
from ampbench.cli.options import JSON, argument, option, switch
from ampbench.cli.study_commands import show
from ampbench.errors import UsageError


def report_command(
    folders: list[Path] = argument("RUN...", "Run folders. Several are merged."),
    out: Path | None = option("--out", "DIR", "Default: the run folder; for several, results/DATE-merged."),
    price: list[str] | None = option(
        "--price", "RUN=PRICE", "Of an hour, by folder or device, as in H100=3.50."
    ),
    only: str | None = option(
        "--only", "TEXT", "Just one run's comparisons with this in their id. Needs --out."
    ),
    as_json: bool = JSON,
) -> None:
    """Rebuild a run's report from its folder, or merge runs from several machines into one."""
    if len(folders) == 1 and not price:
        run = api.load(folders[0]).only(only) if only else api.load(folders[0])
        return show(run.view, run.report(out), as_json)
    if only:
        raise UsageError("--only takes one run, and no --price.")
    from ampbench.report.console import make_console
    from ampbench.report.overview.page import print_overview
    from ampbench.report.summary import rows

    prices = {name.strip(): cost for name, _, cost in (typed.rpartition("=") for typed in price or ())}
    merged = api.merge(*folders, out=out, price=prices)
    print_overview(make_console(stderr=as_json), merged.sources, str(merged.page))
    if as_json:
        print(json.dumps(rows(merged.summary), indent=1, allow_nan=False))
    return None


def compare_command(
    base: Path = argument("BASE", "The run to measure against."),
    new: Path = argument("NEW", "The run in question."),
    fail_slower: str | None = option(
        "--fail-slower",
        "PERCENT",
        "Exit with 1 if anything is shown to be slower by more, or newly fails, vanishes or breaks.",
    ),
    fail_memory: str | None = option("--fail-memory", "PERCENT", "Exit with 1 if peak memory rises by more."),
    fail_numerics: bool = switch("--fail-numerics", "Exit with 1 if a numerics verdict gets worse."),
    drift: str | None = option(
        "--drift", "PERCENT", "How far the machine may move between runs. Default: 3 on a GPU, 15 on a CPU."
    ),
    markdown: bool = switch("--markdown", "Print Markdown, for a pull request."),
    as_json: bool = JSON,
) -> None:
    """Show how each configuration changed between two runs, and what differs between their machines."""
    if markdown and as_json:
        raise UsageError("Choose one of --markdown and --json.")
    from ampbench.report.console import make_console
    from ampbench.report.wording.changes import print_account

    found = api.compare(base, new, fail_slower, drift, fail_memory, fail_numerics)
    print_account(make_console(stderr=as_json or markdown), found.account)
    if as_json:
        differences = [dict(zip(("fact", "base", "new"), line, strict=True)) for line in found.differences]
        whole = {"tripped": found.tripped, "cells": found.rows, "differences": differences}
        print(json.dumps(whole, indent=1))
    elif markdown:
        print(found.markdown(), end="")
    raise typer.Exit(found.tripped)
