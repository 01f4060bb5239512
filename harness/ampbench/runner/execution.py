"""Carries a plan out in a run folder, from the start or from where it stopped."""

import time
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

import attrs

from ampbench.plan.cell import Cell, Plan
from ampbench.plan.request import Request
from ampbench.runner.launcher import Launcher, launching
from ampbench.runner.probe import describe_environments, describe_machine
from ampbench.runner.progress import Progress
from ampbench.runner.resuming import check_same_builds, check_same_machine
from ampbench.runner.rounds import run_round
from ampbench.store.manifest import Manifest, write_manifest
from ampbench.store.records import Ledger, RoundWriter
from ampbench.version import __version__


def start(request: Request, plan: Plan, folder: Path, progress: Progress) -> None:
    device = plan.devices[plan.cells[0].device]
    if plan.no_accelerator:
        progress.say(plan.no_accelerator)
    progress.say(
        f"Running on {device.id if device.accelerator else 'the CPU'} ({device.name}), into {folder}"
    )
    workloads = tuple(dict.fromkeys(cell.workload for cell in plan.cells))
    with launching(plan) as launcher:
        manifest = Manifest(
            ampbench_version=__version__,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            command=attrs.evolve(request, targets=workloads, device=device.id).command(),
            request=request.given(),
            plan=plan,
            machine=describe_machine(),
            environments=describe_environments(launcher, folder, progress),
        )
        write_manifest(folder, manifest)
        _run_rounds(manifest, Ledger(plan), launcher, folder, progress)


def resume(manifest: Manifest, folder: Path, progress: Progress) -> None:
    ledger = Ledger.read(folder, manifest.plan)
    if ledger.complete:
        progress.say(f"{folder} is already complete.")
        return
    check_same_machine(manifest, describe_machine())
    progress.say(f"Resuming {folder}")
    with launching(manifest.plan) as launcher:
        check_same_builds(manifest, describe_environments(launcher, folder, progress))
        _run_rounds(manifest, ledger, launcher, folder, progress)


def _run_rounds(
    manifest: Manifest, ledger: Ledger, launcher: Launcher, folder: Path, progress: Progress
) -> None:
    for number, cells in ledger.pending():
        progress.begin_round(ledger, number, cells[0])
        started = time.monotonic()
        with closing(RoundWriter(folder, cells[0].comparison_id, number)) as writer:
            if failure := manifest.environments[cells[0].environment].failure:
                records = {cell.cell_id: dict(failure) for cell in cells}
                for cell in cells:
                    writer.write(cell, "worker", records[cell.cell_id])
            else:
                records = run_round(cells, launcher, writer, progress)
            seconds = time.monotonic() - started
            writer.finish(seconds)
        ledger.seconds.setdefault(cells[0].comparison_id, {})[number] = seconds
        for cell in cells:
            _note_outcome(cell, records[cell.cell_id]["status"], ledger, progress)


def _note_outcome(cell: Cell, status: str, ledger: Ledger, progress: Progress) -> None:
    if status != "ok":
        ledger.dropped.add(cell.cell_id)
        progress.say(f"{cell.workload} ({cell.environment}, {cell.precision}): {status}")
