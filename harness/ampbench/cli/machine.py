"""The commands that describe this machine: `doctor` and `list`."""

# ruff: noqa: B008 (typer reads each flag from its parameter's default)
import json
from dataclasses import asdict
from typing import Any, TypeVar

import typer

from ampbench import api, plugins
from ampbench.cli.options import JSON, flag_for, option
from ampbench.errors import UsageError
from ampbench.options.declared.work import PYTHON
from ampbench.protocols.finding import NOTHING_TO_DO, Finding
from ampbench.text import assignments, counted, listed

STYLES = {"ok": "green", "warning": "bold yellow", "error": "bold red"}
Plugin = TypeVar("Plugin")


def doctor_command(
    framework: list[str] | None = option("-f --framework", "NAME,...", "Default: all."),
    python: list[str] | None = flag_for(PYTHON),
    gpu: str | None = option("--gpu", "NAME", 'Answer for a card that is not installed: "RTX 3090", or 8.6.'),
    timeout: float | None = option("--timeout", "S", "For each trial. Default: 60."),
    as_json: bool = JSON,
) -> None:
    """Find out why this machine will not run. Installs nothing, and exits with 1 on an error."""
    findings = api.doctor(framework=framework or None, python=python or None, gpu=gpu, timeout=timeout)
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings], indent=1))
    else:
        _print_findings(findings)
    raise typer.Exit(any(finding.severity == "error" for finding in findings))


def _print_findings(findings: list[Finding]) -> None:
    """The worst come last, where the eye is."""
    from ampbench.report.console import make_console, say

    console = make_console()
    for finding in sorted(findings, key=lambda finding: list(STYLES).index(finding.severity)):
        if finding.severity == "ok":
            say(console, f"ok  {finding.message} {finding.remedy.removeprefix(NOTHING_TO_DO)}".strip())
        else:
            say(console)
            say(console, f"{finding.severity.capitalize()}: {finding.message}", STYLES[finding.severity])
            say(console, f"Remedy: {finding.remedy}")
    severities = [finding.severity for finding in findings]
    say(console)
    say(
        console,
        ", ".join(counted(severities.count(name), name) for name in ("error", "warning")) + ".",
        "bold",
    )


def list_command(as_json: bool = JSON) -> None:
    """List the workloads, frameworks and devices."""
    from ampbench.devices.selection import discover_all, why_none
    from ampbench.plan.comparison import precisions_on

    discoveries = discover_all().values()
    found_devices = [device for discovery in discoveries for device in discovery.devices]
    notes = list(filter(None, map(why_none, discoveries)))
    workloads = [
        {
            "name": f"{name}:NAME" if workload.takes_name else name,
            "summary": workload.summary,
            "frameworks": list(workload.builders),
            "standard": asdict(workload.standard),
            "small": asdict(workload.small),
            "medium": asdict(workload.medium) if workload.medium else None,
            "optional_shape": dict(workload.optional_shape),
        }
        for name, workload in _loadable(plugins.workloads, notes).items()
    ]
    frameworks = [
        {"name": name, "title": framework.title, "precisions": [offer.name for offer in framework.precisions]}
        | {"precisions_here": {device.id: precisions_on(device, name) for device in found_devices}}
        for name, framework in _loadable(plugins.frameworks, notes).items()
    ]
    devices = [
        {"id": device.id, "name": device.name, "uuid": device.uuid, "memory_bytes": device.memory_bytes}
        | {"formats": [name for name in device.formats if not device.cannot_run(name)]}
        for device in found_devices
    ]
    found = {"workloads": workloads, "frameworks": frameworks, "devices": devices, "notes": notes}
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        _print_lists(found)


def _loadable(registry: plugins.Registry[Plugin], notes: list[str]) -> dict[str, Plugin]:
    """A plugin that does not load adds a note instead."""
    loaded = {}
    for name in registry:
        try:
            loaded[name] = registry[name]
        except UsageError as error:
            notes.append(str(error))
    return loaded


def _print_lists(found: dict[str, Any]) -> None:
    from ampbench import figures
    from ampbench.report.console import Grid, make_console, print_grid, say

    workloads = []
    for row in found["workloads"]:
        on_a_cpu = "; with 16-bit instructions, ".join(
            map(_size, filter(None, (row["small"], row["medium"])))
        )
        written_for = ", ".join(row["frameworks"])
        options = f". --shape also takes {', '.join(row['optional_shape'])}" if row["optional_shape"] else ""
        workloads.append(
            [row["name"], row["summary"] + options, written_for, _size(row["standard"]), on_a_cpu]
        )
    frameworks = []
    for row in found["frameworks"]:
        places: dict[str, list[str]] = {}
        for device, precisions in row["precisions_here"].items():
            places.setdefault(", ".join(precisions), []).append(device)
        frameworks += [
            [row["name"], row["title"], ", ".join(on), names] for names, on in places.items() if names
        ]
    devices = [[row["id"], row["name"], figures.size(row["memory_bytes"])] for row in found["devices"]]
    idle = [row["title"] for row in found["frameworks"] if not any(row["precisions_here"].values())]
    console = make_console()
    for grid in (
        Grid(["Workload", "What it is", "Frameworks", "On a GPU", "On a CPU"], workloads),
        Grid(["Framework", "Name", "Device", "Precisions that run there"], frameworks),
        Grid(["Device", "Name", "Memory"], devices),
    ):
        print_grid(console, grid, numbers=False)
        say(console)
    for note in [*([f"No device here can run {listed(idle, 'or')}."] if idle else []), *found["notes"]]:
        say(console, note)


def _size(size: dict[str, Any]) -> str:
    return assignments({"batch": size["batch_size"], **size["shape"]})
