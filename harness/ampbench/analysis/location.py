"""Where each cell ran, and which cells do the same work in different places."""

import json
from collections import Counter

from ampbench.analysis.result import Location
from ampbench.plan.cell import Cell, Plan
from ampbench.text import listed


def locations(plan: Plan) -> dict[str, Location]:
    """The key is the cell's id."""
    lone_devices = {cell.device_id for cell in plan.cells if not cell.devices and plan.launcher == "local"}
    return {cell.cell_id: _location(cell, plan, len(lone_devices) > 1) for cell in plan.cells}


def _location(cell: Cell, plan: Plan, devices_are_compared: bool) -> Location:
    devices = [plan.devices[name] for name in dict.fromkeys(cell.devices or [cell.device])]
    names = Counter(device.name for device in devices)
    hardware, place = listed(f"{count} x {name}" if count > 1 else name for name, count in names.items()), ""
    if cell.is_concurrent:
        place = "all devices at once"
    elif cell.ranks > 1:
        place = f"{cell.ranks} ranks"
    elif devices_are_compared:
        hardware, place = f"{hardware} ({cell.device_id})", cell.device_id
    return Location(",".join(dict.fromkeys(device.id for device in devices)), hardware, place)


def device_names(plan: Plan) -> str:
    return listed(dict.fromkeys(device.name for device in plan.devices.values()))


def work_of(cell: Cell) -> str:
    """Gives a key that is the same for cells that differ only in where they run."""
    facts = cell.workload, cell.environment, cell.mode, cell.batch_size, cell.shape, cell.options, cell.label
    return json.dumps(facts, sort_keys=True)
