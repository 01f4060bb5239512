import json
from pathlib import Path
from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.cli.study_commands import show
from ampbench.errors import UsageError


def report_command(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Run folders. Several are merged.", show_default=False),
    ],
    out: Annotated[
        Path | None,
        option("--out", metavar="DIR", help="Default: the run folder; for several, results/DATE-merged."),
    ] = None,
    price: Annotated[
        list[str] | None,
        option("--price", metavar="RUN=PRICE", help="Of an hour, by folder or device, as in H100=3.50."),
    ] = None,
    only: Annotated[
        str | None,
        option(
            "--only", metavar="TEXT", help="Just one run's comparisons with this in their id. Needs --out."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Rebuild a run's report from its folder, or merge runs from several machines into one."""
    if len(folders) == 1 and not price:
        from ampbench.api import load

        run = load(folders[0]).only(only) if only else load(folders[0])
        return show(run.view, run.report(out), as_json)
    if only:
        raise UsageError("--only takes one run, and no --price.")
    from ampbench.api.comparing import merge
    from ampbench.report.console import make_console
    from ampbench.report.overview.page import print_overview
    from ampbench.report.summary import rows

    merged = merge(
        *folders,
        out=out,
        price={each.rpartition("=")[0].strip(): each.rpartition("=")[2] for each in price or ()},
    )
    print_overview(make_console(stderr=as_json), merged.sources, str(merged.page))
    if as_json:
        print(json.dumps(rows(merged.summary), indent=1, allow_nan=False))
    return None
