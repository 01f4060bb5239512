"""Measures the bandwidth between the host and each of a run's devices, and between them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

from ampbench.plan.cell import Cell
from ampbench.runner.processes.commands import command
from ampbench.runner.processes.launcher import START_SECONDS, Launcher
from ampbench.runner.processes.process import WorkerFailure
from ampbench.runner.progress import Progress
from ampbench.store.folder import LOGS
from ampbench.store.manifest import Environment, Link
from ampbench.text import anonymous
from ampbench.worker.experiments.commands import time_copies
from ampbench.worker.session import Session

COPY_BYTES = 2**28  # past any card's cache
MEMORY_SHARE = 16


def measure_links(
    launcher: Launcher, environments: Mapping[str, Environment], folder: Path, progress: Progress
) -> list[Link]:
    """Measures among this node's devices of each kind, if the run has several."""
    plan = launcher.plan
    if len(plan.devices) < 2:
        return []
    usable = [
        cell for cell in plan.cells if not cell.unsupported and not environments[cell.environment].failure
    ]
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
            worker.ask(
                command(Session.open, setting=launcher.setting(cell)), "opening the device", limit, tick
            )
            for source, target in list(product(indices, repeat=2))[1:]:
                copying = command(time_copies, source=indices[source], target=indices[target], size=size)
                yield Link(source, target, cell.framework, worker.ask(copying, "copying", limit, tick))
    except WorkerFailure as failure:
        yield Link(source, target, cell.framework, [], anonymous(str(failure)))
