"""Finds the run that --resume means."""

import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ampbench.errors import UsageError
from ampbench.plan.request import Request
from ampbench.store.folder import MANIFEST, RESULTS, begun_runs, is_unused, start_command
from ampbench.store.ledger import Ledger
from ampbench.store.manifest import Manifest, read_manifest
from ampbench.studies.catalogue import plan_study
from ampbench.text import anonymous


def find_unfinished(study: str, request: Request) -> Path:
    for folder in begun_runs():
        with suppress(UsageError):
            if not (folder / MANIFEST).exists():
                if not request.given() and (start_command(folder) or "").startswith(f"ampbench {study}"):
                    return folder
                if start_command(folder) == command_for(study, request):
                    return folder
            manifest = read_manifest(folder)
            check_same_request(manifest, study, request)
            if not Ledger.read(folder, manifest.plan).reopened().complete:
                return folder
    like = " with these options" if request.given() else ""
    raise UsageError(
        f"There is no unfinished run{like} under {RESULTS}/. Name its folder with --out, or if it was "
        f"stopped before it stored anything, start it again: {command_for(study, request)}"
    )


def command_for(study: str, request: Request) -> str:
    return anonymous(request.shareable().command(study))


def stored_manifest(folder: Path, study: str, request: Request) -> Manifest:
    """With the plan as it is to be carried on."""
    if not (folder / MANIFEST).exists() and is_unused(folder):
        command = start_command(folder) or command_for(study, request)
        found = (
            "holds a run that was stopped before it stored anything" if folder.exists() else "does not exist"
        )
        raise UsageError(
            f"{folder} {found}, so there is nothing to resume. "
            f"Start it again: {command} {shlex.join(['--out', str(folder)])}"
        )
    manifest = read_manifest(folder)
    check_same_request(manifest, study, request)
    return replace(manifest, plan=replace(manifest.plan, timeout=request.timeout or manifest.plan.timeout))


def check_same_request(manifest: Manifest, study: str, request: Request) -> None:
    """Options may be repeated or left out, but must not change the plan."""
    stored, given = Request(**manifest.request), request.shareable().given()
    given.pop("timeout", None)  # a cell that timed out may be given longer
    if manifest.plan.launcher == "slurm":  # a job may be tried again elsewhere, or for longer
        given = {name: value for name, value in given.items() if name not in ("partition", "time", "sbatch")}
    asked = stored.changed(**given)
    unsaid = stored.commands and not request.commands  # only the typed ones can be run
    if (
        unsaid
        or study != manifest.plan.study
        or (asked != stored and plan_study(study, asked) != plan_study(study, stored))
    ):
        raise UsageError(
            f"--resume cannot change a run's options or commands. It was started as: {manifest.command}"
        )
