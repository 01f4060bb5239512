"""Describes the machine and each environment, for run.json. No host or user name is kept."""

import platform
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.device import Build
from ampbench.runner import diagnosis
from ampbench.runner.processes.commands import Command, Reply, command
from ampbench.runner.processes.launcher import START_SECONDS, Launcher
from ampbench.runner.processes.process import WorkerFailure
from ampbench.runner.progress import Progress
from ampbench.store.folder import LOGS
from ampbench.store.manifest import Environment
from ampbench.text import anonymous, slug
from ampbench.worker.session import Session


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
        found[name] = _described(
            look_into(launcher, cell, folder / log, progress, needed_later), launcher, cell, log
        )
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
