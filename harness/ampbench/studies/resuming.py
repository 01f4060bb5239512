"""Finds the run that --resume means."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import attrs

from ampbench.errors import UsageError
from ampbench.plan.cell import Plan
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
    stored = Request(**manifest.request)
    asked = attrs.evolve(stored, **request.given())
    changed = asked != stored and _as_asked(plan_study(study, asked)) != _as_asked(manifest.plan)
    if changed or study != manifest.plan.study:
        raise UsageError(f"--resume cannot change a run's options. It was started as: {manifest.command}")


def _as_asked(plan: Plan) -> Plan:
    """Without what was found on the machine, which the runner checks with messages of its own."""
    return replace(
        plan, no_accelerator="", file_digests={}, study_options=plan.study_options | {"digests": None}
    )
