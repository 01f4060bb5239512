"""Describes the machine, its devices' links and each environment, for run.json. It names no host or user."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.device import Build
from ampbench.runner import diagnosis
from ampbench.runner.processes.launcher import START_SECONDS, Launcher
from ampbench.runner.processes.process import Command, Reply, WorkerFailure, command
from ampbench.runner.progress import Progress
from ampbench.store.folder import LOGS
from ampbench.store.manifest import Environment, Link
from ampbench.text import anonymous, slug
from ampbench.worker.experiments.commands import time_copies
from ampbench.worker.session import Session

COPY_BYTES = 2**28  # past any card's cache
MEMORY_SHARE = 16


def describe_machine() -> dict[str, str]:
    host, _ = select_device("cpu")
    return {
        "processor": host.name,
        "cores": host.facts["cores"],
        "memory": f"{host.memory_bytes / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.release().partition('-')[0]} {platform.machine()}",
    }


@dataclass(frozen=True)
class Sighting:
    build: Build | None = None
    facts: dict[str, str] = field(default_factory=dict)
    failure: WorkerFailure | None = None


def describe_environments(
    launcher: Launcher, folder: Path, progress: Progress, needed_later: Sequence[str] = ()
) -> dict[str, Environment]:
    found = {}
    for name, cell in hardest_cells(launcher.plan).items():
        log = f"{LOGS}/{slug(name)}.probe.log"
        seen = look_into(launcher, cell, folder / log, progress, needed_later)
        found[name] = _described(seen, launcher, cell, log)
    return found


def hardest_cells(plan: Plan) -> dict[str, Cell]:
    """Gives each environment's cell on its oldest card. One build serves all, so that they compare."""

    def ease(cell: Cell) -> tuple[bool, float]:
        device = plan.devices[cell.device]
        return device.on_host, float(device.facts.get("compute capability", 0))

    cells = [cell for cell in plan.cells if not cell.unsupported and cell.environment in plan.interpreters]
    names = dict.fromkeys(cell.environment for cell in cells)
    return {name: min((cell for cell in cells if cell.environment == name), key=ease) for name in names}


def look_into(
    launcher: Launcher, cell: Cell, log: Path, progress: Progress, needed_later: Sequence[str] = ()
) -> Sighting:
    """The harness imports `needed_later` while another process imports the framework."""
    framework, build = plugins.frameworks[cell.framework], None
    log.touch()
    try:
        launcher.install(cell, progress)
        progress.doing(f"starting {framework.title}")
        launcher.preload(cell, log)
        for name in needed_later:
            resolve_name(name)
        with ExitStack() as cleanup:
            worker = launcher.start(cell, log, progress, load=False)
            cleanup.callback(worker.kill)

            def ask(asked: Command[Reply], doing: str) -> Reply:
                return worker.ask(asked, f"{doing} {framework.title}", START_SECONDS, progress.tick)

            inventory = ask(command(Session.inventory, module=framework.modules[0]), "finding")
            build = diagnosis.read_build(cell.framework, inventory)
            ask(command(Session.load, adapter=framework.adapter), "importing")
            return Sighting(build, ask(command(Session.describe_build), "describing"))
    except WorkerFailure as failure:
        return Sighting(build, failure=failure)


def _described(seen: Sighting, launcher: Launcher, cell: Cell, log: str) -> Environment:
    title = plugins.frameworks[cell.framework].title
    for name, device in launcher.plan.devices.items():
        known = diagnosis.judge_build(seen.build, device.kind, device, device.facts) if seen.build else []
        launcher.findings[cell.environment, name] = known
    if not seen.failure:
        return Environment(cell.framework, title, seen.facts, dict(seen.build.packages) if seen.build else {})
    reason, finding = anonymous(str(seen.failure)), None
    if launcher.has_installed(cell):
        finding = diagnosis.explain_missing_driver(reason) or diagnosis.import_failed(title, reason)
    failure = Outcome("failed", f"{title} did not start. {reason}", log=log, finding=finding)
    return Environment(cell.framework, title, {}, failure=failure)


def measure_links(
    launcher: Launcher, environments: Mapping[str, Environment], folder: Path, progress: Progress
) -> list[Link]:
    """Measures among this node's devices of each kind, if the run has several."""
    plan = launcher.plan
    if len(plan.devices) < 2:
        return []
    supported = (cell for cell in plan.cells if not cell.unsupported)
    usable = (cell for cell in supported if not environments[cell.environment].failure)
    by_kind: dict[str, dict[str, Cell]] = {}
    for cell in sorted(usable, key=lambda cell: cell.framework != "torch"):  # which pins the host's side
        for name in cell.devices[: len(cell.devices) // plan.nodes] or [cell.device]:
            if plan.devices[name].accelerator:
                by_kind.setdefault(plan.devices[name].kind, {}).setdefault(name, replace(cell, device=name))
    return [
        link
        for kind, cells in by_kind.items()
        for link in _among(cells, launcher, folder / LOGS / f"{kind}.links.log", progress)
    ]


def _among(cells: dict[str, Cell], launcher: Launcher, log: Path, progress: Progress) -> Iterator[Link]:
    names, cell = list(cells), next(iter(cells.values())).in_one_worker()
    devices, limit = [launcher.plan.devices[name] for name in names], launcher.plan.timeout
    size = min(COPY_BYTES, *(device.memory_bytes // MEMORY_SHARE // 8 * 8 for device in devices))
    indices: dict[str | None, int | None] = {None: None}
    indices |= {name: 0 if devices[0].emulated else index for index, name in enumerate(names)}
    progress.doing("measuring bandwidth")
    source: str | None = None
    target: str | None = names[0]
    try:
        with ExitStack() as cleanup:
            worker, tick = launcher.start(cell, log, progress, shown=devices), progress.tick
            cleanup.callback(worker.kill)
            worker.receive("importing its framework", START_SECONDS, tick)
            opening = command(Session.open, setting=launcher.setting(cell))
            worker.ask(opening, "opening the device", limit, tick)
            for source, target in list(product(indices, repeat=2))[1:]:
                copying = command(time_copies, source=indices[source], target=indices[target], size=size)
                yield Link(source, target, cell.framework, worker.ask(copying, "copying", limit, tick))
    except WorkerFailure as failure:
        yield Link(source, target, cell.framework, [], anonymous(str(failure)))
