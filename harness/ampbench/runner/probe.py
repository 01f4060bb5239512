"""Describes the machine and each environment, for run.json. No host or user name is kept."""

import platform
from pathlib import Path

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.plan.cell import Cell
from ampbench.runner.launcher import START_SECONDS, Launcher
from ampbench.runner.process import WorkerFailure
from ampbench.runner.progress import Progress
from ampbench.store.folder import LOGS
from ampbench.store.manifest import Environment
from ampbench.text import slug, without_home


def describe_machine() -> dict[str, str]:
    host, _ = select_device("cpu")
    return {
        "processor": host.name,
        "cores": host.facts["cores"],
        "memory": f"{host.memory_bytes / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.release().partition('-')[0]} {platform.machine()}",
    }


def describe_environments(launcher: Launcher, folder: Path, progress: Progress) -> dict[str, Environment]:
    one_cell_each = {cell.environment: cell for cell in launcher.plan.cells if not cell.unsupported}
    return {name: _probe(launcher, cell, folder, progress) for name, cell in one_cell_each.items()}


def _probe(launcher: Launcher, cell: Cell, folder: Path, progress: Progress) -> Environment:
    title = plugins.frameworks[cell.framework].title
    log = f"{LOGS}/{slug(cell.environment)}.probe.log"
    (folder / log).touch()
    try:
        launcher.install(cell, progress)
        progress.doing(f"starting {title}")
        worker = launcher.start(cell, folder / log)
        try:
            worker.receive(f"importing {title}", START_SECONDS, progress.tick)
            worker.send("probe")
            found = worker.receive(f"describing {title}", START_SECONDS, progress.tick)
        finally:
            worker.kill()
    except WorkerFailure as failure:
        reason = without_home(f"{title} did not start. {failure}")
        return Environment(
            cell.framework, title, {}, failure={"status": "failed", "reason": reason, "log": log}
        )
    return Environment(cell.framework, title, found["build"], found["packages"])
