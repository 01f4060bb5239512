"""Carries a plan out in a run folder, from the start or from where it stopped."""

import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

import attrs

from ampbench.plan.cell import Cell, Plan
from ampbench.plan.request import Request
from ampbench.runner.audits import audit_comparison
from ampbench.runner.launcher import Launcher, launching
from ampbench.runner.participant import Participant, gathered, rotated
from ampbench.runner.probe import describe_environments, describe_machine
from ampbench.runner.progress import Progress
from ampbench.runner.sameness import check_same_builds, check_same_machine
from ampbench.store.manifest import Manifest, write_manifest
from ampbench.store.records import AUDIT, Ledger, Record, RoundWriter
from ampbench.version import __version__

Conduct = Callable[[list[Participant]], None]  # what happens in a round


def start(request: Request, plan: Plan, folder: Path, progress: Progress, conduct: Conduct) -> None:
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
            command=attrs.evolve(request, targets=workloads, device=device.id).command(plan.study),
            request=request.given(),
            plan=plan,
            machine=describe_machine(),
            environments=describe_environments(launcher, folder, progress),
        )
        write_manifest(folder, manifest)
        _run_rounds(manifest, Ledger(plan), launcher, folder, progress, conduct)


def resume(manifest: Manifest, folder: Path, progress: Progress, conduct: Conduct) -> None:
    ledger = Ledger.read(folder, manifest.plan)
    if ledger.complete:
        progress.say(f"{folder} is already complete.")
        return
    check_same_machine(manifest, describe_machine())
    progress.say(f"Resuming {folder}")
    with launching(manifest.plan) as launcher:
        check_same_builds(manifest, describe_environments(launcher, folder, progress))
        _run_rounds(manifest, ledger, launcher, folder, progress, conduct)


def _run_rounds(
    manifest: Manifest, ledger: Ledger, launcher: Launcher, folder: Path, progress: Progress, conduct: Conduct
) -> None:
    for number, cells in ledger.pending():
        progress.begin_round(ledger, number, cells[0])
        started = time.monotonic()
        with closing(RoundWriter(folder, cells[0].comparison_id, number)) as writer:
            records = _one_round(cells, manifest, launcher, writer, progress, conduct)
            seconds = time.monotonic() - started
            writer.finish(seconds)
        ledger.seconds.setdefault(cells[0].comparison_id, {})[number] = seconds
        for cell, record in records:
            if record["status"] != "ok" and number != AUDIT:
                ledger.dropped.add(cell.cell_id)
                progress.say(f"{cell.workload} ({cell.environment}, {cell.precision}): {record['status']}")


def _one_round(
    cells: list[Cell],
    manifest: Manifest,
    launcher: Launcher,
    writer: RoundWriter,
    progress: Progress,
    conduct: Conduct,
) -> list[tuple[Cell, Record]]:
    auditing = writer.number == AUDIT
    if failure := manifest.environments[cells[0].environment].failure:
        for cell in cells:
            writer.write(cell, "audit" if auditing else "worker", failure)
        return [(cell, failure) for cell in cells]
    with gathered(
        cells if auditing else rotated(cells, writer.number), launcher, writer, progress
    ) as participants:
        (audit_comparison if auditing else conduct)(participants)
    return [(participant.cell, participant.record) for participant in participants]
