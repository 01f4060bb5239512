"""Starts the script, tells of its incidents as they come, and has them replayed once it has ended."""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from ampbench import plugins
from ampbench.devices.selection import select_device, select_devices
from ampbench.errors import UsageError
from ampbench.masking import revealed, secrets_in
from ampbench.messages.flights import FLIGHTS, Flight, Job
from ampbench.options.declared.work import ALLOW_WRITES, TIMEOUT
from ampbench.options.request import Request
from ampbench.options.scripts import SCRIPT_ARGS
from ampbench.protocols.ranks import Rendezvous
from ampbench.runner.execution import new_manifest
from ampbench.runner.probe import describe_machine
from ampbench.runner.processes.launcher import Launcher, launching
from ampbench.runner.processes.process import WorkerFailure
from ampbench.runner.progress import Progress
from ampbench.store import folder as folders
from ampbench.store.manifest import Environment, Manifest, write_manifest
from ampbench.store.records import AUDIT, RoundWriter
from ampbench.studies import resuming
from ampbench.studies.launch import INCIDENT_SIZE, INCIDENTS, REPLACE_CASTS, WORLD, words
from ampbench.studies.launch.planning import is_under_torchrun
from ampbench.studies.launch.records import incidents_of, read_flights
from ampbench.studies.launch.replays import replay_incidents
from ampbench.studies.launch.supervising import Ended, supervise
from ampbench.studies.study import Study
from ampbench.text import anonymous, printable
from ampbench.worker.launch import startup

Reported = TypeVar("Reported")
INSTALLER = "ampbench.worker.frameworks.torch.launch.hooks:install"
NEWS_SECONDS = 1.0
NO_TIME_LEFT = {signal.SIGTERM, signal.SIGHUP}


def conduct(
    study: Study,
    request: Request,
    folder: Path | None,
    resume: bool,
    quiet: bool,
    report: Callable[[Path], Reported],
) -> Reported:
    """With `resume`, only the replays are left to do. The script is never trained a second time."""
    if resume:
        same = request.changed(allow_writes=None, script_args=None)
        folder = folder or resuming.find_unfinished(study, same)
        manifest = resuming.stored_manifest(folder, study, same)
        with folders.claimed(folder):
            _finish(_for_resuming(_as_flown(manifest, read_flights(folder)), request), folder, quiet)
            return report(folder)
    plan = study.plan(request)
    secrets_in((plan.cells, request.given))  # before any work, since this raises if one is missing
    folder = _folder_for(request, folder, plan.cells[0].workload)
    command = anonymous(request.shareable().command(study.name))
    manifest = new_manifest(plan, command, dict(request.shareable().given))
    with folders.claimed(folder):
        folders.check_unused(folder)
        manifest, ended = _fly(replace(manifest, machine=describe_machine()), request, folder, quiet)
        try:
            with closing(RoundWriter(folder, plan.cells[0].comparison_id, AUDIT)) as writer:
                writer.write(plan.cells[0], "ending", {"exit_status": ended.status})
                writer.finish(0)
            if not (ended.signals | {-ended.status}) & NO_TIME_LEFT:
                _finish(manifest, folder, quiet)
            return report(folder)
        except (OSError, UsageError, KeyboardInterrupt) as error:  # the status is still the script's
            raise Unreported(words.unreported(error, folder), ended.status) from None


class Unreported(SystemExit):
    def __init__(self, message: str, status: int) -> None:
        print(printable(message), file=sys.stderr)
        super().__init__(status if status >= 0 else 128 - status)


def _folder_for(request: Request, named: Path | None, workload: str) -> Path:
    """Under torchrun every rank is an ampbench of its own, and may be on another node or be restarted."""
    if not is_under_torchrun():
        folders.check_unused(named) if named else None
        return named or folders.new_folder(workload)
    if request[WORLD]:
        raise UsageError("torchrun has started this process already, so leave out --ranks.")
    restarts = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
    name = f"rank-{os.environ['RANK']}{f'-restart-{restarts}' if restarts else ''}"
    return named / name if named else folders.new_folder(f"{workload}-{name}")


def _fly(manifest: Manifest, request: Request, folder: Path, quiet: bool) -> tuple[Manifest, Ended]:
    cell, told, next_news = manifest.plan.cells[0], set(), 0.0
    progress = Progress(quiet)

    def tell_the_news() -> None:
        nonlocal manifest, next_news
        if time.monotonic() < next_news:
            return
        next_news, flights = time.monotonic() + NEWS_SECONDS, read_flights(folder)
        if flights and not manifest.environments:
            write_manifest(folder, manifest := _as_flown(manifest, flights))
        for topic, line in words.news(flights, incidents_of(flights)):
            if topic not in told:
                told.add(topic)
                progress.say(line)

    with launching(manifest.plan) as launcher:
        try:
            launcher.install(cell, progress)
        except WorkerFailure as failure:
            raise OSError(str(failure)) from None
        (folder / FLIGHTS).mkdir()
        write_manifest(folder, manifest)
        progress.say(f"ampbench is recording into {folder}")
        if_killed = (
            signal.SIGTERM if request[WORLD] else signal.SIGKILL
        )  # torchrun must live to end its ranks
        ended = supervise(*_invocation(launcher, request, folder), tell_the_news, if_killed)
    return _as_flown(manifest, read_flights(folder)), ended


def _invocation(launcher: Launcher, request: Request, folder: Path) -> tuple[list[str], dict[str, str]]:
    cell, stage = launcher.plan.cells[0], launcher.stage
    framework, target = plugins.frameworks[cell.framework], cell.target
    source = os.path.realpath(Path(target.source).expanduser()) if target.is_in_python_file else target.source
    job = Job(
        source=source,
        installer=INSTALLER,
        framework=framework.modules[0],
        folder=str(folder.absolute()),
        precision=cell.precision,
        keep_fp32=cell.keep_fp32 or [],
        edits=asdict(cell.edits),
        replaces_casts=bool(request[REPLACE_CASTS]),
        starts_ranks=bool(request[WORLD]),
        most_kept=request.value(INCIDENTS),
        most_bytes=request.value(INCIDENT_SIZE),
    )
    (stage / startup.JOB).write_text(json.dumps(asdict(job)))
    shutil.copy(startup.__file__, stage / "sitecustomize.py")
    python, variables = launcher.unconfined(cell)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(stage), variables.get("PYTHONPATH")]))
    program = [str(Path(cell.workload).expanduser())] if target.is_in_python_file else ["-m", source]
    if (ranks := request[WORLD]) and framework.rank_launcher:
        meeting = Rendezvous(ranks, 1, 0, "127.0.0.1", launcher.ranks.port_for(cell.cell_id))
        program = ["-m", *framework.rank_launcher(meeting), *program]
    return [python, *program, *map(revealed, request[SCRIPT_ARGS] or ())], variables


def _as_flown(manifest: Manifest, flights: list[Flight]) -> Manifest:
    """Puts the device and the build that the script used in the place of the plan's guess."""
    if manifest.environments or not flights or not (flight := flights[0]).device:
        return manifest
    plan, cell = manifest.plan, manifest.plan.cells[0]
    device = select_device(flight.device)[0]
    if flight.device_uuid:
        cards = (card for card in select_devices(flight.device)[0] if flight.device_uuid in str(card.uuid))
        device = next(cards, device)
    plan = replace(plan, cells=(replace(cell, device=device.id),), devices={device.id: device})
    title = plugins.frameworks[cell.framework].title
    return replace(
        manifest, plan=plan, environments={cell.environment: Environment(cell.framework, title, flight.build)}
    )


def _for_resuming(manifest: Manifest, request: Request) -> Manifest:
    """Replays may need other arguments, such as ones that keep the script from its last checkpoint."""
    plan, cell = manifest.plan, manifest.plan.cells[0]
    if arguments := request[SCRIPT_ARGS]:
        cell = replace(cell, arguments={"command_line": shlex.join(arguments)})
    secrets_in(cell)
    may_write = plan.allow_writes or bool(request[ALLOW_WRITES])
    timeout = request[TIMEOUT] or plan.timeout
    return replace(manifest, plan=replace(plan, cells=(cell,), allow_writes=may_write, timeout=timeout))


def _finish(manifest: Manifest, folder: Path, quiet: bool) -> None:
    write_manifest(folder, manifest)
    with Progress(quiet) as progress:
        replay_incidents(manifest, folder, progress)
    write_manifest(folder, replace(manifest, plan=replace(manifest.plan, growing=False)))
