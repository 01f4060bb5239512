import json
from dataclasses import asdict
from typing import Any

from ampbench.cli import options
from ampbench.text import assignments


def list_command(as_json: options.Json = False) -> None:
    """List the workloads, frameworks and devices."""
    found = _inventory()
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        _print(found)


def _inventory() -> dict[str, list[Any]]:
    from ampbench import plugins
    from ampbench.devices.selection import discover_all
    from ampbench.errors import UsageError

    discoveries = discover_all().values()
    notes = [each.reason for each in discoveries if each.reason]

    def loadable(registry: plugins.Registry[Any]) -> dict[str, Any]:
        loaded = {}
        for name in registry:
            try:
                loaded[name] = registry[name]
            except UsageError as error:
                notes.append(str(error))
        return loaded

    return {
        "workloads": [
            {
                "name": f"{name}:NAME" if each.takes_name else name,
                "summary": each.summary,
                "frameworks": list(each.builders),
            }
            | {"standard": asdict(each.standard), "small": asdict(each.small)}
            | {"medium": asdict(each.medium) if each.medium else None}
            for name, each in loadable(plugins.workloads).items()
        ],
        "frameworks": [
            {
                "name": name,
                "title": each.title,
                "precisions": [precision.name for precision in each.precisions],
            }
            for name, each in loadable(plugins.frameworks).items()
        ],
        "devices": [
            {"id": device.id, "name": device.name, "uuid": device.uuid, "memory_bytes": device.memory_bytes}
            | {"formats": [name for name in device.formats if not device.cannot_run(name)]}
            for each in discoveries
            for device in each.devices
        ],
        "notes": notes,
    }


def _print(found: dict[str, list[Any]]) -> None:
    from ampbench import figures
    from ampbench.report.console import Grid, make_console, print_grid, say

    def size(each: dict[str, Any]) -> str:
        return assignments({"batch": each["batch_size"], **each["shape"]})

    def on_a_cpu(workload: dict[str, Any]) -> str:
        if not workload["medium"]:
            return size(workload["small"])
        return f"{size(workload['small'])}; with 16-bit instructions, {size(workload['medium'])}"

    grids = [
        Grid(
            ["Workload", "What it is", "Frameworks", "On a GPU", "On a CPU"],
            [
                [w["name"], w["summary"], ", ".join(w["frameworks"]), size(w["standard"]), on_a_cpu(w)]
                for w in found["workloads"]
            ],
        ),
        Grid(
            ["Framework", "Name", "Precisions"],
            [[f["name"], f["title"], ", ".join(f["precisions"])] for f in found["frameworks"]],
        ),
        Grid(
            ["Device", "Name", "Memory", "Number formats"],
            [
                [d["id"], d["name"], figures.size(d["memory_bytes"]), ", ".join(d["formats"])]
                for d in found["devices"]
            ],
        ),
    ]
    console = make_console()
    for grid in grids:
        print_grid(console, grid, numbers=False)
        say(console)
    for note in found["notes"]:
        say(console, note)
