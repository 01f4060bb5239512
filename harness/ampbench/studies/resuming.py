"""Finds the run that --resume means."""

from contextlib import suppress
from pathlib import Path

from ampbench.errors import UsageError
from ampbench.plan.request import Request
from ampbench.store.folder import RESULTS, stored_runs
from ampbench.store.manifest import Manifest, read_manifest
from ampbench.store.records import Ledger
from ampbench.studies.catalogue import plan_study


def find_unfinished(study: str, request: Request) -> Path:
    for folder in stored_runs():
        with suppress(UsageError):
            manifest = read_manifest(folder)
            check_same_request(manifest, study, request)
            if not Ledger.read(folder, manifest.plan).complete:
                return folder
    like = " with these options" if request.given() else ""
    raise UsageError(f"There is no unfinished run{like} under {RESULTS}/. Name its folder with --out.")


def check_same_request(manifest: Manifest, study: str, request: Request) -> None:
    """Options may be repeated or left out, but must not change the plan."""
    stored, given = Request(**manifest.request), request.shareable().given()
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
