"""Carries a plan out in a run folder, from the start or from where it stopped."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from ampbench.plan.cell import Plan
from ampbench.plan.planner import DEFAULT_TARGET
from ampbench.plan.request import Request
from ampbench.runner.audits import audit_comparison
from ampbench.runner.launcher import Launcher, launching
from ampbench.runner.links import measure_links
from ampbench.runner.participant import Round
from ampbench.runner.peers import Seat
from ampbench.runner.probe import describe_environments, describe_machine
from ampbench.runner.progress import Progress
from ampbench.runner.sameness import check_same_builds, check_same_machine
from ampbench.runner.team_rounds import time_teams
from ampbench.store.ledger import Ledger
from ampbench.store.manifest import Manifest, write_manifest
from ampbench.store.records import AUDIT, RoundWriter
from ampbench.text import anonymous, listed
from ampbench.version import __version__


@dataclass(frozen=True)
class Procedure:
    plan: Plan
    conduct: Callable[[Round], None]  # what happens in a round
    extend: Callable[[Plan, Path], Plan] | None = None  # a growing plan, from the run folder so far


def new_manifest(request: Request, plan: Plan) -> Manifest:
    """With nothing yet of the machine."""
    request = request.shareable()
    workloads = request.targets or [DEFAULT_TARGET] * (not request.suite and not request.commands)
    # To name the device would hide the others from a watched command.
    repeatable = (
        request if request.commands else request.changed(targets=workloads, device=list(plan.devices))
    )
    return Manifest(
        ampbench_version=__version__,
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=anonymous(repeatable.command(plan.study)),
        request=request.given(),
        plan=plan,
        machine={},
        environments={},
    )


def start(
    request: Request, procedure: Procedure, folder: Path, progress: Progress, seat: Seat | None = None
) -> None:
    plan = procedure.plan
    if plan.no_accelerator:
        progress.say(plan.no_accelerator)
    places = (
        f"{name if each.accelerator else 'the CPU'} ({each.name})" for name, each in plan.devices.items()
    )
    progress.say(f"Running on {listed(places)}, into {folder}")
    with launching(plan, seat) as launcher:
        manifest = new_manifest(request, plan)
        environments = describe_environments(launcher, folder, progress)
        links = measure_links(launcher, environments, folder, progress)
        manifest = replace(manifest, machine=describe_machine(), environments=environments, links=links)
        write_manifest(folder, manifest)
        _run_rounds(manifest, Ledger(plan), launcher, folder, progress, procedure)


def resume(manifest: Manifest, folder: Path, progress: Progress, procedure: Procedure) -> None:
    ledger = Ledger.read(folder, manifest.plan).reopened()
    if ledger.complete:
        progress.say(f"{folder} is already complete.")
        return
    check_same_machine(manifest, describe_machine())
    progress.say(f"Resuming {folder}")
    with launching(manifest.plan) as launcher:
        check_same_builds(manifest, describe_environments(launcher, folder, progress))
        write_manifest(folder, manifest)  # an older ampbench would count a repeated round twice
        _run_rounds(manifest, ledger, launcher, folder, progress, procedure)


def _run_rounds(
    manifest: Manifest,
    ledger: Ledger,
    launcher: Launcher,
    folder: Path,
    progress: Progress,
    procedure: Procedure,
) -> None:
    while True:
        for number, cells in ledger.pending():
            progress.begin_round(ledger, number, cells[0])
            started = time.monotonic()
            with closing(RoundWriter(folder, cells[0].comparison_id, number, ledger.note)) as writer:
                _one_round(Round(cells, launcher, writer, progress), manifest, procedure)
                writer.finish(time.monotonic() - started)
            for cell in cells:
                if status := ledger.dropped.get(cell.cell_id):
                    progress.say(f"{cell.title}, {cell.label}: {status}")
        if not ledger.plan.growing or ledger.search_is_interrupted:
            return
        assert procedure.extend
        ledger.plan = launcher.plan = procedure.extend(ledger.plan, folder)
        write_manifest(folder, replace(manifest, plan=ledger.plan))


def _one_round(current: Round, manifest: Manifest, procedure: Procedure) -> None:
    auditing, environment = (
        current.writer.number == AUDIT,
        manifest.environments.get(current.cells[0].environment),
    )
    if environment and environment.failure:
        for cell in current.cells:
            current.writer.write(cell, "audit" if auditing else "worker", environment.failure)
    elif auditing:
        audit_comparison(current)
    elif current.cells[0].devices:
        time_teams(current)
    else:
        procedure.conduct(current)
