"""Where each cell ran, in words; and how one device compares with another."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

from ampbench.analysis import figures
from ampbench.analysis.frames import Row
from ampbench.analysis.intervals import paired_ratio
from ampbench.analysis.notes import trustworthy
from ampbench.plan.cell import CONCURRENT, Cell, Plan
from ampbench.text import listed


def places(plan: Plan) -> dict[str, Row]:
    """By cell. `place` is what tells it from the same work elsewhere in the run."""
    several = (
        len({cell.device_id for cell in plan.cells if not cell.devices and plan.launcher == "local"}) > 1
    )
    found = {}
    for cell in plan.cells:
        devices = [plan.devices[name] for name in dict.fromkeys(cell.devices or [cell.device])]
        names = Counter(device.name for device in devices)
        hardware = listed(f"{count} x {name}" if count > 1 else name for name, count in names.items())
        place = f"{cell.ranks} ranks" * (cell.ranks > 1) or cell.device_id * several
        if cell.stage == CONCURRENT:
            place = "all devices at once"
        found[cell.cell_id] = {
            "device": ",".join(dict.fromkeys(device.id for device in devices)),
            "hardware": hardware + f" ({cell.device_id})" * (several and not cell.devices),
            "place": place,
        }
    return found


def device_names(plan: Plan) -> str:
    return listed(dict.fromkeys(device.name for device in plan.devices.values()))


def work_of(cell: Cell) -> str:
    """The same for cells that differ only in where they run."""
    facts = [
        cell.workload,
        cell.environment,
        cell.mode,
        cell.batch_size,
        cell.shape,
        cell.options,
        cell.label,
    ]
    return json.dumps(facts, sort_keys=True)


def add_device_ratios(
    plan: Plan, ran: Iterable[Cell], found: dict[str, Row], throughputs: Mapping[str, dict[int, float]]
) -> None:
    """Over the first device. A round of one follows the same round of the other, so they are paired."""
    first: dict[str, Cell] = {}
    for cell in plan.cells:
        first.setdefault(work_of(cell), cell)
    for cell in (cell for cell in ran if not cell.devices and found[cell.cell_id]["place"]):
        if (other := first[work_of(cell)]) is not cell:
            ratio = paired_ratio(
                throughputs[cell.cell_id], throughputs.get(other.cell_id, {}), plan.confidence
            )
            found[cell.cell_id] |= ratio.named("device_speedup") | {"first_device_id": other.cell_id}


def against_first_device(rows: list[Row], everything: Mapping[str, Row]) -> str:
    pairs = [(row, everything[row["first_device_id"]]) for row in rows if row["device_speedup"]]
    pairs = [pair for pair in pairs if all(map(trustworthy, pair)) and pair[0]["role"] != "control"]
    phrases = []
    for row, _ in pairs:
        value, low, high = (row[f"device_speedup{part}"] for part in ("", "_low", "_high"))
        same = low is not None and low <= 1 <= high
        phrase = (
            f"no measurable difference ({figures.ratio(value, low, high)[1]})"
            if same
            else figures.ratio_with_interval(value, low, high)
        )
        phrases.append(f"{phrase} in {row['precision']}")
    return f"Its speed over {pairs[0][1]['device']}'s: {listed(phrases)}." if pairs else ""
