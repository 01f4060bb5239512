import json
from dataclasses import asdict
from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.options.declared.work import PYTHON
from ampbench.protocols.finding import NOTHING_TO_DO, Finding
from ampbench.text import counted

STYLES = {"ok": "green", "warning": "bold yellow", "error": "bold red"}


def doctor_command(
    framework: Annotated[
        list[str] | None, option("-f", "--framework", metavar="NAME,...", help="Default: all.")
    ] = None,
    python: Annotated[list[str] | None, options.flag_for(PYTHON)] = None,
    gpu: Annotated[
        str | None,
        option("--gpu", metavar="NAME", help='Answer for a card that is not installed: "RTX 3090", or 8.6.'),
    ] = None,
    timeout: Annotated[
        float | None, option("--timeout", metavar="S", help="For each trial. Default: 60.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find out why this machine will not run. Installs nothing, and exits with 1 on an error."""
    from ampbench.api import doctor

    findings = doctor(framework=framework or None, python=python or None, gpu=gpu, timeout=timeout)
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings], indent=1))
    else:
        _print(findings)
    raise typer.Exit(any(finding.severity == "error" for finding in findings))


def _print(findings: list[Finding]) -> None:
    """The worst come last, where the eye is."""
    from ampbench.report.console import make_console, say

    console, order = make_console(), list(STYLES)
    for finding in sorted(findings, key=lambda each: order.index(each.severity)):
        if finding.severity == "ok":
            say(console, f"ok  {finding.message} {finding.remedy.removeprefix(NOTHING_TO_DO)}".strip())
        else:
            say(console)
            say(console, f"{finding.severity.capitalize()}: {finding.message}", STYLES[finding.severity])
            say(console, f"Remedy: {finding.remedy}")
    counts = (counted(sum(each.severity == name for each in findings), name) for name in ("error", "warning"))
    say(console)
    say(console, f"{', '.join(counts)}.", "bold")
