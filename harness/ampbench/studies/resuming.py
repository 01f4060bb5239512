"""Finds the run that --resume means."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ampbench.errors import UsageError
from ampbench.options.declared.cluster import PARTITION, SBATCH, TIME
from ampbench.options.declared.work import TIMEOUT
from ampbench.options.option import OUT
from ampbench.options.request import Request
from ampbench.store.folder import MANIFEST, RESULTS, begun_runs, is_unused, start_command
from ampbench.store.ledger import Ledger
from ampbench.store.manifest import Manifest, read_manifest
from ampbench.studies.study import Study
from ampbench.text import anonymous, printable

ON_A_CLUSTER = PARTITION.name, TIME.name, SBATCH.name


def starting(study: Study, request: Request, folder: Path) -> str:
    """Gives the command that starts this run, as its folder keeps it."""
    return printable(anonymous(request.shareable().with_option(OUT, str(folder)).command(study.name)))


def find_unfinished(study: Study, request: Request) -> Path:
    for folder in begun_runs():
        with suppress(UsageError):
            if not (folder / MANIFEST).exists():
                if not request.given and (start_command(folder) or "").startswith(f"ampbench {study.name}"):
                    return folder
                if start_command(folder) == starting(study, request, folder):
                    return folder
            manifest = read_manifest(folder)
            check_same_request(manifest, study, request)
            if not Ledger.read(folder, manifest.plan).reopened().complete:
                return folder
    like = " with these options" if request.given else ""
    raise UsageError(
        f"There is no unfinished run{like} under {RESULTS}/. Name its folder with --out, or if it was "
        f"stopped before it stored anything, start it again: {request.command(study.name)}"
    )


def stored_manifest(folder: Path, study: Study, request: Request) -> Manifest:
    """Gives the manifest, with the plan as it is to be carried on."""
    if not (folder / MANIFEST).exists() and is_unused(folder):
        command = start_command(folder) or starting(study, request, folder)
        found = (
            "holds a run that was stopped before it stored anything" if folder.exists() else "does not exist"
        )
        raise UsageError(f"{folder} {found}, so there is nothing to resume. Start it again: {command}")
    manifest = read_manifest(folder)
    check_same_request(manifest, study, request)
    timeout = request.given.get(TIMEOUT.name, manifest.plan.timeout)
    return replace(manifest, plan=replace(manifest.plan, timeout=timeout))


def check_same_request(manifest: Manifest, study: Study, request: Request) -> None:
    """Options may be repeated or left out, but must not change the plan."""
    # A cell that timed out may be given longer, and a job may be tried again elsewhere.
    free = [TIMEOUT.name, *(ON_A_CLUSTER if manifest.plan.launcher == "slurm" else ())]
    if study.name == manifest.plan.study:
        stored = study.stored_request(manifest.request)
        typed = {name: value for name, value in request.shareable().given.items() if name not in free}
        asked = stored.changed(**typed)
        # What is stored of a private option cannot be run, so it must be typed again.
        complete = all(option.name in request.given for option, _ in stored.items() if option.private)
        if complete and (asked == stored or study.plan(asked) == study.plan(stored)):
            return
    raise UsageError(
        f"--resume cannot change a run's options or commands. It was started as: {manifest.command}"
    )
